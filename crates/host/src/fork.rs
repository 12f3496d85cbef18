//! Keeps our descriptors out of forked children.
//!
//! Peers learn of a member's death when its sockets and locks close. A child that kept copies of them would
//! keep a dead parent looking alive.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::cancellation::Postponed;
use crate::lock::{Guard, Lock};

static FORKS: AtomicU32 = AtomicU32::new(0);
static PRIVATE: Lock<BTreeSet<RawFd>> = Lock::new(BTreeSet::new());

/// Tells the process that made something from a child that merely inherited it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Birth(u32);

impl Birth {
    /// Marks something as made by the calling process.
    pub fn now() -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers are plain functions that live as long as the process.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        });
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether the caller is a forked child of the process that made the mark.
    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

extern "C" fn before_fork() {
    std::mem::forget(PRIVATE.lock());
}

extern "C" fn in_parent() {
    // SAFETY: this thread took the lock in `before_fork` and forgot its guard.
    unsafe { PRIVATE.force_unlock() };
}

extern "C" fn in_child() {
    in_parent();
    FORKS.fetch_add(1, Ordering::Relaxed);
    let inherited = std::mem::take(&mut *PRIVATE.lock());
    for &fd in &inherited {
        // SAFETY: the set holds only descriptors that a `PrivateFd` owns, and an inherited one never closes its own.
        drop(unsafe { OwnedFd::from_raw_fd(fd) });
    }
    // The program's allocator may not be usable yet in a child.
    std::mem::forget(inherited);
}

/// Runs `action` while no thread can fork, so that no child finds a lock held that is only taken in here.
pub(crate) fn hold_off(action: impl FnOnce()) {
    let _private = PRIVATE.lock();
    action();
}

/// Holds off forks while descriptors are made. No [`PrivateFd`] may be opened otherwise or dropped meanwhile.
pub(crate) struct Nursery {
    birth: Birth,
    private: Guard<'static, BTreeSet<RawFd>>,
}

impl Nursery {
    pub fn enter() -> Self {
        Self { birth: Birth::now(), private: PRIVATE.lock() }
    }

    pub fn keep(&mut self, fd: OwnedFd) -> PrivateFd {
        let fd = fd.into_raw_fd();
        self.private.insert(fd);
        PrivateFd { fd, birth: self.birth }
    }
}

/// A descriptor that a forked child closes at once.
#[derive(Debug)]
pub struct PrivateFd {
    fd: RawFd,
    birth: Birth,
}

impl PrivateFd {
    /// Opens a descriptor, with no moment at which another thread's fork could inherit it.
    pub fn open<E: Into<io::Error>>(open: impl FnOnce() -> Result<OwnedFd, E>) -> io::Result<Self> {
        let mut nursery = Nursery::enter();
        Ok(nursery.keep(open().map_err(Into::into)?))
    }

    pub fn duplicate(&self) -> io::Result<Self> {
        Self::open(|| rustix::io::fcntl_dupfd_cloexec(self, 0))
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // In a child the number may already name one of the program's files; this one names nothing.
        let fd = if self.birth.is_inherited() { RawFd::MAX } else { self.fd };
        // SAFETY: the descriptor stays open until `self` is dropped, or is one that no process can have.
        unsafe { BorrowedFd::borrow_raw(fd) }
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if !self.birth.is_inherited() {
            let (_cancellation, mut private) = (Postponed::begin(), PRIVATE.lock());
            private.remove(&self.fd);
            // SAFETY: `self` owns the descriptor, which no fork has closed.
            drop(unsafe { OwnedFd::from_raw_fd(self.fd) });
        }
    }
}
