//! The storage of a send or receive queue.

use zerocopy::FromZeros;

use super::completions::Reporter;
use super::fifo::Fifo;
use crate::{Error, Result, Sge};

/// Unfinished requests in order, each with room for its SGEs. All memory is reserved at the start.
///
/// Requests have an index: the number posted before them.
pub(super) struct Queue<T> {
    /// Each with its number of SGEs.
    entries: Fifo<(T, usize)>,
    room: Box<[Sge]>,
    stride: usize,
    pub depth: u32,
    pub posted: u64,
    pub reporter: Reporter,
}

impl<T: Copy> Queue<T> {
    pub fn new(depth: u32, stride: usize, reporter: Reporter) -> Result<Self> {
        let what = "a work queue";
        let room = <[Sge]>::new_box_zeroed_with_elems(depth as usize * stride)
            .map_err(|_| Error::OutOfMemory { what })?;
        Ok(Self { entries: Fifo::new(depth, what)?, room, stride, depth, posted: 0, reporter })
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.reporter.slots_in_use(self.posted) >= self.depth
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.len() == 0
    }

    /// The index of the oldest unfinished request, or of the next one if there is none.
    #[inline]
    pub fn oldest(&self) -> u64 {
        self.posted - self.entries.len() as u64
    }

    /// Adds a request to a queue that is not full, and returns its room, which starts with its `sges` SGEs.
    #[inline(always)]
    pub fn push(&mut self, request: T, sges: usize) -> &mut [Sge] {
        let start = self.entries.place(self.entries.len()) * self.stride;
        self.entries.push((request, sges));
        self.posted += 1;
        &mut self.room[start..][..self.stride]
    }

    #[inline(always)]
    pub fn push_with(&mut self, request: T, sges: &[Sge]) {
        match (self.push(request, sges.len()), sges) {
            // The usual case, without a call of `memcpy`.
            ([first, ..], [only]) => *first = *only,
            (room, _) => room[..sges.len()].copy_from_slice(sges),
        }
    }

    #[inline(always)]
    pub fn get(&self, index: u64) -> Option<(&T, &[Sge])> {
        let ahead = index.wrapping_sub(self.oldest()) as usize;
        let (request, sges) = self.entries.get(ahead)?;
        Some((request, &self.room[self.entries.place(ahead) * self.stride..][..*sges]))
    }

    #[inline]
    pub fn front(&self) -> Option<(&T, &[Sge])> {
        self.get(self.oldest())
    }

    #[inline]
    pub fn drop_front(&mut self) {
        self.entries.drop_front();
    }

    /// Forgets every request and completion.
    pub fn reset(&mut self) {
        self.entries.clear();
        self.reporter.forget(self.posted);
    }

    /// Resets the queue for good, and frees its memory.
    pub fn close(&mut self) {
        self.reset();
        self.entries.close();
        (self.room, self.depth) = Default::default();
    }
}
