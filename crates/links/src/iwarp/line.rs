//! A TCP connection: the one place where bytes leave, and the one where they enter.

use std::io;
use std::net::SocketAddr;

use arrayvec::ArrayVec;
use ghostnic_host::foreign::Span;
use ghostnic_host::tcp::{MOST_SPANS, Tcp};
use ghostnic_verbs::link::{Adapter, StreamTap};
use ghostnic_wire::iwarp::{Greeting, Role};

use super::os_error;

/// Payloads that are still in registered memory, each with the place that was left for it among some bytes.
pub type Holes = ArrayVec<(usize, Span), { (MOST_SPANS - 1) / 2 }>;

pub struct Line {
    pub socket: Tcp,
    pub peer: SocketAddr,
    /// How many bytes TCP has taken.
    pub sent: u64,
    tap: Option<Box<dyn StreamTap>>,
}

/// The first `count` bytes of `spans`.
fn first_bytes(spans: &[Span], mut count: usize) -> impl Iterator<Item = Span> {
    let parts = spans.iter().map(move |span| {
        let part = span.take(count);
        count -= part.len();
        part
    });
    parts.filter(|part| !part.is_empty())
}

impl Line {
    pub fn new(socket: Tcp, peer: SocketAddr, role: Role, adapter: &Adapter) -> io::Result<Self> {
        let tap = match adapter.tap() {
            Some(tap) => tap.stream(socket.local_address()?, peer, role == Role::Initiator),
            None => None,
        };
        Ok(Self { socket, peer, sent: 0, tap })
    }

    /// Sends what fits of `bytes`, and returns how much that was. The holes in the rest are filled.
    #[inline]
    pub fn send(
        &mut self,
        bytes: &mut [u8],
        holes: &[(usize, Span)],
        ends_segment: bool,
    ) -> io::Result<usize> {
        if holes.is_empty() && self.tap.is_none() {
            return self.socket.send(bytes, ends_segment).inspect(|&count| self.sent += count as u64);
        }
        Span::writing(bytes, |bytes| {
            let (mut spans, mut done) = (ArrayVec::<Span, MOST_SPANS>::new(), 0);
            for &(place, payload) in holes {
                spans.extend([bytes.take(place).skip(done), payload]);
                done = place + payload.len();
            }
            spans.push(bytes.skip(done));
            let count = self.socket.send_spans(&spans, ends_segment)?;
            self.sent += count as u64;
            if let Some(tap) = &mut self.tap {
                first_bytes(&spans, count).for_each(|span| tap.sent(span));
            }
            for &(place, payload) in holes {
                let sent = count.saturating_sub(place);
                bytes.skip(place + sent).copy_from(payload.skip(sent));
            }
            Ok(count)
        })
    }

    /// Whether the peer's host has the first `count` bytes, or will never get them.
    pub fn has_delivered(&self, count: u64) -> bool {
        self.socket.unacknowledged().map_or(true, |left| left as u64 <= self.sent - count)
    }

    /// Fills `direct`, then `room`. Returns how many bytes had come, if any: 0 at the end of the stream.
    #[inline]
    pub fn receive(&mut self, direct: &[Span], room: &mut [u8]) -> io::Result<Option<usize>> {
        if direct.is_empty() && self.tap.is_none() {
            return self.socket.receive(room);
        }
        Span::writing(room, |room| {
            let spans: ArrayVec<Span, MOST_SPANS> = direct.iter().copied().chain([room]).collect();
            let count = self.socket.receive_spans(&spans)?;
            if let (Some(tap), Some(count)) = (&mut self.tap, count) {
                first_bytes(&spans, count).for_each(|span| tap.received(span));
            }
            Ok(count)
        })
    }

    /// Returns whether it has left, which it does once TCP has connected.
    pub fn send_greeting(&mut self, greeting: &Greeting, role: Role) -> io::Result<bool> {
        let mut bytes = greeting.emit(role);
        match self.send(&mut bytes, &[], true)? {
            0 => Ok(false),
            count if count == bytes.len() => Ok(true),
            // Even the smallest socket buffer holds several.
            _ => Err(os_error(libc::ENOBUFS)),
        }
    }

    /// Adds what has come of a greeting to `bytes`, and takes nothing that follows it.
    pub fn receive_greeting(&mut self, from: Role, bytes: &mut Vec<u8>) -> io::Result<Option<Greeting>> {
        loop {
            let missing = Greeting::missing(from, bytes).map_err(|_| os_error(libc::EPROTO))?;
            if missing == 0 {
                return Greeting::parse(from, bytes).map_err(|_| os_error(libc::EPROTO));
            }
            let mut room = vec![0; missing];
            match self.receive(&[], &mut room)? {
                None => return Ok(None),
                Some(0) => return Err(os_error(libc::ECONNRESET)),
                Some(count) => bytes.extend(&room[..count]),
            }
        }
    }
}

/// A line whose stream has ended.
///
/// Closing a socket that has unread input resets the connection, which destroys what is still on its way: requests
/// that have completed, or a Terminate. So the peer is left to close first.
pub struct Farewell {
    pub line: Line,
    unsent: Vec<u8>,
    has_ended_output: bool,
}

impl Farewell {
    pub fn new(line: Line, unsent: &[u8]) -> Self {
        Self { line, unsent: unsent.into(), has_ended_output: false }
    }

    /// Sends what it can. Returns whether the connection still stands.
    pub fn send(&mut self) -> bool {
        if !self.unsent.is_empty() {
            let Ok(count) = self.line.send(&mut self.unsent, &[], true) else { return false };
            self.unsent.drain(..count);
        }
        if self.unsent.is_empty() && !std::mem::replace(&mut self.has_ended_output, true) {
            self.line.socket.end_output();
        }
        true
    }

    pub fn is_delivered(&self) -> bool {
        self.unsent.is_empty() && self.line.has_delivered(self.line.sent)
    }

    /// Discards a bounded amount of input.
    pub fn drain(&mut self) -> Drained {
        const READS: usize = 64;
        let mut room = [0; 16 << 10];
        for _ in 0..READS {
            match self.line.receive(&[], &mut room) {
                Ok(None) => return Drained::ForNow,
                Ok(Some(0)) if !self.has_ended_output => return Drained::ForNow,
                Ok(Some(0)) | Err(_) => return Drained::ForGood,
                Ok(Some(_)) => {}
            }
        }
        Drained::InPart
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Drained {
    InPart,
    ForNow,
    ForGood,
}
