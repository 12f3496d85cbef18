//! A short poll before a blocking read, for an answer that usually comes sooner than a sleeping core wakes.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::time::{ClockId, clock_gettime};

const POLLING: Duration = Duration::from_micros(50);
/// A yield that takes so long has given the core to a busy program, which a sleeper would have preempted.
const SLOW: Duration = Duration::from_millis(1);
const RESTING_SECONDS: i64 = 2;

/// The second of the monotonic clock before which nobody polls.
static RESTING_UNTIL: AtomicI64 = AtomicI64::new(0);

/// Returns when `fd` is readable, or soon. For one that does not block, that is at once.
pub fn expect(fd: BorrowedFd<'_>) {
    let second = clock_gettime(ClockId::MonotonicCoarse).tv_sec;
    let is_ready = || poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())) != Ok(0);
    let blocks = || fcntl_getfl(fd).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK));
    if second < RESTING_UNTIL.load(Relaxed) || is_ready() || !blocks() {
        return;
    }
    let start = Instant::now();
    while start.elapsed() < POLLING && !is_ready() {
        // The answer may need this very core.
        std::thread::yield_now();
    }
    if start.elapsed() > SLOW {
        RESTING_UNTIL.store(second + RESTING_SECONDS, Relaxed);
    }
}
