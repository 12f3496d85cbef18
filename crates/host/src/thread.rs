//! The thread that works for a program which does not call us, and what it sleeps on.

use std::ffi::{CStr, c_long, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, epoll, poll};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::cancellation::Postponed;
use crate::fork::PrivateFd;

/// The least stack of a thread of ours, whatever the program's default is.
const STACK_BYTES: usize = 2 << 20;

type Work = Box<dyn FnOnce() + Send>;

/// A running thread. Unlike the standard library's, it does not end the process if memory runs out as it starts.
#[must_use]
pub struct JoinHandle(libc::pthread_t);

impl JoinHandle {
    /// Waits for the thread's end, by a panic too.
    pub fn join(self) {
        let _cancellation = Postponed::begin();
        // SAFETY: the thread was never detached, and this takes the only handle.
        unsafe { libc::pthread_join(self.0, ptr::null_mut()) };
    }
}

extern "C" fn run(work: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` has given up this box.
    let work = unsafe { Box::from_raw(work.cast::<Work>()) };
    let _ = catch_unwind(AssertUnwindSafe(work));
    ptr::null_mut()
}

/// Starts a thread that takes none of the program's signals, and that runs promptly when woken.
pub fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle> {
    let work = Box::into_raw(Box::<Work>::new(Box::new(move || {
        // The name is only for onlookers.
        let _ = rustix::thread::set_name(name);
        ask_to_run_promptly();
        work();
    })));
    let _signals = BlockedSignals::new();
    let (mut attributes, mut stack_bytes, mut thread) = (MaybeUninit::uninit(), 0, MaybeUninit::uninit());
    // SAFETY: each call initialises what the next ones use. The box becomes the thread's, or else is ours again.
    unsafe {
        let attributes = attributes.as_mut_ptr();
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_getstacksize(attributes, &raw mut stack_bytes);
        libc::pthread_attr_setstacksize(attributes, stack_bytes.max(STACK_BYTES));
        let errno = libc::pthread_create(thread.as_mut_ptr(), attributes, run, work.cast());
        libc::pthread_attr_destroy(attributes);
        if errno != 0 {
            drop(Box::from_raw(work));
            return Err(io::Error::from_raw_os_error(errno));
        }
        Ok(JoinHandle(thread.assume_init()))
    }
}

/// Keeps the program's signal handlers off this thread, and off those that it starts.
pub(crate) struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    pub fn new() -> Self {
        // SAFETY: a signal set is plain integers, and both outlive the calls.
        unsafe {
            let (mut all, mut before) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
            Self(before)
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set is valid, and the old one need not be returned.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}

/// With the shortest time slice, a waking thread preempts one that spins on its core (Linux 6.12 and later).
/// Both requests are hints, which need no privilege.
fn ask_to_run_promptly() {
    crate::lock::never_yield();
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: the struct is plain integers, and both calls use just its `size` bytes.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: duration.as_secs() as _, tv_nsec: duration.subsec_nanos().into() }
}

/// A set of descriptors to sleep on.
pub struct Watcher(PrivateFd);

impl Watcher {
    const REPORTS_AT_ONCE: usize = 32;
    const INPUT: epoll::EventFlags =
        epoll::EventFlags::IN.union(epoll::EventFlags::RDHUP).union(epoll::EventFlags::ET);

    pub fn new() -> io::Result<Self> {
        PrivateFd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).map(Self)
    }

    /// Reports `token` each time that `fd` gets new input or is hung up on, until it is closed.
    pub fn watch(&self, fd: impl AsFd, token: u64) -> io::Result<()> {
        Ok(epoll::add(&self.0, fd, epoll::EventData::new_u64(token), Self::INPUT)?)
    }

    /// Sets whether a watched `fd` is also reported when it gets room for output.
    pub fn report_room(&self, fd: impl AsFd, token: u64, wanted: bool) -> io::Result<()> {
        let flags = if wanted { Self::INPUT | epoll::EventFlags::OUT } else { Self::INPUT };
        Ok(epoll::modify(&self.0, fd, epoll::EventData::new_u64(token), flags)?)
    }

    /// Stops reporting `fd`, if it is watched.
    pub fn unwatch(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.0, fd);
    }

    /// Sleeps until something is reported or `timeout` has passed, and gives `each` the tokens.
    pub fn wait(&self, timeout: Option<Duration>, mut each: impl FnMut(u64)) -> io::Result<()> {
        let mut room = [libc::epoll_event { events: 0, u64: 0 }; Self::REPORTS_AT_ONCE];
        let milliseconds =
            timeout.map_or(-1, |time| time.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as c_long);
        let (fd, no_mask) = (c_long::from(self.as_fd().as_raw_fd()), 0_usize);
        // libc's form is a cancellation point, and rustix's leaves the last argument unset, which valgrind reports.
        // SAFETY: `room` holds that many events.
        let count = unsafe {
            libc::syscall(
                libc::SYS_epoll_pwait,
                fd,
                room.as_mut_ptr(),
                room.len(),
                milliseconds,
                no_mask,
                no_mask,
            )
        };
        match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
            Ok(count) => room[..count].iter().for_each(|event| each(event.u64)),
            // A stop and a continue interrupt the wait, even with all signals blocked.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Gives `each` every token that is due among so many `descriptors`, and for a while those that follow.
    pub fn drain(&self, descriptors: usize, mut each: impl FnMut(u64)) -> io::Result<()> {
        /// A peer that never pauses must not keep it from ending.
        const FURTHER_WAITS: usize = 64;
        for _ in 0..descriptors.div_ceil(Self::REPORTS_AT_ONCE) + FURTHER_WAITS {
            let mut is_quiet = true;
            self.wait(Some(Duration::ZERO), |token| {
                is_quiet = false;
                each(token);
            })?;
            if is_quiet {
                break;
            }
        }
        Ok(())
    }
}

/// Sleeps on a watcher, and at will on some busy descriptors beside it.
///
/// Those are not in the watcher, where each packet would cost its sender a call-back even while nobody sleeps.
pub struct Sleeper<'a> {
    watcher: &'a Watcher,
    /// The watcher's comes first.
    fds: Vec<PollFd<'a>>,
}

impl<'a> Sleeper<'a> {
    pub fn new(watcher: &'a Watcher, inputs: Vec<BorrowedFd<'a>>) -> Self {
        let fds = [watcher.0.as_fd()].into_iter().chain(inputs);
        Self { watcher, fds: fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect() }
    }

    /// Like [`Watcher::wait`], but `with_inputs` it also ends while one of those is readable.
    pub fn sleep(
        &mut self,
        with_inputs: bool,
        timeout: Option<Duration>,
        each: impl FnMut(u64),
    ) -> io::Result<()> {
        if !with_inputs {
            return self.watcher.wait(timeout, each);
        }
        match poll(&mut self.fds, timeout.map(timespec).as_ref()) {
            Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) if self.fds.iter().any(|fd| fd.revents().contains(PollFlags::NVAL)) => {
                Err(rustix::io::Errno::BADF.into())
            }
            Ok(_) if self.fds[0].revents().is_empty() => Ok(()),
            Ok(_) => self.watcher.wait(Some(Duration::ZERO), each),
        }
    }
}

/// It is readable while it has something to report.
impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that gets input at a set time. Any thread can set it, without waking the one that watches it.
pub struct Alarm(PrivateFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        PrivateFd::open(|| rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC))
            .map(Self)
    }

    /// Replaces the earlier setting.
    pub fn set(&self, after: Duration) {
        // A zero would switch it off.
        let it_value = timespec(after.max(Duration::from_nanos(1)));
        let setting = Itimerspec { it_interval: timespec(Duration::ZERO), it_value };
        // It fails only for a bad descriptor or time, and these are neither.
        let _ = rustix::time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting);
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doorbell::Doorbell;

    #[test]
    fn draining_reaches_every_descriptor_and_ends_though_one_never_rests() {
        let (watcher, bells) = (Watcher::new().unwrap(), [(); 100].map(|()| Doorbell::new().unwrap()));
        for (bell, token) in bells.iter().zip(0..) {
            watcher.watch(bell, token).unwrap();
            bell.wake();
        }
        let mut is_reported = [false; 100];
        let note = |token| {
            is_reported[token as usize] = true;
            bells[0].wake();
        };
        watcher.drain(bells.len(), note).unwrap();
        assert_eq!(is_reported, [true; 100]);
    }
}
