//! The ring's memory orderings, checked over every interleaving.

use std::sync::atomic::Ordering::{self, Relaxed};

use ghostnic_host::ring::{Consumer, Corrupt, Producer, Ring, Word};
use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;

/// A word whose relaxed accesses are plain ones, so that loom reports any that the ring fails to order.
struct Modelled {
    atomic: AtomicU64,
    plain: loom::cell::UnsafeCell<u64>,
}

// SAFETY: loom runs one thread at a time, and fails the test at any unordered access to the cell.
unsafe impl Sync for Modelled {}

impl Word for Modelled {
    fn load(&self, order: Ordering) -> u64 {
        // SAFETY: see `Sync`.
        if order == Relaxed { self.plain.with(|word| unsafe { *word }) } else { self.atomic.load(order) }
    }

    fn store(&self, value: u64, order: Ordering) {
        if order == Relaxed {
            // SAFETY: see `Sync`.
            self.plain.with_mut(|word| unsafe { *word = value });
        } else {
            self.atomic.store(value, order);
        }
    }
}

type Small = Ring<2, 32, Modelled>;

fn ring() -> Small {
    Ring::from_fn(|| Modelled { atomic: AtomicU64::new(0), plain: loom::cell::UnsafeCell::new(0) })
}

/// Passes records of these lengths through a ring that is too small to hold them all.
fn pass(lengths: &'static [usize]) {
    loom::model(move || {
        let shared = Arc::new(ring());
        let ring = shared.clone();
        let producer = loom::thread::spawn(move || {
            let mut producer = Producer::default();
            for (number, &length) in (1..).zip(lengths) {
                let payload = loop {
                    if let Some(payload) = producer.reserve(&*ring, length) {
                        break payload;
                    }
                    loom::thread::yield_now();
                    producer.release(ring.consumed()).unwrap();
                };
                payload.iter().for_each(|word| word.store(number, Relaxed));
                producer.publish(&*ring, [number; 5], length);
            }
        });
        let mut consumer = Consumer::default();
        for (number, &length) in (1..).zip(lengths) {
            let record = loop {
                match consumer.peek(&*shared).unwrap() {
                    Some(record) => break record,
                    None => loom::thread::yield_now(),
                }
            };
            assert_eq!((record.header, record.length), ([number; 5], length));
            assert!(record.payload.iter().all(|word| word.load(Relaxed) == number));
            consumer.advance(&record);
            consumer.confirm(&*shared);
        }
        producer.join().unwrap();
    });
}

#[test]
fn short_records_survive_the_reuse_of_slots() {
    pass(&[8, 0, 16]);
}

#[test]
fn long_records_survive_the_reuse_of_their_area() {
    pass(&[128, 88, 128]);
}

#[test]
fn a_consumer_cannot_release_what_was_never_produced() {
    loom::model(|| {
        let (ring, mut producer) = (ring(), Producer::default());
        producer.publish(&ring, [0; 5], 0);
        assert_eq!(producer.release(2), Err(Corrupt));
        assert_eq!(producer.release(1), Ok(()));
        assert_eq!(producer.release(0), Err(Corrupt));
    });
}
