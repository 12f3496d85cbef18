//! Two devices beside a model that does each request at once. A fuzz target drives it too.

use std::collections::VecDeque;

use ghostnic_verbs::{Opcode, SendFlags, Sge, State, Status};

use crate::rig::*;

pub const LONGEST: usize = 70_000;
/// The responder's region, small enough that requests often overlap.
pub const ARENA: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    TooManySges,
    LocalKey,
    RemoteKey,
    RemoteRange,
    NoReceive,
    ShortReceive,
}

#[derive(Clone, Copy, Debug)]
pub struct Post {
    pub opcode: Opcode,
    pub length: usize,
    /// Where in the responder's region.
    pub offset: usize,
    pub pieces: usize,
    pub signaled: bool,
    pub inline: bool,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Post(Post),
    /// Wait for all that was posted, and compare.
    Settle,
    Reregister,
    Reconnect,
    SwapRoles,
}

impl Flaw {
    pub const ALL: [Self; 6] = [
        Self::TooManySges,
        Self::LocalKey,
        Self::RemoteKey,
        Self::RemoteRange,
        Self::NoReceive,
        Self::ShortReceive,
    ];
}

impl Post {
    /// Drops or adjusts whatever does not go with the opcode, or with the responder's region.
    pub fn made_possible(self) -> Self {
        use Flaw::*;
        let opcode = self.opcode;
        let (length, pieces, alignment) =
            if opcode.is_atomic() { (8, 1, 8) } else { (self.length, self.pieces, 1) };
        let offset = self.offset.min(ARENA - length) / alignment * alignment;
        let inline = self.inline && length <= 256 && !opcode.fetches();
        let flaw = self.flaw.filter(|flaw| match flaw {
            TooManySges => true,
            LocalKey => !inline,
            RemoteKey | RemoteRange => !opcode.is_send(),
            NoReceive | ShortReceive => opcode.is_send(),
        });
        Self { length, offset, pieces, inline, flaw, ..self }
    }
}

struct Side {
    peer: Peer,
    /// Never changes, so a request may read it at any time.
    source: Buffer,
    /// Reads and atomics each get a part of their own.
    sink: Buffer,
    arena: Buffer,
}

/// The devices, and what the model says that they owe. The buffers hold the model's memory.
pub struct World<'a> {
    rig: &'a Rig,
    requester: Side,
    responder: Side,
    sends: VecDeque<(u64, Status)>,
    /// With the length of each message.
    receives: VecDeque<(u64, Status, usize)>,
    next_id: u64,
    sink_used: usize,
    /// The first error, which stops the queue pair.
    failure: Option<Post>,
}

impl<'a> World<'a> {
    pub fn new(rig: &'a Rig) -> Self {
        let (a, b) = rig.cold_pair(Options::tuned(RC, |attributes| attributes.rnr_retry = 0));
        let [requester, responder] = [a, b].map(|peer| Side {
            source: peer.end.buffer_with(2 * LONGEST, Default::default()),
            sink: peer.end.buffer_with(4 * LONGEST, ghostnic_verbs::Access::LOCAL_WRITE),
            arena: peer.end.exact_buffer(8, ARENA),
            peer,
        });
        let (sends, receives) = Default::default();
        Self { rig, requester, responder, sends, receives, next_id: 0, sink_used: 0, failure: None }
    }

    pub fn take(&mut self, step: Step) {
        if let Step::Post(post) = step {
            return self.post(post);
        }
        self.settle();
        match step {
            Step::Reregister => self.responder.arena.register(&self.responder.peer.end, FULL_ACCESS),
            Step::Reconnect => self.reconnect(),
            Step::SwapRoles => std::mem::swap(&mut self.requester, &mut self.responder),
            Step::Post(_) | Step::Settle => {}
        }
    }

    fn post(&mut self, mut post: Post) {
        // Without acknowledgements, what follows a flaw may complete before the refusal comes.
        let stands_alone = post.flaw.is_some() && !self.rig.has(Feature::Acknowledgements);
        if stands_alone {
            self.settle();
            post.signaled = true;
        }
        if post.opcode == Opcode::Read {
            post.pieces = post.pieces.min(self.rig.a.description().limits.read_sges as usize);
        }
        if self.sink_used + post.length > 4 * LONGEST {
            self.settle();
        }
        self.next_id += 1;
        let id = self.next_id;
        let request = self.request(post);
        if post.flaw == Some(Flaw::TooManySges) {
            return assert_eq!(self.requester.peer.try_post(&request), libc::ENOMEM);
        }
        let status = match post.flaw {
            _ if self.failure.is_some() => Status::Flushed,
            Some(Flaw::LocalKey) => Status::LocalProtection,
            Some(Flaw::RemoteKey | Flaw::RemoteRange) => Status::RemoteAccess,
            Some(Flaw::NoReceive) if self.rig.has(Feature::ReceiverNotReady) => Status::RnrRetryExceeded,
            Some(Flaw::NoReceive | Flaw::ShortReceive) => Status::RemoteInvalidRequest,
            Some(Flaw::TooManySges) | None => Status::Success,
        };
        let (receiver, arena) = (&self.responder.peer, &self.responder.arena);
        match status {
            Status::Success if post.opcode.takes_receive() => {
                receiver.receive(id, &[arena.sge(post.offset, post.length)]);
                self.receives.push_back((id, status, post.length));
            }
            Status::RemoteInvalidRequest if post.flaw == Some(Flaw::ShortReceive) => {
                receiver.receive(id, &[arena.sge(post.offset, post.length - 1)]);
                self.receives.push_back((id, Status::LocalLength, 0));
            }
            Status::RemoteAccess if post.opcode.takes_receive() => {
                receiver.receive(id, &[]);
                self.receives.push_back((id, Status::Flushed, 0));
            }
            _ => {}
        }
        self.requester.peer.post(&request);
        if status == Status::Success {
            self.apply(post, &request);
        } else {
            self.failure.get_or_insert(post);
        }
        if post.signaled || status != Status::Success {
            self.sends.push_back((id, status));
        }
        if stands_alone {
            self.settle();
        }
    }

    fn source_offset(&self) -> usize {
        self.next_id as usize * 101 % LONGEST
    }

    fn request(&self, post: Post) -> Request {
        let Post { opcode, length, pieces, .. } = post;
        let Side { source, sink, .. } = &self.requester;
        let (local, start) =
            if opcode.fetches() { (sink, self.sink_used) } else { (source, self.source_offset()) };
        let cut = |piece: usize| length * piece / pieces;
        let mut sges: Vec<_> =
            (0..pieces).map(|piece| local.sge(start + cut(piece), cut(piece + 1) - cut(piece))).collect();
        let mut remote = self.responder.arena.sge(post.offset, length);
        match post.flaw {
            Some(Flaw::TooManySges) => sges.resize(31, Sge::default()),
            Some(Flaw::LocalKey) => sges.iter_mut().for_each(|sge| sge.key = 0),
            Some(Flaw::RemoteKey) => remote.key ^= 1,
            Some(Flaw::RemoteRange) => {
                remote = self.responder.arena.sge((ARENA - length + 1).next_multiple_of(8), 0)
            }
            _ => {}
        }
        // Half of the comparisons match.
        let word = self.responder.arena.expected(post.offset, 8).try_into().map(u64::from_ne_bytes).unwrap();
        let mut request =
            Request::new(opcode, &sges, remote).id(self.next_id).operands(word ^ (self.next_id % 2), !word);
        request.flags.set(SendFlags::SIGNALED, post.signaled);
        request.flags.set(SendFlags::INLINE, post.inline);
        // Without a fence, a read may see what later requests store.
        request
            .flags
            .set(SendFlags::FENCE, self.sink_used != 0 && opcode != Opcode::Read && post.flaw.is_none());
        request
    }

    /// The model: what a successful request does to memory.
    fn apply(&mut self, Post { opcode, length, offset, .. }: Post, request: &Request) {
        let arena = &self.responder.arena;
        if !opcode.fetches() {
            return arena.expect(offset, &self.requester.source.expected(self.source_offset(), length));
        }
        let before = arena.expected(offset, length);
        self.requester.sink.expect(self.sink_used, &before);
        self.sink_used += length;
        if opcode.is_atomic() {
            let (word, operation) = (u64::from_ne_bytes(before.try_into().unwrap()), request.operation);
            let after = match opcode {
                Opcode::FetchAdd => word.wrapping_add(operation.compare_add),
                _ if word == operation.compare_add => operation.swap,
                _ => word,
            };
            arena.expect(offset, &after.to_ne_bytes());
        }
    }

    pub fn settle(&mut self) {
        let (a, b) = (&self.requester.peer, &self.responder.peer);
        self.sends.drain(..).for_each(|(id, status)| _ = a.sent(id, status));
        for (id, status, length) in self.receives.drain(..) {
            let received = b.received(id, status);
            assert!(status != Status::Success || received.length as usize == length, "{received:?}");
        }
        let sink_used = std::mem::take(&mut self.sink_used);
        match self.failure.take() {
            None => a.mark(b),
            Some(Post { opcode, flaw, offset, length, .. }) => {
                let is_acknowledged = self.rig.has(Feature::Acknowledgements);
                let responder_survives =
                    is_acknowledged && matches!(flaw, Some(Flaw::LocalKey | Flaw::NoReceive));
                a.await_state(State::Error);
                b.await_state(if responder_survives { State::ReadyToSend } else { State::Error });
                a.assert_no_completion();
                b.assert_no_completion();
                if flaw == Some(Flaw::ShortReceive) {
                    self.responder.arena.tolerate(offset, length - 1);
                }
                if (opcode, flaw) == (Opcode::Read, Some(Flaw::RemoteRange))
                    && !self.rig.has(Feature::WholeReads)
                {
                    self.requester.sink.tolerate(sink_used, length - 1);
                }
                if !is_acknowledged {
                    b.end.discard_events();
                    let start = (ARENA - length + 1).next_multiple_of(8);
                    if flaw == Some(Flaw::RemoteRange) && start < ARENA {
                        self.responder.arena.tolerate(start, ARENA - start);
                    }
                }
                self.reconnect();
            }
        }
        self.requester.sink.verify();
        self.responder.arena.verify();
    }

    fn reconnect(&mut self) {
        for peer in [&mut self.requester.peer, &mut self.responder.peer] {
            peer.move_to(State::Reset);
            peer.options.attributes.send_psn += 0x1_0000;
            peer.options.attributes.receive_psn += 0x1_0000;
        }
        (self.rig.variant.link.connect)(&mut self.requester.peer, &mut self.responder.peer);
    }
}
