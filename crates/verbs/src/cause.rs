//! Why a work request failed.

use ghostnic_wire::iwarp::Code;
use ghostnic_wire::roce::Nak;

use crate::{EventKind, State, Status, WindowFault};

/// What is wrong with the use of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyFault {
    #[error("names no region")]
    Unknown,
    #[error("belongs to another protection domain")]
    OtherDomain,
    #[error("lacks the access right")]
    Access,
    #[error("does not cover the range")]
    Bounds,
    #[error("is for on-demand paging, and nothing fit is mapped there")]
    Unmapped,
}

impl KeyFault {
    pub const ALL: [Self; 5] = [Self::Unknown, Self::OtherDomain, Self::Access, Self::Bounds, Self::Unmapped];
}

/// Why a responder did not accept a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("nothing has that address and queue pair number")]
    NoSuchQueuePair,
    #[error("the responder is in {0}")]
    NotReady(State),
    #[error("the responder is connected to another queue pair")]
    OtherPeer,
    #[error("the responder has another transport")]
    OtherTransport,
    #[error("the responder expects sequence number {expected:#x}")]
    Sequence { expected: u32 },
    #[error("the responder has another Q_Key")]
    WrongQKey,
    #[error("no receive is posted")]
    NoReceive { timer: u8 },
    #[error("the receive holds only {capacity} bytes")]
    ReceiveTooShort { capacity: u32 },
    #[error("the receive's lkey {0}")]
    ReceiveKey(KeyFault),
    #[error("the rkey {0}")]
    Key(KeyFault),
    #[error("the responder's qp_access_flags do not allow the operation")]
    NotEnabled,
    #[error("the responder's max_dest_rd_atomic is 0")]
    NoReadResources,
    #[error("an atomic needs an address that is a multiple of 8")]
    Misaligned,
    #[error("the two queue pairs have different path MTUs")]
    OtherMtu,
    #[error("the P_Keys do not match")]
    WrongPKey,
    #[error("the target's XRC domain has no shared queue of that number")]
    NoSuchSharedQueue,
    #[error("the key to invalidate is not that of a type 2 window in the responder's domain")]
    CannotInvalidate,
    #[error("the responder's port is down")]
    PortDown,
    #[error("a packet does not fit its message: it has the wrong length, or the wrong opcode for its place")]
    Malformed,
}

impl Refusal {
    /// The requester's status, once any retries are spent.
    pub fn requester_status(self) -> Status {
        match self {
            Self::NoSuchQueuePair
            | Self::NotReady(_)
            | Self::OtherPeer
            | Self::OtherTransport
            | Self::Sequence { .. }
            | Self::PortDown
            | Self::WrongPKey
            | Self::WrongQKey => Status::RetryExceeded,
            Self::NoReceive { .. } => Status::RnrRetryExceeded,
            Self::ReceiveKey(_) => Status::RemoteOperation,
            Self::Key(_) => Status::RemoteAccess,
            Self::ReceiveTooShort { .. }
            | Self::NotEnabled
            | Self::NoReadResources
            | Self::Misaligned
            | Self::NoSuchSharedQueue
            | Self::CannotInvalidate
            | Self::Malformed
            | Self::OtherMtu => Status::RemoteInvalidRequest,
        }
    }
}

/// The reason for an error completion. Its status follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
// With a byte's tag, the rest is copied in overlapping pieces, which stalls every poll in Rust.
#[repr(u32)]
pub enum Cause {
    #[error("the queue is in an error state")]
    Flushed,
    #[error("lkey {key:#x} {fault}")]
    LocalKey { key: u32, fault: KeyFault },
    #[error("the message is longer than {most} bytes")]
    TooLong { most: u32 },
    #[error("an atomic needs a buffer of exactly 8 bytes")]
    AtomicLength,
    #[error(transparent)]
    Window(WindowFault),
    #[error("the peer refused it: {0}")]
    Refused(Refusal),
    #[error("the peer answered with a NAK: {}", meaning(*.0))]
    Nak(Nak),
    #[error(
        "nothing answered; check the peer's GID, queue pair number and state, and that UDP port 4791 is open"
    )]
    Silence,
    #[error("the peer ended the connection with {0}")]
    Terminated(Code),
    #[error("a message of the peer's ended the connection, and got {0}")]
    Violation(Code),
    #[error("the TCP connection is lost: {}", std::io::Error::from_raw_os_error(*errno))]
    StreamLost { errno: i32 },
    #[error("the peer's process is gone")]
    PeerGone,
    #[error("the peer cannot be reached: {}", std::io::Error::from_raw_os_error(*errno))]
    Unreachable { errno: i32 },
    #[error("the peer took its memory back in the middle of the operation")]
    Interrupted,
    #[error("the peer's response does not fit the request")]
    BadResponse,
    #[error("the port is down")]
    PortDown,
    #[error("a fault that was asked for made it fail")]
    Injected(Status),
}

/// A NAK says no more than its code, so these are the usual reasons for each.
fn meaning(nak: Nak) -> &'static str {
    match nak {
        Nak::Sequence => "sequence error; a packet was lost",
        Nak::InvalidRequest => {
            "invalid request; check its qp_access_flags, path MTU and the size of its receive"
        }
        Nak::RemoteAccess => "access error; check the rkey, and its region's range, rights and domain",
        Nak::RemoteOperation => "operational error; check the lkey of its receive",
    }
}

/// The status of the request that a Terminate is about.
fn terminated_status(code: Code) -> Status {
    if code.is_protection() {
        Status::RemoteAccess
    } else if code.error_type() == 0 {
        Status::RemoteOperation
    } else {
        Status::RemoteInvalidRequest
    }
}

impl Cause {
    /// The event for a stream that it has broken, where no completion tells. The loss of a connection has none.
    pub(crate) fn event(self) -> Option<EventKind> {
        let (Self::Terminated(code) | Self::Violation(code)) = self else { return None };
        Some(match terminated_status(code) {
            Status::RemoteAccess => EventKind::AccessViolation,
            Status::RemoteInvalidRequest => EventKind::InvalidRequest,
            _ => EventKind::QueuePairFatal,
        })
    }

    pub fn status(self) -> Status {
        match self {
            Self::Flushed => Status::Flushed,
            Self::LocalKey { .. } => Status::LocalProtection,
            Self::TooLong { .. } | Self::AtomicLength => Status::LocalLength,
            Self::Refused(refusal) => refusal.requester_status(),
            Self::PeerGone | Self::Unreachable { .. } | Self::Interrupted | Self::PortDown => {
                Status::RetryExceeded
            }
            Self::Injected(status) => status,
            Self::Silence | Self::Nak(Nak::Sequence) => Status::RetryExceeded,
            Self::Nak(Nak::InvalidRequest) => Status::RemoteInvalidRequest,
            Self::Nak(Nak::RemoteAccess) => Status::RemoteAccess,
            Self::Nak(Nak::RemoteOperation) => Status::RemoteOperation,
            Self::Window(_) => Status::WindowBind,
            Self::Terminated(code) => terminated_status(code),
            Self::StreamLost { .. } => Status::RetryExceeded,
            Self::BadResponse | Self::Violation(_) => Status::BadResponse,
        }
    }
}
