//! RoCE's requester and responder: together on a network that does harm, and each alone with a peer that lies.

#![no_main]

#[path = "../../crates/proto/tests/transport/pair.rs"]
mod pair;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ghostnic_fuzz::Input;
use ghostnic_proto::transport::{Disposition, Failure, Requester, Responder, Response, Terms};
use ghostnic_wire::Psn;
use ghostnic_wire::roce::{Header, Kind, Nak, Opcode, Place, Service, Syndrome};

use self::pair::*;

/// A loss takes three bytes and can cost a second, and the pair gives up after 600.
const MOST_BYTES: usize = 1500;
const HARM: Harm = Harm { loss: 20, duplication: 10, lateness: 20, not_ready: 20, buffer: None };

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input::new(&bytes[..bytes.len().min(MOST_BYTES)]);
    let checks: [fn(Input); _] = [reliable, with_a_bad_request, unreliable, lone_requester, lone_responder];
    input.one_of(&checks)(input);
});

impl Dice for Input<'_> {
    fn roll(&mut self, sides: u32) -> u32 {
        sides - 1 - self.below(sides as usize) as u32
    }
}

fn requests(input: &mut Input, kinds: &[Kind]) -> Vec<Request> {
    let one = |input: &mut Input| {
        let (kind, style) = (input.one_of(kinds), input.below(8));
        let length = input.one_of(&[0, 1, 2, 3, 5, 31, 32, 70]) * MTU + input.one_of(&[0, 1, MTU - 1]);
        Request {
            kind: (style != 7).then_some(kind),
            length: if kind.is_answered() && kind != Kind::Read { 8 } else { length },
            is_fenced: style == 6,
            ..Request::default()
        }
    };
    (0..=input.below(12)).map(|_| one(input)).collect()
}

fn any_requests(input: &mut Input) -> Vec<Request> {
    requests(input, &[CARRYING, ANSWERED].concat())
}

/// With endless retries, each message is carried out once and in order.
fn reliable(mut input: Input) {
    let requests = any_requests(&mut input);
    let terms = Terms { timeout: 0, outgoing_reads: input.below(usize::from(READS) + 1) as u8, ..RELIABLE };
    let mut pair = Pair::new(input, terms, HARM, &requests);
    assert_eq!(pair.run(), Ok(()));
    assert!((pair.executed, pair.queue.completed) == model(&requests));
}

/// It fails in its turn, and nothing follows it.
fn with_a_bad_request(mut input: Input) {
    let mut requests = any_requests(&mut input);
    let (bad, has_fault) = (input.below(requests.len()), input.any());
    requests[bad] = Request { kind: Some(Kind::Write), has_fault, key: BAD_KEY, ..requests[bad] };
    let mut pair = Pair::new(input, RELIABLE, HARM, &requests);
    let (failure, (executed, fetched)) = (pair.run().unwrap_err(), model(&requests[..bad]));
    assert!(executed.starts_with(&pair.executed) && fetched.starts_with(&pair.queue.completed));
    if !matches!(failure, Failure::Silence { .. }) {
        let expected = if has_fault { Failure::Local(()) } else { Failure::Nak(Nak::RemoteAccess) };
        assert_eq!((failure, pair.queue.completed.len(), pair.executed), (expected, bad, executed));
    }
}

/// A message arrives whole or not at all.
fn unreliable(mut input: Input) {
    let requests = requests(&mut input, &CARRYING);
    let mut pair = Pair::new(input, Terms { service: Service::Unreliable, ..RELIABLE }, HARM, &requests);
    assert_eq!((pair.run(), pair.queue.completed.len()), (Ok(()), requests.len()));
    let (sent, _) = model(&requests);
    assert!(pair.executed.iter().all(|message| sent.contains(message)));
}

/// Any packet that the wire can carry, with a sequence number that is mostly `near`.
fn packet(input: &mut Input, service: Service, near: Psn) -> Option<(Header, Vec<u8>)> {
    let opcode = Opcode::from_code(service as u8 | input.below(32) as u8)?;
    let (distance, length) = (input.any::<i8>() as u32, input.below(80) as u32);
    let header = Header {
        opcode,
        psn: near.after(input.mostly(distance)),
        wants_ack: input.any(),
        length: input.mostly(length),
        syndrome: input.one_of(&[
            Syndrome::ACK,
            Syndrome::NotReady { timer: 1 },
            Syndrome::Nak(Nak::Sequence),
            Syndrome::Nak(Nak::InvalidRequest),
            Syndrome::Reserved(0x40),
        ]),
        ..Header::default()
    };
    let size = input.below(MTU as usize + 2);
    let mut packet = vec![0; header.packet_length(size)];
    header.emit(size, &mut packet);
    Header::parse(&packet).ok().map(|(header, payload)| (header, payload.into()))
}

/// No response completes a request that was not all sent or not all fetched, and none stops the timers.
fn lone_requester(mut input: Input) {
    let (requests, mut now) = (any_requests(&mut input), Instant::now());
    let mut latest = Psn::new(input.mostly(0xff_fff0));
    let (mut queue, mut requester) = (Queue::new(RELIABLE, &requests), Requester::new(latest, 0));
    let mut is_sent: Vec<_> = requests.iter().map(|request| request.kind.is_none()).collect();
    queue.posted = requests.len();
    let mut outcome = Ok(());
    while input.has_more() && outcome.is_ok() && requester.transmit(&mut queue, now).is_ok() {
        for (header, _) in queue.outgoing.drain(..) {
            is_sent[(header.address >> 32) as usize] |= header.opcode.place.ends();
            latest = header.psn;
        }
        assert_eq!(requester.deadline().is_some(), queue.completed.len() < requests.len());
        now += Duration::from_micros(input.below(100) as u64);
        outcome = match packet(&mut input, Service::Reliable, latest) {
            Some((header, payload)) if header.opcode.kind.is_response() => {
                requester.handle_response(&mut queue, &header, &payload, now)
            }
            _ => {
                now = requester.deadline().map_or(now, |deadline| deadline.max(now));
                requester.handle_timeout(&mut queue, now)
            }
        };
        for ((fetched, request), is_sent) in queue.completed.iter().zip(&requests).zip(&is_sent) {
            let fetches = request.kind.is_some_and(|kind| kind == Kind::Read || kind.is_atomic());
            assert!(*is_sent && fetched.len() as u32 == if fetches { request.length } else { 0 });
        }
    }
}

/// Packets are carried out in order and within their message, and only what was carried out is answered.
fn lone_responder(mut input: Input) {
    let service = input.one_of(&[Service::Reliable, Service::Extended, Service::Unreliable]);
    let mut responder = Responder::new(service, MTU, Psn::new(input.mostly(0xff_fff0)), input.below(4) as u8);
    let (mut unfinished, mut originals) = (None, HashMap::new());
    while input.has_more() {
        let expected = responder.expected();
        let request = packet(&mut input, service, expected);
        let Some((header, payload)) = request.filter(|(header, _)| !header.opcode.kind.is_response()) else {
            let response = responder.owes_response().then(|| responder.poll_response().unwrap());
            response.inspect(|response| check_response(response, &originals));
            assert!(service.is_reliable() || response.is_none());
            continue;
        };
        let (Opcode { kind, place, .. }, size) = (header.opcode, payload.len() as u32);
        match responder.handle_request(&header, payload.len()) {
            Disposition::Execute(part) => {
                assert!(header.psn == expected || !service.is_reliable() && place.starts());
                assert!(size <= MTU && part.offset + size <= part.length);
                assert!(if place.starts() {
                    part.offset == 0
                } else {
                    unfinished == Some((kind.plain(), part.offset))
                });
                assert!(!place.ends() || kind.is_answered() || part.offset + size == part.length);
                if input.below(8) == 7 {
                    responder.refuse(Syndrome::NotReady { timer: 1 });
                    continue;
                }
                let original = u64::from(responder.messages());
                responder.accept(&header, part, original);
                unfinished = (!place.ends()).then_some((kind, part.offset + size));
                originals.entry(header.psn.get()).or_insert_with(Vec::new).push(original);
                let span = if kind == Kind::Read { part.length.div_ceil(MTU).max(1) } else { 1 };
                assert_eq!(responder.expected(), header.psn.after(span));
            }
            Disposition::Invalid(_) => responder.refuse(Syndrome::Nak(Nak::InvalidRequest)),
            _ => assert_eq!(responder.expected(), expected),
        }
    }
}

/// `originals` has what each packet that was carried out found.
fn check_response(Response { header, data, .. }: &Response, originals: &HashMap<u32, Vec<u64>>) {
    assert_eq!(Opcode::from_code(header.opcode.code()), Some(header.opcode));
    if header.opcode.kind == Kind::AtomicAcknowledge {
        assert!(originals[&header.psn.get()].contains(&header.original));
    }
    if let Some((part, size)) = *data {
        assert!(size <= MTU && part.offset + size <= part.length);
        assert_eq!(header.opcode.place, Place::new(part.offset == 0, part.offset + size == part.length));
    }
}
