//! A sender and a receiver, driven as a link drives them. The `iwarp` fuzz target uses them too.

use std::convert::Infallible;

use ghostnic_proto::iwarp::handshake::Terms;
use ghostnic_proto::iwarp::{Message, Receiver, Sender};
use ghostnic_wire::iwarp::{Code, Opcode, Place, Ready, Role, Terminate, fpdu};
use zerocopy::IntoBytes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Whole {
    pub opcode: Opcode,
    pub tag: u32,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

/// Its period is a prime, so no misplaced piece goes unnoticed.
pub fn noise(seed: u8, length: usize) -> Vec<u8> {
    let period: [u8; 251] = std::array::from_fn(|index| index as u8 ^ seed);
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}

impl Whole {
    /// A valid message. What its opcode has no use for is left out.
    pub fn new(opcode: Opcode, tag: u32, offset: u64, length: usize, seed: u8) -> Self {
        let noise = |length| noise(seed, length);
        let bytes = match opcode {
            Opcode::ReadRequest => noise(28),
            Opcode::Immediate | Opcode::ImmediateSolicited => noise(8),
            Opcode::AtomicRequest => [vec![0, 0, 0, seed & 2], noise(48)].concat(),
            Opcode::AtomicResponse => noise(12),
            Opcode::Terminate => Terminate::new(Code::CRC).as_bytes().into(),
            _ => noise(length),
        };
        let (tag, offset) = match opcode.queue() {
            None => (tag, offset),
            Some(_) => (if opcode.invalidates() { tag } else { 0 }, 0),
        };
        Self { opcode, tag, offset, bytes }
    }
}

pub fn terms(crc: bool, markers: bool) -> Terms {
    Terms { role: Role::Responder, crc, markers, incoming_reads: 1, outgoing_reads: 1, ready: Ready::empty() }
}

pub fn stream(messages: &[Whole], terms: &Terms, tcp_segment: usize) -> Vec<u8> {
    let (mut sender, mut stream) = (Sender::new(terms, tcp_segment), Vec::new());
    for Whole { opcode, tag, offset, bytes } in messages {
        let (to, length, mut done) = (Place { tag: *tag, number: 0, offset: *offset }, bytes.len() as u32, 0);
        loop {
            let Ok(next) = sender.push((*opcode, to), (done, length), |room, _| {
                room.copy_from_slice(&bytes[done as usize..][..room.len()]);
                Ok::<_, Infallible>(())
            });
            let count = sender.pending().len();
            assert!(count <= tcp_segment);
            stream.extend(&*sender.pending());
            sender.advance(count);
            done = next;
            if done == length {
                break;
            }
        }
    }
    stream
}

/// Moves what one read of a socket would from the start of `bytes`. Returns those that go straight to their place.
pub fn hand_over<'a>(receiver: &mut Receiver, bytes: &mut &'a [u8]) -> &'a [u8] {
    let (direct, rest) = bytes.split_at(receiver.direct().map_or(0, |(_, count)| count.min(bytes.len())));
    let room = receiver.room();
    assert!(!room.is_empty());
    let buffered = room.len().min(rest.len());
    room[..buffered].copy_from_slice(&rest[..buffered]);
    receiver.arrived(direct.len(), buffered);
    *bytes = &rest[buffered..];
    direct
}

/// A receiver that puts messages together as a link does.
pub struct Listener {
    receiver: Receiver,
    pub heard: Vec<Whole>,
    is_between_messages: bool,
}

impl Listener {
    pub fn new(crc: bool) -> Self {
        Self { receiver: Receiver::new(&terms(crc, false)), heard: Vec::new(), is_between_messages: true }
    }

    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<(), Terminate> {
        while !bytes.is_empty() {
            let direct = hand_over(&mut self.receiver, &mut bytes);
            self.heard.last_mut().into_iter().for_each(|last| last.bytes.extend(direct));
            while self.take()? {
                self.receiver.advance();
            }
        }
        Ok(())
    }

    fn take(&mut self) -> Result<bool, Terminate> {
        let (opcode, bytes) = match self.receiver.peek()? {
            None => return Ok(false),
            Some(Message::Payload { segment, bytes }) => {
                let (opcode, Place { tag, offset, .. }) = (segment.header.opcode, segment.header.place);
                if self.is_between_messages {
                    self.heard.push(Whole { opcode, tag, offset, bytes: Vec::new() });
                }
                let last = self.heard.last_mut().unwrap();
                assert_eq!(last.offset + last.bytes.len() as u64, offset + segment.done as u64);
                last.bytes.extend(bytes);
                let ends_segment = segment.done + bytes.len() == segment.length;
                // The last word comes in one piece, so that it can land last.
                assert!(!ends_segment || bytes.len() >= segment.length.min(8));
                self.is_between_messages = ends_segment && segment.header.is_last;
                return Ok(true);
            }
            Some(Message::Immediate { header, data, .. }) => (header.opcode, data.into()),
            Some(Message::Read(header, request)) => (header.opcode, request.as_bytes().into()),
            Some(Message::Atomic(header, request)) => (header.opcode, request.as_bytes().into()),
            Some(Message::AtomicResponse(header, response)) => (header.opcode, response.as_bytes().into()),
            Some(Message::Terminate(terminate)) => (Opcode::Terminate, terminate.as_bytes().into()),
            Some(Message::Ready(_)) => panic!("the terms have no such message"),
        };
        self.heard.push(Whole { opcode, tag: 0, offset: 0, bytes });
        Ok(true)
    }

    /// Takes a stream in pieces, which must hold just `messages`.
    pub fn expect<'a>(&mut self, pieces: impl IntoIterator<Item = &'a [u8]>, messages: &[Whole]) {
        pieces.into_iter().for_each(|piece| self.feed(piece).unwrap());
        assert!(std::mem::take(&mut self.heard) == messages && self.receiver.is_between_messages());
    }
}

/// Checks each marker and CRC, and returns the stream as it would be without markers.
pub fn without_markers(marked: &[u8]) -> Vec<u8> {
    let (mut plain, mut at) = (Vec::new(), 0);
    while at < marked.len() {
        let (start, length_field) = (at, at + if at % 512 == 0 { 4 } else { 0 });
        let (bytes, mut one) = (fpdu::bytes(fpdu::length(&marked[length_field..]).unwrap()), Vec::new());
        while one.len() < bytes {
            let word = &marked[at..at + 4];
            if at % 512 == 0 {
                assert_eq!(word, (at.saturating_sub(length_field) as u32).to_be_bytes());
            } else {
                one.extend(word);
            }
            at += 4;
        }
        assert!(fpdu::is_intact(&marked[start..at]));
        fpdu::seal(&mut one);
        plain.extend(one);
    }
    plain
}
