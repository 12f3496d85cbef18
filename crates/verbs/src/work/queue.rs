//! The storage of work queues.

use std::sync::Arc;

use super::completions::Reporter;
use super::fifo::Fifo;
use super::room::Room;
use crate::{Allocator, Result, Sge};

#[derive(Clone, Copy)]
struct Slot<T> {
    request: T,
    /// Where its SGEs are in the room.
    start: u32,
    end: u32,
}

/// Requests in order, each with room for its SGEs. All memory is reserved at the start.
pub(crate) struct Slots<T> {
    entries: Fifo<Slot<T>>,
    room: Room,
    stride: usize,
}

impl<T: Copy> Slots<T> {
    pub fn new(depth: u32, stride: usize) -> Result<Self> {
        Self::new_in(depth, stride, None)
    }

    fn new_in(depth: u32, stride: usize, allocator: Option<&Arc<dyn Allocator>>) -> Result<Self> {
        let room = Room::new(depth as usize * stride, allocator)?;
        Ok(Self { entries: Fifo::new(depth, "a work queue")?, room, stride })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Adds a request, for which there is a slot, and returns its room, which starts with its `sges` SGEs.
    #[inline(always)]
    fn push(&mut self, request: T, sges: usize) -> &mut [Sge] {
        let start = self.entries.place(self.len()) * self.stride;
        self.entries.push(Slot { request, start: start as u32, end: (start + sges) as u32 });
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
    pub fn get(&self, ahead: usize) -> Option<(&T, &[Sge])> {
        self.entries.get(ahead).map(|slot| self.open(slot))
    }

    #[inline(always)]
    pub fn front(&self) -> Option<(&T, &[Sge])> {
        self.entries.front().map(|slot| self.open(slot))
    }

    #[inline(always)]
    fn open<'a>(&'a self, slot: &'a Slot<T>) -> (&'a T, &'a [Sge]) {
        (&slot.request, &self.room[slot.start as usize..slot.end as usize])
    }

    #[inline]
    pub fn drop_front(&mut self) {
        self.entries.drop_front();
    }
}

/// A queue pair's unfinished sends or receives. Requests have an index: the number posted before them.
pub(super) struct Queue<T> {
    slots: Slots<T>,
    pub depth: u32,
    pub posted: u64,
    pub reporter: Reporter,
}

impl<T: Copy> Queue<T> {
    pub fn new(
        depth: u32,
        stride: usize,
        reporter: Reporter,
        allocator: Option<&Arc<dyn Allocator>>,
    ) -> Result<Self> {
        Ok(Self { slots: Slots::new_in(depth, stride, allocator)?, depth, posted: 0, reporter })
    }

    /// How many more requests it takes before a completion must be polled.
    #[inline]
    pub fn free_slots(&self) -> u32 {
        self.depth.saturating_sub(self.reporter.slots_in_use(self.posted))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slots.len() == 0
    }

    /// The index of the oldest unfinished request, or of the next one if there is none.
    #[inline]
    pub fn oldest(&self) -> u64 {
        self.posted - self.slots.len() as u64
    }

    /// Where an unfinished request, or the next one, is kept: a number below the depth.
    #[inline]
    pub fn place_of(&self, index: u64) -> usize {
        self.slots.entries.place((index - self.oldest()) as usize)
    }

    /// See [`Slots::push`].
    #[inline(always)]
    pub fn push(&mut self, request: T, sges: usize) -> &mut [Sge] {
        self.posted += 1;
        self.slots.push(request, sges)
    }

    #[inline(always)]
    pub fn push_with(&mut self, request: T, sges: &[Sge]) {
        self.posted += 1;
        self.slots.push_with(request, sges);
    }

    #[inline(always)]
    pub fn get(&self, index: u64) -> Option<(&T, &[Sge])> {
        self.slots.get(index.wrapping_sub(self.oldest()) as usize)
    }

    #[inline(always)]
    pub fn front(&self) -> Option<(&T, &[Sge])> {
        self.slots.front()
    }

    #[inline(always)]
    pub fn front_request(&self) -> Option<&T> {
        self.slots.entries.front().map(|slot| &slot.request)
    }

    #[inline]
    pub fn drop_front(&mut self) {
        self.slots.drop_front();
    }

    /// Removes the only request as if it had never been posted.
    pub fn take_back(&mut self) -> Option<(T, Vec<Sge>)> {
        let taken = self.front().map(|(request, sges)| (*request, sges.to_vec()))?;
        self.drop_front();
        self.posted -= 1;
        Some(taken)
    }

    /// Forgets every request and completion.
    pub fn reset(&mut self) {
        self.slots.entries.clear();
        self.reporter.forget(self.posted);
    }

    /// Resets the queue for good, and frees its memory.
    pub fn close(&mut self) {
        self.reset();
        self.slots.entries.close();
        (self.slots.room, self.depth) = Default::default();
    }
}
