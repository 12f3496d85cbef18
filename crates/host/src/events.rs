//! A queue of events behind a descriptor that programs can poll, and the count of their acknowledgements.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{ReadWriteFlags, preadv2, read, write};

use crate::lock::Lock;

/// The descriptor is readable while events wait.
pub struct EventQueue<T> {
    fd: OwnedFd,
    events: Lock<VecDeque<T>>,
}

impl<T> EventQueue<T> {
    pub fn new() -> io::Result<Self> {
        Ok(Self { fd: eventfd(0, EventfdFlags::CLOEXEC)?, events: Lock::new(VecDeque::with_capacity(16)) })
    }

    pub fn push(&self, event: T) {
        // Under the lock, or the descriptor could turn readable after the event has been taken.
        let mut events = self.events.lock();
        events.push_back(event);
        self.make_readable();
    }

    fn make_readable(&self) {
        // It fails only if the program closed the descriptor, and then nobody listens.
        let _ = write(&self.fd, &1u64.to_ne_bytes());
    }

    /// Hands the next event to `take`, which no `discard` can overtake.
    ///
    /// It waits as `read` does, so the descriptor's non-blocking flag and `SA_RESTART` have their usual effect.
    pub fn next<R>(&self, take: impl Fn(T) -> R) -> io::Result<R> {
        loop {
            read(&self.fd, &mut [0u8; 8])?;
            if let Some(taken) = self.after_read(&take) {
                return Ok(taken);
            }
        }
    }

    /// The rest of `next`, for a caller that has itself read 8 bytes from the descriptor. `None` means read again.
    pub fn after_read<R>(&self, take: impl FnOnce(T) -> R) -> Option<R> {
        let mut events = self.events.lock();
        let event = events.pop_front()?;
        if !events.is_empty() {
            self.make_readable();
        }
        Some(take(event))
    }

    /// Drops the waiting events that are `unwanted`.
    pub fn discard(&self, unwanted: impl Fn(&T) -> bool) {
        let mut events = self.events.lock();
        let before = events.len();
        events.retain(|event| !unwanted(event));
        if before != 0 && events.is_empty() {
            // A reader may have cleared the descriptor already, so this must not wait.
            let _ = preadv2(&self.fd, &mut [IoSliceMut::new(&mut [0; 8])], u64::MAX, ReadWriteFlags::NOWAIT);
        }
    }
}

impl<T> AsFd for EventQueue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Counts the events of one object that the program has taken and not acknowledged.
#[derive(Default)]
pub struct Ledger {
    balance: Mutex<Balance>,
    settled: Condvar,
}

#[derive(Default)]
struct Balance {
    /// Signed, since some programs acknowledge more than they took.
    unacknowledged: i64,
    /// Waking is a system call, which is spared while nobody waits.
    is_awaited: bool,
}

impl Ledger {
    fn balance(&self) -> MutexGuard<'_, Balance> {
        self.balance.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_taken(&self) {
        self.balance().unacknowledged += 1;
    }

    /// A waiter may free the ledger's object before this returns, so the caller must have a share of its own.
    pub fn acknowledge(&self, events: u32) {
        let mut balance = self.balance();
        balance.unacknowledged -= i64::from(events);
        if balance.is_awaited {
            self.settled.notify_all();
        }
    }

    /// Waits until all that was taken has been acknowledged.
    pub fn settle(&self) {
        drop(self.settled.wait_while(self.balance(), |balance| {
            balance.is_awaited = balance.unacknowledged > 0;
            balance.is_awaited
        }));
    }
}
