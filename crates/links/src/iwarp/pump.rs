//! Finds the streams that have work.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use ghostnic_host::fabric::Member;
use ghostnic_verbs::link::{Adapter, Halves};

use super::burst::Bursts;
use super::exchange::CallId;
use super::{Core, SharedPair};
use crate::driver::{Caller, Carrier, Driver, Effort};

/// While one stream has all the traffic, pollers read its socket, which saves a system call for each message.
/// Every so many polls they ask the kernel about all.
const POLLS_FOR_FAVOURITE: u32 = 16;

#[derive(Default)]
pub struct Pump {
    /// The queue pair that had the last traffic.
    latest: Option<u32>,
    /// It, if it also had the traffic before that.
    favourite: Option<SharedPair>,
    /// While only pollers are at work, the kernel is spared a call-back for each of the favourite's segments.
    is_unwatched: bool,
    polls: u32,
}

impl Pump {
    pub fn forget(&mut self, number: u32) {
        if self.latest == Some(number) {
            *self = Self::default();
        }
    }

    fn watch_favourite(&mut self, is_watched: bool) {
        if let Some(pair) = self.favourite.as_ref().filter(|_| self.is_unwatched == is_watched) {
            let Halves { work, endpoint } = &*pair.lock();
            endpoint.set_watched(work, is_watched);
            self.is_unwatched = !is_watched;
        }
    }

    fn serve_all(&mut self, core: &Core) -> Effort {
        let mut effort = Effort::default();
        // It fails only if the program has closed our descriptors.
        let _ =
            core.streams.wait(Some(Duration::ZERO), |token| self.serve_reported(core, token, &mut effort));
        effort
    }

    #[inline]
    fn serve_reported(&mut self, core: &Core, token: u64, effort: &mut Effort) {
        let (number, before) = (token as u32, effort.packets);
        let Some(pair) = core.pair(number) else { return };
        serve(&pair, true, effort);
        if effort.packets != before {
            self.watch_favourite(true);
            self.favourite = (self.latest.replace(number) == Some(number)).then_some(pair);
        }
    }
}

#[inline]
fn serve(pair: &SharedPair, thorough: bool, effort: &mut Effort) {
    let Halves { work, endpoint } = &mut *pair.lock();
    endpoint.serve(work, thorough, effort);
}

impl Core {
    #[inline]
    pub(super) fn end_bursts(&self, by_timer: bool) {
        for pair in self.bursts.end().filter_map(|number| self.pair(number)) {
            let Halves { work, endpoint } = &mut *pair.lock();
            endpoint.burst.end(by_timer);
            endpoint.send(work);
        }
    }

    pub(super) fn catch_up(&self) {
        self.end_bursts(false);
        let mut pump = self.pump.lock();
        pump.watch_favourite(true);
        let count = self.pairs.lock().len();
        // It fails only if the program has closed our descriptors.
        let _ = self.streams.drain(count, |token| pump.serve_reported(self, token, &mut Effort::default()));
    }
}

impl Carrier for Core {
    fn driver(&self) -> &Driver {
        &self.driver
    }

    fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    fn member(&self) -> &Member {
        &self.member
    }

    fn inputs(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.streams.as_fd()]
    }

    #[inline]
    fn pass(&self, caller: Caller, _now: Instant) -> Effort {
        if caller == Caller::Thread {
            let mut pump = self.pump.lock();
            pump.watch_favourite(true);
            return pump.serve_all(self);
        }
        self.end_bursts(false);
        let mut effort = Effort::default();
        let Some(mut pump) = self.pump.try_lock() else { return effort };
        pump.polls = (pump.polls + 1) % POLLS_FOR_FAVOURITE;
        match &pump.favourite {
            Some(pair) if pump.polls != 0 => serve(pair, false, &mut effort),
            _ => {
                effort = pump.serve_all(self);
                if effort.packets == 0 && self.driver.passes_recur() {
                    pump.watch_favourite(false);
                }
            }
        }
        effort
    }

    fn on_timer(&self, id: u32, due: Instant, now: Instant) {
        if id == Bursts::TIMER {
            if self.bursts.are_neglected(&self.driver, due, now) {
                self.end_bursts(true);
            }
        } else if let Some(call) = CallId::from_number(id) {
            self.exchange.lock().on_timer(self, call, due);
        } else if let Some(pair) = self.pair(id) {
            let Halves { work, endpoint } = &mut *pair.lock();
            endpoint.on_timer(work, due);
        }
    }

    fn attend(&self, token: u64) {
        if let Some(call) = CallId::from_number(token as u32) {
            self.exchange.lock().attend(self, call);
        }
        self.deliver_mail();
    }
}
