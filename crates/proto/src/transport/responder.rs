//! The receiving end of a connection: puts packets in order, and decides what is answered.

use std::collections::VecDeque;

use ghostnic_wire::Psn;
use ghostnic_wire::roce::{Header, Kind, Nak, Opcode, Place, Service, Syndrome};

use super::packets;

/// No message is longer, by the standard.
const MOST_BYTES: u32 = 1 << 31;
/// An acknowledgement that was asked for waits for company for at most this many packets.
const PACKETS_PER_ACK: u32 = 16;

/// A packet's part of its message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub offset: u32,
    /// Of the whole message; for a send, up to the end of this part.
    pub length: u32,
    pub address: u64,
    pub key: u32,
}

/// What is wrong with a packet that has the expected sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// It starts a message in the middle of another, or continues one that has not started.
    Order,
    /// It is longer than the path MTU, or shorter and not the last.
    Mtu,
    /// It does not fit the length of its message.
    Length,
}

/// What is to become of a request's packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// Carry it out, then call [`Responder::accept`] or [`Responder::refuse`].
    Execute(Part),
    /// It was carried out before, and only its answer is repeated.
    Duplicate,
    /// An earlier packet was lost. It `is_news` once for each gap.
    OutOfSequence { is_news: bool },
    /// Too many answers are waiting, so the requester must try again.
    Busy,
    /// Call [`Responder::refuse`].
    Invalid(Violation),
}

/// A packet to be sent.
#[derive(Clone, Copy, Debug)]
pub struct Response {
    /// It lacks the addressing: the destination and the P_Key.
    pub header: Header,
    /// The read whose bytes it carries, from the offset on, and how many.
    pub data: Option<(Part, u32)>,
    /// It answers a duplicate of a read or an atomic.
    pub is_repeat: bool,
}

/// A response of a request's own that has not been sent, or not all of it.
#[derive(Clone, Copy, Debug)]
struct Answer {
    kind: Kind,
    psn: Psn,
    msn: u32,
    /// Its offset is how much has been sent.
    read: Part,
    original: u64,
    is_repeat: bool,
}

#[derive(Debug, Default)]
pub struct Responder {
    service: Service,
    mtu: u32,
    expected: Psn,
    msn: u32,
    /// The kind of an unfinished message, and its next part.
    partial: Option<(Kind, Part)>,
    /// The requester has been told to go back to `expected`, so what lies beyond is dropped in silence.
    has_refused: bool,
    /// The acknowledgement that follows the answers.
    owed: Option<Syndrome>,
    packets_since_ack: u32,
    /// Each of these holds at most `resources`.
    answers: VecDeque<Answer>,
    atomics: VecDeque<(Psn, u64)>,
    resources: usize,
}

impl Responder {
    /// It can answer `resources` reads and atomics at a time, and never allocates again.
    pub fn new(service: Service, mtu: u32, expected: Psn, resources: u8) -> Self {
        let resources = if service.is_reliable() { resources.max(1).into() } else { 0 };
        let (answers, atomics) = (VecDeque::with_capacity(resources), VecDeque::with_capacity(resources));
        Self { service, mtu, expected, answers, atomics, resources, ..Self::default() }
    }

    pub fn expected(&self) -> Psn {
        self.expected
    }

    /// How many messages it has finished.
    pub fn messages(&self) -> u32 {
        self.msn
    }

    /// Goes on from where another responder of the same connection has come to.
    pub fn catch_up(&mut self, expected: Psn, messages: u32) {
        if expected != self.expected {
            (self.expected, self.msn, self.partial, self.has_refused) = (expected, messages, None, false);
            self.owed = self.owed.and(Some(Syndrome::ACK));
        }
    }

    /// Judges a request's packet with a payload of `size` bytes.
    #[inline]
    pub fn handle_request(&mut self, header: &Header, size: usize) -> Disposition {
        let (Opcode { kind, place, .. }, distance) = (header.opcode, header.psn.since(self.expected));
        if !self.service.is_reliable() {
            // The start of any message ends a gap.
            if place.starts() {
                (self.partial, self.expected) = (None, header.psn);
            } else if distance != 0 || self.partial.is_none() {
                self.partial = None;
                return Disposition::OutOfSequence {
                    is_news: !std::mem::replace(&mut self.has_refused, true),
                };
            }
        } else if distance < 0 {
            self.repeat(header);
            return Disposition::Duplicate;
        } else if distance > 0 {
            let is_news = !std::mem::replace(&mut self.has_refused, true);
            if is_news {
                self.owed = Some(Syndrome::Nak(Nak::Sequence));
            }
            return Disposition::OutOfSequence { is_news };
        } else if kind.is_answered() && self.answers.len() == self.resources {
            return Disposition::Busy;
        }
        self.part(header, size).map_or_else(Disposition::Invalid, Disposition::Execute)
    }

    #[inline]
    fn part(&self, header: &Header, size: usize) -> Result<Part, Violation> {
        let Opcode { kind, place, .. } = header.opcode;
        let mut part = match (self.partial, place.starts()) {
            (None, true) => {
                Part { offset: 0, length: header.length, address: header.address, key: header.key }
            }
            (Some((started, next)), false) if started == kind.plain() => next,
            _ => return Err(Violation::Order),
        };
        if size > self.mtu as usize || size < self.mtu as usize && !place.ends() {
            return Err(Violation::Mtu);
        }
        let end = part.offset + size as u32;
        part.length = match kind.plain() {
            Kind::Send => end,
            Kind::CompareSwap | Kind::FetchAdd => 8,
            Kind::Read => part.length,
            _ if if place.ends() { end == part.length } else { end < part.length } => part.length,
            _ => return Err(Violation::Length),
        };
        if part.length > MOST_BYTES || size == 0 && place == Place::Last {
            Err(Violation::Length)
        } else {
            Ok(part)
        }
    }

    /// The packet has been carried out. For an atomic, `original` is what it found.
    #[inline]
    pub fn accept(&mut self, header: &Header, part: Part, original: u64) {
        let Opcode { kind, place, .. } = header.opcode;
        self.has_refused = false;
        self.partial = (!place.ends()).then_some((kind, Part { offset: part.offset + self.mtu, ..part }));
        self.msn = self.msn.wrapping_add(place.ends().into());
        self.expected = self.expected.after(self.span(kind, part.length));
        if kind.is_answered() {
            if kind.is_atomic() {
                self.atomics.truncate(self.resources - 1);
                self.atomics.push_front((header.psn, original));
            }
            // The answer acknowledges all that came before.
            self.owed = None;
            let (psn, msn) = (header.psn, self.msn);
            self.answers.push_back(Answer { kind, psn, msn, read: part, original, is_repeat: false });
        } else if self.service.is_reliable() {
            self.packets_since_ack = self.packets_since_ack.saturating_add(1);
            self.owed = (header.wants_ack || self.owed.is_some()).then_some(Syndrome::ACK);
        }
    }

    #[inline]
    fn span(&self, kind: Kind, length: u32) -> u32 {
        if kind == Kind::Read { packets(length, self.mtu) } else { 1 }
    }

    /// The packet cannot be carried out. A reliable requester is told so, and an unreliable message is dropped.
    pub fn refuse(&mut self, syndrome: Syndrome) {
        self.has_refused = true;
        if self.service.is_reliable() {
            self.owed = Some(syndrome);
        } else {
            self.partial = None;
        }
    }

    /// Forgets the answers that wait, so that a refusal which ends the connection is the next response.
    pub fn abandon_answers(&mut self) {
        self.answers.clear();
    }

    /// Forgets what would have followed the latest response in its answer.
    pub fn abandon_rest(&mut self, latest: &Response) {
        if !latest.header.opcode.place.ends() {
            self.answers.pop_front();
        }
    }

    /// Arranges the answer to a duplicate. A read runs again, but an atomic never does.
    #[cold]
    fn repeat(&mut self, header: &Header) {
        let (kind, psn) = (header.opcode.kind, header.psn);
        if !kind.is_answered() {
            if header.wants_ack {
                self.owed.get_or_insert(Syndrome::ACK);
            }
            return;
        }
        let saved = self.atomics.iter().find(|(saved, _)| *saved == psn).map(|&(_, original)| original);
        if kind.is_atomic() && saved.is_none()
            || header.length > MOST_BYTES
            || self.span(kind, header.length) > psn.since(self.expected).unsigned_abs()
        {
            return;
        }
        // The requester has gone back, and will ask again for all that follows.
        while let Some(last) = self.answers.back()
            && last.psn.after(self.span(last.kind, last.read.length)).since(psn) > 0
        {
            self.answers.pop_back();
        }
        if self.answers.len() < self.resources {
            let read = Part { offset: 0, length: header.length, address: header.address, key: header.key };
            let original = saved.unwrap_or(0);
            self.answers.push_back(Answer { kind, psn, msn: self.msn, read, original, is_repeat: true });
        }
    }

    /// Whether [`Responder::poll_response`] has anything.
    #[inline]
    pub fn owes_response(&self) -> bool {
        self.owed.is_some() || !self.answers.is_empty()
    }

    /// Whether it owes more than an acknowledgement that may as well cover the next few packets too.
    #[inline]
    pub fn is_urgent(&self) -> bool {
        !self.answers.is_empty()
            || self
                .owed
                .is_some_and(|owed| owed != Syndrome::ACK || self.packets_since_ack >= PACKETS_PER_ACK)
    }

    /// The next packet to send.
    #[inline]
    pub fn poll_response(&mut self) -> Option<Response> {
        let service = self.service;
        let header = |kind, place, psn, msn| Header {
            opcode: Opcode { service, kind, place },
            psn,
            msn,
            ..Header::default()
        };
        let Some(answer) = self.answers.front_mut() else {
            let syndrome = self.owed.take()?;
            self.packets_since_ack = 0;
            let psn = if syndrome == Syndrome::ACK { self.expected.after(u32::MAX) } else { self.expected };
            let header = Header { syndrome, ..header(Kind::Acknowledge, Place::Only, psn, self.msn) };
            return Some(Response { header, data: None, is_repeat: false });
        };
        let Answer { kind, psn, msn, read, original, is_repeat } = *answer;
        let size = if kind == Kind::Read { (read.length - read.offset).min(self.mtu) } else { 0 };
        let place = Place::new(read.offset == 0, kind != Kind::Read || read.offset + size == read.length);
        answer.read.offset += size;
        if place.ends() {
            self.answers.pop_front();
        }
        let response = if kind.is_atomic() { Kind::AtomicAcknowledge } else { Kind::ReadResponse };
        let header = Header { original, ..header(response, place, psn.after(read.offset / self.mtu), msn) };
        Some(Response { header, data: (kind == Kind::Read).then_some((read, size)), is_repeat })
    }
}

impl Response {
    /// What is sent in its place if its data cannot be read.
    pub fn refusal(&self, syndrome: Syndrome) -> Header {
        let opcode = Opcode { kind: Kind::Acknowledge, place: Place::Only, ..self.header.opcode };
        Header { opcode, syndrome, ..self.header }
    }
}
