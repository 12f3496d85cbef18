//! What travels on the stream between two processors, and the footer of a slot.

use ghostnic::RemoteBuffer;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

#[derive(Clone, Copy, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub(crate) enum Kind {
    /// The frame has a whole message. That of each other kind has a [`Detail`].
    Message,
    /// Returns the stream's credits, and alone needs none.
    Credit,
    /// Returns slots.
    SlotsFreed,
    /// Asks the receiver to read `handle`'s message from `memory`.
    Offer,
    /// `handle`'s message has been read.
    Taken,
    /// Asks for room for `handle`'s message of `number` bytes.
    Announce,
    /// `handle`'s message may be written to `memory`, whose own handle is `number`.
    Room,
    /// The message for the receiver's `handle` has been written.
    Written,
    /// Asks for eager memory for messages of up to `number` bytes.
    Persist,
    /// `memory` is a ring of `handle` slots, for messages shorter than `number` bytes.
    Slots,
    /// `memory` is the free long buffer `handle`.
    Publish,
    /// The long buffer `handle` holds a message of `number` bytes.
    Filled,
    /// The sender's branch has passed on `number` more units of the broadcasts whose root is `handle`.
    PassedOn,
}

/// What a message is to the layer. Only the first three are a program's.
#[derive(Clone, Copy, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub(crate) enum Purpose {
    Plain,
    Broadcast,
    Contribution,
    Arrival,
    Release,
    Ping,
    Pong,
    LatencyRequest,
    LatencyReply,
    Mapping,
}

#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Tag {
    pub purpose: Purpose,
    /// A broadcast's root, or the number of a contribution's reduction.
    argument: U32,
}

impl Tag {
    pub const PLAIN: Self = Self::new(Purpose::Plain, 0);

    pub const fn new(purpose: Purpose, argument: u32) -> Self {
        Self { purpose, argument: U32::new(argument) }
    }

    pub fn argument(self) -> u32 {
        self.argument.get()
    }

    pub fn is_of_program(self) -> bool {
        matches!(self.purpose, Purpose::Plain | Purpose::Broadcast | Purpose::Contribution)
    }
}

/// The end of a frame. It is apart from the message, so the layer never writes to a buffer that it sends.
/// In front, it would shift the message by a few bytes, and such copies are several times slower on AMD's cores.
#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Envelope {
    pub kind: Kind,
    pub credits: u8,
    pub slots: u8,
    pub tag: Tag,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Detail {
    handle: U32,
    number: U32,
    memory: [u8; RemoteBuffer::ENCODED_BYTES],
}

impl Detail {
    pub fn new(handle: usize, number: usize) -> Self {
        Self { handle: U32::new(handle as u32), number: U32::new(number as u32), ..Self::default() }
    }

    pub fn at(self, memory: RemoteBuffer) -> Self {
        Self { memory: memory.to_bytes(), ..self }
    }

    pub fn parts(self) -> ghostnic::Result<(usize, usize, RemoteBuffer)> {
        Ok((self.handle.get() as usize, self.number.get() as usize, RemoteBuffer::from_bytes(&self.memory)?))
    }
}

/// The last word of a slot.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Footer {
    pub size: U32,
    pub slots: u8,
    pub unused: [u8; 2],
    /// It lands last. It changes with each lap of the ring, so the receiver need not clear it.
    pub sentinel: u8,
}
