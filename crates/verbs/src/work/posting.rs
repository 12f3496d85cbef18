//! How a request enters the send queue: by a short cut to the link, or in full.

use ghostnic_host::foreign::Span;
use zerocopy::IntoBytes;

use super::sending::Posted;
use super::{Datagram, Request, Work};
use crate::attributes::LOW_24;
use crate::buffers::Buffers;
use crate::link::Endpoint;
use crate::{Access, Error, Observation, Opcode, Result, SendFlags, SendRequest, Sge, State, Transport};

impl Work {
    /// Checks what a post can refuse, with `ahead` others to be posted first, and returns the request's length.
    #[inline(always)]
    pub(crate) fn check_post(&self, request: &SendRequest<'_>, ahead: u32) -> Result<u32> {
        self.check_opcode(request.operation.opcode)?;
        if self.transport() == Transport::Datagram && request.destination.is_none() {
            return Err(Error::NoDestination);
        }
        self.check_size(request, ahead)
    }

    #[inline(always)]
    fn check_opcode(&self, opcode: Opcode) -> Result<()> {
        let (state, transport) = (self.state(), self.transport());
        if matches!(state, State::Reset | State::Init | State::ReadyToReceive) {
            return Err(Error::NotReady { state, needed: State::ReadyToSend });
        }
        if !opcode.exists_on(transport) {
            return Err(Error::WrongOpcode { transport, opcode });
        }
        self.description().limits.check_opcode(opcode)
    }

    #[inline(always)]
    fn check_size(&self, request: &SendRequest<'_>, ahead: u32) -> Result<u32> {
        let (capacity, opcode, count) = (&self.fixed.capacity, request.operation.opcode, request.sges.len());
        if count > capacity.send_sges as usize {
            return Err(Error::TooManySges { count, most: capacity.send_sges });
        }
        if count > 1 && opcode == Opcode::Read {
            Error::check_range("a read's num_sge", count as u64, 0, self.description().limits.read_sges)?;
        }
        let length = Sge::total(request.sges);
        if request.is_inline() && length > capacity.inline_limit(opcode).into() {
            return Err(Error::InlineTooLong { length, most: capacity.inline_bytes });
        }
        if self.fixed.sends.free_slots() <= ahead {
            return Err(Error::SendQueueFull { depth: self.fixed.sends.depth });
        }
        Ok(length.try_into().unwrap_or(u32::MAX))
    }

    /// The opcodes that may go to the link before they are queued, a bit each. It changes only with the state.
    pub(super) fn find_short_cuts(&self) -> u16 {
        if self.state() != State::ReadyToSend || !self.transport().is_plainly_connected() {
            return 0;
        }
        let opcodes = (0..u16::BITS).filter_map(Opcode::from_code);
        let open = opcodes.filter(|&opcode| !opcode.is_local() && self.check_opcode(opcode).is_ok());
        open.map(|opcode| 1 << opcode as u8).sum()
    }

    /// # Safety
    /// The SGEs of an inline request name readable memory.
    #[inline(always)]
    pub(crate) unsafe fn post_send(
        &mut self,
        request: &SendRequest<'_>,
        endpoint: &mut dyn Endpoint,
    ) -> Result<()> {
        let opcode = request.operation.opcode;
        // SAFETY: by the caller's promise.
        unsafe {
            if self.short_cuts >> opcode as u8 & 1 == 0 || self.fixed.adapter.is_hooked() {
                self.post_in_full(*request, endpoint)
            } else if opcode.takes_receive() {
                self.post_message(request, endpoint)
            } else {
                self.post_one_sided(request, endpoint)
            }
        }
    }

    /// # Safety
    /// As for [`Work::post_send`].
    #[inline(always)]
    unsafe fn post_message(&mut self, request: &SendRequest<'_>, endpoint: &mut dyn Endpoint) -> Result<()> {
        let posted = Posted::new(request, self.check_size(request, 0)?);
        // SAFETY: by the caller's promise.
        unsafe {
            let is_sent = self.offer(&posted, request.sges, |early| endpoint.try_transmit(self, early));
            self.enqueue(posted, request.sges);
            if is_sent != Some(true) {
                endpoint.transmit(self);
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Work::post_send`].
    #[inline(always)]
    unsafe fn post_one_sided(
        &mut self,
        request: &SendRequest<'_>,
        endpoint: &mut dyn Endpoint,
    ) -> Result<()> {
        let (posted, sges) = (Posted::new(request, self.check_size(request, 0)?), request.sges);
        let outcome = if self.fixed.sends.is_empty() {
            // SAFETY: by the caller's promise.
            unsafe { self.offer(&posted, sges, |early| endpoint.try_direct(self, early)) }.flatten()
        } else {
            None
        };
        if let Some(Ok(())) = outcome {
            self.fixed.sends.posted += 1;
            self.report_send(&posted, None);
        } else {
            // SAFETY: by the caller's promise.
            unsafe { self.enqueue(posted, sges) };
            match outcome {
                Some(Err(cause)) => self.fail_request(cause),
                _ => endpoint.transmit(self),
            }
        }
        if self.state() != State::ReadyToSend {
            endpoint.follow(self);
        }
        Ok(())
    }

    /// Shows the link a request that is not queued yet, unless it is bound to fail for its length.
    ///
    /// # Safety
    /// As for [`Work::post_send`].
    #[inline(always)]
    unsafe fn offer<R>(
        &self,
        posted: &Posted,
        sges: &[Sge],
        link: impl FnOnce(&Request<'_>) -> R,
    ) -> Option<R> {
        // The link gets a copy, so that the original can stay in registers.
        let Posted { operation, flags, length, .. } = *posted;
        self.check_length(operation.opcode, length).ok()?;
        let checked;
        let buffers = if let [only] = sges
            && !flags.contains(SendFlags::INLINE)
            && !operation.opcode.fetches()
            && let Some(span) = self.keys().recall(&self.recent_source, only, Access::empty())
        {
            checked = [Sge { address: span.address() as u64, ..*only }];
            // SAFETY: the span is in a region, whose deregistration waits for this queue pair's lock.
            unsafe { Buffers::inline(&checked) }
        } else {
            // SAFETY: by the caller's promise.
            unsafe { self.buffers(sges, operation.opcode, flags) }
        };
        Some(link(&Request { operation: &operation, flags, length, buffers, datagram: None }))
    }

    /// # Safety
    /// As for [`Work::post_send`].
    #[inline(never)]
    unsafe fn post_in_full(&mut self, request: SendRequest<'_>, endpoint: &mut dyn Endpoint) -> Result<()> {
        let posted = Posted::new(&request, self.check_post(&request, 0)?);
        self.observe(|| Observation::SendPosted {
            request,
            index: self.next_request(),
            is_signaled: self.is_signaled(&posted),
            buffers: (!request.is_inline())
                .then(|| Buffers::keyed(request.sges, self.keys(), request.operation.opcode.fetches())),
        });
        if let Some(datagram) = self.datagram_of(&request) {
            let (place, destinations) =
                (self.fixed.sends.place_of(self.next_request()), &mut self.fixed.destinations);
            destinations.resize(destinations.len().max(place + 1), Datagram::default());
            destinations[place] = datagram;
        }
        // SAFETY: by the caller's promise.
        unsafe { self.enqueue(posted, request.sges) };
        if !self.state().sends() {
            self.flush_sends();
            endpoint.follow(self);
        } else if self.is_interfered_with() {
            self.hold_request(endpoint);
        } else {
            endpoint.transmit(self);
        }
        Ok(())
    }

    #[inline(always)]
    fn datagram_of(&self, request: &SendRequest<'_>) -> Option<Datagram> {
        let to = request.destination.filter(|_| self.transport() == Transport::Datagram)?;
        // A Q_Key with its top bit set stands for the sender's own.
        let qkey = if to.qkey >> 31 == 0 { to.qkey } else { self.attributes.qkey };
        Some(Datagram { path: *to.address.path(), queue_pair: to.queue_pair & LOW_24, qkey })
    }

    /// # Safety
    /// As for [`Work::post_send`].
    #[inline(always)]
    unsafe fn enqueue(&mut self, posted: Posted, sges: &[Sge]) {
        if !posted.flags.contains(SendFlags::INLINE) {
            return self.fixed.sends.push_with(posted, sges);
        }
        let (head, data) = self.fixed.sends.push(posted, 1).split_at_mut(1);
        // SAFETY: by the caller's promise.
        let (source, length) = (unsafe { Buffers::inline(sges) }, posted.length);
        head[0] = Span::writing(data.as_mut_bytes(), |room| {
            // Inline data has no key that could be wrong.
            let _ = source.gather(0, room.take(length as usize));
            Sge { address: room.address() as u64, length, key: 0 }
        });
    }
}
