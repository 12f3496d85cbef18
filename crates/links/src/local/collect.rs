//! Collects the acknowledgements and answers on one of our channels to a peer.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use ghostnic_host::ring::{Consumer, Corrupt};

use super::answer::Answer;
use super::outbound::{Outbound, Ticket};
use super::packet::ANSWER_SLOTS;
use super::peer::Peer;
use super::pump::{Effort, Pairs};

/// The clock is read once in this many fruitless polls.
const POLLS_PER_LOOK: u32 = 8;
/// A reply that takes longer is no longer expected.
const PROMPT_REPLY: Duration = Duration::from_nanos(1500);

#[derive(Default)]
pub struct Collector {
    answers: Consumer,
    /// In a conversation, the reply brings a receipt. Watching the peer's position closely would make it
    /// wait for that cache line before it can reply.
    expects_reply: bool,
    fruitless_polls: u32,
    waiting_since: Option<Instant>,
    kicked: bool,
}

/// Deals with the tickets before `end`, which the peer has consumed.
#[inline(never)]
fn settle(outbound: &Outbound, end: u32, pairs: &mut Pairs) -> Result<(), Corrupt> {
    let start = outbound.settled();
    if end.wrapping_sub(start) > outbound.produced().wrapping_sub(start) {
        return Err(Corrupt);
    }
    let mut position = start;
    // A run of one queue pair's requests completes under one lock.
    while position != end {
        let (attempt, mut last) = (outbound.ticket(position).attempt, None);
        while position != end
            && let ticket = outbound.ticket(position)
            && ticket.attempt == attempt
        {
            last = ticket.completes.then_some(ticket.request).or(last);
            position = position.wrapping_add(1);
        }
        outbound.settle(position);
        if let Some(last) = last {
            pairs.with(attempt, |endpoint, work| endpoint.on_consumed(work, last));
        }
    }
    Ok(())
}

#[inline(never)]
fn resume_waiters(outbound: &Outbound, pairs: &mut Pairs, effort: &mut Effort) {
    while let Some(attempt) = outbound.next_waiter() {
        pairs.with(attempt, |endpoint, work| endpoint.on_room(work));
        effort.records += 1;
    }
}

impl Collector {
    #[inline(always)]
    pub fn collect(
        &mut self,
        peer: &Peer,
        outbound: &Outbound,
        receipt: Option<u32>,
        pairs: &mut Pairs,
        effort: &mut Effort,
    ) -> Result<(), Corrupt> {
        let start = outbound.settled();
        let unsettled = outbound.produced().wrapping_sub(start);
        let receipt = receipt.map(|receipt| receipt.wrapping_sub(outbound.salt));
        let receipt = receipt.filter(|receipt| receipt.wrapping_sub(start) <= unsettled);
        self.expects_reply |= receipt.is_some();
        if unsettled != 0 {
            self.expects_reply &= effort.recurs && unsettled <= 2;
            // Read first: every answer to a request before it is then in the other ring.
            let consumed = if self.expects_reply {
                receipt.unwrap_or(start)
            } else {
                outbound.channel().requests.consumed()
            };
            let answered = !self.answers.is_idle(&outbound.channel().answers);
            if answered {
                self.take_answers(peer, outbound, pairs, effort)?;
            }
            // An answer settles what came before its request, which may be further than `consumed`.
            if consumed.wrapping_sub(outbound.settled()) as i32 > 0 {
                settle(outbound, consumed, pairs)?;
            }
            if answered || outbound.settled() != start {
                effort.records += 1;
                self.expects_reply &= receipt.is_some();
                (self.fruitless_polls, self.waiting_since, self.kicked) = Default::default();
            } else if effort.by_poller {
                self.watch(peer, outbound);
            }
        }
        if outbound.has_waiters() {
            resume_waiters(outbound, pairs, effort);
        }
        Ok(())
    }

    #[inline(never)]
    fn take_answers(
        &mut self,
        peer: &Peer,
        outbound: &Outbound,
        pairs: &mut Pairs,
        effort: &mut Effort,
    ) -> Result<(), Corrupt> {
        let channel = outbound.channel();
        // No more than a ringful can have been there before `consumed` was read.
        for _ in 0..ANSWER_SLOTS {
            let Some(record) = self.answers.peek(&channel.answers)? else { break };
            let (answer, position) = Answer::parse(record.header)?;
            settle(outbound, position, pairs)?;
            if position == outbound.produced() {
                return Err(Corrupt);
            }
            let ticket = outbound.ticket(position);
            pairs.with(ticket.attempt, |endpoint, work| {
                endpoint.on_answer(work, ticket.request, answer, record.bytes())
            });
            effort.bytes += record.length;
            self.answers.advance(&record);
            self.answers.confirm(&channel.answers);
        }
        fence(SeqCst);
        if channel.responder_waits.load(Relaxed) != 0 && channel.responder_waits.swap(0, SeqCst) != 0 {
            peer.ring();
        }
        Ok(())
    }

    /// Kicks the peer's thread if the peer seems to poll but does not take the oldest record.
    #[inline(always)]
    fn watch(&mut self, peer: &Peer, outbound: &Outbound) {
        self.fruitless_polls = self.fruitless_polls.wrapping_add(1);
        if self.fruitless_polls.is_multiple_of(POLLS_PER_LOOK) {
            self.kick_if_late(peer, outbound.ticket(outbound.settled()));
        }
    }

    #[inline(never)]
    fn kick_if_late(&mut self, peer: &Peer, oldest: Ticket) {
        let now = Instant::now();
        let waited = now - *self.waiting_since.get_or_insert(now);
        self.expects_reply &= waited < PROMPT_REPLY;
        if !self.kicked
            && waited > Duration::from_micros(oldest.patience.into())
            && let Some(view) = peer.view.get().filter(|view| view.page.attention.is_polled())
        {
            view.bell.kick(&view.page.attention);
            self.kicked = true;
        }
    }
}
