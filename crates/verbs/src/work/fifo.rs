//! A queue of fixed capacity that never allocates after it is made.

use std::mem::MaybeUninit;

use crate::{Error, Result};

/// It starts again at the front whenever it is empty, so a huge queue touches only the memory that it needs.
///
/// Unlike `VecDeque`, it builds an item in its place. Copying one that was just built stalls the processor.
pub(super) struct Fifo<T> {
    /// The `length` items from `head` on, wrapping at the end, are initialised.
    items: Box<[MaybeUninit<T>]>,
    head: usize,
    length: usize,
}

impl<T: Copy> Fifo<T> {
    pub fn new(capacity: u32, what: &'static str) -> Result<Self> {
        let mut items = Vec::new();
        items.try_reserve_exact(capacity as usize).map_err(|_| Error::OutOfMemory { what })?;
        // SAFETY: the room was just reserved, and a `MaybeUninit` needs no value.
        unsafe { items.set_len(capacity as usize) };
        Ok(Self { items: items.into_boxed_slice(), head: 0, length: 0 })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.length >= self.capacity()
    }

    /// Where the item with `ahead` others before it is kept. If `ahead` is below the capacity, so is that.
    #[inline]
    pub fn place(&self, ahead: usize) -> usize {
        let place = self.head + ahead;
        if place < self.capacity() { place } else { place - self.capacity() }
    }

    /// Adds to a queue that is not full, and returns the item in its place.
    #[inline(always)]
    pub fn push(&mut self, item: T) -> &mut T {
        assert!(!self.is_full());
        let place = self.place(self.length);
        self.length += 1;
        // SAFETY: the length was below the capacity, so its place is too.
        unsafe { self.items.get_unchecked_mut(place) }.write(item)
    }

    #[inline(always)]
    pub fn get(&self, ahead: usize) -> Option<&T> {
        // SAFETY: the item is one of the `length` that are initialised.
        (ahead < self.length)
            .then(|| unsafe { self.items.get_unchecked(self.place(ahead)).assume_init_ref() })
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&T> {
        // SAFETY: the item is one of the `length` that are initialised.
        (self.length != 0).then(|| unsafe { self.items.get_unchecked(self.head).assume_init_ref() })
    }

    /// Removes the first item, if there is one.
    #[inline(always)]
    pub fn drop_front(&mut self) {
        if self.length != 0 {
            self.length -= 1;
            self.head = if self.length == 0 || self.head + 1 == self.capacity() { 0 } else { self.head + 1 };
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        for _ in 0..self.length {
            let kept = self.front().copied().filter(&keep);
            self.drop_front();
            kept.map(|item| self.push(item));
        }
    }

    pub fn clear(&mut self) {
        (self.head, self.length) = (0, 0);
    }

    /// Frees the memory, after which the queue holds nothing.
    pub fn close(&mut self) {
        *self = Self { items: Box::default(), head: 0, length: 0 };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn it_agrees_with_the_standard_queue() {
        let mut random = fastrand::Rng::with_seed(1);
        for capacity in 0..6 {
            let (mut ours, mut theirs) = (Fifo::new(capacity, "").unwrap(), VecDeque::new());
            for item in 0..2000 {
                match random.u8(..8) {
                    0 => {
                        ours.retain(|item| item % 3 != 0);
                        theirs.retain(|item| item % 3 != 0);
                    }
                    1..5 if !ours.is_full() => theirs.push_back(*ours.push(item)),
                    _ => {
                        ours.drop_front();
                        theirs.pop_front();
                    }
                }
                assert_eq!(ours.is_full(), theirs.len() == capacity as usize);
                assert_eq!(ours.front(), theirs.front());
                assert!((0..).map_while(|ahead| ours.get(ahead)).eq(&theirs));
            }
        }
    }
}
