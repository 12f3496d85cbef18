//! Traffic counters, kept in the fabric so that they outlive the process that counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::fabric::Fabric;
use crate::mapping::Shared;

/// Queue pair numbers are handed out in blocks of this many, each with a page set of counters.
pub const BLOCK_SIZE: usize = 1024;

const PER_QUEUE_PAIR: usize = 16;

/// The word of a record that has its [`crate::fabric::Role`].
pub(crate) const ROLE: usize = PER_QUEUE_PAIR - 1;

pub(crate) type Record = [AtomicU64; PER_QUEUE_PAIR];
pub(crate) type CounterBlock = [Record; BLOCK_SIZE];

/// What is counted. The order is the layout in the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Send queue requests that succeeded.
    Requests,
    RequestBytes,
    /// Receives that succeeded.
    Receives,
    ReceiveBytes,
    /// Error completions other than flushes.
    Errors,
    /// Requests sent again after silence.
    Retries,
    /// Requests sent again because no receive was posted.
    RnrRetries,
    /// Incoming messages that were dropped or refused.
    Refusals,
    /// Bytes that this side copied out of a ring.
    RingBytes,
    /// Bytes that this side pulled by cross-memory attach.
    AttachBytes,
    /// Bytes that this side copied to or from a peer's mapped pages.
    MapBytes,
    /// What the requests that succeeded took to the responder, in packets of the path's MTU.
    SentBytes,
    SentPackets,
    /// What they brought back.
    FetchedBytes,
    FetchedPackets,
}

/// One queue pair's counters. They only grow: whoever next holds the record carries on from its totals.
pub struct Tally {
    /// In `_block`. Finding it anew would cost more than the counting.
    record: &'static Record,
    _block: Arc<Shared<CounterBlock>>,
    pub(crate) fabric: Arc<Fabric>,
    pub(crate) lid: u16,
}

impl Tally {
    pub(crate) fn new(block: Arc<Shared<CounterBlock>>, index: usize, fabric: Arc<Fabric>, lid: u16) -> Self {
        // SAFETY: the mapping stays in place while `_block` holds it, and the record is lent out for no longer.
        let record = unsafe { &*std::ptr::from_ref(&block[index % BLOCK_SIZE]) };
        Self { record, _block: block, fabric, lid }
    }

    /// Only the holder of the queue pair's lock counts, so no locked instruction is needed.
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        let word = self.word(counter);
        word.store(word.load(Ordering::Relaxed).wrapping_add(amount), Ordering::Relaxed);
    }

    #[inline]
    fn word(&self, counter: Counter) -> &AtomicU64 {
        &self.record()[counter as usize]
    }

    #[inline]
    pub(crate) fn record(&self) -> &Record {
        self.record
    }

    pub fn totals(&self) -> Totals {
        Totals(self.record().each_ref().map(|word| word.load(Ordering::Relaxed)))
    }
}

/// The counters of a [`Tally`] at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Totals([u64; PER_QUEUE_PAIR]);

impl Totals {
    pub fn since(&self, earlier: &Self, counter: Counter) -> u64 {
        self.0[counter as usize].wrapping_sub(earlier.0[counter as usize])
    }
}
