//! From keys to regions, with no lock or locked instruction for the reader.
//!
//! Readers hold their queue pair's lock. Each slot remembers which stripes of queue pairs have read it, so
//! deregistration kills the key and then passes through just those locks: after that, no copy is under way.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use ghostnic_host::lock::Lock;

use crate::access::Grant;
use crate::{Access, Error, Limits, Result};

const CHUNK: usize = 1024;
const INDEX_SHIFT: u32 = 8;
const INDEX_BITS: u32 = (Limits::MOST_REGIONS - 1) << INDEX_SHIFT;
/// A freed slot waits behind this many others, so that a stale key stays dead for long.
const QUARANTINE: usize = 256;

pub(crate) const STRIPES: usize = 64;

/// The slot that a key names; always below [`Limits::MOST_REGIONS`].
#[inline]
pub fn key_index(key: u32) -> usize {
    ((key & INDEX_BITS) >> INDEX_SHIFT) as usize
}

#[inline]
pub(crate) fn stripe_of(queue_pair: u32) -> usize {
    queue_pair as usize % STRIPES
}

#[derive(Default)]
#[repr(align(64))]
struct Slot {
    /// 0 while the slot is free.
    key: AtomicU32,
    domain: AtomicU32,
    access: AtomicU32,
    iova: AtomicU64,
    length: AtomicU64,
    address: AtomicU64,
    stripes: AtomicU64,
}

struct Allocator {
    never_used: u32,
    /// The last key of each free slot.
    freed: VecDeque<u32>,
    random: fastrand::Rng,
}

pub(crate) struct KeyTable {
    chunks: Box<[OnceLock<Box<[Slot]>>; Limits::MOST_REGIONS as usize / CHUNK]>,
    kills: AtomicU64,
    allocator: Lock<Allocator>,
}

impl KeyTable {
    pub(crate) fn new() -> Self {
        let random = fastrand::Rng::with_seed(ghostnic_host::random());
        Self {
            chunks: Box::new([const { OnceLock::new() }; _]),
            kills: AtomicU64::new(0),
            allocator: Lock::new(Allocator { never_used: 0, freed: VecDeque::new(), random }),
        }
    }

    fn slot(&self, key: u32) -> &Slot {
        let index = key_index(key);
        &self.chunks[index / CHUNK].get_or_init(|| (0..CHUNK).map(|_| Slot::default()).collect())
            [index % CHUNK]
    }

    /// A key that grants nothing yet.
    pub(crate) fn reserve(&self) -> Result<u32> {
        let (mut allocator, limit) = (self.allocator.lock(), Limits::MOST_REGIONS);
        let previous = if allocator.freed.len() < QUARANTINE && allocator.never_used < limit {
            allocator.never_used += 1;
            (allocator.never_used - 1) << INDEX_SHIFT
        } else {
            allocator.freed.pop_front().ok_or(Error::Exhausted { what: "keys", limit })?
        };
        loop {
            let key = previous & INDEX_BITS | allocator.random.u32(..) & !INDEX_BITS;
            if key != previous && key != 0 {
                return Ok(key);
            }
        }
    }

    pub(crate) fn release(&self, key: u32) {
        self.allocator.lock().freed.push_back(key);
    }

    /// Brings a reserved or killed key to life.
    pub(crate) fn insert(&self, key: u32, grant: &Grant) {
        let slot = self.slot(key);
        slot.domain.store(grant.domain, Ordering::Relaxed);
        slot.access.store(grant.access.bits(), Ordering::Relaxed);
        slot.iova.store(grant.iova, Ordering::Relaxed);
        slot.length.store(grant.length, Ordering::Relaxed);
        slot.address.store(grant.address, Ordering::Relaxed);
        slot.stripes.store(0, Ordering::Relaxed);
        slot.key.store(key, Ordering::Release);
    }

    /// After this, and after passing through the locks of its [`KeyTable::stripes`], nothing uses `key`.
    pub(crate) fn kill(&self, key: u32) {
        self.slot(key).key.store(0, Ordering::SeqCst);
        self.kills.fetch_add(1, Ordering::SeqCst);
    }

    /// While this stays the same, what [`KeyTable::grant`] says after it holds for later locks of that queue pair too.
    #[inline(always)]
    pub(crate) fn kills(&self) -> u64 {
        self.kills.load(Ordering::SeqCst)
    }

    /// The stripes of the queue pairs that have used `key`.
    pub(crate) fn stripes(&self, key: u32) -> impl Iterator<Item = usize> {
        let stripes = self.slot(key).stripes.load(Ordering::SeqCst);
        (0..STRIPES).filter(move |stripe| stripes >> stripe & 1 != 0)
    }

    /// What `key` grants. It holds until the caller releases the lock of `queue_pair`.
    #[inline(always)]
    pub(crate) fn grant(&self, key: u32, queue_pair: u32) -> Option<Grant> {
        let index = key_index(key);
        let slot = self.chunks[index / CHUNK].get()?.get(index % CHUNK)?;
        if key == 0 || slot.key.load(Ordering::Acquire) != key {
            return None;
        }
        let stripe = 1 << stripe_of(queue_pair);
        if slot.stripes.load(Ordering::SeqCst) & stripe == 0 {
            slot.stripes.fetch_or(stripe, Ordering::SeqCst);
        }
        // The first look may have come before a removal that has not seen our stripe.
        (slot.key.load(Ordering::SeqCst) == key).then(|| Grant {
            domain: slot.domain.load(Ordering::Relaxed),
            access: Access::from_bits_retain(slot.access.load(Ordering::Relaxed)),
            iova: slot.iova.load(Ordering::Relaxed),
            length: slot.length.load(Ordering::Relaxed),
            address: slot.address.load(Ordering::Relaxed),
        })
    }
}
