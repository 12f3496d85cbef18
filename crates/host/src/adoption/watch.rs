//! The adopted ranges, readable without a lock. Only the holder of the table changes them.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::budget::BUDGET;
use super::overlap;

/// A range that is empty while its end is zero.
pub struct AtomicRange {
    start: AtomicUsize,
    end: AtomicUsize,
}

impl AtomicRange {
    pub const fn empty() -> Self {
        Self { start: AtomicUsize::new(0), end: AtomicUsize::new(0) }
    }

    pub fn get(&self) -> Range<usize> {
        let end = self.end.load(Acquire);
        self.start.load(Relaxed)..end
    }

    pub fn set(&self, range: &Range<usize>) {
        self.start.store(range.start, Relaxed);
        self.end.store(range.end, Release);
    }

    pub fn clear(&self) {
        self.end.store(0, Release);
    }
}

static SLOTS: [AtomicRange; BUDGET] = [const { AtomicRange::empty() }; BUDGET];

/// Every slot from here on is empty.
static USED: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn touches(range: &Range<usize>) -> bool {
    SLOTS[..USED.load(Acquire)].iter().any(|slot| overlap(&slot.get(), range))
}

/// Returns the range's slot, unless all are taken.
pub fn add(range: &Range<usize>) -> Option<usize> {
    let index = SLOTS.iter().position(|slot| slot.get().is_empty())?;
    SLOTS[index].set(range);
    USED.fetch_max(index + 1, Release);
    Some(index)
}

pub fn remove(index: usize) {
    SLOTS[index].clear();
    let last = SLOTS[..USED.load(Relaxed)].iter().rposition(|slot| !slot.get().is_empty());
    USED.store(last.map_or(0, |last| last + 1), Release);
}

pub fn reset_in_child() {
    SLOTS[..USED.swap(0, Relaxed)].iter().for_each(AtomicRange::clear);
}
