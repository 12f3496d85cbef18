//! Work requests, as programs post them.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{AddressHandle, CompletionOpcode, Transport};

/// One buffer of a request, laid out as `ibv_sge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, zerocopy::FromBytes, zerocopy::IntoBytes)]
#[repr(C)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

impl Sge {
    #[inline]
    pub(crate) fn total(sges: &[Self]) -> u64 {
        match sges {
            [only] => only.length.into(),
            _ => sges.iter().map(|sge| u64::from(sge.length)).sum(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Opcode {
    Write = 0,
    WriteWithImmediate = 1,
    #[default]
    Send = 2,
    SendWithImmediate = 3,
    Read = 4,
    CompareSwap = 5,
    FetchAdd = 6,
    LocalInvalidate = 7,
    /// See [`Operation::bind`].
    BindWindow = 8,
    SendWithInvalidate = 9,
    /// A write of one aligned word, which nobody sees in part.
    AtomicWrite = 15,
}

impl Opcode {
    #[inline]
    pub fn from_code(code: u32) -> Option<Self> {
        Some(match code {
            0 => Self::Write,
            1 => Self::WriteWithImmediate,
            2 => Self::Send,
            3 => Self::SendWithImmediate,
            4 => Self::Read,
            5 => Self::CompareSwap,
            6 => Self::FetchAdd,
            7 => Self::LocalInvalidate,
            8 => Self::BindWindow,
            9 => Self::SendWithInvalidate,
            15 => Self::AtomicWrite,
            _ => return None,
        })
    }

    #[inline]
    pub fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendWithImmediate | Self::SendWithInvalidate)
    }

    #[inline]
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// Whether it needs exactly 8 aligned bytes.
    #[inline]
    pub fn is_one_word(self) -> bool {
        self.is_atomic() || self == Self::AtomicWrite
    }

    /// Whether it is done without the peer, by [`crate::link::Work::run_local`].
    #[inline]
    pub fn is_local(self) -> bool {
        matches!(self, Self::LocalInvalidate | Self::BindWindow)
    }

    /// Whether data comes back to the requester.
    #[inline]
    pub fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    #[inline]
    pub fn has_immediate(self) -> bool {
        matches!(self, Self::SendWithImmediate | Self::WriteWithImmediate)
    }

    /// Whether it consumes one of the responder's receives.
    #[inline]
    pub fn takes_receive(self) -> bool {
        self.is_send() || self.has_immediate()
    }

    #[inline]
    pub fn exists_on(self, transport: Transport) -> bool {
        match transport {
            Transport::Reliable | Transport::XrcSend => true,
            Transport::Unreliable => !self.fetches() && self != Self::AtomicWrite,
            Transport::Datagram => matches!(self, Self::Send | Self::SendWithImmediate),
            Transport::XrcReceive => false,
        }
    }

    #[inline]
    pub(crate) fn completes_as(self) -> CompletionOpcode {
        match self {
            Self::Write | Self::WriteWithImmediate => CompletionOpcode::Write,
            Self::Send | Self::SendWithImmediate | Self::SendWithInvalidate => CompletionOpcode::Send,
            Self::LocalInvalidate => CompletionOpcode::LocalInvalidate,
            Self::BindWindow => CompletionOpcode::BindWindow,
            Self::AtomicWrite => CompletionOpcode::AtomicWrite,
            Self::Read => CompletionOpcode::Read,
            Self::CompareSwap => CompletionOpcode::CompareSwap,
            Self::FetchAdd => CompletionOpcode::FetchAdd,
        }
    }
}

/// What a request asks of the responder. Fields that the opcode has no use for are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operation {
    pub opcode: Opcode,
    /// Or the key to invalidate.
    pub immediate: u32,
    /// The number of the XRC queue that it is for.
    pub shared_queue: u32,
    pub remote_key: u32,
    pub remote_address: u64,
    /// The value to compare with, or to add.
    pub compare_add: u64,
    pub swap: u64,
}

impl Operation {
    /// Does this atomic on `word`, and returns what was there before.
    #[inline]
    pub fn apply_atomic(&self, word: &AtomicU64) -> u64 {
        if self.opcode == Opcode::FetchAdd {
            return word.fetch_add(self.compare_add, Ordering::SeqCst);
        }
        let (Ok(before) | Err(before)) =
            word.compare_exchange(self.compare_add, self.swap, Ordering::SeqCst, Ordering::SeqCst);
        before
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u32 {
        /// Start only once earlier reads and atomics are complete.
        const FENCE = 1;
        const SIGNALED = 1 << 1;
        const SOLICITED = 1 << 2;
        /// Take the data now, with no look at its keys. Reads and atomics ignore it.
        const INLINE = 1 << 3;
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub address: &'a AddressHandle,
    pub queue_pair: u32,
    pub qkey: u32,
}

/// A request for the send queue.
#[derive(Clone, Copy, Default)]
pub struct SendRequest<'a> {
    pub id: u64,
    pub operation: Operation,
    pub flags: SendFlags,
    pub sges: &'a [Sge],
    /// Only datagram queue pairs look at it.
    pub destination: Option<Destination<'a>>,
}

impl SendRequest<'_> {
    #[inline]
    pub(crate) fn is_inline(&self) -> bool {
        self.flags.contains(SendFlags::INLINE) && !self.operation.opcode.fetches()
    }
}
