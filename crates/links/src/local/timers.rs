//! The requesters' timers, which the progress thread serves.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::time::{Duration, Instant};

use ghostnic_host::lock::Lock;
use ghostnic_host::thread::Alarm;

use super::outbound::Attempt;

pub struct Timers {
    pub alarm: Alarm,
    /// When, for which queue pair, and in which of its generations. None is cancelled: it just goes stale.
    due: Lock<BinaryHeap<Reverse<(Instant, u32, u32)>>>,
}

impl Timers {
    pub fn new() -> io::Result<Self> {
        Ok(Self { alarm: Alarm::new()?, due: Lock::new(BinaryHeap::with_capacity(64)) })
    }

    pub fn set(&self, after: Duration, attempt: Attempt) {
        let (timer, mut due) =
            (Reverse((Instant::now() + after, attempt.queue_pair, attempt.generation)), self.due.lock());
        due.push(timer);
        if due.peek() == Some(&timer) {
            self.alarm.set(after);
        }
    }

    /// The next timer that had run out at `now`. If there is none, sets the alarm for the first that will.
    pub fn pop(&self, now: Instant) -> Option<Attempt> {
        let mut due = self.due.lock();
        let &Reverse((when, queue_pair, generation)) = due.peek()?;
        if when > now {
            self.alarm.set(when.saturating_duration_since(Instant::now()));
            return None;
        }
        due.pop();
        Some(Attempt { queue_pair, generation })
    }
}
