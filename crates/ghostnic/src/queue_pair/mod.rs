//! Queue pairs.

mod builder;
mod core;
mod datagram;
mod endpoint;
mod request;
mod transport;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use ghostnic_verbs::{self as verbs, AttributeMask as Mask, Attributes, Counter, Opcode};

pub use self::builder::QueuePairBuilder;
pub(crate) use self::core::Core;
pub use self::datagram::Destination;
pub use self::endpoint::Endpoint;
pub use self::request::Request;
pub use self::transport::{Connected, Datagram, Reliable, Transport, Unreliable};
use crate::{Access, Domain, ObjectId, Operation, Result, Sink};

/// A send queue and a receive queue, with the operations of the transport `T`.
///
/// Each request holds a slot of its queue until its completion, or a later one of that queue, has been polled.
/// Dropping the queue pair ends its connection, frees its posted buffers and discards its unpolled completions.
///
/// ```
/// use ghostnic::{Device, Reliable};
///
/// let device = Device::builder().isolated().open()?;
/// # if !device.supports(ghostnic::Feature::ManualConnection) { return Ok(()) }
/// let (domain, queue) = (device.create_domain()?, device.create_completion_queue(16)?);
/// let sender = domain.queue_pair(Reliable, &queue).build()?;
/// let receiver = domain.queue_pair(Reliable, &queue).build()?;
/// sender.connect_to(&receiver.endpoint())?;
/// receiver.connect_to(&sender.endpoint())?;
///
/// receiver.post_receive(domain.create_buffer(4096)?, 1)?;
/// sender.send(b"hello").post_unsignaled()?;
/// assert_eq!(*queue.wait()?.into_buffer()?, *b"hello");
/// # Ok::<(), ghostnic::Error>(())
/// ```
pub struct QueuePair<T: Transport> {
    pub(crate) core: Arc<Core>,
    transport: PhantomData<T>,
}

/// How far a queue pair has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// Not connected yet (INIT). Receives can be posted.
    Idle,
    /// It receives, and cannot send yet (RTR).
    ReadyToReceive,
    /// It sends and receives (RTS).
    Ready,
    /// New sends wait for [`QueuePair::resume`] (SQD).
    Paused,
    /// An unreliable send failed, and sends are flushed until [`QueuePair::resume`] (SQE).
    SendFailed,
    /// It has failed or was disconnected, and flushes every request (ERR).
    Failed,
}

/// The sizes of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capacity {
    /// Slots in the send queue.
    pub sends: u32,
    /// Slots in the receive queue.
    pub receives: u32,
    /// The most slices in a request of the send queue.
    pub send_segments: u32,
    /// The most slices in a receive.
    pub receive_segments: u32,
    /// The most bytes that a request takes from a `&[u8]`.
    pub inline_bytes: u32,
}

/// What a queue pair has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Requests of the send queue that succeeded.
    pub requests: u64,
    /// Their bytes.
    pub request_bytes: u64,
    /// Receives that succeeded.
    pub receives: u64,
    /// Their bytes.
    pub receive_bytes: u64,
    /// Requests that failed, other than by a flush.
    pub errors: u64,
    /// Requests that were sent again after silence.
    pub retries: u64,
    /// Requests that were sent again because the peer had no receive.
    pub receiver_not_ready_retries: u64,
    /// Incoming messages that were dropped or refused.
    pub refusals: u64,
    /// Bytes that this side copied out of a ring of the local link.
    pub ring_bytes: u64,
    /// Bytes that this side pulled by cross-memory attach.
    pub attach_bytes: u64,
    /// Bytes that this side copied to or from the peer's mapped pages.
    pub map_bytes: u64,
}

impl<T: Transport> QueuePair<T> {
    /// Offers `memory` for the next message. Its completion will have `id`.
    #[inline(always)]
    pub fn post_receive(&self, memory: impl Sink, id: u64) -> Result<()> {
        let Core { raw, shelf, .. } = &*self.core;
        memory.offer(|segments, buffer| shelf.lend(id, buffer, |id| raw.post_receive(id, segments)))?;
        self.core.resume_sender();
        Ok(())
    }

    /// Its number, by which peers and completions name it.
    #[inline]
    pub fn number(&self) -> u32 {
        self.core.raw.number()
    }

    /// Its name in events.
    pub fn id(&self) -> ObjectId {
        self.core.id
    }

    /// Its domain.
    pub fn domain(&self) -> &Domain {
        &self.core.domain
    }

    /// Its sizes.
    #[inline]
    pub fn capacity(&self) -> Capacity {
        let granted = self.core.raw.capacity();
        Capacity {
            sends: granted.send_requests,
            receives: granted.receive_requests,
            send_segments: granted.send_sges,
            receive_segments: granted.receive_sges,
            inline_bytes: granted.inline_bytes,
        }
    }

    /// How far it has come.
    pub fn state(&self) -> State {
        match self.core.raw.attributes().state {
            verbs::State::Reset | verbs::State::Init => State::Idle,
            verbs::State::ReadyToReceive => State::ReadyToReceive,
            verbs::State::ReadyToSend => State::Ready,
            verbs::State::SendQueueDrained => State::Paused,
            verbs::State::SendQueueError => State::SendFailed,
            verbs::State::Error => State::Failed,
        }
    }

    /// What it has done since it was made.
    pub fn counters(&self) -> Counters {
        let count = |counter| self.core.raw.count(counter);
        Counters {
            requests: count(Counter::Requests),
            request_bytes: count(Counter::RequestBytes),
            receives: count(Counter::Receives),
            receive_bytes: count(Counter::ReceiveBytes),
            errors: count(Counter::Errors),
            retries: count(Counter::Retries),
            receiver_not_ready_retries: count(Counter::RnrRetries),
            refusals: count(Counter::Refusals),
            ring_bytes: count(Counter::RingBytes),
            attach_bytes: count(Counter::AttachBytes),
            map_bytes: count(Counter::MapBytes),
        }
    }

    /// Ends its use for good. Every unfinished request completes as [`Flushed`](crate::Status::Flushed), and so
    /// gives its buffer back. If a [`Handshake`](crate::Handshake) connected it, the peer is told.
    pub fn disconnect(&self) -> Result<()> {
        self.core.disconnect()
    }

    /// Holds back later sends. An [event](crate::EventKind::SendQueueDrained) tells when the earlier ones are done.
    pub fn pause(&self) -> Result<()> {
        let paused =
            Attributes { state: verbs::State::SendQueueDrained, notify_drained: true, ..Default::default() };
        self.core.change(&paused, Mask::STATE | Mask::EN_SQD_ASYNC_NOTIFY)
    }

    /// Sends again, after a [pause](Self::pause) or the failure of an unreliable send.
    pub fn resume(&self) -> Result<()> {
        self.core.change(&Attributes { state: verbs::State::ReadyToSend, ..Default::default() }, Mask::STATE)
    }
}

impl<T: Connected> QueuePair<T> {
    /// Changes what the peer may do through it. Each region must allow that too.
    pub fn set_access(&self, access: Access) -> Result<()> {
        self.core.set_access(access)
    }

    /// What the peer asked for, if refusing that has failed the queue pair.
    ///
    /// It explains an [`AccessViolation`](crate::EventKind::AccessViolation) or an
    /// [`InvalidRequest`](crate::EventKind::InvalidRequest).
    pub fn refused(&self) -> Option<Operation> {
        self.core.domain.device().check_own().ok()?;
        Some(match self.core.raw.refused_opcode()? {
            Opcode::Send | Opcode::SendWithImmediate | Opcode::SendWithInvalidate => Operation::Send,
            Opcode::Write | Opcode::WriteWithImmediate | Opcode::AtomicWrite => Operation::Write,
            Opcode::Read => Operation::Read,
            Opcode::CompareSwap => Operation::CompareSwap,
            Opcode::FetchAdd => Operation::FetchAdd,
            Opcode::LocalInvalidate | Opcode::BindWindow => return None,
        })
    }
}

impl<T: Transport> fmt::Debug for QueuePair<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QueuePair<{:?}>({:#x})", T::RAW, self.number())
    }
}
