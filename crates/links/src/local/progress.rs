//! Who does the work, and when the progress thread sleeps.
//!
//! A polling program serves its own channels. The thread then only checks, on a timer, that the polls go on, and
//! peers send without a system call. Otherwise the thread sleeps until a peer rings.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use ghostnic_host::adoption::EngineThread;
use ghostnic_host::doorbell::Mode;

use super::Core;
use super::pump::Effort;
use super::reception::{ALARM, BELL, DESK, LISTENER, MANAGEMENT_ALARM, Reception};

/// How often the thread looks while the program polls; also the longest that a missed wake-up can cost.
const DOZE: Duration = Duration::from_millis(1);
/// A program that made fewer polls since the last look is not relied on.
const POLLS_THAT_COUNT: u32 = 16;
/// A program that armed a queue usually polls a few times, then sleeps.
const POLLS_AFTER_ARMING: u32 = 256;
/// Once the program has left one-sided requests to the thread, it is not relied on for this many wake-ups.
const DISTRUST: u32 = 64;
/// In a stream, the next record comes sooner than a wake-up takes.
const LINGER: Duration = Duration::from_micros(30);
/// A poller that has found nothing for this many polls may be keeping its peer off the core.
const POLLS_BEFORE_YIELD: u32 = 8192;

/// What pollers tell the thread. The counts are approximate, so that polling needs no locked instruction.
#[derive(Default)]
#[repr(align(64))]
pub struct Activity {
    polls: AtomicU32,
    fruitless_polls: AtomicU32,
    polls_at_arming: AtomicU32,
    /// Queue pairs that cannot go on without an acknowledgement.
    stalled: AtomicUsize,
    pub closing: AtomicBool,
}

impl Core {
    #[inline]
    pub(super) fn poll(&self, starved: bool) {
        self.regions.adopt_wanted();
        let effort =
            Effort { by_poller: true, recurs: self.page.shared.attention.is_polled(), ..Effort::default() };
        let effort = match self.pump.try_lock() {
            Some(mut pump) => pump.pass(&self.roster, effort),
            None => effort,
        };
        let Activity { polls, fruitless_polls, .. } = &self.activity;
        // A long copy counts like the polls that would have fitted in its time.
        polls.store(polls.load(Relaxed).wrapping_add(1 + (effort.bytes / 4096) as u32), Relaxed);
        let fruitless = if starved && effort.records == 0 { fruitless_polls.load(Relaxed) + 1 } else { 0 };
        fruitless_polls.store(fruitless % POLLS_BEFORE_YIELD, Relaxed);
        if fruitless == POLLS_BEFORE_YIELD {
            std::thread::yield_now();
        }
    }

    pub(super) fn prepare_for_sleep(&self) {
        let attention = &self.page.shared.attention;
        self.activity.polls_at_arming.store(self.activity.polls.load(Relaxed), Relaxed);
        attention.want_acknowledgements(true);
        if attention.is_polled() {
            attention.set(Mode::Asleep);
        }
        // What came before this rang no bell.
        if self.pump.lock().pass(&self.roster, Effort::default()).records != 0 {
            self.bell.ring(&self.page.shared.attention);
        }
    }

    pub(super) fn catch_up(&self) {
        self.pump.lock().drain(&self.roster);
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
    polls_seen: u32,
    distrust: u32,
}

impl<'a> ProgressThread<'a> {
    pub fn new(core: &'a Core, registration: &'a EngineThread) -> Self {
        Self { core, registration, reception: Reception::new(), polls_seen: 0, distrust: 0 }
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
        let (now, mut pump) = (Instant::now(), core.pump.lock());
        while let Some(attempt) = core.timers.pop(now) {
            pump.pairs.with(attempt, |endpoint, work| endpoint.on_timer(work));
        }
    }

    fn program_polls(&mut self) -> bool {
        let activity = &self.core.activity;
        let polls = activity.polls.load(Relaxed);
        let recent = polls.wrapping_sub(std::mem::replace(&mut self.polls_seen, polls));
        let since_arming = polls.wrapping_sub(activity.polls_at_arming.load(Relaxed));
        recent >= POLLS_THAT_COUNT
            && (since_arming >= POLLS_AFTER_ARMING || !self.core.adapter.has_armed_queues())
    }

    fn pass(&self) -> Effort {
        let _working = self.registration.work();
        self.core.pump.lock().pass(&self.core.roster, Effort::default())
    }

    /// A poller that holds the pump is doing the work already. Returns whether there were one-sided requests.
    fn pass_unless_polled(&self) -> bool {
        let _working = self.registration.work();
        self.core
            .pump
            .try_lock()
            .is_some_and(|mut pump| pump.pass(&self.core.roster, Effort::default()).one_sided)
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
            let polls = self.core.activity.polls.load(Relaxed).wrapping_sub(self.polls_seen);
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
