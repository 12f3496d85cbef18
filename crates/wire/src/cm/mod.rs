//! The management datagrams of InfiniBand's connection manager.

mod ip;
mod messages;
mod path;

pub use ip::IpHeader;
pub use messages::*;
pub use path::PathRecord;

use crate::fields::{Cursor, Fields};

/// The size of every management datagram.
pub const MAD_BYTES: usize = 256;

/// Base version 1, the connection manager's class and its version 2, and the method Send.
const PREAMBLE: [u8; 4] = [1, 7, 2, 3];

/// Private data. Its size is fixed, so a receiver cannot tell it from its padding of zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Private<const N: usize>(pub [u8; N]);

impl<const N: usize> Private<N> {
    /// `None` if the data does not fit.
    pub fn new(data: &[u8]) -> Option<Self> {
        let mut padded = Self::default();
        padded.0.get_mut(..data.len())?.copy_from_slice(data);
        Some(padded)
    }
}

impl<const N: usize> Default for Private<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Request(Request),
    Wait(Wait),
    Reject(Reject),
    Reply(Reply),
    /// RTU.
    Ready(Ids),
    Disconnect(Disconnect),
    /// DREP.
    Disconnected(Ids),
    Lookup(Lookup),
    LookupReply(LookupReply),
}

impl Message {
    fn blank(attribute: u16) -> Option<Self> {
        Some(match attribute {
            0x10 => Self::Request(Request::default()),
            0x11 => Self::Wait(Wait::default()),
            0x12 => Self::Reject(Reject::default()),
            0x13 => Self::Reply(Reply::default()),
            0x14 => Self::Ready(Ids::default()),
            0x15 => Self::Disconnect(Disconnect::default()),
            0x16 => Self::Disconnected(Ids::default()),
            0x17 => Self::Lookup(Lookup::default()),
            0x18 => Self::LookupReply(LookupReply::default()),
            _ => return None,
        })
    }

    fn attribute_and_body(&mut self) -> (u16, &mut dyn Fields) {
        match self {
            Self::Request(body) => (0x10, body),
            Self::Wait(body) => (0x11, body),
            Self::Reject(body) => (0x12, body),
            Self::Reply(body) => (0x13, body),
            Self::Ready(body) => (0x14, body),
            Self::Disconnect(body) => (0x15, body),
            Self::Disconnected(body) => (0x16, body),
            Self::Lookup(body) => (0x17, body),
            Self::LookupReply(body) => (0x18, body),
        }
    }

    /// The connection's ids. One that the sender does not know is zero.
    pub fn ids(&self) -> Ids {
        match *self {
            Self::Request(Request { sender, .. }) | Self::Lookup(Lookup { sender, .. }) => {
                Ids { sender, receiver: 0 }
            }
            Self::LookupReply(LookupReply { receiver, .. }) => Ids { sender: 0, receiver },
            Self::Wait(Wait { ids, .. })
            | Self::Reject(Reject { ids, .. })
            | Self::Reply(Reply { ids, .. })
            | Self::Disconnect(Disconnect { ids, .. })
            | Self::Ready(ids)
            | Self::Disconnected(ids) => ids,
        }
    }
}

/// A whole datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mad {
    /// An answer repeats that of its question.
    pub transaction: u64,
    /// The vendor's options of enhanced connection establishment, in a request or a reply.
    pub options: u32,
    pub message: Message,
}

#[derive(Default)]
struct Header {
    preamble: [u8; 4],
    transaction: u64,
    attribute: u16,
    modifier: u32,
}

impl Fields for Header {
    fn fields(&mut self, cursor: &mut Cursor<'_>) {
        cursor.bytes(&mut self.preamble).skip(32).bits(64, &mut self.transaction);
        cursor.bits(16, &mut self.attribute).skip(16).bits(32, &mut self.modifier);
    }
}

impl Mad {
    /// `None` if the datagram is of another class, or is a message that is not listed here.
    pub fn parse(bytes: &[u8; MAD_BYTES]) -> Option<Self> {
        let (mut cursor, mut header) = (Cursor::parsing(bytes), Header::default());
        header.fields(&mut cursor);
        let mut message = Message::blank(header.attribute).filter(|_| header.preamble == PREAMBLE)?;
        message.attribute_and_body().1.fields(&mut cursor);
        Some(Self { transaction: header.transaction, options: header.modifier, message })
    }

    pub fn emit(mut self) -> [u8; MAD_BYTES] {
        let mut bytes = [0; MAD_BYTES];
        let mut cursor = Cursor::emitting(&mut bytes);
        let (attribute, body) = self.message.attribute_and_body();
        Header { preamble: PREAMBLE, transaction: self.transaction, attribute, modifier: self.options }
            .fields(&mut cursor);
        body.fields(&mut cursor);
        bytes
    }
}
