//! Wakes a member's progress thread, but only when nothing else would do the work.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering, fence};

use rustix::event::{EventfdFlags, eventfd};

use crate::fork::PrivateFd;

/// What a member's thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It will look for work before it sleeps.
    Awake = 0,
    Asleep = 1,
    /// The program is polling, and the thread only checks on a timer that it still does.
    Polled = 2,
}

const MODE_BITS: u32 = 3;

crate::shareable! {
    /// The part of a doorbell that peers share. It is read for every message and rarely written.
    #[repr(align(128))]
    pub struct Attention {
        /// A [`Mode`], below a count of changes.
        state: AtomicU32,
        wants_acknowledgements: AtomicU32,
        kicked: AtomicU32,
    }
}

impl Attention {
    #[inline]
    pub fn is_polled(&self) -> bool {
        self.state.load(Ordering::Relaxed) & MODE_BITS == Mode::Polled as u32
    }

    /// For the owner. After `Asleep` it must look for work once more, which then sees all that did not wake it.
    ///
    /// The exception is work published by a peer that saw `Polled`, since that peer skips its fence. So the
    /// first sleep after `Polled` must have a timeout.
    pub fn set(&self, mode: Mode) {
        let changes = (self.state.load(Ordering::Relaxed) | MODE_BITS).wrapping_add(1);
        self.state.store(changes | mode as u32, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// For the owner: whether a mere acknowledgement is worth a wake-up.
    pub fn want_acknowledgements(&self, wanted: bool) {
        if self.wants_acknowledgements.load(Ordering::SeqCst) != u32::from(wanted) {
            self.wants_acknowledgements.store(wanted.into(), Ordering::SeqCst);
        }
        fence(Ordering::SeqCst);
    }

    /// For the owner: whether a peer has kicked since the last call.
    pub fn take_kick(&self) -> bool {
        self.kicked.load(Ordering::Relaxed) != 0 && self.kicked.swap(0, Ordering::Relaxed) != 0
    }
}

/// The descriptor that a member's thread sleeps on.
pub struct Doorbell(PrivateFd);

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        PrivateFd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)).map(Self)
    }

    /// Takes a peer's descriptor, if it is of a kind whose writing can neither block nor raise a signal.
    pub fn of_peer(fd: PrivateFd) -> io::Result<Self> {
        // An eventfd has an anonymous inode, whose type is none of these.
        let kind = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&fd)?.st_mode);
        if kind.is_fifo() || kind.is_socket() {
            return Err(rustix::io::Errno::PROTO.into());
        }
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Self(fd))
    }

    /// Wakes the thread whatever it is doing.
    pub fn wake(&self) {
        // The thread watches edges and never reads, and no run of writes can fill 64 bits.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Call after publishing work.
    #[inline(always)]
    pub fn ring(&self, attention: &Attention) {
        if !attention.is_polled() {
            fence(Ordering::SeqCst);
            self.wake_sleeper(attention);
        }
    }

    /// Call after publishing an acknowledgement.
    #[inline]
    pub fn acknowledge(&self, attention: &Attention) {
        if !attention.is_polled() {
            fence(Ordering::SeqCst);
            if attention.wants_acknowledgements.load(Ordering::Relaxed) != 0 {
                self.wake_sleeper(attention);
            }
        }
    }

    #[inline(never)]
    fn wake_sleeper(&self, attention: &Attention) {
        let state = attention.state.load(Ordering::Relaxed);
        if state & MODE_BITS == Mode::Asleep as u32 {
            // In this order, a ringer that is stopped half-way silences nobody else.
            self.wake();
            let _ = attention.state.compare_exchange(
                state,
                state & !MODE_BITS,
                Ordering::Relaxed,
                Ordering::Relaxed,
            );
        }
    }

    /// Tells the thread that the program has stopped polling, and that someone is waiting.
    pub fn kick(&self, attention: &Attention) {
        attention.kicked.store(1, Ordering::SeqCst);
        self.wake();
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
