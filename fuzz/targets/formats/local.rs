//! What the members of a fabric write for each other.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use ghostnic_fuzz::Input;
use ghostnic_host::ring::{Consumer, Header, Producer, Ring, Word};
use ghostnic_links::local::answer::Answer;
use ghostnic_links::local::packet::{Packet, Reference, STRIDE};
use zerocopy::IntoBytes;

pub fn records(mut input: Input) {
    let header: Header = input.any();
    if let Ok(packet) = Packet::parse(header) {
        assert_eq!(Packet::parse(packet.emit()), Ok(packet));
    }
    if let Ok((answer, position)) = Answer::parse(header) {
        assert_eq!(Answer::parse(answer.emit(position)), Ok((answer, position)));
    }
    let length = input.below(header.len());
    if let Ok(reference) = Reference::parse(&header.map(AtomicU64::new)[..length]) {
        assert!(reference.emit() == header[..length] && reference.length as usize <= STRIDE);
    }
}

/// A word that a third party can reach too.
#[derive(Clone, Default)]
struct Shared(Rc<Cell<u64>>);

impl Word for Shared {
    fn load(&self, _: Ordering) -> u64 {
        self.0.get()
    }

    fn store(&self, value: u64, _: Ordering) {
        self.0.set(value);
    }
}

/// Records arrive in order and whole. After garbage, they still lie within the ring.
pub fn ring(mut input: Input) {
    type Small = Ring<4, 64, Shared>;
    let words = RefCell::new(Vec::new());
    let ring = Small::from_fn(|| words.borrow_mut().push_mut(Shared::default()).clone());
    let (mut producer, mut consumer) = (Producer::default(), Consumer::default());
    let (words, mut sent, mut is_harmed) = (words.into_inner(), VecDeque::new(), false);
    while input.has_more() {
        match input.below(8) {
            0..=2 => {
                let (length, first) = (input.below(Small::LONGEST + 1), u64::from(producer.position()) << 32);
                let header = input.any::<[u8; _]>().map(u64::from);
                let Some(room) = producer.reserve(&ring, length) else { continue };
                room.iter().zip(first..).for_each(|(word, value)| word.0.set(value));
                producer.publish(&ring, header, length);
                sent.push_back((header, length, first));
            }
            3..=5 => match consumer.peek(&ring) {
                Ok(Some(record)) => {
                    assert!(
                        record.length <= Small::LONGEST && record.length.div_ceil(8) == record.payload.len()
                    );
                    if !is_harmed {
                        let (header, length, first) = sent.pop_front().unwrap();
                        assert_eq!((record.header, record.length), (header, length));
                        assert!(
                            record.payload.iter().zip(first..).all(|(word, value)| word.0.get() == value)
                        );
                    }
                    consumer.advance(&record);
                    consumer.confirm(&ring);
                }
                nothing => assert!(is_harmed || nothing.is_ok() && sent.is_empty()),
            },
            6 => assert!(producer.release(ring.consumed()).is_ok() || is_harmed),
            _ => {
                words[input.below(words.len())].0.set(input.any());
                is_harmed = true;
            }
        }
    }
}

pub fn survey(input: Input) {
    let bytes = input.rest();
    if let Some((device, pairs)) = ghostnic_verbs::survey::parse(bytes) {
        assert_eq!([device.as_bytes(), pairs.as_bytes()].concat(), bytes);
    }
}
