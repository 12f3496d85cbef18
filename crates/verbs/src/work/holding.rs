//! Requests and completions that an [`Interference`] makes late.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::Work;
use crate::interference::{Departure, Interference, Timing, Turn};
use crate::link::{AnyPair, Endpoint, Halves};
use crate::{Cause, Completion, Observation, Path, Result, Status};

/// A completion on its way to its queue.
pub(super) struct Report {
    pub completion: Completion,
    pub is_receive: bool,
    pub retires: u64,
    pub solicited: bool,
}

struct HeldRequest {
    posted: Instant,
    failure: Option<Status>,
}

#[derive(Default)]
pub(super) struct Holding {
    /// The last requests of the send queue, which the link may not start yet.
    requests: VecDeque<HeldRequest>,
    /// When the first of those may start, once that is known.
    start: Option<Instant>,
    /// Whether its response would come only after the last retry.
    times_out: bool,
    last_sent: Option<Instant>,
    /// When the responses to requests can be back, by index.
    responses: VecDeque<(u64, Instant)>,
    /// Of the sends and of the receives, each in order.
    reports: [VecDeque<(Instant, Report)>; 2],
    wake_up: Option<Instant>,
}

/// What a queue pair needs to be found again by a timer.
pub(crate) struct Identity {
    pub pair: Weak<AnyPair>,
    pub ordinal: u32,
}

impl Holding {
    #[inline(always)]
    pub fn requests(&self) -> u64 {
        self.requests.len() as u64
    }

    pub fn receives(&self) -> usize {
        self.reports[1].len()
    }

    /// Of the first request.
    fn failure(&self) -> Option<Status> {
        self.requests.front()?.failure.or(self.times_out.then_some(Status::RetryExceeded))
    }

    pub fn forget_requests(&mut self) {
        self.requests.clear();
        self.responses.clear();
        self.start = None;
    }
}

impl Work {
    #[inline(always)]
    pub(super) fn is_interfered_with(&self) -> bool {
        self.fixed.adapter.interference.get().is_some()
    }

    #[inline(always)]
    pub(crate) fn permit(&self, call: &'static str) -> Result<()> {
        self.fixed.adapter.permit(call)
    }

    fn interference(&self) -> Option<Arc<dyn Interference>> {
        self.fixed.adapter.interference.get().cloned()
    }

    fn turn(&self, is_receive: bool, index: u64) -> Turn {
        Turn { queue_pair: self.identity.as_ref().map_or(0, |identity| identity.ordinal), is_receive, index }
    }

    fn path_of(&self, index: u64) -> &Path {
        let datagram = self.request(index).and_then(|request| request.datagram);
        datagram.map_or(&self.attributes.path, |datagram| &datagram.path)
    }

    #[inline]
    pub(super) fn first_held(&self) -> u64 {
        self.next_request() - self.holding.requests()
    }

    fn wake_at(&mut self, time: Instant) {
        if self.holding.wake_up.is_none_or(|planned| time < planned)
            && let (Some(interference), Some(identity)) = (self.interference(), &self.identity)
        {
            self.holding.wake_up = Some(time);
            let pair = identity.pair.clone();
            let release = move || {
                if let Some(pair) = pair.upgrade() {
                    let Halves { work, endpoint } = &mut *pair.lock();
                    work.holding.wake_up.take_if(|planned| *planned == time);
                    work.release(endpoint);
                }
            };
            interference.schedule(time, Box::new(release));
        }
    }

    /// Keeps the request that was just queued from the link until its time.
    #[cold]
    pub(super) fn hold_request(&mut self, endpoint: &mut dyn Endpoint) {
        let path = self.path_of(self.next_request() - 1);
        let failure = self.interference().and_then(|interference| interference.failure(path));
        self.holding.requests.push_back(HeldRequest { posted: Instant::now(), failure });
        self.release(endpoint);
    }

    /// How long a reliable requester waits for a response, over all of its retries.
    fn patience(&self) -> Option<Duration> {
        let (timeout, tries) = (self.attributes.timeout & 31, u32::from(self.attributes.retry_count) + 1);
        (timeout != 0).then(|| Duration::from_nanos(4096 << timeout) * tries)
    }

    /// When the first held request starts, or fails.
    fn plan_start(&mut self) -> Option<Instant> {
        let (index, posted) = (self.first_held(), self.holding.requests.front()?.posted);
        if self.holding.start.is_none() {
            let Timing { sent, flight } = self.interference()?.timing(&Departure {
                turn: self.turn(false, index),
                path: self.path_of(index),
                length: self.request(index)?.length,
                posted,
                ready: self.holding.last_sent.map_or(posted, |last| last.max(posted)),
            });
            (self.holding.last_sent, self.holding.start) = (Some(sent), Some(sent + flight));
            self.holding.times_out = false;
            if self.transport().is_reliable() && !flight.is_zero() {
                self.holding.responses.push_back((index, sent + 2 * flight));
                if let Some(patience) = self.patience().filter(|&patience| patience < 2 * flight) {
                    (self.holding.start, self.holding.times_out) = (Some(sent + patience), true);
                }
            }
        }
        self.holding.start
    }

    /// The status of the oldest request, if it is held only to fail.
    fn due_failure(&self, now: Instant) -> Option<Status> {
        let is_due = self.first_held() == self.oldest_request() && self.holding.start? <= now;
        self.holding.failure().filter(|_| is_due)
    }

    /// Times what is held anew, since a fault has ended.
    pub(crate) fn reconsider(&mut self, endpoint: &mut dyn Endpoint) {
        let now = Instant::now();
        (self.holding.start, self.holding.last_sent) = (None, None);
        self.holding.responses.clear();
        self.holding.reports.iter_mut().flatten().for_each(|(due, _)| *due = now);
        self.release(endpoint);
    }

    /// Lets go of all that is due.
    fn release(&mut self, endpoint: &mut dyn Endpoint) {
        let (now, state, held) = (Instant::now(), self.state(), self.holding.requests());
        self.release_reports(Some(now));
        while let Some(start) = self.plan_start() {
            if start > now {
                self.wake_at(start);
                break;
            }
            if self.holding.failure().is_some() {
                break;
            }
            self.holding.requests.pop_front();
            self.holding.start = None;
        }
        if self.state() != state {
            return endpoint.follow(self);
        }
        if self.holding.requests() != held {
            endpoint.transmit(self);
        }
        if let Some(status) = self.due_failure(now) {
            self.holding.forget_requests();
            self.fail_request(Cause::Injected(status));
            endpoint.follow(self);
        }
    }

    /// The request before the oldest has finished. Returns when the response to it can be back.
    fn response_time(&mut self, now: Instant) -> Instant {
        if self.due_failure(now).is_some() {
            self.wake_at(now);
        }
        let oldest = self.oldest_request();
        let finished =
            std::iter::from_fn(|| self.holding.responses.pop_front_if(|(index, _)| *index < oldest));
        finished.last().map_or(now, |(_, time)| time)
    }

    /// Takes a finished request on its way to the completion queue, where it goes if it `is_signaled`.
    #[inline(always)]
    pub(super) fn deliver(&mut self, is_signaled: bool, report: impl Fn(&Self) -> Report) {
        // Each branch makes its own report, so that the usual one is built right in the queue.
        if self.fixed.adapter.is_hooked() {
            self.deliver_through_hooks(report(self), is_signaled);
        } else if is_signaled {
            self.report(report(self));
        }
    }

    #[cold]
    #[inline(never)]
    fn deliver_through_hooks(&mut self, report: Report, is_signaled: bool) {
        self.observe(|| Observation::Completed(report.completion));
        if self.is_interfered_with() {
            self.hold_report(report, is_signaled);
        } else if is_signaled {
            self.report(report);
        }
    }

    fn hold_report(&mut self, report: Report, is_signaled: bool) {
        let now = Instant::now();
        let earliest = if report.is_receive { now } else { self.response_time(now) };
        let Some(interference) = self.interference().filter(|_| is_signaled) else { return };
        let due = earliest + interference.completion_delay(self.turn(report.is_receive, report.retires));
        let is_error = report.completion.cause.is_some();
        self.holding.reports[usize::from(report.is_receive)].push_back((due, report));
        // An error is not kept waiting, so that the program has it by the time of any event about it.
        self.release_reports(Some(now).filter(|_| !is_error));
    }

    /// Reports the held completions that are due at `now`, or without a time all of them.
    pub(super) fn release_reports(&mut self, now: Option<Instant>) {
        for queue in 0..self.holding.reports.len() {
            let is_due = |(due, _): &mut (Instant, Report)| now.is_none_or(|now| *due <= now);
            while let Some((_, report)) = self.holding.reports[queue].pop_front_if(is_due) {
                self.report(report);
            }
            if let Some(&(due, _)) = self.holding.reports[queue].front() {
                self.wake_at(due);
            }
        }
    }

    #[inline(always)]
    fn report(&mut self, Report { completion, is_receive, retires, solicited }: Report) {
        let reporter = if is_receive { &self.fixed.receives.reporter } else { &self.fixed.sends.reporter };
        self.survive(reporter.report(completion, retires, solicited));
    }
}
