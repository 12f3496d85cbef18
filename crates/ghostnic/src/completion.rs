//! The record of a finished request.

use std::fmt;

use ghostnic_verbs::{self as verbs, Cause, CompletionFlags, CompletionOpcode};

use crate::shelf::Visit;
use crate::{Buffer, Error, ErrorKind, Result};

/// How a request ended: `ibv_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It was done.
    Success,
    /// The message is longer than the receive, or than the device allows.
    LocalLength,
    /// Its memory is of another domain, is read-only, or has been dropped.
    LocalProtection,
    /// The queue pair had failed or was disconnected before it was done.
    Flushed,
    /// A window could not be bound or invalidated.
    WindowBind,
    /// The peer's answer does not fit the request.
    BadResponse,
    /// The peer does not serve the request, or its receive is too short.
    RemoteInvalidRequest,
    /// The key, range or right is wrong.
    RemoteAccess,
    /// The peer failed while it served the request.
    RemoteOperation,
    /// The peer did not answer.
    RetryExceeded,
    /// The peer posted no receive.
    ReceiverNotReady,
    /// Something else went wrong, which the error's text explains.
    Other,
}

impl Status {
    pub(crate) fn of(cause: Cause) -> Self {
        use verbs::Status as Raw;
        [
            (Raw::LocalLength, Self::LocalLength),
            (Raw::LocalProtection, Self::LocalProtection),
            (Raw::Flushed, Self::Flushed),
            (Raw::WindowBind, Self::WindowBind),
            (Raw::BadResponse, Self::BadResponse),
            (Raw::RemoteInvalidRequest, Self::RemoteInvalidRequest),
            (Raw::RemoteAccess, Self::RemoteAccess),
            (Raw::RemoteOperation, Self::RemoteOperation),
            (Raw::RetryExceeded, Self::RetryExceeded),
            (Raw::RnrRetryExceeded, Self::ReceiverNotReady),
        ]
        .into_iter()
        .find(|&(raw, _)| raw == cause.status())
        .map_or(Self::Other, |(_, status)| status)
    }
}

/// What a request was. It is known even if the request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A send.
    Send,
    /// A write to the peer's memory.
    Write,
    /// A read of the peer's memory.
    Read,
    /// An atomic compare-and-swap.
    CompareSwap,
    /// An atomic fetch-and-add.
    FetchAdd,
    /// The binding of a window, or the unbinding of one for a whole domain.
    Bind,
    /// The unbinding of a window for one queue pair.
    Invalidate,
    /// A receive.
    Receive,
    /// A receive that a write with immediate data used up. Nothing was put in its memory.
    ReceiveWrite,
}

/// A finished request, with the [`Buffer`] that it took.
#[must_use = "a completion may tell of a failure"]
pub struct Completion {
    /// It has the engine's id for the request.
    pub(crate) raw: verbs::Completion,
    id: u64,
    buffer: Option<Buffer>,
}

impl Completion {
    /// The id of an [unsignaled](crate::Request::post_unsignaled) request, which completes only if it fails.
    pub const UNSIGNALED: u64 = u64::MAX;

    #[inline(always)]
    pub(crate) fn redeem(raw: &verbs::Completion, shelves: &mut Visit<'_>) -> Self {
        let (id, mut buffer) = shelves.redeem(raw.id);
        if let Some(buffer) = &mut buffer {
            match raw.opcode {
                CompletionOpcode::Receive => buffer.set_len((raw.length as usize).min(buffer.capacity())),
                CompletionOpcode::ReceiveWrite => buffer.set_len(0),
                _ => {}
            }
        }
        Self { raw: *raw, id, buffer }
    }

    /// What the request was posted with.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// How it ended.
    #[inline]
    pub fn status(&self) -> Status {
        self.raw.cause.map_or(Status::Success, Status::of)
    }

    /// Fails with the cause if the request did.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.raw.cause.map_or(Ok(()), |cause| Err(Error::of_request(cause)))
    }

    /// What the request was.
    #[inline]
    pub fn operation(&self) -> Operation {
        match self.raw.opcode {
            CompletionOpcode::Send => Operation::Send,
            CompletionOpcode::Write | CompletionOpcode::AtomicWrite => Operation::Write,
            CompletionOpcode::Read => Operation::Read,
            CompletionOpcode::CompareSwap => Operation::CompareSwap,
            CompletionOpcode::FetchAdd => Operation::FetchAdd,
            CompletionOpcode::BindWindow => Operation::Bind,
            CompletionOpcode::LocalInvalidate => Operation::Invalidate,
            CompletionOpcode::Receive => Operation::Receive,
            CompletionOpcode::ReceiveWrite => Operation::ReceiveWrite,
        }
    }

    /// How many bytes were moved. For a datagram that includes its [header](crate::Datagram::HEADER_BYTES).
    #[inline]
    pub fn bytes(&self) -> usize {
        self.raw.length as usize
    }

    /// The immediate data that came with a received message or write.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        self.raw.flags.contains(CompletionFlags::IMMEDIATE).then_some(u32::from_be(self.raw.immediate))
    }

    /// The key of the window that a received message unbound.
    #[inline]
    pub fn invalidated_key(&self) -> Option<u32> {
        self.raw.flags.contains(CompletionFlags::INVALIDATED).then_some(self.raw.immediate)
    }

    /// The [number](crate::QueuePair::number) of the request's queue pair.
    #[inline]
    pub fn queue_pair(&self) -> u32 {
        self.raw.queue_pair
    }

    /// The buffer that the request took, if it took one. That of a receive is as long as the message.
    #[inline]
    pub fn buffer(&self) -> Option<&Buffer> {
        self.buffer.as_ref()
    }

    /// Takes the buffer out, whether or not the request succeeded.
    #[inline]
    pub fn take_buffer(&mut self) -> Option<Buffer> {
        self.buffer.take()
    }

    /// The buffer of a request that took one and succeeded. If it failed, the error has the buffer.
    #[inline(always)]
    pub fn into_buffer(self) -> Result<Buffer> {
        match (self.raw.cause, self.buffer) {
            (None, Some(buffer)) => Ok(buffer),
            (None, None) => Err(Error::plain(ErrorKind::InvalidInput, "the completion holds no buffer")),
            (Some(cause), buffer) => Err(Error::of_request(cause).holding(buffer)),
        }
    }

    #[inline]
    pub(crate) fn succeeded(self) -> Result<Self> {
        match self.raw.cause {
            None => Ok(self),
            Some(cause) => Err(Error::of_request(cause).holding(self.buffer)),
        }
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("id", &self.id())
            .field("operation", &self.operation())
            .field("status", &self.status())
            .field("bytes", &self.bytes())
            .field("queue_pair", &self.queue_pair())
            .finish_non_exhaustive()
    }
}
