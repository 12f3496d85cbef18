//! A requester and a responder, joined by a network that does harm, on a clock that jumps.
//! The `transport` fuzz target uses it too.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ghostnic_proto::transport::*;
use ghostnic_wire::Psn;
use ghostnic_wire::roce::{Header, Kind, Nak, Service, Syndrome};

pub const MTU: u32 = 16;
pub const READS: u8 = 4;
/// Names nothing at the responder.
pub const BAD_KEY: u32 = 1;
pub const RELIABLE: Terms = Terms {
    service: Service::Reliable,
    mtu: MTU,
    timeout: 14,
    retry_count: 7,
    rnr_retry: 7,
    outgoing_reads: READS,
};

pub const CARRYING: [Kind; 5] =
    [Kind::Send, Kind::SendWithImmediate, Kind::SendWithInvalidate, Kind::Write, Kind::WriteWithImmediate];
pub const ANSWERED: [Kind; 5] =
    [Kind::Read, Kind::Read, Kind::CompareSwap, Kind::FetchAdd, Kind::AtomicWrite];

/// What decides the network's doings.
pub trait Dice {
    /// A number below `sides`. The highest does no harm.
    fn roll(&mut self, sides: u32) -> u32;
}

/// The byte at `offset` of what the request with this index sends or reads.
pub fn byte(index: u64, offset: u32) -> u8 {
    (index as u32 * 31 + offset % 251) as u8
}

pub fn bytes(index: u64, length: u32) -> Vec<u8> {
    (0..length).map(|offset| byte(index, offset)).collect()
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub kind: Option<Kind>,
    pub length: u32,
    pub key: u32,
    pub is_fenced: bool,
    pub has_fault: bool,
}

pub type Message = (Kind, Vec<u8>);
type Packet = (Header, Vec<u8>);

/// What the responder carries out and what each request fetches, with a perfect network.
pub fn model(requests: &[Request]) -> (Vec<Message>, Vec<Vec<u8>>) {
    let (mut executed, mut fetched) = (Vec::new(), Vec::new());
    for (request, index) in requests.iter().zip(0..) {
        let data = bytes(index, request.length);
        fetched.push(match request.kind {
            None => Vec::new(),
            Some(Kind::Read) => data,
            Some(kind) if kind.is_atomic() => {
                executed.push((kind, Vec::new()));
                (executed.len() as u64 - 1).to_ne_bytes().into()
            }
            Some(kind) => {
                executed.push((kind, data));
                Vec::new()
            }
        });
    }
    (executed, fetched)
}

pub struct Queue {
    terms: Terms,
    requests: Vec<Request>,
    pub posted: usize,
    /// What each completed request fetched.
    pub completed: Vec<Vec<u8>>,
    fetched: Vec<u8>,
    pub outgoing: Vec<Packet>,
    pub retries: Vec<Retry>,
}

impl Queue {
    pub fn new(terms: Terms, requests: &[Request]) -> Self {
        let (completed, fetched, outgoing, retries) = Default::default();
        Self { terms, requests: requests.into(), posted: 0, completed, fetched, outgoing, retries }
    }
}

impl SendQueue for Queue {
    type Fault = ();

    fn terms(&self) -> Terms {
        self.terms
    }

    fn oldest(&self) -> u64 {
        self.completed.len() as u64
    }

    fn outline(&self, index: u64) -> Option<Outline> {
        assert!(index >= self.oldest());
        self.requests[..self.posted]
            .get(index as usize)
            .map(|&Request { kind, length, .. }| Outline { kind, length })
    }

    fn may_start(&self, index: u64, fetching: u32) -> Result<bool, ()> {
        let request = self.requests[index as usize];
        if request.has_fault { Err(()) } else { Ok(!request.is_fenced || fetching == 0) }
    }

    fn send(&mut self, index: u64, segment: Segment) -> Result<bool, ()> {
        let Segment { opcode, psn, wants_ack, offset, length } = segment;
        let request = self.requests[index as usize];
        let mut earlier = self.requests[self.completed.len()..index as usize].iter();
        assert!(!request.is_fenced || earlier.all(|earlier| !earlier.kind.unwrap().is_answered()));
        let is_read = opcode.kind == Kind::Read;
        let header = Header {
            opcode,
            psn,
            wants_ack,
            address: index << 32 | u64::from(offset),
            key: request.key,
            length: if is_read { length } else { request.length },
            ..Header::default()
        };
        let carried = if is_read || opcode.kind.is_atomic() { 0 } else { length };
        self.outgoing.push((header, (offset..offset + carried).map(|offset| byte(index, offset)).collect()));
        Ok(true)
    }

    fn run_local(&mut self) -> Result<(), ()> {
        assert_eq!(self.requests[self.completed.len()].kind, None);
        Ok(())
    }

    fn place(&mut self, offset: u32, data: &[u8]) -> Result<(), ()> {
        assert_eq!(offset as usize, self.fetched.len());
        self.fetched.extend(data);
        Ok(())
    }

    fn complete(&mut self) {
        self.completed.push(std::mem::take(&mut self.fetched));
    }

    fn count(&mut self, retry: Retry) {
        self.retries.push(retry);
    }
}

/// Chances are in percent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Harm {
    pub loss: u32,
    pub duplication: u32,
    /// A late packet is overtaken by others.
    pub lateness: u32,
    /// That a message finds no receive.
    pub not_ready: u32,
    /// The packets that fit in the buffer before the responder, which takes one each microsecond.
    pub buffer: Option<u32>,
}

pub struct Pair<D> {
    pub queue: Queue,
    requester: Requester,
    responder: Responder,
    /// The messages that the responder has carried out, other than reads.
    pub executed: Vec<Message>,
    partial: Vec<u8>,
    is_broken: bool,
    harm: Harm,
    dice: D,
    /// By the time of arrival, then in the order of sending.
    in_flight: BTreeMap<(Instant, usize), Packet>,
    busy_until: Instant,
    pub packets_sent: usize,
    now: Instant,
    pub elapsed: Duration,
}

impl<D: Dice> Pair<D> {
    /// Sequence numbers wrap soon after the start.
    pub fn new(mut dice: D, terms: Terms, harm: Harm, requests: &[Request]) -> Self {
        let (psn, now) = (Psn::new(0xff_ffff - dice.roll(200)), Instant::now());
        Self {
            queue: Queue::new(terms, requests),
            requester: Requester::new(psn, 0),
            responder: Responder::new(terms.service, MTU, psn, READS),
            executed: Vec::new(),
            partial: Vec::new(),
            is_broken: false,
            harm,
            dice,
            in_flight: BTreeMap::new(),
            busy_until: now,
            packets_sent: 0,
            now,
            elapsed: Duration::ZERO,
        }
    }

    fn happens(&mut self, percent: u32) -> bool {
        self.dice.roll(100) < percent
    }

    fn launch(&mut self, packet: Packet) {
        const MICROSECOND: Duration = Duration::from_micros(1);
        for _ in 0..1 + u32::from(self.happens(self.harm.duplication)) {
            self.packets_sent += 1;
            let mut arrival = self.now + 10 * MICROSECOND;
            if let Some(buffer) = self.harm.buffer.filter(|_| !packet.0.opcode.kind.is_response()) {
                if self.busy_until >= arrival + buffer * MICROSECOND {
                    continue;
                }
                self.busy_until = self.busy_until.max(arrival) + MICROSECOND;
                arrival = self.busy_until;
            }
            if self.happens(self.harm.lateness) {
                let bits = 1 + self.dice.roll(13);
                arrival += self.dice.roll(1 << bits) * MICROSECOND;
            }
            if !self.happens(self.harm.loss) {
                self.in_flight.insert((arrival, self.packets_sent), packet.clone());
            }
        }
    }

    fn execute(&mut self, header: &Header, part: Part, payload: &[u8]) -> Result<u64, Syndrome> {
        let (kind, place) = (header.opcode.kind, header.opcode.place);
        let takes_receive = kind.plain() == Kind::Send && place.starts() || kind == Kind::WriteWithImmediate;
        if takes_receive && self.happens(self.harm.not_ready) {
            return Err(Syndrome::NotReady { timer: 3 });
        }
        if part.key == BAD_KEY {
            self.is_broken = true;
            return Err(Syndrome::Nak(Nak::RemoteAccess));
        }
        if place.starts() {
            self.partial.clear();
        }
        assert_eq!(part.offset as usize, self.partial.len());
        self.partial.extend(payload);
        let before = self.executed.len() as u64;
        if place.ends() && kind != Kind::Read {
            self.executed.push((kind, std::mem::take(&mut self.partial)));
        }
        Ok(before)
    }

    fn serve(&mut self, header: &Header, payload: &[u8]) {
        match self.responder.handle_request(header, payload.len()) {
            Disposition::Execute(part) => match self.execute(header, part, payload) {
                Ok(original) => self.responder.accept(header, part, original),
                Err(syndrome) => self.responder.refuse(syndrome),
            },
            Disposition::Invalid(violation) => panic!("{violation:?} in {header:?}"),
            _ => {}
        }
    }

    fn respond(&mut self) {
        while let Some(Response { header, data, .. }) = self.responder.poll_response() {
            let (Part { address, offset, .. }, size) = data.unwrap_or_default();
            let start = address as u32 + offset;
            self.launch((header, (start..start + size).map(|offset| byte(address >> 32, offset)).collect()));
        }
    }

    /// Posts the requests a few at a time, and goes on until nothing more can happen or one fails.
    pub fn run(&mut self) -> Result<(), Failure<()>> {
        let start = self.now;
        loop {
            self.elapsed = self.now - start;
            assert!(self.elapsed < Duration::from_secs(600), "it never ends");
            self.queue.posted =
                (self.queue.posted + self.dice.roll(3) as usize).min(self.queue.requests.len());
            self.requester.transmit(&mut self.queue, self.now)?;
            std::mem::take(&mut self.queue.outgoing).into_iter().for_each(|packet| self.launch(packet));
            let arrival = self.in_flight.keys().next().map(|&(arrival, _)| arrival);
            // Answers pile up while packets come back to back.
            if arrival != Some(self.now) && self.responder.owes_response() {
                self.respond();
                continue;
            }
            match self
                .requester
                .deadline()
                .filter(|&deadline| arrival.is_none_or(|arrival| deadline < arrival))
            {
                Some(deadline) => {
                    self.now = deadline;
                    self.requester.handle_timeout(&mut self.queue, deadline)?;
                }
                None => match self.in_flight.pop_first() {
                    Some(((arrival, _), (header, payload))) => {
                        self.now = arrival;
                        if header.opcode.kind.is_response() {
                            self.requester.handle_response(&mut self.queue, &header, &payload, arrival)?;
                        } else if !self.is_broken {
                            self.serve(&header, &payload);
                        }
                    }
                    None if self.queue.posted == self.queue.requests.len() => return Ok(()),
                    None => {}
                },
            }
        }
    }
}
