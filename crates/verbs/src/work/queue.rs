//! The storage of a send or receive queue.

use std::collections::VecDeque;

use zerocopy::FromZeros;

use super::completions::Reporter;
use crate::{Error, Result, Sge};

struct Entry<T> {
    request: T,
    /// Where its SGEs are in [`Queue::room`].
    start: u32,
    sges: u32,
}

/// Unfinished requests in order, each with room for its SGEs. All memory is reserved at the start.
///
/// Requests have an index: the number posted before them.
pub(super) struct Queue<T> {
    entries: VecDeque<Entry<T>>,
    room: Box<[Sge]>,
    stride: usize,
    next_start: usize,
    pub depth: u32,
    pub posted: u64,
    pub reporter: Reporter,
}

impl<T> Queue<T> {
    pub fn new(depth: u32, stride: usize, reporter: Reporter) -> Result<Self> {
        const NO_MEMORY: Error = Error::OutOfMemory { what: "a work queue" };
        let mut entries = VecDeque::new();
        entries.try_reserve_exact(depth as usize).map_err(|_| NO_MEMORY)?;
        let room = <[Sge]>::new_box_zeroed_with_elems(depth as usize * stride).map_err(|_| NO_MEMORY)?;
        Ok(Self { entries, room, stride, next_start: 0, depth, posted: 0, reporter })
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.reporter.slots_in_use(self.posted) >= self.depth
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The index of the oldest unfinished request, or of the next one if there is none.
    #[inline]
    pub fn oldest(&self) -> u64 {
        self.posted - self.entries.len() as u64
    }

    /// Adds a request to a queue that is not full, and returns its room, which starts with its `sges` SGEs.
    #[inline]
    pub fn push(&mut self, request: T, sges: usize) -> &mut [Sge] {
        if self.entries.is_empty() {
            // Starts again at the front, so that a deep queue touches only the memory that it needs.
            self.entries.clear();
            self.next_start = 0;
        } else if self.next_start == self.room.len() {
            self.next_start = 0;
        }
        let start = self.next_start;
        self.next_start += self.stride;
        self.posted += 1;
        self.entries.push_back(Entry { request, start: start as u32, sges: sges as u32 });
        &mut self.room[start..][..self.stride]
    }

    #[inline]
    pub fn push_with(&mut self, request: T, sges: &[Sge]) {
        match (self.push(request, sges.len()), sges) {
            // The usual case, without a call of `memcpy`.
            ([first, ..], [only]) => *first = *only,
            (room, _) => room[..sges.len()].copy_from_slice(sges),
        }
    }

    #[inline]
    pub fn get(&self, index: u64) -> Option<(&T, &[Sge])> {
        let entry = self.entries.get(index.wrapping_sub(self.oldest()) as usize)?;
        Some((&entry.request, &self.room[entry.start as usize..][..entry.sges as usize]))
    }

    #[inline]
    pub fn front(&self) -> Option<(&T, &[Sge])> {
        self.get(self.oldest())
    }

    #[inline]
    pub fn drop_front(&mut self) {
        self.entries.pop_front();
    }

    /// Forgets every request and completion.
    pub fn reset(&mut self) {
        self.entries.clear();
        self.reporter.forget(self.posted);
    }

    /// Resets the queue for good, and frees its memory.
    pub fn close(&mut self) {
        self.reset();
        (self.entries, self.room, self.depth) = Default::default();
    }
}
