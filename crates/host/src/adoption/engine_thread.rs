//! Tells our own threads from the program's, and parks them while pages move.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use rustix::thread::futex;

use super::{Refusal, fork};
use crate::fork::Birth;
use crate::lock::Backoff;

/// Batches of work are far shorter. Giving up keeps a stuck thread from hanging a registration.
const PATIENCE: Duration = Duration::from_secs(1);

// Threads that ever registered and ever left.
static ARRIVED: AtomicU64 = AtomicU64::new(0);
static LEFT: AtomicU64 = AtomicU64::new(0);

static WORKING: AtomicU32 = AtomicU32::new(0);
static GATE: AtomicU32 = AtomicU32::new(OPEN);
const OPEN: u32 = 0;
const CLOSED: u32 = 1;

/// Marks the calling thread as ours until it is dropped. Before and after, it counts as the program's.
#[derive(Debug)]
pub struct EngineThread {
    depth: Cell<u32>,
    birth: Birth,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl EngineThread {
    /// Call it once on a thread. Whoever spawns the thread should wait for this, or its next adoption is guarded.
    pub fn register() -> Self {
        fork::install_handlers();
        ARRIVED.fetch_add(1, SeqCst);
        Self { depth: Cell::new(0), birth: Birth::now(), stays_on_its_thread: PhantomData }
    }

    /// Hold the result while touching the program's memory. It waits while pages move, so take it before any lock.
    #[must_use]
    pub fn work(&self) -> impl Drop {
        if self.depth.replace(self.depth.get() + 1) == 0 {
            WORKING.fetch_add(1, SeqCst);
            while GATE.load(SeqCst) == CLOSED {
                WORKING.fetch_sub(1, SeqCst);
                // Any early return leads back to the check.
                let _ = futex::wait(&GATE, futex::Flags::PRIVATE, CLOSED, None);
                WORKING.fetch_add(1, SeqCst);
            }
        }
        Working(self)
    }
}

impl Drop for EngineThread {
    fn drop(&mut self) {
        if !self.birth.is_inherited() {
            LEFT.fetch_add(1, SeqCst);
        }
    }
}

struct Working<'a>(&'a EngineThread);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        if self.0.depth.replace(self.0.depth.get() - 1) == 1 && !self.0.birth.is_inherited() {
            WORKING.fetch_sub(1, SeqCst);
        }
    }
}

/// Runs `during`, and returns a number of engine threads that were alive for all of that time.
pub(super) fn count_throughout<T>(during: impl FnOnce() -> T) -> (u64, T) {
    let arrived = ARRIVED.load(SeqCst);
    let result = during();
    (arrived.saturating_sub(LEFT.load(SeqCst)), result)
}

/// While it lives, no engine thread is at work. Only one may exist.
pub(super) struct Parked(());

impl Parked {
    pub fn wait() -> Result<Self, Refusal> {
        GATE.store(CLOSED, SeqCst);
        let parked = Self(());
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        while WORKING.load(SeqCst) > 0 {
            if start.elapsed() > PATIENCE {
                return Err(Refusal::Busy);
            }
            backoff.wait();
        }
        Ok(parked)
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        GATE.store(OPEN, SeqCst);
        // It fails only for a bad address.
        let _ = futex::wake(&GATE, futex::Flags::PRIVATE, i32::MAX as u32);
    }
}

pub(super) fn reset_in_child() {
    ARRIVED.store(0, SeqCst);
    LEFT.store(0, SeqCst);
    WORKING.store(0, SeqCst);
}
