//! The incoming half of a stream: finds the FPDUs in bytes that TCP has cut anywhere, and checks their order.
//!
//! With a CRC, nothing of a segment is handed out before all of it has been checked. Without, a long payload is
//! handed out as it comes, and most of it need never enter the buffer.

use ghostnic_wire::iwarp::{
    AtomicRequest, AtomicResponse, Code, Header, Opcode, Queue, ReadRequest, Ready, Role, Terminate, fpdu,
};
use zerocopy::FromBytes;

use super::handshake::Terms;

const CAPACITY: usize = 256 << 10;
const FIRST_LENGTH: usize = 512;
/// A payload from this size on is worth a system call of its own.
const LONG: usize = 8 << 10;
/// The end of a payload always comes through the buffer, so that its last byte can be made to land last.
const TAIL: usize = 8;
/// How much to read behind a long payload: a short FPDU and the next header, but little of another payload.
const LOOK_AHEAD: usize = 512;

/// A segment with a payload, or what has come of it so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub header: Header,
    /// Of its payload.
    pub length: usize,
    /// How much of the payload has been handed out before.
    pub done: usize,
}

impl Segment {
    pub fn refused(&self, code: Code) -> Terminate {
        Terminate::about(code, &self.header, self.length, &[])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// Bytes of a write, a send or a read response.
    Payload {
        segment: Segment,
        bytes: &'a [u8],
    },
    /// `written` is the length of the write that came just before, if one did.
    Immediate {
        header: Header,
        data: [u8; 8],
        written: u32,
    },
    Read(Header, ReadRequest),
    Atomic(Header, AtomicRequest),
    AtomicResponse(Header, AtomicResponse),
    Terminate(Terminate),
    /// The initiator's empty first message. If that is a read, it needs its response.
    Ready(Option<ReadRequest>),
}

/// What the next segments must look like.
#[derive(Clone, Copy)]
struct Order {
    numbers: [u32; 4],
    /// The opcode of the send that is unfinished, and its bytes so far.
    send: Option<(Opcode, u64)>,
    /// The bytes of the latest write, and whether it has ended.
    write: (u32, bool),
    ready: Ready,
    has_begun: bool,
}

impl Order {
    #[inline]
    fn check(&self, header: &Header, length: usize) -> Result<(), Code> {
        let (opcode, place) = (header.opcode, header.place);
        let Some(queue) = opcode.queue() else {
            let wraps = length != 0 && place.offset.checked_add(length as u64 - 1).is_none();
            return if wraps { Err(Code::TAGGED_OFFSET_WRAPS) } else { Ok(()) };
        };
        let (begun, offset) = self.send.filter(|_| queue == Queue::Sends).unwrap_or((opcode, 0));
        if place.number != self.numbers[queue as usize] {
            Err(Code::SEQUENCE)
        } else if begun != opcode {
            Err(Code::OPCODE)
        } else if place.offset != offset {
            Err(Code::MESSAGE_OFFSET)
        } else if offset + length as u64 > u32::MAX.into() || !opcode.has_payload() && !header.is_last {
            Err(Code::TOO_LONG)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn pass(&mut self, header: &Header, length: usize) {
        (self.ready, self.has_begun) = (Ready::empty(), true);
        match header.opcode.queue() {
            Some(queue) => {
                self.numbers[queue as usize] = header.place.number.wrapping_add(header.is_last.into());
                if queue == Queue::Sends {
                    self.send =
                        (!header.is_last).then_some((header.opcode, header.place.offset + length as u64));
                    self.write = (0, true);
                }
            }
            None if header.opcode == Opcode::Write => {
                let before = if self.write.1 { 0 } else { self.write.0 };
                self.write = (before.saturating_add(length as u32), header.is_last);
            }
            None => {}
        }
    }

    /// What a whole segment that is in order means.
    #[inline]
    fn read<'a>(&self, header: Header, bytes: &'a [u8]) -> Result<Message<'a>, Code> {
        let says_ready = |kind| self.ready == kind && header.is_last;
        Ok(match header.opcode {
            Opcode::Write if says_ready(Ready::WRITE) && bytes.is_empty() => Message::Ready(None),
            Opcode::Send if says_ready(Ready::SEND) && bytes.is_empty() => Message::Ready(None),
            Opcode::ReadRequest => match body::<ReadRequest>(bytes)? {
                request if says_ready(Ready::READ) && request.length == 0 => Message::Ready(Some(request)),
                request => Message::Read(header, request),
            },
            Opcode::Immediate | Opcode::ImmediateSolicited => {
                Message::Immediate { header, data: body(bytes)?, written: self.write.0 }
            }
            Opcode::AtomicRequest => {
                let request = body::<AtomicRequest>(bytes)?;
                if ![AtomicRequest::FETCH_ADD, AtomicRequest::COMPARE_SWAP].contains(&request.operation.get())
                {
                    return Err(Code::OPCODE);
                }
                Message::Atomic(header, request)
            }
            Opcode::AtomicResponse => Message::AtomicResponse(header, body(bytes)?),
            Opcode::Terminate => Message::Terminate(Terminate::parse(bytes).ok_or(Code::STREAM_BROKEN)?),
            _ => Message::Payload { segment: Segment { header, length: bytes.len(), done: 0 }, bytes },
        })
    }
}

fn body<T: FromBytes>(bytes: &[u8]) -> Result<T, Code> {
    let wrong_size = if bytes.len() > size_of::<T>() { Code::TOO_LONG } else { Code::STREAM_BROKEN };
    T::read_from_bytes(bytes).map_err(|_| wrong_size)
}

/// What becomes of a [`Receiver`] once a message has been dealt with.
#[derive(Clone, Copy)]
struct Step {
    bytes: usize,
    segment: Segment,
    ends_segment: bool,
}

pub struct Receiver {
    /// It doubles, within its capacity, whenever it has been filled. So an idle stream touches little of it.
    buffer: Vec<u8>,
    /// The bytes that have come and have not been dealt with.
    start: usize,
    end: usize,
    crc: bool,
    /// The long segment whose header has left the buffer.
    open: Option<Segment>,
    step: Option<Step>,
    order: Order,
}

impl Receiver {
    pub fn new(terms: &Terms) -> Self {
        let ready = if terms.role == Role::Responder { terms.ready } else { Ready::empty() };
        Self {
            buffer: Vec::with_capacity(CAPACITY),
            start: 0,
            end: 0,
            crc: terms.crc,
            open: None,
            step: None,
            order: Order { numbers: [1; 4], send: None, write: (0, true), ready, has_begun: false },
        }
    }

    /// Whether a whole segment has come.
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.order.has_begun
    }

    /// Whether the stream may end here.
    pub fn is_between_messages(&self) -> bool {
        self.start == self.end && self.open.is_none() && self.order.send.is_none() && self.order.write.1
    }

    /// The next message, which stays the next until [`Receiver::advance`]. An error is the answer to the peer.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<Message<'_>>, Terminate> {
        let stream = &self.buffer[self.start..self.end];
        if let Some(segment) = self.open {
            return Ok(Self::part_of(segment, stream, 0, &mut self.step));
        }
        let Some(length) = fpdu::length(stream) else { return Ok(None) };
        let (bytes, arrived) = (fpdu::bytes(length), &stream[fpdu::LENGTH_BYTES..]);
        let is_whole = stream.len() >= bytes;
        if !is_whole && (self.crc || length < LONG || arrived.len() < Header::UNTAGGED_BYTES) {
            return Ok(None);
        }
        if self.crc && !fpdu::is_intact(&stream[..bytes]) {
            return Err(Terminate::new(Code::CRC));
        }
        let arrived = &arrived[..length.min(arrived.len())];
        let refused = |code| Terminate::quoting(code, length, arrived);
        let header = Header::parse(arrived).map_err(refused)?;
        let header_bytes = header.opcode.header_bytes();
        let segment = Segment { header, length: length - header_bytes, done: 0 };
        self.order.check(&header, segment.length).map_err(refused)?;
        if is_whole {
            self.step = Some(Step { bytes, segment, ends_segment: true });
            self.order.read(header, &arrived[header_bytes..]).map(Some).map_err(refused)
        } else if header.opcode.has_payload() {
            Ok(Self::part_of(segment, stream, fpdu::LENGTH_BYTES + header_bytes, &mut self.step))
        } else {
            Ok(None)
        }
    }

    /// The part of a long segment that follows the first `skipped` bytes of `stream`.
    fn part_of<'a>(
        segment: Segment,
        stream: &'a [u8],
        skipped: usize,
        step: &mut Option<Step>,
    ) -> Option<Message<'a>> {
        let (arrived, left) = (&stream[skipped..], segment.length - segment.done);
        let length = segment.header.opcode.header_bytes() + segment.length;
        let trailer = fpdu::bytes(length) - fpdu::LENGTH_BYTES - length;
        let ends_segment = arrived.len() >= left + trailer;
        let count = if ends_segment { left } else { arrived.len().min(left - TAIL) };
        let bytes = skipped + count + if ends_segment { trailer } else { 0 };
        *step =
            Some(Step { bytes, segment: Segment { done: segment.done + count, ..segment }, ends_segment });
        (bytes != 0).then_some(Message::Payload { segment, bytes: &arrived[..count] })
    }

    /// The message from [`Receiver::peek`] has been dealt with.
    #[inline]
    pub fn advance(&mut self) {
        let Some(Step { bytes, segment, ends_segment }) = self.step.take() else { return };
        self.start += bytes;
        self.open = (!ends_segment).then_some(segment);
        if ends_segment {
            self.order.pass(&segment.header, segment.length);
        }
    }

    /// The segment that the stream's next bytes belong to, and how many of them may go straight to their place.
    #[inline]
    pub fn direct(&self) -> Option<(Segment, usize)> {
        let segment = self.open.filter(|_| self.start == self.end)?;
        Some((segment, segment.length - segment.done - TAIL)).filter(|&(_, count)| count != 0)
    }

    /// Where to put the bytes that come next, after any that go straight to their place. `peek` has found nothing.
    #[inline]
    pub fn room(&mut self) -> &mut [u8] {
        if self.end == self.buffer.len() {
            self.buffer.resize((2 * self.end).clamp(FIRST_LENGTH, CAPACITY), 0);
        }
        if self.start == self.end || CAPACITY - self.start < 2 * fpdu::LONGEST {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let wanted = match self.open {
            _ if self.crc => CAPACITY,
            Some(_) => LOOK_AHEAD,
            None => 4 * LONG,
        };
        let end = self.buffer.len().min(self.end + wanted);
        &mut self.buffer[self.end..end]
    }

    /// The first `direct` bytes that came went to their place, and `buffered` more into the room.
    #[inline]
    pub fn arrived(&mut self, direct: usize, buffered: usize) {
        self.open.iter_mut().for_each(|segment| segment.done += direct);
        self.end += buffered;
    }
}
