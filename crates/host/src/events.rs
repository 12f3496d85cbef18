//! A queue of events behind a descriptor that programs can poll, and the count of their acknowledgements.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{ReadWriteFlags, preadv2, read, write};

use crate::expectation;
use crate::lock::Lock;

struct Entry<T> {
    event: T,
    ledger: Arc<Ledger>,
    /// How often the ledger's events had been withdrawn when this one came.
    withdrawals: u64,
}

impl<T> Entry<T> {
    fn stands(&self) -> bool {
        self.withdrawals == self.ledger.withdrawals.load(Relaxed)
    }
}

struct Waiting<T> {
    /// Withdrawn ones stay for a while, so that ending each of many objects does not search them all.
    entries: VecDeque<Entry<T>>,
    standing: usize,
}

/// The descriptor is readable while events wait. Each event is entered in the [`Ledger`] of its object.
pub struct EventQueue<T> {
    fd: OwnedFd,
    waiting: Lock<Waiting<T>>,
    /// Whether any stand, for a poller, which must not take the lock.
    has_events: AtomicBool,
}

impl<T> EventQueue<T> {
    pub fn new() -> io::Result<Self> {
        let waiting = Lock::new(Waiting { entries: VecDeque::with_capacity(16), standing: 0 });
        Ok(Self { fd: eventfd(0, EventfdFlags::CLOEXEC)?, waiting, has_events: AtomicBool::new(false) })
    }

    /// A ledger's events wait in one queue at a time.
    pub fn push(&self, event: T, ledger: &Arc<Ledger>) {
        // Under the lock, or the descriptor could turn readable after the event has been taken.
        let mut waiting = self.waiting.lock();
        let withdrawals = ledger.withdrawals.load(Relaxed);
        waiting.entries.push_back(Entry { event, ledger: ledger.clone(), withdrawals });
        waiting.standing += 1;
        ledger.waiting.fetch_add(1, Relaxed);
        self.make_readable();
        // Afterwards, or the poller's read would sleep after all.
        self.has_events.store(true, Relaxed);
    }

    fn make_readable(&self) {
        // It fails only if the program closed the descriptor, and then nobody listens.
        let _ = write(&self.fd, &1u64.to_ne_bytes());
    }

    /// Polls for a moment, before a read that would sleep.
    pub fn expect(&self) {
        expectation::expect(self.fd.as_fd(), || self.has_events.load(Relaxed));
    }

    /// Takes the next event, which then needs an acknowledgement.
    ///
    /// It waits as `read` does, so the descriptor's non-blocking flag and `SA_RESTART` have their usual effect.
    pub fn next(&self) -> io::Result<T> {
        loop {
            read(&self.fd, &mut [0u8; 8])?;
            if let Some(event) = self.after_read() {
                return Ok(event);
            }
        }
    }

    /// The rest of `next`, for a caller that has itself read 8 bytes from the descriptor. `None` means read again.
    pub fn after_read(&self) -> Option<T> {
        let mut waiting = self.waiting.lock();
        let Entry { event, ledger, .. } =
            std::iter::from_fn(|| waiting.entries.pop_front()).find(Entry::stands)?;
        waiting.standing -= 1;
        self.has_events.store(waiting.standing != 0, Relaxed);
        ledger.waiting.fetch_sub(1, Relaxed);
        // Under the lock, so that no withdrawal overtakes it.
        ledger.balance().unacknowledged += 1;
        if waiting.standing != 0 {
            self.make_readable();
        }
        Some(event)
    }

    /// Drops the waiting events of one object.
    pub fn withdraw(&self, ledger: &Ledger) {
        let mut waiting = self.waiting.lock();
        let count = ledger.waiting.swap(0, Relaxed);
        if count == 0 {
            return;
        }
        ledger.withdrawals.fetch_add(1, Relaxed);
        waiting.standing -= count;
        self.has_events.store(waiting.standing != 0, Relaxed);
        if waiting.standing <= waiting.entries.len() / 2 {
            waiting.entries.retain(Entry::stands);
        }
        if waiting.standing == 0 {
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

/// Counts the events of one object that wait, and those that the program has taken and not acknowledged.
#[derive(Default)]
pub struct Ledger {
    /// This and `withdrawals` change under the queue's lock.
    waiting: AtomicUsize,
    withdrawals: AtomicU64,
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

#[cfg(test)]
mod tests {
    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;

    #[test]
    fn withdrawn_events_are_neither_taken_nor_announced() {
        let (queue, mut random) = (EventQueue::new().unwrap(), fastrand::Rng::with_seed(1));
        let ledgers: [Arc<Ledger>; 5] = Default::default();
        let mut model = VecDeque::new();
        for serial in 0..5000 {
            let object = random.usize(..ledgers.len());
            match random.u8(..8) {
                0 => {
                    queue.withdraw(&ledgers[object]);
                    model.retain(|&(of, _)| of != object);
                }
                1..3 if !model.is_empty() => assert_eq!(queue.next().ok(), model.pop_front()),
                _ => {
                    queue.push((object, serial), &ledgers[object]);
                    model.push_back((object, serial));
                }
            }
            let readable = poll(&mut [PollFd::new(&queue, PollFlags::IN)], Some(&Default::default()));
            assert_eq!(readable, Ok(model.len().min(1)));
        }
    }
}
