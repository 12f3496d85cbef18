//! Writes, reads and atomics that the requester does itself, on the responder's memory.
//!
//! The requester marks the responder's card busy, and only then looks at the key and the terms again. The
//! responder changes those first, and then waits while the card is busy. So one of them always sees the other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use ghostnic_host::counters::Counter;
use ghostnic_host::foreign::Span;
use ghostnic_verbs::link::{Request, Work};
use ghostnic_verbs::{Cause, Opcode};

use super::endpoint::{LocalEndpoint, Route};
use super::packet::{LARGE, STRIDE};
use super::page::{PairCard, Terms};
use super::reach::{Remote, View};

/// A request that passed the responder's own check, and whose memory we can reach.
pub struct Plan<'a> {
    view: &'a View,
    card: &'a PairCard,
    terms: Terms,
    remote: &'a Remote,
    address: u64,
    /// The memory, or for a read as much of its start as is mapped.
    mapped: Span,
}

/// The responder changed something, so it has to decide.
struct Overtaken;

impl From<Cause> for Overtaken {
    /// The ring finds a local error again, and reports it.
    fn from(_: Cause) -> Self {
        Self
    }
}

impl Route {
    #[inline(always)]
    pub fn plan(&mut self, needed: Terms, request: &Request<'_>) -> Option<Plan<'_>> {
        let (operation, length) = (request.operation, request.length as usize);
        let view = self.peer.view.get()?;
        let card = view.page.pairs.get(self.card)?;
        let terms = Terms(card.terms.load(Acquire));
        if !terms.meet(needed) || operation.opcode.takes_receive() || self.peer.is_gone() {
            return None;
        }
        let remote = view.region(operation.remote_key, &mut self.remote)?;
        let rights = terms.rights(card.domain.load(Relaxed));
        let address = rights.locate(operation, request.length, || Some(remote.published.grant)).ok()??;
        let mapped = remote.mapped_from(address).take(length);
        // A responder that is polling answers a small read sooner than a system call returns.
        let pulls = || view.can_pull() && (length >= LARGE || !view.page.attention.is_polled());
        (mapped.len() == length || operation.opcode == Opcode::Read && pulls()).then_some(Plan {
            view,
            card,
            terms,
            remote,
            address,
            mapped,
        })
    }
}

impl Plan<'_> {
    #[inline(always)]
    fn holds(&self) -> Result<(), Overtaken> {
        let Self { view, card, terms, remote, .. } = self;
        let holds =
            card.terms.load(SeqCst) == terms.0 && view.is_current(remote) && view.page.pulse.is_alive();
        if holds { Ok(()) } else { Err(Overtaken) }
    }

    /// Calls `copy` with each part of the local buffers and its offset, while the plan holds.
    #[inline(always)]
    fn in_strides(&self, request: &Request<'_>, copy: impl Fn(Span, usize) -> bool) -> Result<(), Overtaken> {
        request.buffers.walk(0, request.length as usize, |piece, mut done| {
            let mut rest = piece.span;
            while !rest.is_empty() {
                self.holds()?;
                if !copy(rest.take(STRIDE), done) {
                    return Err(Overtaken);
                }
                (rest, done) = (rest.skip(STRIDE), done + STRIDE);
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn carry_out(&self, work: &Work, request: &Request<'_>) -> Result<(), Overtaken> {
        let (buffers, length) = (&request.buffers, request.length as usize);
        if !request.operation.opcode.fetches() {
            if buffers.are_scattered() {
                buffers.check(length)?;
            }
            if length <= STRIDE {
                self.holds()?;
                buffers.gather(0, self.mapped)?;
            } else {
                self.write_in_strides(request)?;
            }
            work.tally().add(Counter::MapBytes, length as u64);
            return Ok(());
        }
        self.fetch(work, request)
    }

    #[inline(never)]
    fn write_in_strides(&self, request: &Request<'_>) -> Result<(), Overtaken> {
        self.in_strides(request, |local, done| {
            self.mapped.skip(done).copy_from(local);
            true
        })
    }

    #[inline(never)]
    fn fetch(&self, work: &Work, request: &Request<'_>) -> Result<(), Overtaken> {
        let buffers = &request.buffers;
        buffers.check(request.length as usize)?;
        if request.operation.opcode == Opcode::Read {
            self.in_strides(request, |local, done| {
                self.view.read(self.remote, self.address.wrapping_add(done as u64), local, work.tally())
            })?;
            // A deregistration does not wait for cross-memory attach, and a process id can be reused.
            fence(Acquire);
            return self.holds();
        }
        self.holds()?;
        let before = self.mapped.with_word(|word| request.operation.apply_atomic(word)).ok_or(Overtaken)?;
        work.tally().add(Counter::MapBytes, 8);
        // The keys were checked above and hold while the queue pair is locked. A failure must not repeat the atomic.
        let _ = Span::reading(&before.to_ne_bytes(), |before| buffers.scatter(0, before));
        Ok(())
    }
}

impl LocalEndpoint {
    /// See [`ghostnic_verbs::link::Endpoint::try_direct`].
    #[inline(always)]
    pub fn go_direct(&mut self, work: &Work, request: &Request<'_>) -> Option<Result<(), Cause>> {
        if self.announces_migration {
            return None;
        }
        let plan = self.route.as_mut()?.plan(self.needed_terms, request)?;
        let (card, key, psn) = (plan.card, request.operation.remote_key, self.requester.next_psn);
        if card.expected_psn.load(Relaxed) != psn.get() {
            return None;
        }
        card.busy_with.swap(key, SeqCst);
        let outcome = plan.carry_out(work, request);
        if card.busy_with.load(SeqCst) != key {
            // We were stopped for so long that the pages were taken away. Only an atomic cannot be repeated.
            return (outcome.is_ok() && request.operation.opcode.is_atomic())
                .then_some(Err(Cause::Interrupted));
        }
        if outcome.is_ok() {
            let next = psn.after(work.attributes().path_mtu.packets(request.length));
            card.expected_psn.store(next.get(), Relaxed);
            self.requester.start_at(next);
        }
        card.busy_with.store(0, Release);
        outcome.ok().map(Ok)
    }
}
