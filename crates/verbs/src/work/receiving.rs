//! The rules of the receive queue and of the responder.
//!
//! For each part of a message a link calls [`Work::admit`] and [`Work::prepare`], asks for the
//! [`Work::target`] and moves the bytes. After the last part
//! it calls [`Work::accept`]; at any failure, [`Work::refuse`].

use ghostnic_host::counters::Counter;
use ghostnic_host::foreign::Span;
use ghostnic_wire::infiniband::GRH_BYTES;

use super::holding::Report;
use super::{Declined, Mishap, Work};
use crate::buffers::{Buffers, Keys, Piece};
use crate::port::count_violation;
use crate::window::WindowUse;
use crate::{
    Access, Cause, Completion, CompletionFlags, CompletionOpcode, Error, EventKind, KeyFault, Observation,
    Opcode, Operation, Refusal, Result, Sge, State, Status, Transport,
};

/// Who sent a message.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub transport: Transport,
    pub queue_pair: u32,
    pub lid: u16,
    pub service_level: u8,
    pub pkey_index: u16,
}

/// An incoming message, without its data.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    pub operation: Operation,
    /// Of the whole message.
    pub length: u32,
    pub solicited: bool,
    pub origin: Origin,
    /// Only of datagrams.
    pub qkey: u32,
    /// Only of datagrams.
    pub routing_header: Option<&'a [u8; GRH_BYTES]>,
}

/// The memory that a message goes to, or for a read comes from.
pub enum Target<'a> {
    /// A receive, from `offset` on.
    Receive {
        buffers: Buffers<'a>,
        offset: usize,
    },
    Region {
        memory: Piece,
        written: bool,
        window: Option<WindowUse>,
    },
}

impl Target<'_> {
    /// Calls `each` with the spans for `length` bytes at `at` in the message, and how many came before each.
    #[inline(always)]
    pub fn walk(&self, at: usize, length: usize, mut each: impl FnMut(Span, usize)) -> Result<(), Refusal> {
        match self {
            Self::Region { memory, written, .. } => {
                each(memory.part(at, length, *written).ok_or(Refusal::Key(KeyFault::Unmapped))?.span, 0)
            }
            Self::Receive { buffers, offset } => {
                let walked = buffers.walk(
                    offset + at,
                    length,
                    #[inline(always)]
                    |piece, done| {
                        each(piece.span, done);
                        Ok(())
                    },
                );
                walked.map_err(receive_refusal)?;
            }
        }
        Ok(())
    }
}

fn receive_refusal(cause: Cause) -> Refusal {
    Refusal::ReceiveKey(if let Cause::LocalKey { fault, .. } = cause { fault } else { KeyFault::Unknown })
}

impl Work {
    #[inline(always)]
    pub(crate) fn post_receive(&mut self, id: u64, sges: &[Sge]) -> Result<()> {
        let state = self.state();
        if self.fixed.shared.is_some() || self.transport() == Transport::XrcSend {
            return Err(Error::WrongQueuePair("posting a receive"));
        }
        if state == State::Reset {
            return Err(Error::NotReady { state, needed: State::Init });
        }
        Error::check_range("num_sge", sges.len() as u64, 0, self.fixed.capacity.receive_sges)?;
        if self.fixed.receives.free_slots() == 0 {
            return Err(Error::ReceiveQueueFull { depth: self.fixed.receives.depth });
        }
        if self.fixed.adapter.is_hooked() {
            self.show_receive(id, sges);
        }
        self.fixed.receives.push_with(id, sges);
        if state == State::Error {
            self.flush_receives();
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn show_receive(&self, id: u64, sges: &[Sge]) {
        self.observe(|| Observation::ReceivePosted { id, buffers: self.receive_buffers(sges) });
    }

    /// How many completions wait in the receive queue's completion queue.
    pub fn unpolled_receives(&self) -> usize {
        self.fixed.receives.reporter.backlog() + self.holding.receives()
    }

    /// Whether a message would find a receive.
    pub fn has_receive(&self) -> bool {
        !self.fixed.receives.is_empty() || self.fixed.shared.as_ref().is_some_and(|shared| !shared.is_empty())
    }

    /// For a link whose packets carry the P_Key itself, rather than its index.
    #[inline]
    pub fn check_pkey(&self, pkey: u16) -> Result<(), Refusal> {
        let port = &self.fixed.adapter.description.port;
        if port.admits_pkey(self.attributes.pkey_index, pkey) { Ok(()) } else { Err(Refusal::WrongPKey) }
    }

    /// Checks that the queue pair listens to the sender at all. It comes before a link's own checks.
    #[inline(always)]
    pub fn admit(&self, arrival: &Arrival<'_>) -> Result<(), Refusal> {
        self.check_origin(arrival).inspect_err(|&refusal| self.decline(*arrival, refusal))
    }

    #[inline(always)]
    fn check_origin(&self, arrival: &Arrival<'_>) -> Result<(), Refusal> {
        let (origin, ours, opcode) = (&arrival.origin, &self.attributes, arrival.operation.opcode);
        if self.fixed.adapter.is_port_down() {
            Err(Refusal::PortDown)
        } else if !ours.state.receives() {
            Err(Refusal::NotReady(ours.state))
        } else if Some(origin.transport) != self.transport().listens_to()
            || !opcode.exists_on(origin.transport)
            || opcode.is_local()
        {
            Err(Refusal::OtherTransport)
        } else if origin.pkey_index | ours.pkey_index != 0
            && !self.fixed.adapter.description.port.pkeys_match(origin.pkey_index, ours.pkey_index)
        {
            Err(Refusal::WrongPKey)
        } else if origin.transport == Transport::Datagram {
            if arrival.qkey == ours.qkey { Ok(()) } else { Err(Refusal::WrongQKey) }
        } else if origin.queue_pair != ours.peer_queue_pair || origin.lid != ours.path.lid {
            Err(Refusal::OtherPeer)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn header_room(&self) -> usize {
        if self.transport() == Transport::Datagram { GRH_BYTES } else { 0 }
    }

    #[inline(always)]
    fn receive_buffers<'a>(&'a self, sges: &'a [Sge]) -> Buffers<'a> {
        Buffers::keyed(sges, self.receive_keys(), true)
    }

    #[inline(always)]
    fn receive_keys(&self) -> Keys<'_> {
        Keys { domain: self.fixed.receive_domain, ..self.keys() }
    }

    /// The short cut for a connection's send without invalidation: where all of it goes, if that is one buffer and
    /// nothing is amiss. The link then copies and calls [`Work::accept`]; otherwise it takes the usual steps.
    #[inline(always)]
    pub fn plain_target(&mut self, arrival: &Arrival<'_>) -> Option<Span> {
        if self.fixed.adapter.is_hooked() || self.check_origin(arrival).is_err() {
            return None;
        }
        self.prepare(arrival);
        let first = self.fixed.receives.front()?.1.first()?;
        self.receive_keys()
            .recall(&self.recent_target, first, Access::LOCAL_WRITE)?
            .part(0, arrival.length as usize)
    }

    /// Takes a receive from the shared queue, if an admitted message needs one.
    #[inline(always)]
    pub fn prepare(&mut self, arrival: &Arrival<'_>) {
        let receives = &mut self.fixed.receives;
        if let Some(shared) = &self.fixed.shared
            && receives.is_empty()
            && arrival.operation.opcode.takes_receive()
        {
            shared.take(|id, sges| receives.push_with(id, sges));
        }
    }

    /// Checks a prepared message against the receive or the region that it needs. It changes nothing.
    #[inline(always)]
    pub fn target(&self, arrival: &Arrival<'_>) -> Result<Target<'_>, Refusal> {
        if self.fixed.adapter.is_observed() {
            self.show_target(*arrival);
        }
        self.find_target(arrival).inspect_err(|&refusal| self.decline(*arrival, refusal))
    }

    /// It looks for the target itself, so that the usual path can keep its own in registers.
    #[cold]
    #[inline(never)]
    fn show_target(&self, arrival: Arrival<'_>) {
        self.find_target(&arrival).iter().for_each(|target| self.observe(|| Observation::Arriving(target)));
    }

    #[inline(always)]
    fn find_target(&self, arrival: &Arrival<'_>) -> Result<Target<'_>, Refusal> {
        let opcode = arrival.operation.opcode;
        if opcode.takes_receive() {
            let Some((_, sges)) = self.fixed.receives.front() else {
                return Err(Refusal::NoReceive { timer: self.attributes.min_rnr_timer });
            };
            if opcode.is_send() {
                let (offset, capacity) = (self.header_room(), Sge::total(sges));
                if offset as u64 + u64::from(arrival.length) > capacity {
                    return Err(Refusal::ReceiveTooShort { capacity: capacity as u32 });
                }
                if opcode == Opcode::SendWithInvalidate {
                    let checked = self
                        .fixed
                        .adapter
                        .windows
                        .check_invalidation(arrival.operation.immediate, self.fixed.domain);
                    checked.map_err(|_| Refusal::CannotInvalidate)?;
                }
                let buffers = self.receive_buffers(sges);
                return Ok(Target::Receive { buffers, offset });
            }
        }
        let (memory, window) = self.keys().remote(self.rights(), &arrival.operation, arrival.length)?;
        Ok(Target::Region { memory, written: opcode != Opcode::Read, window })
    }

    /// All of a message's data has been moved.
    #[inline(always)]
    pub fn accept(&mut self, arrival: &Arrival<'_>) {
        if !self.established {
            self.establish();
        }
        let Arrival { operation, origin, .. } = arrival;
        if !operation.opcode.takes_receive() {
            return;
        }
        let mut flags = CompletionFlags::empty();
        flags.set(CompletionFlags::IMMEDIATE, operation.opcode.has_immediate());
        if operation.opcode == Opcode::SendWithInvalidate {
            // If it has gone since it was checked, it is just as dead.
            let _ = self.fixed.adapter.windows.invalidate(operation.immediate, self.fixed.domain);
            flags |= CompletionFlags::INVALIDATED;
        }
        if let Some(header) = arrival.routing_header {
            let buffers = self.receive_buffers(self.next_receive());
            if let Err(cause) = Span::reading(header, |header| buffers.scatter(0, header)) {
                return self.refuse(receive_refusal(cause));
            }
            flags |= CompletionFlags::GRH;
        }
        let completion = Completion {
            opcode: if operation.opcode.is_send() {
                CompletionOpcode::Receive
            } else {
                CompletionOpcode::ReceiveWrite
            },
            flags,
            length: arrival.length + self.header_room() as u32,
            immediate: if flags.intersects(CompletionFlags::IMMEDIATE | CompletionFlags::INVALIDATED) {
                operation.immediate
            } else {
                0
            },
            source_queue_pair: origin.queue_pair,
            source_lid: origin.lid,
            service_level: origin.service_level,
            ..Completion::default()
        };
        self.finish_receive(completion, arrival.solicited);
    }

    #[cold]
    fn establish(&mut self) {
        self.established = true;
        self.tell_recovery();
        self.fixed.adapter.note_traffic();
        if self.state() == State::ReadyToReceive && self.transport() != Transport::Datagram {
            self.raise(EventKind::CommunicationEstablished);
        }
    }

    /// Takes the consequences of a refusal. Only a reliable requester is told of it.
    #[cold]
    pub fn refuse(&mut self, refusal: Refusal) {
        self.tally.add(Counter::Refusals, 1);
        self.observe(|| Observation::Refused(refusal));
        let (reliable, declined) = (self.transport().is_reliable(), self.declined_for(refusal));
        match (refusal, refusal.requester_status()) {
            (Refusal::ReceiveTooShort { capacity }, _) => {
                self.fail_receive(Cause::TooLong { most: capacity }, declined)
            }
            (Refusal::ReceiveKey(fault), _) => {
                let culprit = self.receive_buffers(self.next_receive()).check(usize::MAX).err();
                self.fail_receive(culprit.unwrap_or(Cause::LocalKey { key: 0, fault }), declined);
            }
            (Refusal::WrongPKey, _) => count_violation(&self.fixed.adapter.port_record().pkey_violations),
            (Refusal::WrongQKey, _) => count_violation(&self.fixed.adapter.port_record().qkey_violations),
            (_, Status::RemoteAccess) if reliable => self.break_over(declined, EventKind::AccessViolation),
            (_, Status::RemoteInvalidRequest) if reliable => {
                self.break_over(declined, EventKind::InvalidRequest)
            }
            _ => {}
        }
        if !reliable && self.state() != State::Error {
            self.tell_drop(declined);
        }
    }

    fn break_over(&mut self, declined: Declined, event: EventKind) {
        self.tell_failure(Mishap::Broken(declined));
        self.break_with(event);
    }

    fn fail_receive(&mut self, cause: Cause, declined: Declined) {
        if let Some((&id, _)) = self.fixed.receives.front() {
            self.tell_failure(Mishap::ReceiveFailed { id, cause, declined });
        }
        self.finish_receive(failed_receive(cause), false);
        self.enter(State::Error);
    }

    pub(super) fn flush_receives(&mut self) {
        self.fixed.receives.front().inspect(|(oldest, _)| self.tell_flush(**oldest, true));
        while !self.fixed.receives.is_empty() {
            self.finish_receive(failed_receive(Cause::Flushed), false);
        }
    }

    #[inline(always)]
    fn finish_receive(&mut self, completion: Completion, solicited: bool) {
        let Some(&id) = self.fixed.receives.front_request() else { return };
        self.fixed.receives.drop_front();
        self.account(completion.cause, completion.length, Counter::Receives, Counter::ReceiveBytes);
        self.deliver(
            true,
            #[inline(always)]
            |work| Report {
                completion: Completion { id, queue_pair: work.reported_number, ..completion },
                is_receive: true,
                retires: work.fixed.receives.oldest(),
                solicited,
            },
        );
    }
}

fn failed_receive(cause: Cause) -> Completion {
    Completion { cause: Some(cause), opcode: CompletionOpcode::Receive, ..Completion::default() }
}
