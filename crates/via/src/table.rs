//! The process's open NICs, each under one lock, and the ways to wait on one.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32};
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use ghostnic::Device;

use crate::bell::Deadline;
use crate::codes::{Failure, Result};
use crate::descriptor::Descriptor;
use crate::handles::{Key, NicId};
use crate::nic::Nic;
use crate::queues::Side;

const NICS: usize = 64;
/// Several times what it costs to be woken, which takes three threads.
const SPIN: Duration = Duration::from_micros(200);
const POLLS_PER_LOOK_AT_CLOCK: u32 = 64;
/// A program with more sends queued is streaming. The agent, woken by each completion, would finish them before the
/// program asks, and so would never see a poll. So a fast stream's posts count as polls, and now and then make one.
const STREAM_DEPTH: usize = 8;
/// A post weighs this much, and its bytes.
const POST_WEIGHT: u64 = 8 << 10;
/// Every link moves so much within the agent's doze.
const WEIGHT_THAT_COUNTS: u64 = 512 << 10;
/// A real poll ends the batch in which a wire link collects requests.
const WEIGHT_PER_POLL: u64 = 8 * WEIGHT_THAT_COUNTS;

#[repr(align(64))]
struct Slot {
    nic: Mutex<Option<Box<Nic>>>,
    /// Apart from the lock, which a forked child may have inherited in the hands of another thread.
    is_taken: AtomicBool,
    /// It is the parent's, whose threads are not here and whose descriptors must not be disturbed.
    is_inherited: AtomicBool,
    openings: AtomicU16,
    contenders: AtomicU32,
    /// How often the program has done the NIC's work itself.
    polls: AtomicU32,
    sleepers: AtomicU32,
    news: Condvar,
    calls: Condvar,
}

static SLOTS: [Slot; NICS] = [const {
    Slot {
        nic: Mutex::new(None),
        is_taken: AtomicBool::new(false),
        is_inherited: AtomicBool::new(false),
        openings: AtomicU16::new(0),
        contenders: AtomicU32::new(0),
        polls: AtomicU32::new(0),
        sleepers: AtomicU32::new(0),
        news: Condvar::new(),
        calls: Condvar::new(),
    }
}; _];

extern "C" fn disown_all() {
    SLOTS.iter().for_each(|slot| slot.is_inherited.store(slot.is_taken.load(Relaxed), Relaxed));
}

type Held<'a> = MutexGuard<'a, Option<Box<Nic>>>;

impl Slot {
    #[inline(always)]
    fn lock(&self) -> Result<Held<'_>> {
        if self.is_inherited.load(Relaxed) {
            return Err(Failure::InvalidParameter);
        }
        Ok(match self.nic.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => self.contend(),
        })
    }

    #[cold]
    fn contend(&self) -> Held<'_> {
        self.contenders.fetch_add(1, Relaxed);
        let guard = self.nic.lock().unwrap_or_else(PoisonError::into_inner);
        self.contenders.fetch_sub(1, Relaxed);
        guard
    }

    #[inline(always)]
    fn spread_news(&self, nic: &mut Nic) {
        let notices = &mut nic.resources.notices;
        if std::mem::take(&mut notices.has_news)
            && (self.sleepers.load(Relaxed) != 0 || !notices.calls.is_empty())
        {
            self.wake(nic);
        }
    }

    #[cold]
    fn wake(&self, nic: &mut Nic) {
        if self.sleepers.load(Relaxed) != 0 {
            self.news.notify_all();
        }
        if !nic.resources.notices.calls.is_empty() {
            nic.start_caller();
            self.calls.notify_one();
        }
    }

    #[inline(always)]
    fn count_poll(&self) {
        self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Does the NIC's work on a thread of the program, so that the agent can stand aside.
    #[inline(always)]
    fn poll(&self, nic: &mut Nic) {
        self.count_poll();
        nic.unpolled = 0;
        nic.progress();
    }

    /// Handlers and sleeping threads rely on the agent, whatever the poster does.
    #[inline(never)]
    fn follow_stream(&self, nic: &mut Nic) {
        if nic.threads.has_caller || self.sleepers.load(Relaxed) != 0 {
            nic.unpolled = 0;
        } else if nic.unpolled >= WEIGHT_PER_POLL {
            self.poll(nic);
        } else {
            self.count_poll();
        }
    }
}

impl NicId {
    pub fn open(device: Device) -> Result<Self> {
        static WATCH_FORKS: Once = Once::new();
        // SAFETY: the handler only loads and stores atomics, and the library is never unloaded.
        WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(disown_all)) });
        let index =
            SLOTS.iter().position(|slot| !slot.is_taken.swap(true, AcqRel)).ok_or(Failure::Resource)?;
        let slot = &SLOTS[index];
        let id = Self(slot.openings.fetch_add(NICS as u16, Relaxed) + index as u16);
        let nic = Nic::open(id, device).inspect_err(|_| slot.is_taken.store(false, Release))?;
        *slot.lock()? = Some(Box::new(nic));
        Ok(id)
    }

    /// Frees all that the NIC owns, wakes whoever waits on it, and ends its threads.
    pub fn close(self) -> Result<()> {
        let slot = self.slot();
        let mut nic = slot.lock()?.take_if(|nic| nic.id == self).ok_or(Failure::InvalidParameter)?;
        slot.news.notify_all();
        slot.calls.notify_all();
        nic.closing.ring();
        let threads = std::mem::take(&mut nic.threads);
        drop(nic);
        threads.join();
        slot.is_taken.store(false, Release);
        Ok(())
    }

    #[inline(always)]
    fn slot(self) -> &'static Slot {
        &SLOTS[usize::from(self.0) % NICS]
    }

    #[inline(always)]
    fn run<T>(self, held: &mut Option<Box<Nic>>, work: impl FnOnce(&mut Nic) -> Result<T>) -> Result<T> {
        let nic = held.as_deref_mut().filter(|nic| nic.id == self).ok_or(Failure::InvalidParameter)?;
        let outcome = work(nic);
        nic.end_failed_connections();
        self.slot().spread_news(nic);
        outcome
    }

    /// Does `work` with the NIC locked, and then wakes those who wait for what it did.
    #[inline(always)]
    pub fn with<T>(self, work: impl FnOnce(&mut Nic) -> Result<T>) -> Result<T> {
        self.run(&mut *self.slot().lock()?, work)
    }

    pub fn polls(self) -> u32 {
        self.slot().polls.load(Relaxed)
    }

    #[inline(always)]
    pub fn post(self, vi: Key, side: Side, descriptor: Descriptor) -> Result<()> {
        self.with(
            #[inline(always)]
            |nic| {
                let (vi, resources) = nic.vi(vi)?;
                vi.post(side, descriptor, resources)?;
                if side == Side::Send && vi.queues.sends.len() > STREAM_DEPTH {
                    let bytes =
                        vi.connection.as_ref().map_or(0, |connection| connection.sender.newest_length());
                    let weight = POST_WEIGHT + u64::from(bytes);
                    nic.unpolled += weight;
                    if nic.unpolled % WEIGHT_THAT_COUNTS < weight {
                        self.slot().follow_stream(nic);
                    }
                }
                Ok(())
            },
        )
    }

    /// Tries `take`, and again after doing the NIC's work if it is not done.
    #[inline(always)]
    pub fn poll<T>(self, mut take: impl FnMut(&mut Nic) -> Result<T>) -> Result<T> {
        let slot = self.slot();
        let outcome = self.with(
            #[inline(always)]
            |nic| match take(nic) {
                Err(Failure::NotDone) => {
                    slot.poll(nic);
                    take(nic)
                }
                outcome => outcome,
            },
        );
        if matches!(outcome, Err(Failure::NotDone)) && slot.contenders.load(Relaxed) != 0 {
            // The lock is not fair, and a poller would have it again before another thread has woken.
            std::thread::yield_now();
        }
        outcome
    }

    /// Polls for a moment, and then sleeps while the NIC's thread does the work.
    #[inline]
    pub fn wait<T>(
        self,
        timeout: Option<Duration>,
        mut take: impl FnMut(&mut Nic) -> Result<T>,
    ) -> Result<T> {
        let mut start = None;
        let rest = loop {
            for _ in 0..POLLS_PER_LOOK_AT_CLOCK {
                match self.poll(&mut take) {
                    Err(Failure::NotDone) if timeout == Some(Duration::ZERO) => return Err(Failure::Timeout),
                    Err(Failure::NotDone) => {}
                    outcome => return outcome,
                }
            }
            let spent = start.get_or_insert_with(Instant::now).elapsed();
            if spent > SPIN {
                break timeout.map(|timeout| timeout.saturating_sub(spent));
            }
        };
        self.with(|nic| {
            nic.threads.ask_to_watch();
            Ok(())
        })?;
        self.sleep(Deadline::after(rest), take)
    }

    pub fn sleep<T>(self, deadline: Deadline, mut take: impl FnMut(&mut Nic) -> Result<T>) -> Result<T> {
        let slot = self.slot();
        let mut held = slot.lock()?;
        loop {
            match self.run(&mut held, &mut take) {
                Err(Failure::NotDone) if deadline.has_passed() => return Err(Failure::Timeout),
                Err(Failure::NotDone) => {}
                outcome => return outcome,
            }
            slot.sleepers.fetch_add(1, Relaxed);
            let woken = slot.news.wait_timeout(held, deadline.left().unwrap_or(Duration::MAX));
            held = woken.unwrap_or_else(PoisonError::into_inner).0;
            slot.sleepers.fetch_sub(1, Relaxed);
        }
    }

    /// Makes the calls of the program's handlers, until the NIC closes.
    pub fn make_calls(self) -> Result<()> {
        let slot = self.slot();
        let mut held = slot.lock()?;
        loop {
            held = match self.run(&mut held, |nic| Ok(nic.resources.notices.calls.pop_front()))? {
                Some(call) => {
                    drop(held);
                    call(());
                    slot.lock()?
                }
                None => slot.calls.wait(held).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}
