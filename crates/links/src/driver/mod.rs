//! Who does the work of a link that is carried by sockets, and when.
//!
//! A polling program reads the sockets and serves the timers itself. The progress thread then only checks, every
//! millisecond, that the polls go on, so that no packet pays for a wake-up. Otherwise it sleeps on the sockets.

mod thread;
mod timers;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Instant;

use ghostnic_host::doorbell::Doorbell;
use ghostnic_host::fabric::Member;
use ghostnic_host::thread::Watcher;
use ghostnic_verbs::link::Adapter;

pub use self::thread::Progress;
pub use self::timers::Timer;
use self::timers::Timers;
use crate::policy::{POLLS_AFTER_ARMING, count_poll};

/// Each poll is a system call.
const POLLS_BEFORE_YIELD: u32 = 512;
const POLLS_BETWEEN_REMINDERS: u32 = 4096;

/// The watcher's token for the driver's own descriptors.
const OWN: u64 = u64::MAX;
const DESK: u64 = OWN - 1;

/// Who makes a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A thread of the program, which need not wait if another pass is under way.
    Poller,
    /// The progress thread, which must.
    Thread,
}

/// What a pass did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    /// Not 0 if another pass might find more.
    pub packets: u32,
    /// Whether any were of the kind that a program awaits without polling, such as writes.
    pub one_sided: bool,
    /// What has arrived waits for the program, so the inputs stay readable, and the next pass is due by the clock.
    pub is_held_up: bool,
}

/// A link, as its driver calls it: with no lock held.
pub trait Carrier: Send + Sync + 'static {
    fn driver(&self) -> &Driver;

    fn adapter(&self) -> &Adapter;

    fn member(&self) -> &Member;

    /// The descriptors that are readable while a pass would find work. It is asked once.
    fn inputs(&self) -> Vec<BorrowedFd<'_>>;

    /// Takes a bounded amount of what has arrived.
    fn pass(&self, caller: Caller, now: Instant) -> Effort;

    /// A time that was given to [`Driver::wake_by`] has passed. [`Timer::expires`] says if it still counts.
    fn on_timer(&self, id: u32, due: Instant, now: Instant);

    /// [`Driver::watcher`] has reported this token, on the progress thread.
    fn attend(&self, token: u64);
}

/// What pollers tell the thread. It is approximate, so that polling needs no locked instruction.
#[derive(Default)]
#[repr(align(64))]
struct Activity {
    /// When the last poll ended, as a [`Timers::stamp`]; the greatest number during a poll.
    last_poll: AtomicU64,
    last_post: AtomicU64,
    /// The polls since the program last armed a queue or was found to be away.
    streak: AtomicU32,
    fruitless_polls: AtomicU32,
}

pub struct Driver {
    /// For the descriptors that only the thread attends to. The two greatest tokens are taken.
    pub watcher: Watcher,
    bell: Doorbell,
    timers: Timers,
    activity: Activity,
    is_dozing: AtomicBool,
    is_closing: AtomicBool,
}

impl Driver {
    pub fn new() -> io::Result<Self> {
        let (watcher, bell, timers) = (Watcher::new()?, Doorbell::new()?, Timers::new()?);
        watcher.watch(&bell, OWN)?;
        watcher.watch(&timers.alarm, OWN)?;
        let (activity, is_dozing, is_closing) = Default::default();
        Ok(Self { watcher, bell, timers, activity, is_dozing, is_closing })
    }

    /// Whether a pass is sure to follow within milliseconds, even if nothing arrives.
    /// Ask while holding whatever keeps passes apart.
    #[inline]
    pub fn passes_recur(&self) -> bool {
        self.is_dozing.load(SeqCst)
    }

    /// Makes room for this many timers, so that setting them allocates nothing.
    pub fn reserve_timers(&self, count: usize) {
        self.timers.reserve(count);
    }

    /// Asks for a call of [`Carrier::on_timer`] at `when` or earlier. Putting a timer off is free.
    #[inline]
    pub fn wake_by(&self, timer: &mut Timer, id: u32, when: Instant) {
        if timer.moves_forward_to(when) {
            self.timers.add(id, when);
        }
    }

    /// For `Link::progress`.
    #[inline]
    pub fn poll(&self, carrier: &impl Carrier, starved: bool) {
        let (Activity { last_poll, streak, fruitless_polls, .. }, now) = (&self.activity, Instant::now());
        last_poll.store(u64::MAX, Relaxed);
        let is_fruitless = self.turn(carrier, Caller::Poller, now).packets == 0;
        let polls = streak.load(Relaxed).wrapping_add(1);
        streak.store(polls, Relaxed);
        // If pollers take every packet first, the kernel wakes the thread for each but never lets it return.
        if polls % POLLS_BETWEEN_REMINDERS == POLLS_AFTER_ARMING && !self.is_dozing.load(Relaxed) {
            self.bell.wake();
        }
        fruitless_polls.store(
            count_poll(fruitless_polls.load(Relaxed), starved && is_fruitless, POLLS_BEFORE_YIELD),
            Relaxed,
        );
        last_poll.store(self.timers.stamp(if is_fruitless { now } else { Instant::now() }), Relaxed);
    }

    /// A program that is posting a burst of requests has not gone away, and will poll soon.
    #[inline]
    pub fn note_post(&self, now: Instant) {
        self.activity.last_post.store(self.timers.stamp(now), Relaxed);
    }

    /// For `Link::arm`.
    pub fn arm(&self) {
        self.activity.streak.store(0, SeqCst);
        if self.is_dozing.load(SeqCst) {
            self.bell.wake();
        }
    }

    /// Timers come second, since what they wait for may have arrived.
    #[inline]
    fn turn(&self, carrier: &impl Carrier, caller: Caller, now: Instant) -> Effort {
        let mut effort = carrier.pass(caller, now);
        while let Some((due, id)) = self.timers.pop(now) {
            carrier.on_timer(id, due, now);
            effort.packets += 1;
        }
        effort
    }
}
