//! A queue of fixed capacity that never allocates after it is made.

use crate::{Error, Result};

/// It starts again at the front whenever it is empty, so a huge queue touches only the memory that it needs.
///
/// Unlike `VecDeque`, it builds an item in its place. Copying one that was just built stalls the processor.
pub(super) struct Fifo<T> {
    items: Vec<T>,
    capacity: usize,
    head: usize,
    length: usize,
}

impl<T: Copy + Default> Fifo<T> {
    pub fn new(capacity: u32, what: &'static str) -> Result<Self> {
        let mut items = Vec::new();
        items.try_reserve_exact(capacity as usize).map_err(|_| Error::OutOfMemory { what })?;
        Ok(Self { items, capacity: capacity as usize, head: 0, length: 0 })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.length == self.capacity
    }

    /// Where the item with `ahead` others before it is kept: a number below the capacity.
    #[inline]
    pub fn place(&self, ahead: usize) -> usize {
        let place = self.head + ahead;
        if place < self.capacity { place } else { place - self.capacity }
    }

    /// Adds to a queue that is not full.
    #[inline(always)]
    pub fn push(&mut self, item: T) {
        let place = self.place(self.length);
        if place == self.items.len() {
            self.grow();
        }
        self.items[place] = item;
        self.length += 1;
    }

    #[cold]
    fn grow(&mut self) {
        self.items.push(T::default());
    }

    #[inline]
    pub fn get(&self, ahead: usize) -> Option<&T> {
        if ahead < self.length { self.items.get(self.place(ahead)) } else { None }
    }

    /// Removes the first item of a queue that is not empty.
    #[inline]
    pub fn drop_front(&mut self) {
        self.length -= 1;
        self.head = if self.length == 0 { 0 } else { self.place(1) };
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        for ahead in 0..std::mem::take(&mut self.length) {
            let item = self.items[self.place(ahead)];
            if keep(&item) {
                self.push(item);
            }
        }
    }

    pub fn clear(&mut self) {
        (self.head, self.length) = (0, 0);
    }

    /// Frees the memory, after which the queue holds nothing.
    pub fn close(&mut self) {
        *self = Self { items: Vec::new(), capacity: 0, head: 0, length: 0 };
    }
}
