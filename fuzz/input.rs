//! The fuzzer's bytes as a series of choices. Once they are used up, every choice is the first.

use libfuzzer_sys::arbitrary::{Arbitrary, Unstructured};

pub struct Input<'a>(Unstructured<'a>);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    pub fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    /// A number, a flag, or an array or tuple of those.
    pub fn any<T: Arbitrary<'a>>(&mut self) -> T {
        self.0.arbitrary().expect("plain values are padded with zeros")
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.int_in_range(0..=end - 1).expect("numbers are padded with zeros")
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly the `usual` value, which the fuzzer would hardly guess.
    pub fn mostly<T: Arbitrary<'a>>(&mut self, usual: T) -> T {
        if self.below(8) == 7 { self.any() } else { usual }
    }

    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let length = self.below(most + 1).min(self.0.len());
        self.0.bytes(length).expect("there are so many")
    }

    pub fn rest(self) -> &'a [u8] {
        self.0.take_rest()
    }
}
