//! The outgoing half of a stream: cuts messages into FPDUs, and keeps their bytes until TCP has taken them.

use std::convert::Infallible;

use ghostnic_wire::iwarp::{Header, Opcode, Place, Queue, fpdu};

use super::handshake::Terms;

/// FPDUs are added until there are this many bytes.
const BATCH: usize = 256 << 10;
/// After a full batch there is room for its last FPDU, and for a few short ones such as a Terminate.
const CAPACITY: usize = BATCH + fpdu::LONGEST + 512;
/// With markers, a longer FPDU would overflow their 16 bits.
const LONGEST_FPDU: usize = 1 << 16;
/// The messages that have a fixed body must fit one segment.
const SHORTEST_SEGMENT: usize = 128;

pub struct Sender {
    /// It grows within its capacity, so that an idle stream touches little of it.
    buffer: Vec<u8>,
    /// The bytes that TCP has not taken yet.
    start: usize,
    end: usize,
    /// Unless it is 0, where the FPDU starts that must begin a TCP segment.
    cut: usize,
    crc: bool,
    /// With markers, how many bytes came before `end`.
    position: Option<usize>,
    longest_segment: usize,
    numbers: [u32; 4],
    has_sent_extension: bool,
}

impl Sender {
    /// No FPDU will be longer than `tcp_segment`.
    pub fn new(terms: &Terms, tcp_segment: usize) -> Self {
        let longest_segment = fpdu::segment_that_fits(tcp_segment.min(LONGEST_FPDU), terms.markers);
        Self {
            buffer: Vec::with_capacity(CAPACITY),
            start: 0,
            end: 0,
            cut: 0,
            crc: terms.crc,
            position: terms.markers.then_some(0),
            longest_segment: longest_segment.max(SHORTEST_SEGMENT),
            numbers: [1; 4],
            has_sent_extension: false,
        }
    }

    /// Whether it never looks at a payload, whose bytes may therefore be left out of the buffer.
    #[inline]
    pub fn is_transparent(&self) -> bool {
        !self.crc && self.position.is_none()
    }

    /// Whether one more segment may be added.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.end < BATCH && self.cut == 0
    }

    /// The sequence number of the message that is unfinished on a queue, or else of the next.
    #[inline]
    pub fn number(&self, queue: Queue) -> u32 {
        self.numbers[queue as usize]
    }

    pub fn has_sent_extension(&self) -> bool {
        self.has_sent_extension
    }

    /// Adds the segment that follows the first `done` bytes of a message of `length` bytes, and returns how many
    /// are done then. `to` is where the message starts; it gets its sequence number here.
    ///
    /// `fill` gets the room for the payload, and where that is in [`Sender::pending`]. If it fails, nothing is added.
    #[inline]
    pub fn push<E>(
        &mut self,
        (opcode, to): (Opcode, Place),
        (done, length): (u32, u32),
        fill: impl FnOnce(&mut [u8], usize) -> Result<(), E>,
    ) -> Result<u32, E> {
        let header_bytes = opcode.header_bytes();
        // Whole words, so that no segment cuts an aligned one in two.
        let count = (length - done).min((self.longest_segment - header_bytes) as u32 & !7);
        let number = opcode.queue().map_or(0, |queue| self.number(queue));
        let place = Place { number, offset: to.offset.wrapping_add(done.into()), ..to };
        let header = Header { opcode, is_last: done + count == length, place };

        let segment = header_bytes + count as usize;
        // Markers add less than that.
        let needed = CAPACITY.min(self.end + 2 * fpdu::bytes(segment));
        if self.buffer.len() < needed {
            self.buffer.resize(needed, 0);
        }
        let room = &mut self.buffer[self.end..];
        let payload = header.emit(&mut room[fpdu::LENGTH_BYTES..][..segment]);
        fill(payload, self.end - self.start + fpdu::LENGTH_BYTES + header_bytes)?;
        fpdu::enclose(room, segment);
        let mut bytes = fpdu::bytes(segment);
        if let Some(position) = &mut self.position {
            bytes = fpdu::insert_markers(room, bytes, *position);
            *position = position.wrapping_add(bytes);
        }
        if self.crc {
            fpdu::seal(&mut room[..bytes]);
            // Linux misreads a CRC that TCP has parted from its padding. At the start of a segment, it is not parted.
            if self.cut == 0 && !(fpdu::LENGTH_BYTES + segment).is_multiple_of(4) {
                self.cut = self.end;
            }
        }
        self.end += bytes;
        if let (Some(queue), true) = (opcode.queue(), header.is_last) {
            self.numbers[queue as usize] = number.wrapping_add(1);
        }
        self.has_sent_extension |= opcode.is_extension();
        Ok(done + count)
    }

    /// Adds a message of one segment. A few such need no room.
    pub fn push_whole(&mut self, opcode: Opcode, to: Place, body: &[u8]) {
        let Ok(_) = self.push((opcode, to), (0, body.len() as u32), |room, _| {
            room.copy_from_slice(body);
            Ok::<_, Infallible>(())
        });
    }

    /// The bytes that wait for TCP.
    #[inline]
    pub fn pending(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..self.end]
    }

    /// The first of those bytes, and whether their last one is to end a TCP segment.
    #[inline]
    pub fn next_run(&mut self) -> (&mut [u8], bool) {
        let end = if self.start < self.cut { self.cut } else { self.end };
        (&mut self.buffer[self.start..end], self.crc)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.end == 0
    }

    /// TCP has taken the first `count` of them.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.start += count;
        if self.start == self.end {
            (self.start, self.end, self.cut) = (0, 0, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use ghostnic_wire::iwarp::{Ready, Role};

    use super::*;

    fn runs(crc: bool, length: u32) -> Vec<(usize, bool)> {
        let (role, ready) = (Role::Initiator, Ready::empty());
        let terms = Terms { role, crc, markers: false, incoming_reads: 0, outgoing_reads: 0, ready };
        let mut sender = Sender::new(&terms, 1020);
        let (mut done, mut runs) = (0, Vec::new());
        while done < length {
            assert!(sender.has_room());
            done = sender
                .push((Opcode::Write, Place::default()), (done, length), |_, _| Ok::<_, ()>(()))
                .unwrap();
        }
        while !sender.is_empty() {
            let (run, ends_segment) = sender.next_run();
            let length = run.len();
            runs.push((length, ends_segment));
            sender.advance(length);
        }
        assert!(sender.has_room());
        runs
    }

    #[test]
    fn a_padded_fpdu_with_a_crc_begins_a_tcp_segment() {
        assert_eq!(runs(true, 2001), [(2040, true), (24, true)]);
        assert_eq!(runs(true, 2004), [(2064, true)]);
        assert_eq!(runs(false, 2001), [(2064, false)]);
    }
}
