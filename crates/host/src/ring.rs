//! A ring of records in shared memory, with one producer and one consumer.
//!
//! A record is a slot: a stamp, a header and room for a short payload. A small message is thus one cache line,
//! which the consumer polls directly. Longer payloads go to a separate area, so that stale payload can never be
//! taken for a stamp. Each side keeps its own cursor in private memory and trusts nothing that the other wrote.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::cache::prefetch;
use crate::mapping::Shareable;

/// An atomic word. The ring is generic over it so that a model checker can supply its own.
pub trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
}

/// How many slots ahead a stream's lines are fetched: enough to hide a transfer between cores.
const PREFETCH_DISTANCE: u32 = 4;

impl Word for AtomicU64 {
    #[inline]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }
}

pub type Header = [u64; HEADER_WORDS];

const HEADER_WORDS: usize = 5;
const SLOT_WORDS: usize = 16;
const LINE_WORDS: usize = 8;
/// The header's last words come behind a short payload. They are left out if they are zero, so that more records
/// are one line.
const TAIL_WORDS: usize = 2;
const SHORT_START: usize = 1 + HEADER_WORDS - TAIL_WORDS;
/// The longest payload that lies in its slot, in bytes.
const SHORT: usize = (SLOT_WORDS - SHORT_START - TAIL_WORDS) * 8;
/// In a stamp, beside the length.
const HAS_TAIL: u32 = 1 << 31;

#[inline(always)]
fn store<const N: usize>(words: &[impl Word], values: [u64; N]) {
    for index in 0..N {
        words[index].store(values[index], Ordering::Relaxed);
    }
}

#[inline]
fn tail<W>(slot: &[W; SLOT_WORDS], length: usize) -> &[W] {
    &slot[SHORT_START + if length <= SHORT { length.div_ceil(8) } else { 0 }..][..TAIL_WORDS]
}

/// The other side wrote something that the protocol does not allow.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a shared ring is corrupt")]
pub struct Corrupt;

/// The shared part. `SLOTS` and `WORDS`, the size of the area for long payloads, are powers of two.
#[repr(C, align(128))]
pub struct Ring<const SLOTS: usize, const WORDS: usize, W = AtomicU64> {
    /// The first word is the consumer's position; the rest keeps it on a line of its own.
    consumed: [W; SLOT_WORDS],
    slots: [[W; SLOT_WORDS]; SLOTS],
    long: [W; WORDS],
}

// SAFETY: it is nothing but atomic words, in C's layout.
unsafe impl<const SLOTS: usize, const WORDS: usize> Shareable for Ring<SLOTS, WORDS> {}

impl<const SLOTS: usize, const WORDS: usize, W: Word> Ring<SLOTS, WORDS, W> {
    /// The longest payload, in bytes.
    pub const LONGEST: usize = WORDS * 8 / 2;

    /// A ring in private memory, whose words `zero` makes.
    pub fn from_fn(zero: impl Fn() -> W) -> Self {
        use std::array::from_fn;
        Self {
            consumed: from_fn(|_| zero()),
            slots: from_fn(|_| from_fn(|_| zero())),
            long: from_fn(|_| zero()),
        }
    }

    /// How far the consumer says that it has come.
    #[inline]
    pub fn consumed(&self) -> u32 {
        self.consumed[0].load(Ordering::Acquire) as u32
    }

    #[inline]
    fn slot(&self, at: Cursor) -> &[W; SLOT_WORDS] {
        &self.slots[at.position as usize % SLOTS]
    }

    /// Where the payload of a record at `at` is, and the cursor behind the record. Both sides compute the same.
    #[inline(always)]
    fn place(&self, at: Cursor, length: usize) -> (&[W], Cursor) {
        let (words, position) = (length.div_ceil(8), at.position.wrapping_add(1));
        if length <= SHORT {
            return (&self.slot(at)[SHORT_START..][..words], Cursor { position, ..at });
        }
        let left = WORDS - at.long as usize % WORDS;
        let start = if words <= left { at.long } else { at.long.wrapping_add(left as u32) };
        let long = start.wrapping_add(words.next_multiple_of(LINE_WORDS) as u32);
        (&self.long[start as usize % WORDS..][..words], Cursor { position, long })
    }
}

/// Counts records, and words of long payload. Both wrap.
#[derive(Clone, Copy, Default)]
struct Cursor {
    position: u32,
    long: u32,
}

/// The producer's private state.
pub struct Producer<const SLOTS: usize> {
    next: Cursor,
    /// What came before this may be overwritten.
    released: Cursor,
    /// Where each slot's long payload ends.
    ends: [u32; SLOTS],
}

impl<const SLOTS: usize> Default for Producer<SLOTS> {
    fn default() -> Self {
        Self { next: Cursor::default(), released: Cursor::default(), ends: [0; SLOTS] }
    }
}

impl<const SLOTS: usize> Producer<SLOTS> {
    /// The position that the next record will have.
    #[inline]
    pub fn position(&self) -> u32 {
        self.next.position
    }

    /// Frees the records before `position`, which the consumer has finished with.
    #[inline]
    pub fn release(&mut self, position: u32) -> Result<(), Corrupt> {
        let from = self.released.position;
        if position.wrapping_sub(from) > self.next.position.wrapping_sub(from) {
            return Err(Corrupt);
        }
        if position != from {
            self.released = Cursor { position, long: self.ends[position.wrapping_sub(1) as usize % SLOTS] };
        }
        Ok(())
    }

    /// Room for the payload of the next record, if there is any. `length` is at most [`Ring::LONGEST`].
    #[inline(always)]
    pub fn reserve<'r, const WORDS: usize, W: Word>(
        &self,
        ring: &'r Ring<SLOTS, WORDS, W>,
        length: usize,
    ) -> Option<&'r [W]> {
        let (payload, after) = ring.place(self.next, length);
        let fits = after.position.wrapping_sub(self.released.position) as usize <= SLOTS
            && after.long.wrapping_sub(self.released.long) as usize <= WORDS;
        fits.then_some(payload)
    }

    /// Hands over the record whose payload of `length` bytes was just reserved and written.
    #[inline(always)]
    pub fn publish<const WORDS: usize, W: Word>(
        &mut self,
        ring: &Ring<SLOTS, WORDS, W>,
        header: Header,
        length: usize,
    ) {
        let (slot, (_, after)) = (ring.slot(self.next), ring.place(self.next, length));
        // By value, so that the words go from registers straight to the slot.
        let [first @ .., next_to_last, last] = header;
        let mut stamp = u64::from(after.position) << 32 | length as u64;
        store(&slot[1..], first);
        if next_to_last | last != 0 {
            stamp |= u64::from(HAS_TAIL);
            store(tail(slot, length), [next_to_last, last]);
        }
        slot[0].store(stamp, Ordering::Release);
        self.ends[self.next.position as usize % SLOTS] = after.long;
        self.next = after;
        // Only in a stream: otherwise it would take away the line that an idle consumer polls next.
        let unreleased = after.position.wrapping_sub(self.released.position);
        if (PREFETCH_DISTANCE..SLOTS as u32).contains(&unreleased) {
            // The near ones again, since a consumer that keeps up takes them back.
            for ahead in 0..PREFETCH_DISTANCE + 1 {
                prefetch(&ring.slots[after.position.wrapping_add(ahead) as usize % SLOTS], true);
            }
        }
    }
}

/// A record that the consumer has not finished with.
pub struct Record<'r, W = AtomicU64> {
    pub header: Header,
    /// Its first `length` bytes count.
    pub payload: &'r [W],
    pub length: usize,
    after: Cursor,
}

/// The consumer's private state.
#[derive(Clone, Default)]
pub struct Consumer {
    next: Cursor,
}

impl Consumer {
    /// The position of the next record.
    #[inline]
    pub fn position(&self) -> u32 {
        self.next.position
    }

    /// The first two header words of the next record, if there is one.
    #[inline]
    pub fn glimpse<const SLOTS: usize, const WORDS: usize, W: Word>(
        &self,
        ring: &Ring<SLOTS, WORDS, W>,
    ) -> Option<[u64; 2]> {
        (!self.is_idle(ring)).then(|| [1, 2].map(|word| ring.slot(self.next)[word].load(Ordering::Relaxed)))
    }

    /// Asks early for the line that [`Consumer::confirm`] writes, since the producer may be watching it.
    #[inline]
    pub fn prepare_to_confirm<const SLOTS: usize, const WORDS: usize, W: Word>(
        &self,
        ring: &Ring<SLOTS, WORDS, W>,
    ) {
        prefetch(&ring.consumed[0], true);
    }

    /// Whether there is no record to peek.
    #[inline]
    pub fn is_idle<const SLOTS: usize, const WORDS: usize, W: Word>(
        &self,
        ring: &Ring<SLOTS, WORDS, W>,
    ) -> bool {
        !self.is_next(ring.slot(self.next)[0].load(Ordering::Acquire))
    }

    #[inline]
    fn is_next(&self, stamp: u64) -> bool {
        (stamp >> 32) as u32 == self.next.position.wrapping_add(1)
    }

    #[inline(always)]
    pub fn peek<'r, const SLOTS: usize, const WORDS: usize, W: Word>(
        &self,
        ring: &'r Ring<SLOTS, WORDS, W>,
    ) -> Result<Option<Record<'r, W>>, Corrupt> {
        let slot = ring.slot(self.next);
        let stamp = slot[0].load(Ordering::Acquire);
        if !self.is_next(stamp) {
            return Ok(None);
        }
        let length = (stamp as u32 & !HAS_TAIL) as usize;
        if length > Ring::<SLOTS, WORDS, W>::LONGEST {
            return Err(Corrupt);
        }
        let (payload, after) = ring.place(self.next, length);
        let [first, second, third] = [1, 2, 3].map(|word| slot[word].load(Ordering::Relaxed));
        let [next_to_last, last] = if stamp as u32 & HAS_TAIL == 0 {
            [0; 2]
        } else {
            [0, 1].map(|word| tail(slot, length)[word].load(Ordering::Relaxed))
        };
        let header = [first, second, third, next_to_last, last];
        Ok(Some(Record { header, payload, length, after }))
    }

    /// Moves past the record that was just peeked. The producer learns of it at the next [`Consumer::confirm`].
    #[inline]
    pub fn advance<W>(&mut self, record: &Record<'_, W>) {
        self.next = record.after;
    }

    #[inline]
    pub fn confirm<const SLOTS: usize, const WORDS: usize, W: Word>(&self, ring: &Ring<SLOTS, WORDS, W>) {
        ring.consumed[0].store(self.next.position.into(), Ordering::Release);
    }
}

impl Record<'_> {
    /// The payload's bytes, to be used only while the record is borrowed.
    #[inline]
    pub fn bytes(&self) -> crate::foreign::Span {
        crate::mapping::span_of(self.payload).take(self.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_and_payloads_of_every_short_length_stay_apart() {
        let ring = Ring::<2, 64>::from_fn(AtomicU64::default);
        let (mut producer, mut consumer) = (Producer::default(), Consumer::default());
        for length in 0..=SLOT_WORDS * 8 {
            for header in [[1, 2, 3, 4, 5], [1, 2, 3, 0, 5], [1, 2, 3, 0, 0]] {
                let words: Vec<_> = (100..).take(length.div_ceil(8)).collect();
                let room = producer.reserve(&ring, length).unwrap();
                room.iter().zip(&words).for_each(|(word, &value)| word.store(value, Ordering::Relaxed));
                producer.publish(&ring, header, length);

                let record = consumer.peek(&ring).unwrap().unwrap();
                let payload: Vec<_> =
                    record.payload.iter().map(|word| word.load(Ordering::Relaxed)).collect();
                assert_eq!((record.header, record.length, payload), (header, length, words));
                consumer.advance(&record);
                producer.release(consumer.position()).unwrap();
            }
        }
    }
}
