//! What a requester does with the news about its requests.

use std::time::Duration;

use ghostnic_host::counters::Counter;
use ghostnic_host::foreign::Span;
use ghostnic_proto::{Retries, Verdict};
use ghostnic_verbs::link::{Endpoint, Work};
use ghostnic_verbs::{Cause, Refusal, Status, Transport};

use super::answer::Answer;
use super::endpoint::LocalEndpoint;
use super::outbound::Attempt;
use super::requester::Pause;

impl LocalEndpoint {
    #[inline(always)]
    fn complete_oldest(&mut self, work: &mut Work, length: u32) {
        let requester = &mut self.requester;
        requester.oldest_psn = requester.oldest_psn.after(work.attributes().path_mtu.packets(length));
        requester.retries = Retries::default();
        self.has_completed = true;
        work.complete_request();
    }

    #[cold]
    fn fail_oldest(&mut self, work: &mut Work, cause: Cause) {
        work.fail_request(cause);
        self.follow(work);
    }

    #[inline]
    fn carry_on(&mut self, work: &mut Work) {
        if !work.state().sends() {
            self.follow(work);
        } else if self.requester.pause == Pause::ForEarlier {
            self.send_queued(work);
        }
    }

    /// The responder consumed every request up to the one whose index ends in the bits of `last`.
    #[inline(always)]
    pub fn on_consumed(&mut self, work: &mut Work, last: u32) {
        while last.wrapping_sub(work.oldest_request() as u32) as i32 >= 0
            && let Some((opcode, length)) = work.oldest_outline()
        {
            if opcode.fetches() {
                return self.fail_oldest(work, Cause::BadResponse);
            }
            if self.core.captures {
                self.show_peers_response(work, None, Span::EMPTY);
            }
            self.complete_oldest(work, length);
        }
        self.carry_on(work);
    }

    /// The responder answered the request whose index ends in the bits of `index`.
    pub fn on_answer(&mut self, work: &mut Work, index: u32, answer: Answer, payload: Span) {
        let oldest = work.oldest_request();
        if index != oldest as u32 {
            return self.fail_oldest(work, Cause::BadResponse);
        }
        if self.core.captures {
            self.show_peers_response(work, Some(answer), payload);
        }
        match answer {
            Answer::Data { offset } => self.on_data(work, offset, payload),
            Answer::Refused(refusal) => self.on_refusal(work, refusal),
            Answer::Resend => {
                self.rewind(work);
                self.requester.by_copy = Some(oldest);
                self.send_queued(work);
            }
        }
    }

    fn on_data(&mut self, work: &mut Work, offset: u32, payload: Span) {
        let Some(request) = work.request(work.oldest_request()) else { return };
        let (length, end) = (request.length, offset as usize + payload.len());
        if !request.operation.opcode.fetches() || offset != self.requester.fetched || end > length as usize {
            return self.fail_oldest(work, Cause::BadResponse);
        }
        if let Err(cause) = request.buffers.scatter(offset as usize, payload) {
            return self.fail_oldest(work, cause);
        }
        work.tally().add(Counter::RingBytes, payload.len() as u64);
        self.requester.fetched = end as u32;
        if end == length as usize {
            (self.requester.fetched, self.requester.fetching) = (0, self.requester.fetching - 1);
            self.complete_oldest(work, length);
            self.carry_on(work);
        }
    }

    fn on_refusal(&mut self, work: &mut Work, refusal: Refusal) {
        let (attributes, retries, cause) =
            (work.attributes(), &mut self.requester.retries, Cause::Refused(refusal));
        let (verdict, counter) = match refusal {
            Refusal::NoReceive { timer } => {
                (retries.after_rnr(timer, attributes.rnr_retry), Counter::RnrRetries)
            }
            Refusal::Sequence { .. } => {
                (retries.after_sequence_error(attributes.retry_count), Counter::Retries)
            }
            // A card would have dropped it without a word, so the requester must wait for its timeout.
            _ if cause.status() == Status::RetryExceeded => return self.after_silence(work, cause),
            _ => return self.fail_oldest(work, cause),
        };
        self.obey(work, verdict, counter, cause);
    }

    /// Nothing will answer the oldest request of a reliable queue pair.
    #[cold]
    pub fn after_silence(&mut self, work: &mut Work, cause: Cause) {
        let attributes = work.attributes();
        let verdict = self.requester.retries.after_silence(attributes.timeout, attributes.retry_count);
        self.obey(work, verdict, Counter::Retries, cause);
    }

    fn obey(&mut self, work: &mut Work, verdict: Verdict, retries: Counter, cause: Cause) {
        self.rewind(work);
        let attempt = Attempt { queue_pair: work.number(), generation: self.requester.generation };
        match verdict {
            Verdict::FailAfter(Duration::ZERO) => self.fail_oldest(work, cause),
            Verdict::FailAfter(wait) => {
                self.set_pause(Pause::BeforeFailing(cause));
                self.core.timers.set(wait, attempt);
            }
            Verdict::RetryAfter(wait) => {
                work.tally().add(retries, 1);
                self.set_pause(Pause::BeforeRetry);
                self.core.timers.set(wait, attempt);
            }
            Verdict::WaitForever => self.set_pause(Pause::BeforeRetry),
        }
    }

    pub fn on_timer(&mut self, work: &mut Work) {
        match self.requester.pause {
            Pause::BeforeFailing(cause) if cause.status() == Status::RetryExceeded && work.migrate() => {
                self.requester.retries = Retries::default();
                self.set_pause(Pause::None);
                self.follow(work);
            }
            Pause::BeforeFailing(cause) => self.fail_oldest(work, cause),
            Pause::BeforeRetry => self.resume(work),
            _ => self.check_waiting_datagrams(work),
        }
    }

    pub fn on_room(&mut self, work: &mut Work) {
        if self.requester.pause == Pause::ForRoom {
            self.resume(work);
        }
    }

    fn resume(&mut self, work: &mut Work) {
        // Going through another stalled state spares a wake-up if the ring fills again.
        self.set_pause(if self.requester.pause == Pause::ForRoom { Pause::ForEarlier } else { Pause::None });
        self.send_queued(work);
    }

    /// The channel that held this queue pair's records has closed.
    pub fn on_closed(&mut self, work: &mut Work) {
        match work.transport() {
            Transport::Reliable | Transport::XrcSend if work.request(work.oldest_request()).is_some() => {
                self.after_silence(work, Cause::PeerGone);
            }
            Transport::Reliable | Transport::XrcSend | Transport::XrcReceive => {}
            Transport::Unreliable => {
                self.on_consumed(work, self.requester.next.wrapping_sub(1) as u32);
                self.rewind(work);
                self.send_queued(work);
            }
            Transport::Datagram => {
                self.rewind(work);
                self.send_queued(work);
            }
        }
    }
}
