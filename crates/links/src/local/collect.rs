//! Collects the acknowledgements and answers on our channel to a peer.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use ghostnic_host::ring::{Consumer, Corrupt};

use super::outbound::{Outbound, Ticket};
use super::packet::{ANSWER_SLOTS, Answer};
use super::peer::Peer;
use super::pump::{Effort, Pairs};

/// The clock, and in a conversation the peer's position, is read once in this many fruitless polls.
const POLLS_PER_LOOK: u32 = 8;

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
#[inline]
fn settle(outbound: &Outbound, end: u32, pairs: &mut Pairs) -> Result<(), Corrupt> {
    let start = outbound.settled();
    if end.wrapping_sub(start) > outbound.produced().wrapping_sub(start) {
        return Err(Corrupt);
    }
    let mut complete =
        |last: Ticket| pairs.with(last.attempt, |endpoint, work| endpoint.on_consumed(work, last.request));
    // A run of one queue pair's requests completes under one lock.
    let mut run: Option<Ticket> = None;
    for ticket in (0..end.wrapping_sub(start)).map(|ahead| outbound.ticket(start.wrapping_add(ahead))) {
        if ticket.completes
            && let Some(last) = run.replace(ticket).filter(|last| last.attempt != ticket.attempt)
        {
            complete(last);
        }
    }
    outbound.settle(end);
    run.map(complete);
    Ok(())
}

impl Collector {
    #[inline]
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
            let glances = receipt.is_none() && self.fruitless_polls % POLLS_PER_LOOK == POLLS_PER_LOOK - 1;
            // Read first: every answer to a request before it is then in the other ring.
            let consumed = if self.expects_reply && !glances {
                receipt.unwrap_or(start)
            } else {
                outbound.channel.requests.consumed()
            };
            let answered = !self.answers.is_idle(&outbound.channel.answers);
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
                self.watch(peer, outbound.ticket(start));
            }
        }
        while let Some(attempt) = outbound.next_waiter() {
            pairs.with(attempt, |endpoint, work| endpoint.on_room(work));
            effort.records += 1;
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
        let channel = &*outbound.channel;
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

    /// Kicks the peer's thread if the peer seems to poll but does not take the `oldest` record.
    #[inline]
    fn watch(&mut self, peer: &Peer, oldest: Ticket) {
        self.fruitless_polls = self.fruitless_polls.wrapping_add(1);
        if self.kicked || !self.fruitless_polls.is_multiple_of(POLLS_PER_LOOK) {
            return;
        }
        let now = Instant::now();
        if now - *self.waiting_since.get_or_insert(now) > Duration::from_micros(oldest.patience.into())
            && let Some(view) = peer.view.get().filter(|view| view.page.attention.is_polled())
        {
            view.bell.kick(&view.page.attention);
            self.kicked = true;
        }
    }
}
