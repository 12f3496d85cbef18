//! The record of a finished work request.

use crate::Cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Status {
    Success = 0,
    LocalLength = 1,
    LocalProtection = 4,
    Flushed = 5,
    WindowBind = 6,
    BadResponse = 7,
    RemoteInvalidRequest = 9,
    RemoteAccess = 10,
    RemoteOperation = 11,
    RetryExceeded = 12,
    RnrRetryExceeded = 13,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum CompletionOpcode {
    #[default]
    Send = 0,
    Write = 1,
    Read = 2,
    CompareSwap = 3,
    FetchAdd = 4,
    BindWindow = 5,
    LocalInvalidate = 6,
    AtomicWrite = 9,
    Receive = 128,
    /// The receive that a write with immediate data consumed.
    ReceiveWrite = 129,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CompletionFlags: u8 {
        /// The first 40 bytes of the receive hold a routing header.
        const GRH = 1;
        const IMMEDIATE = 1 << 1;
        /// The message invalidated the key that is in `immediate`.
        const INVALIDATED = 1 << 3;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    pub id: u64,
    /// Why the request failed, if it did.
    pub cause: Option<Cause>,
    pub opcode: CompletionOpcode,
    pub flags: CompletionFlags,
    pub length: u32,
    /// Exactly the bits that the sender gave.
    pub immediate: u32,
    pub queue_pair: u32,
    pub source_queue_pair: u32,
    pub source_lid: u16,
    pub service_level: u8,
    /// Nanoseconds on the monotonic clock, if the queue was asked for timestamps.
    pub timestamp: u64,
}

impl Completion {
    #[inline]
    pub fn status(&self) -> Status {
        self.cause.map_or(Status::Success, Cause::status)
    }
}
