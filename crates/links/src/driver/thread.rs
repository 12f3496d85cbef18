//! The progress thread.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use ghostnic_host::adoption::EngineThread;
use ghostnic_host::fabric::Desk;
use ghostnic_host::thread::{self, JoinHandle, Sleeper};

use super::{Caller, Carrier, DESK, Effort, OWN};
use crate::policy::{DOZE, LINGER, POLLS_AFTER_ARMING, POLLS_THAT_COUNT};

/// A program whose last poll or post is this old is away.
const ABSENCE: Duration = Duration::from_micros(100);
/// So is one that has only posted for this long.
const LONGEST_BURST: Duration = Duration::from_millis(3);
/// Once the program has left one-sided requests waiting, it is not relied on for this long.
const DISTRUST: Duration = Duration::from_millis(100);
const PACKETS_OF_A_STREAM: u32 = 8;

/// A carrier with its thread, which ends when this is dropped.
pub struct Progress<C: Carrier> {
    pub carrier: Arc<C>,
    thread: Option<JoinHandle>,
}

impl<C: Carrier> Progress<C> {
    pub fn start(carrier: Arc<C>) -> io::Result<Self> {
        let desk = carrier.member().open_desk()?;
        carrier.driver().watcher.watch(&desk, DESK)?;
        let started = Arc::new(Barrier::new(2));
        let (its_carrier, its_start) = (carrier.clone(), started.clone());
        let thread = thread::spawn(c"ghostnic", move || {
            let (carrier, registration) = (&*its_carrier, EngineThread::register());
            let sleeper = Sleeper::new(&carrier.driver().watcher, carrier.inputs());
            its_start.wait();
            // It fails only if the program has closed our descriptors, and then nothing is left to do.
            let _ = Worker { carrier, desk, registration, distrusts_until: Instant::now() }.run(sleeper);
        })?;
        // Until the thread has registered, adoption would take it for one of the program's.
        started.wait();
        Ok(Self { carrier, thread: Some(thread) })
    }
}

impl<C: Carrier> Drop for Progress<C> {
    fn drop(&mut self) {
        let driver = self.carrier.driver();
        driver.is_closing.store(true, SeqCst);
        driver.bell.wake();
        self.thread.take().into_iter().for_each(JoinHandle::join);
    }
}

struct Worker<'a, C> {
    carrier: &'a C,
    desk: Desk,
    registration: EngineThread,
    distrusts_until: Instant,
}

impl<C: Carrier> Worker<'_, C> {
    fn run(&mut self, mut sleeper: Sleeper<'_>) -> io::Result<()> {
        let driver = self.carrier.driver();
        while !driver.is_closing.load(SeqCst) {
            // Said first, so that a program that arms a queue either rings or is seen to have armed it.
            let was_dozing = driver.is_dozing.load(Relaxed);
            let mut dozes = self.relies_on_program(Instant::now());
            if dozes && !was_dozing {
                driver.is_dozing.store(true, SeqCst);
                dozes = self.relies_on_program(Instant::now());
            }
            let mut watches = !dozes;
            if !dozes {
                driver.is_dozing.store(false, SeqCst);
                watches = !self.serve(was_dozing).is_held_up;
                driver.timers.use_alarm(true);
            }
            sleeper.sleep(watches, (!watches).then_some(DOZE), |token| {
                if token != OWN {
                    let _working = self.registration.work();
                    match token {
                        DESK => self.desk.answer(|| self.carrier.adapter().survey()),
                        _ => self.carrier.attend(token),
                    }
                }
            })?;
            if !dozes {
                driver.timers.use_alarm(false);
            }
        }
        Ok(())
    }

    fn relies_on_program(&self, now: Instant) -> bool {
        let driver = self.carrier.driver();
        let [since_poll, since_post] = [&driver.activity.last_poll, &driver.activity.last_post]
            .map(|last| Duration::from_nanos(driver.timers.stamp(now).saturating_sub(last.load(Relaxed))));
        if since_poll.min(since_post) > ABSENCE || since_poll > LONGEST_BURST {
            driver.activity.streak.store(0, Relaxed);
            return false;
        }
        let needed =
            if self.carrier.adapter().has_armed_queues() { POLLS_AFTER_ARMING } else { POLLS_THAT_COUNT };
        driver.activity.streak.load(SeqCst) >= needed && now >= self.distrusts_until
    }

    /// Makes passes until they stay empty, or the watcher is due for its turn. Returns the last one.
    fn serve(&mut self, mut was_dozing: bool) -> Effort {
        let start = Instant::now();
        let (mut now, mut last_work, mut packets) = (start, start, 0);
        loop {
            let effort = {
                let _working = self.registration.work();
                self.carrier.driver().turn(self.carrier, Caller::Thread, now)
            };
            if std::mem::take(&mut was_dozing) && effort.one_sided {
                self.distrusts_until = now + DISTRUST;
            }
            (now, packets) = (Instant::now(), packets + effort.packets);
            if effort.packets != 0 {
                last_work = now;
            }
            if packets < PACKETS_OF_A_STREAM || now > (last_work + LINGER).min(start + DOZE) {
                return effort;
            }
        }
    }
}
