//! The rules of the send queue.

use ghostnic_host::counters::Counter;

use super::holding::Report;
use super::{Mishap, Work};
use crate::buffers::Buffers;
use crate::{
    Cause, Completion, EventKind, Mtu, Opcode, Operation, Path, SendFlags, SendRequest, Sge, State,
    Transport, WindowFault,
};

/// Where a posted datagram goes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Datagram {
    pub path: Path,
    pub queue_pair: u32,
    pub qkey: u32,
}

/// A request in the send queue, without its SGEs.
#[derive(Clone, Copy)]
pub(super) struct Posted {
    pub id: u64,
    pub operation: Operation,
    /// `INLINE` is set only if the data was taken.
    pub flags: SendFlags,
    /// Saturates, which is past every limit.
    pub length: u32,
}

impl Posted {
    #[inline(always)]
    pub fn new(request: &SendRequest<'_>, length: u32) -> Self {
        let SendRequest { id, operation, mut flags, .. } = *request;
        flags.set(SendFlags::INLINE, request.is_inline());
        Self { id, operation, flags, length }
    }
}

/// A request as a link sees it.
pub struct Request<'a> {
    pub operation: &'a Operation,
    pub flags: SendFlags,
    pub length: u32,
    pub buffers: Buffers<'a>,
    pub datagram: Option<&'a Datagram>,
}

impl Work {
    /// # Safety
    /// With `INLINE`, the SGEs name memory that is readable for `'a`.
    #[inline(always)]
    pub(super) unsafe fn buffers<'a>(
        &'a self,
        sges: &'a [Sge],
        opcode: Opcode,
        flags: SendFlags,
    ) -> Buffers<'a> {
        if flags.contains(SendFlags::INLINE) {
            // SAFETY: by the caller's promise; what fetches data is never inline, so it is only read.
            unsafe { Buffers::inline(sges) }
        } else {
            Buffers::keyed(sges, self.keys(), opcode.fetches())
        }
    }

    #[inline(always)]
    pub(super) fn check_length(&self, opcode: Opcode, length: u32) -> Result<(), Cause> {
        let device = &self.fixed.adapter.description;
        let most = if self.transport() == Transport::Datagram {
            device.port.mtu.bytes()
        } else {
            device.limits.message_bytes
        };
        if length > most {
            Err(Cause::TooLong { most })
        } else if opcode.is_one_word() && length != 8 {
            Err(Cause::AtomicLength)
        } else {
            Ok(())
        }
    }

    /// The index of the oldest unfinished request. A request's index is the number posted before it.
    #[inline]
    pub fn oldest_request(&self) -> u64 {
        self.fixed.sends.oldest()
    }

    /// The index that the next request will get.
    #[inline]
    pub fn next_request(&self) -> u64 {
        self.fixed.sends.posted
    }

    /// The unfinished request with this index.
    #[inline(always)]
    pub fn request(&self, index: u64) -> Option<Request<'_>> {
        let (Posted { operation, flags, length, .. }, sges) = self.fixed.sends.get(index)?;
        // SAFETY: a queued inline request has one SGE, which points at its data in the queue.
        let buffers = unsafe { self.buffers(sges, operation.opcode, *flags) };
        Some(Request {
            operation,
            flags: *flags,
            length: *length,
            buffers,
            datagram: self.fixed.destinations.get(self.fixed.sends.place_of(index)),
        })
    }

    /// Whether the request with this index must not start yet: it was posted after the move to SQD, or a fault
    /// makes it late. The link is called again when that ends.
    #[inline]
    pub fn is_held_back(&self, index: u64) -> bool {
        self.state() == State::SendQueueDrained && index >= self.drain_end
            || self.holding.requests() != 0 && index >= self.first_held()
    }

    pub(super) fn check_drained(&mut self) {
        if self.oldest_request() >= self.drain_end {
            self.attributes.draining = false;
            self.release_reports(None);
            if std::mem::take(&mut self.attributes.notify_drained) {
                self.raise(EventKind::SendQueueDrained);
            }
        }
    }

    /// Does a bind or a local invalidation. All earlier requests have finished.
    pub fn run_local(&self, operation: &Operation) -> Result<(), Cause> {
        let (windows, domain) = (&self.fixed.adapter.windows, self.fixed.domain);
        match operation.opcode {
            Opcode::BindWindow if !self.may_bind() => Err(WindowFault::NotEnabled),
            Opcode::BindWindow => {
                windows.bind(operation, (domain, self.number), |key| self.keys().region(key))
            }
            _ => windows.invalidate(operation.immediate, domain),
        }
        .map_err(Cause::Window)
    }

    /// Whether `request` may start while `fetching` earlier reads and atomics are unfinished.
    /// An error is for [`Work::fail_request`], once the request is the oldest.
    #[inline(always)]
    pub fn may_start(&self, request: &Request<'_>, fetching: u32) -> Result<bool, Cause> {
        let opcode = request.operation.opcode;
        self.check_length(opcode, request.length)?;
        if request.buffers.are_scattered() || opcode.fetches() {
            request.buffers.check(request.length as usize)?;
        }
        // Like a card, it allows one read even if the program asked for none.
        Ok(fetching == 0
            || !(request.flags.contains(SendFlags::FENCE)
                || opcode.fetches() && fetching >= self.attributes.outgoing_reads.into()))
    }

    /// The opcode and length of the oldest unfinished request.
    #[inline(always)]
    pub fn oldest_outline(&self) -> Option<(Opcode, u32)> {
        self.fixed.sends.front_request().map(|oldest| (oldest.operation.opcode, oldest.length))
    }

    /// The oldest request succeeded.
    #[inline(always)]
    pub fn complete_request(&mut self) {
        self.finish_request(None);
        if self.attributes.draining {
            self.check_drained();
        }
    }

    /// The oldest request failed, which stops the send queue, and on a reliable queue pair everything.
    #[cold]
    pub fn fail_request(&mut self, cause: Cause) {
        if let Some((&Posted { id, ref operation, length, .. }, sges)) = self.fixed.sends.front() {
            self.tell_failure(Mishap::RequestFailed { id, operation, length, sges, cause });
        }
        self.finish_request(Some(cause));
        let keeps_receiving = !self.transport().is_reliable() && self.state() != State::Error;
        self.enter(if keeps_receiving { State::SendQueueError } else { State::Error });
    }

    pub(super) fn flush_sends(&mut self) {
        self.holding.forget_requests();
        self.fixed.sends.front().inspect(|(oldest, _)| self.tell_flush(oldest.id, false));
        while !self.fixed.sends.is_empty() {
            self.finish_request(Some(Cause::Flushed));
        }
    }

    #[inline(always)]
    pub(super) fn finish_request(&mut self, cause: Option<Cause>) {
        if let Some(&oldest) = self.fixed.sends.front_request() {
            self.fixed.sends.drop_front();
            self.report_send(&oldest, cause);
        }
    }

    #[inline(always)]
    pub(super) fn is_signaled(&self, request: &Posted) -> bool {
        self.fixed.signal_all || request.flags.contains(SendFlags::SIGNALED)
    }

    /// Counts a request that succeeded, for the ports' counters and for `--require-traffic`.
    #[inline(always)]
    fn count_traffic(&mut self, opcode: Opcode, length: u32) {
        let is_short = length <= Mtu::Bytes256.bytes();
        let packets = if is_short { 1 } else { self.attributes.path_mtu.packets(length).into() };
        if opcode.fetches() {
            self.tally.add(Counter::SentPackets, 1);
            self.tally.add(Counter::FetchedBytes, length.into());
            self.tally.add(Counter::FetchedPackets, packets);
        } else if !opcode.is_local() {
            self.tally.add(Counter::SentBytes, length.into());
            self.tally.add(Counter::SentPackets, packets);
        }
        if !self.has_succeeded {
            self.has_succeeded = true;
            self.fixed.adapter.note_traffic();
        }
    }

    /// Reports the request that came just before the oldest unfinished one.
    #[inline(always)]
    pub(super) fn report_send(&mut self, request: &Posted, cause: Option<Cause>) {
        let Posted { id, operation: Operation { opcode, .. }, length, .. } = *request;
        if cause.is_none() {
            self.count_traffic(opcode, length);
        }
        self.account(cause, length, Counter::Requests, Counter::RequestBytes);
        self.deliver(
            cause.is_some() || self.is_signaled(request),
            #[inline(always)]
            |work| Report {
                completion: Completion {
                    id,
                    cause,
                    opcode: opcode.completes_as(),
                    length: if cause.is_none() { length } else { 0 },
                    queue_pair: work.number,
                    ..Completion::default()
                },
                is_receive: false,
                retires: work.oldest_request(),
                solicited: false,
            },
        );
    }
}
