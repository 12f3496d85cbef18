//! Big-endian fields of any width. A format lists its fields once, and that list both parses and emits.

/// A format whose fields follow each other.
pub(crate) trait Fields {
    fn fields(&mut self, cursor: &mut Cursor<'_>);
}

enum Direction<'a> {
    Parse(&'a [u8]),
    Emit(&'a mut [u8]),
}

/// A place in a buffer that is as long as its format.
pub(crate) struct Cursor<'a> {
    direction: Direction<'a>,
    bit: usize,
}

impl<'a> Cursor<'a> {
    pub fn parsing(bytes: &'a [u8]) -> Self {
        Self { direction: Direction::Parse(bytes), bit: 0 }
    }

    /// The buffer must be zeroed.
    pub fn emitting(bytes: &'a mut [u8]) -> Self {
        Self { direction: Direction::Emit(bytes), bit: 0 }
    }

    pub fn skip(&mut self, bits: usize) -> &mut Self {
        self.bit += bits;
        self
    }

    /// A number of `width` bits. Higher bits of the value are not emitted.
    pub fn bits<T: Copy + Into<u64> + TryFrom<u64>>(&mut self, width: usize, value: &mut T) -> &mut Self {
        let end = self.bit + width;
        let (span, spare) = (self.bit / 8..end.div_ceil(8), end.next_multiple_of(8) - end);
        let mask = (1u128 << width) - 1;
        match &mut self.direction {
            Direction::Parse(bytes) => {
                let window = bytes[span].iter().fold(0, |window, &byte| window << 8 | u128::from(byte));
                *value = T::try_from((window >> spare & mask) as u64).unwrap_or(*value);
            }
            Direction::Emit(bytes) => {
                let window = (u128::from((*value).into()) & mask) << spare;
                bytes[span].iter_mut().rev().zip(window.to_le_bytes()).for_each(|(byte, bits)| *byte |= bits);
            }
        }
        self.skip(width)
    }

    pub fn flag(&mut self, value: &mut bool) -> &mut Self {
        let mut bit = u8::from(*value);
        self.bits(1, &mut bit);
        *value = bit != 0;
        self
    }

    /// Bytes that start on a byte's boundary.
    pub fn bytes(&mut self, value: &mut [u8]) -> &mut Self {
        let span = self.bit / 8..self.bit / 8 + value.len();
        match &mut self.direction {
            Direction::Parse(bytes) => value.copy_from_slice(&bytes[span]),
            Direction::Emit(bytes) => bytes[span].copy_from_slice(value),
        }
        self.skip(value.len() * 8)
    }
}
