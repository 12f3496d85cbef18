//! Who does the work, and when the progress thread sleeps.
//!
//! A polling program serves its own channels. The thread then only checks, on a timer, that the polls go on, and
//! peers send without a system call. Otherwise the thread sleeps until a peer rings.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use ghostnic_host::adoption::EngineThread;
use ghostnic_host::doorbell::Mode;
use ghostnic_host::fabric::LANES;

use super::Core;
use super::pump::Effort;
use super::reception::{ALARM, BELL, DESK, LISTENER, MANAGEMENT_ALARM, Reception};
use crate::policy::{DOZE, LINGER, POLLS_AFTER_ARMING, POLLS_THAT_COUNT, count_poll};

/// Once the program has left one-sided requests to the thread, it is not relied on for this many wake-ups.
const DISTRUST: u32 = 64;
const POLLS_BEFORE_YIELD: u32 = 8192;

thread_local! {
    static FRUITLESS_POLLS: Cell<u32> = const { Cell::new(0) };
}

fn total(polls: [u32; LANES]) -> u32 {
    polls.into_iter().fold(0, u32::wrapping_add)
}

/// What the program's threads tell the progress thread.
#[derive(Default)]
#[repr(align(64))]
pub struct Activity {
    polls_at_arming: AtomicU32,
    /// Queue pairs that cannot go on without an acknowledgement.
    stalled: AtomicUsize,
    pub closing: AtomicBool,
}

impl Core {
    #[inline]
    pub(super) fn poll(&self, lane: usize, starved: bool) {
        self.regions.adopt_wanted();
        let mut effort =
            Effort { by_poller: true, recurs: self.page.shared.attention.is_polled(), ..Effort::default() };
        FRUITLESS_POLLS.with(|fruitless_polls| {
            self.poll_lane(lane, std::ptr::from_ref(fruitless_polls).addr(), &mut effort);
            let is_fruitless = starved && effort.records == 0;
            fruitless_polls.set(count_poll(fruitless_polls.get(), is_fruitless, POLLS_BEFORE_YIELD));
        });
    }

    pub(super) fn prepare_for_sleep(&self) {
        let attention = &self.page.shared.attention;
        self.activity.polls_at_arming.store(total(self.lanes.polls()), Relaxed);
        // Other threads may poll on, and they then keep the progress thread from serving the sleeper.
        self.lanes.release_all();
        attention.want_acknowledgements(true);
        if attention.is_polled() {
            attention.set(Mode::Asleep);
        }
        // What came before this rang no bell.
        if self.pass().records != 0 {
            self.bell.ring(&self.page.shared.attention);
        }
    }

    pub(super) fn begin_stall(&self) {
        let attention = &self.page.shared.attention;
        self.activity.stalled.fetch_add(1, SeqCst);
        attention.want_acknowledgements(true);
        // The acknowledgement may have come already.
        self.bell.ring(attention);
    }

    pub(super) fn end_stall(&self) {
        self.activity.stalled.fetch_sub(1, SeqCst);
    }

    fn needs_acknowledgements(&self) -> bool {
        self.activity.stalled.load(SeqCst) != 0 || self.adapter.has_armed_queues()
    }
}

pub struct ProgressThread<'a> {
    core: &'a Core,
    registration: &'a EngineThread,
    reception: Reception,
    polls_seen: [u32; LANES],
    distrust: u32,
}

impl<'a> ProgressThread<'a> {
    pub fn new(core: &'a Core, registration: &'a EngineThread) -> Self {
        Self { core, registration, reception: Reception::new(), polls_seen: [0; LANES], distrust: 0 }
    }

    /// Returns when the device closes, or when the program has closed our descriptors.
    pub fn run(&mut self) {
        let core = self.core;
        let attention = &core.page.shared.attention;
        let (mut dozing, mut was_dozing) = (false, false);
        while !core.activity.closing.load(SeqCst) {
            let timeout = if dozing { Some(DOZE) } else { self.prepare_to_sleep() };
            // A peer that saw `Polled` made no fence, so the sleep after a doze is short too.
            let timeout = timeout.or(was_dozing.then_some(DOZE)).or(self.reception.patience());
            let Ok(rung) = self.wait(timeout) else { return };
            let kicked = attention.take_kick();
            if kicked {
                core.lanes.release_all();
            }
            let polling = self.program_polls();
            was_dozing = dozing;
            dozing = polling && !kicked && was_dozing && !rung;
            if !dozing {
                if !attention.is_polled() || !polling {
                    attention.set(Mode::Awake);
                }
                let one_sided = match (polling, kicked) {
                    (false, _) => self.serve(),
                    (true, true) => self.pass().one_sided,
                    (true, false) => self.pass_unless_polled(),
                };
                self.distrust = if one_sided && kicked { DISTRUST } else { self.distrust.saturating_sub(1) };
                dozing = polling && (self.distrust == 0 || !one_sided);
            }
            if dozing && !attention.is_polled() {
                attention.set(Mode::Polled);
            }
        }
    }

    /// Sleeps, then deals with sockets and timers. Returns whether there may be new work in the channels.
    fn wait(&mut self, timeout: Option<Duration>) -> std::io::Result<bool> {
        let (core, mut rung) = (self.core, false);
        core.watcher.wait(timeout, |token| {
            let _working = self.registration.work();
            match token {
                BELL => {}
                ALARM => return Self::serve_timers(core),
                MANAGEMENT_ALARM => return core.exchange.serve_timers(),
                DESK => return core.desk.answer(|| core.adapter.survey()),
                LISTENER => {
                    core.follow_announcements();
                    self.reception.accept(core);
                }
                socket => self.reception.attend(core, socket),
            }
            rung = true;
        })?;
        if self.reception.patience().is_some() {
            let _working = self.registration.work();
            rung |= self.reception.catch_up(core);
        }
        Ok(rung)
    }

    fn serve_timers(core: &Core) {
        let (now, mut pump) = (Instant::now(), core.lanes.first_pump());
        while let Some(attempt) = core.timers.pop(now) {
            pump.pairs.with(attempt, |endpoint, work| endpoint.on_timer(work));
        }
    }

    /// Also releases each lane that is no longer polled.
    fn program_polls(&mut self) -> bool {
        let (activity, now) = (&self.core.activity, self.core.lanes.polls());
        let before = std::mem::replace(&mut self.polls_seen, now);
        (0..LANES)
            .filter(|&lane| now[lane].wrapping_sub(before[lane]) < POLLS_THAT_COUNT)
            .for_each(|lane| self.core.lanes.release(lane));
        let polls = total(now);
        let recent = polls.wrapping_sub(total(before));
        let since_arming = polls.wrapping_sub(activity.polls_at_arming.load(Relaxed));
        recent >= POLLS_THAT_COUNT
            && (since_arming >= POLLS_AFTER_ARMING || !self.core.adapter.has_armed_queues())
    }

    fn pass(&self) -> Effort {
        let _working = self.registration.work();
        self.core.pass()
    }

    /// Returns whether there were one-sided requests.
    fn pass_unless_polled(&self) -> bool {
        let _working = self.registration.work();
        self.core.pass_unless_polled().one_sided
    }

    /// Serves the channels until they stay empty or the program starts to poll.
    /// Returns whether there were one-sided requests.
    fn serve(&mut self) -> bool {
        let (mut one_sided, mut weight, mut idle_since) = (false, 0, None);
        let start = Instant::now();
        loop {
            let effort = self.pass();
            one_sided |= effort.one_sided;
            weight += effort.records as usize + effort.bytes / 4096;
            let is_stream = weight >= 8;
            if effort.records != 0 {
                idle_since = None;
            } else if !is_stream || idle_since.get_or_insert_with(Instant::now).elapsed() > LINGER {
                return one_sided;
            }
            // Sockets and timers get their turn too.
            let polls = total(self.core.lanes.polls()).wrapping_sub(total(self.polls_seen));
            if polls >= POLLS_THAT_COUNT || is_stream && start.elapsed() > DOZE {
                return one_sided;
            }
        }
    }

    /// Tells peers to ring, looks for work that came before, and returns how long to sleep.
    fn prepare_to_sleep(&mut self) -> Option<Duration> {
        let (core, attention) = (self.core, &self.core.page.shared.attention);
        if !core.needs_acknowledgements() {
            attention.want_acknowledgements(false);
            if core.needs_acknowledgements() {
                attention.want_acknowledgements(true);
            }
        }
        attention.set(Mode::Asleep);
        let effort = self.pass();
        if effort.records != 0 { Some(Duration::ZERO) } else { effort.holding.then_some(DOZE) }
    }
}
