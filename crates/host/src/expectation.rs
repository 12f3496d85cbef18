//! A short poll before a blocking read, for an answer that usually comes sooner than a sleeping core wakes.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::time::{ClockId, clock_gettime};

const POLLING: Duration = Duration::from_micros(50);
/// A yield that takes so long has given the core to a busy program, which a sleeper would have preempted.
const SLOW: Duration = Duration::from_millis(1);
const RESTING_SECONDS: i64 = 2;

/// Returns when `is_ready` says that `fd` is readable, or soon. For one that does not block, that is at once.
pub(crate) fn expect(fd: BorrowedFd<'_>, is_ready: impl Fn() -> bool) {
    static POLLER: Poller = Poller::new();
    if !is_ready() && fcntl_getfl(fd).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK)) {
        POLLER.poll(clock_gettime(ClockId::MonotonicCoarse).tv_sec, is_ready);
    }
}

struct Poller {
    /// The second before which nobody polls.
    resting_until: AtomicI64,
}

impl Poller {
    const fn new() -> Self {
        Self { resting_until: AtomicI64::new(0) }
    }

    fn poll(&self, second: i64, is_ready: impl Fn() -> bool) {
        if second < self.resting_until.load(Relaxed) {
            return;
        }
        let start = Instant::now();
        while !is_ready() && start.elapsed() < POLLING {
            // The answer may need this very core.
            std::thread::yield_now();
        }
        if start.elapsed() > SLOW {
            self.resting_until.store(second + RESTING_SECONDS, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::os::fd::AsFd;

    use rustix::event::{EventfdFlags, eventfd};

    use super::*;

    #[test]
    fn a_slow_poll_is_followed_by_a_rest() {
        let (poller, looks) = (Poller::new(), Cell::new(0));
        let look_slowly = || {
            std::thread::sleep(2 * SLOW);
            looks.set(looks.get() + 1);
            false
        };
        for (second, looks_so_far) in [(10, 1), (10, 1), (11, 1), (12, 2), (13, 2)] {
            poller.poll(second, look_slowly);
            assert_eq!(looks.get(), looks_so_far, "in second {second}");
        }
    }

    #[test]
    fn only_a_descriptor_that_blocks_is_polled() {
        for (flags, is_polled) in [(EventfdFlags::NONBLOCK, false), (EventfdFlags::empty(), true)] {
            let looks = Cell::new(0);
            expect(eventfd(0, flags).unwrap().as_fd(), || looks.replace(looks.get() + 1) > 0);
            assert_eq!(looks.get() > 1, is_polled);
        }
    }
}
