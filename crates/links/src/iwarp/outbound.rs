//! What a stream sends: its queue pair's requests and the responses to the peer's, a message of each in turn.

use std::collections::VecDeque;
use std::net::IpAddr;

use ghostnic_host::foreign::Span;
use ghostnic_proto::iwarp::handshake::Terms;
use ghostnic_proto::iwarp::{Fetch, Fetches, Sender};
use ghostnic_verbs::link::{Request, Tap, Target, Work};
use ghostnic_verbs::{Cause, Opcode as Verb, Operation, SendFlags, State};
use ghostnic_wire::iwarp::{
    AtomicRequest, AtomicResponse, Code, Header, Opcode, Place, Queue, ReadRequest, Ready, Role, Terminate,
};
use zerocopy::IntoBytes;

use super::endpoint::Ending;
use super::errno_of;
use super::inbound::{read_arrival, refused_read};
use super::line::{Holes, Line};

/// A shorter payload is cheaper to copy than to give the kernel one more vector.
const WORTH_A_VECTOR: usize = 2 << 10;
/// After this many batches, other streams get their turn.
const BATCHES: usize = 8;
/// The STag of the message that says "ready". It is never checked, but some cards take 0 for their own.
const READY_TAG: u32 = 1;

pub enum Response {
    Read(Header, ReadRequest),
    Atomic(AtomicResponse),
}

/// Why [`Outbound::transmit`] stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    /// All that may start, or that the socket takes.
    All,
    /// Its share for one turn.
    Some,
}

pub struct Outbound {
    pub sender: Sender,
    pub fetches: Fetches,
    pub responses: VecDeque<Response>,
    /// A responder may send nothing before the initiator has.
    pub is_muted: bool,
    /// The index of the first request that is not wholly in FPDUs.
    next: u64,
    /// TCP has taken all requests before this one.
    sent: u64,
    is_responding: bool,
    /// How much of the current message is in FPDUs.
    done: u32,
    /// How many messages the requests have made.
    pub messages: u32,
}

/// Puts `source` at the start of `room`, which is at `place` among the pending bytes, or leaves a hole for it.
#[inline]
fn lay(source: Span, room: Span, place: usize, holes: Option<&mut Holes>) {
    let is_hole =
        source.len() >= WORTH_A_VECTOR && holes.is_some_and(|holes| holes.try_push((place, source)).is_ok());
    if !is_hole {
        room.copy_from(source);
    }
}

impl Outbound {
    pub fn new(terms: &Terms, tcp_segment: usize, first_request: u64) -> Self {
        Self {
            sender: Sender::new(terms, tcp_segment),
            fetches: Fetches::new(usize::from(terms.outgoing_reads) + 1),
            responses: VecDeque::with_capacity(terms.incoming_reads.into()),
            is_muted: terms.role == Role::Responder,
            next: first_request,
            sent: first_request,
            is_responding: false,
            done: 0,
            messages: 0,
        }
    }

    /// Adds the empty first message that lets the responder speak, if the terms have one.
    pub fn say_ready(&mut self, terms: &Terms) {
        if terms.role == Role::Initiator && terms.ready == Ready::WRITE {
            self.sender.push_whole(Opcode::Write, Place { tag: READY_TAG, ..Place::default() }, &[]);
        } else if terms.role == Role::Initiator && terms.ready == Ready::READ {
            self.push_read(None, &Operation { remote_key: READY_TAG, ..Operation::default() }, 0);
        }
    }

    /// Whether [`Outbound::transmit`] may have anything to do.
    #[inline]
    pub fn is_busy(&self, work: &Work) -> bool {
        self.next != work.next_request() || !self.responses.is_empty() || !self.sender.is_empty()
    }

    #[inline]
    pub fn transmit(
        &mut self,
        line: &mut Line,
        work: &mut Work,
        tap: Option<&dyn Tap>,
    ) -> Result<Sent, Ending> {
        for _ in 0..BATCHES {
            let (mut holes, mut filled) = (Holes::new(), Ok(()));
            if self.sender.is_empty() {
                filled = self.fill(work, &mut holes, tap.map(|tap| (tap, line.peer.ip())));
            }
            let has_bytes = !self.sender.is_empty();
            let mut is_taken = true;
            while is_taken && !self.sender.is_empty() {
                let (run, ends_segment) = self.sender.next_run();
                let (length, count) = (run.len(), line.send(run, &holes, ends_segment));
                // After an error the bytes, with their holes, must go nowhere.
                let all = self.sender.pending().len();
                self.sender.advance(*count.as_ref().unwrap_or(&all));
                is_taken = count.map_err(|error| Ending::Unwritable(errno_of(&error)))? == length;
            }
            if self.sender.is_empty() {
                self.sent = self.next;
                self.retire(work);
            }
            filled?;
            if !work.state().sends() {
                return Err(Ending::Asked);
            }
            if !has_bytes || !self.sender.is_empty() || !self.is_busy(work) {
                return Ok(Sent::All);
            }
        }
        Ok(Sent::Some)
    }

    /// iWARP has no acknowledgement, so a send or a write is complete once TCP has it.
    #[inline]
    pub fn retire(&self, work: &mut Work) {
        let end = self.fetches.first_request().map_or(self.sent, |fetch| fetch.min(self.sent));
        while work.oldest_request() < end && work.state() != State::Error {
            work.complete_request();
        }
    }

    /// Makes a batch of FPDUs.
    #[inline]
    fn fill(
        &mut self,
        work: &mut Work,
        holes: &mut Holes,
        tap: Option<(&dyn Tap, IpAddr)>,
    ) -> Result<(), Ending> {
        let mut idle_turns = 0;
        while idle_turns < 2 && self.sender.has_room() {
            let (bytes, whole_holes) = (self.sender.pending().len(), holes.len());
            let added = if self.is_responding {
                self.add_response(work, holes)
            } else {
                self.add_request(work, holes)
            };
            let pending = self.sender.pending();
            if pending.len() == bytes {
                holes.truncate(whole_holes);
            } else if let (Some((tap, peer)), [.., crc]) = (tap, pending) {
                *crc ^= u8::from(tap.corrupts(peer));
            }
            idle_turns = if added? { 0 } else { idle_turns + 1 };
            self.is_responding ^= self.done == 0;
        }
        Ok(())
    }

    /// Adds a segment of the next request, or does a local one. Returns whether it did.
    #[inline]
    fn add_request(&mut self, work: &mut Work, holes: &mut Holes) -> Result<bool, Ending> {
        let (index, is_oldest) = (self.next, self.next == work.oldest_request());
        let Some(request) = work.request(index).filter(|_| self.done != 0 || !work.is_held_back(index))
        else {
            return Ok(false);
        };
        let is_local = request.operation.opcode.is_local();
        let added = match is_local {
            true if is_oldest => work.run_local(request.operation).map(|()| true),
            _ if is_local || self.is_muted => Ok(false),
            _ => self.add_segment(work, &request, holes),
        };
        match added {
            Ok(true) if is_local => {
                (self.next, self.sent) = (index + 1, index + 1);
                work.complete_request();
                Ok(true)
            }
            // Earlier requests finish first, unless this one is in the middle of the stream.
            Err(cause) if is_oldest || self.done != 0 => Err(Ending::Failed { index, cause }),
            added => Ok(added.unwrap_or(false)),
        }
    }

    #[inline]
    fn add_segment(&mut self, work: &Work, request: &Request<'_>, holes: &mut Holes) -> Result<bool, Cause> {
        if self.done == 0 && !work.may_start(request, self.fetches.count())? {
            return Ok(false);
        }
        let (operation, solicited) = (request.operation, request.flags.contains(SendFlags::SOLICITED));
        let message = match operation.opcode {
            Verb::Read | Verb::CompareSwap | Verb::FetchAdd => None,
            Verb::Send => Some((Opcode::send(solicited, false), Place::default())),
            Verb::SendWithInvalidate => {
                Some((Opcode::send(solicited, true), Place { tag: operation.immediate, ..Place::default() }))
            }
            _ => Some((
                Opcode::Write,
                Place { tag: operation.remote_key, number: 0, offset: operation.remote_address },
            )),
        };
        if let Some(message) = message {
            let (done, mut holes) = (self.done, self.sender.is_transparent().then_some(holes));
            self.done = self.sender.push(message, (done, request.length), |room, place| {
                Span::writing(room, |room| {
                    request.buffers.walk(done as usize, room.len(), |piece, before| {
                        lay(piece.span, room.skip(before), place + before, holes.as_deref_mut());
                        Ok(())
                    })
                })
            })?;
            if self.done != request.length {
                return Ok(true);
            }
        }
        match operation.opcode {
            Verb::Read => self.push_read(Some(self.next), operation, request.length),
            Verb::CompareSwap | Verb::FetchAdd => self.push_atomic(operation),
            Verb::WriteWithImmediate => {
                let opcode = if solicited { Opcode::ImmediateSolicited } else { Opcode::Immediate };
                self.sender.push_whole(opcode, Place::default(), [operation.immediate, 0].as_bytes());
            }
            _ => {}
        }
        (self.next, self.done, self.messages) = (self.next + 1, 0, self.messages.wrapping_add(1));
        self.messages = self.messages.wrapping_add(operation.opcode.has_immediate().into());
        Ok(true)
    }

    fn push_read(&mut self, request: Option<u64>, operation: &Operation, length: u32) {
        let number = self.sender.number(Queue::Requests);
        let read = ReadRequest {
            sink_tag: number.into(),
            sink_offset: 0.into(),
            length: length.into(),
            source_tag: operation.remote_key.into(),
            source_offset: operation.remote_address.into(),
        };
        self.sender.push_whole(Opcode::ReadRequest, Place::default(), read.as_bytes());
        self.fetches.push(Fetch { request, number, length: Some(length) });
    }

    fn push_atomic(&mut self, operation: &Operation) {
        let number = self.sender.number(Queue::Requests);
        let (code, data, mask, compare) = match operation.opcode {
            Verb::FetchAdd => (AtomicRequest::FETCH_ADD, operation.compare_add, 0, 0),
            _ => (AtomicRequest::COMPARE_SWAP, operation.swap, u64::MAX, operation.compare_add),
        };
        let atomic = AtomicRequest {
            operation: code.into(),
            id: number.into(),
            tag: operation.remote_key.into(),
            offset: operation.remote_address.into(),
            data: data.into(),
            mask: mask.into(),
            compare: compare.into(),
            compare_mask: u64::MAX.into(),
        };
        self.sender.push_whole(Opcode::AtomicRequest, Place::default(), atomic.as_bytes());
        self.fetches.push(Fetch { request: Some(self.next), number, length: None });
    }

    /// Adds a segment of the next response, and returns whether there was one.
    #[inline]
    fn add_response(&mut self, work: &Work, holes: &mut Holes) -> Result<bool, Ending> {
        match self.responses.front() {
            None => return Ok(false),
            Some(Response::Atomic(response)) => {
                self.sender.push_whole(Opcode::AtomicResponse, Place::default(), response.as_bytes())
            }
            Some(Response::Read(header, request)) => {
                let refused = |refusal| refused_read(refusal, header, request);
                // The key may have died since the last segment.
                let target = work.target(&read_arrival(request)).map_err(refused)?;
                // A window stays bound only while the target lives.
                let stays = !matches!(target, Target::Region { window: Some(_), .. });
                let (done, mut holes) = (self.done, (stays && self.sender.is_transparent()).then_some(holes));
                let sink =
                    Place { tag: request.sink_tag.get(), number: 0, offset: request.sink_offset.get() };
                let pushed = self.sender.push(
                    (Opcode::ReadResponse, sink),
                    (done, request.length.get()),
                    |room, place| {
                        Span::writing(room, |room| {
                            target.walk(done as usize, room.len(), |span, _| {
                                lay(span, room, place, holes.as_deref_mut())
                            })
                        })
                    },
                );
                self.done = pushed.map_err(refused)?;
                if self.done != request.length.get() {
                    return Ok(true);
                }
            }
        }
        self.responses.pop_front();
        self.done = 0;
        Ok(true)
    }

    /// The unfinished request that a Terminate of the peer's is about.
    pub fn culprit(&self, work: &Work, terminate: &Terminate) -> Option<u64> {
        let is_begun = self.done != 0 && !self.is_responding;
        let mut begun = (work.oldest_request()..self.next + u64::from(is_begun))
            .filter_map(|index| Some((index, work.request(index)?)));
        let Some(Header { opcode, place, .. }) = terminate.header() else {
            let is_extension = |verb: Verb| verb.is_atomic() || verb.has_immediate();
            let first = begun.find(|(_, request)| is_extension(request.operation.opcode));
            return first.filter(|_| terminate.code() == Code::OPCODE).map(|(index, _)| index);
        };
        let found = match opcode.queue() {
            Some(Queue::Requests) => {
                // Soft-iWARP quotes a read with a wrong sequence number, but its sink STag is that number too.
                let number = terminate.read_request().map_or(place.number, |read| read.sink_tag.get());
                return self.fetches.request_numbered(number);
            }
            Some(Queue::Sends) => {
                let takes_receive = |request: &Request<'_>| request.operation.opcode.takes_receive();
                let is_numbered =
                    is_begun && work.request(self.next).is_some_and(|last| takes_receive(&last));
                let last = self.sender.number(Queue::Sends).wrapping_sub((!is_numbered).into());
                begun
                    .filter(|(_, request)| takes_receive(request))
                    .nth_back(last.wrapping_sub(place.number) as usize)
            }
            None if opcode == Opcode::Write => begun.find(|(_, Request { operation, length, .. })| {
                matches!(operation.opcode, Verb::Write | Verb::WriteWithImmediate)
                    && operation.remote_key == place.tag
                    && place.offset.wrapping_sub(operation.remote_address) < u64::from(*length).max(1)
            }),
            _ => None,
        };
        found.map(|(index, _)| index)
    }
}
