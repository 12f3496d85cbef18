//! Waits, each with a deadline that only a hang reaches.

use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use ghostnic_verbs::{Completion, CompletionQueue};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub const DEADLINE: Duration = Duration::from_secs(30);

/// Tries until there is a value, leaving the processor to others between tries.
#[track_caller]
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < DEADLINE, "timed out waiting for {what}");
        if waited > Duration::from_micros(20) {
            thread::sleep((waited / 8).min(Duration::from_millis(2)));
        }
    }
}

pub fn try_next(queue: &CompletionQueue) -> Option<Completion> {
    let mut taken = None;
    queue.poll(1, |_, completion| taken = Some(*completion));
    taken
}

#[track_caller]
pub fn next(queue: &CompletionQueue) -> Completion {
    until("a completion", || try_next(queue))
}

fn readable_within(fd: impl AsFd, limit: Duration) -> bool {
    let limit = Timespec::try_from(limit).unwrap();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&limit))).unwrap() == 1
}

pub fn is_readable(fd: impl AsFd) -> bool {
    readable_within(fd, Duration::ZERO)
}

/// Sleeps in `poll`, with no call of the library.
#[track_caller]
pub fn await_readable(fd: impl AsFd) {
    assert!(readable_within(fd, DEADLINE), "timed out waiting for an event");
}

/// What a C program would see: 0 for success.
pub fn errno<T>(result: ghostnic_verbs::Result<T>) -> i32 {
    result.map_or_else(|error| error.errno(), |_| 0)
}
