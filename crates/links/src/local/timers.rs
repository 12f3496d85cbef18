//! The requesters' timers, which the progress thread serves.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use ghostnic_host::lock::Lock;
use ghostnic_host::thread::Alarm;

use super::outbound::Attempt;

pub struct Timers {
    pub alarm: Alarm,
    /// When, for which queue pair, and in which of its generations. None is cancelled: it just goes stale.
    due: Lock<BTreeSet<(Instant, u32, u32)>>,
}

impl Timers {
    pub fn new() -> io::Result<Self> {
        Ok(Self { alarm: Alarm::new()?, due: Lock::default() })
    }

    pub fn set(&self, after: Duration, attempt: Attempt) {
        let (timer, mut due) =
            ((Instant::now() + after, attempt.queue_pair, attempt.generation), self.due.lock());
        due.insert(timer);
        if due.first() == Some(&timer) {
            self.alarm.set(after);
        }
    }

    /// The next timer that had run out at `now`. If there is none, sets the alarm for the first that will.
    pub fn pop(&self, now: Instant) -> Option<Attempt> {
        let mut due = self.due.lock();
        let &(when, queue_pair, generation) = due.first()?;
        if when > now {
            self.alarm.set(when.saturating_duration_since(Instant::now()));
            return None;
        }
        due.pop_first();
        Some(Attempt { queue_pair, generation })
    }
}
