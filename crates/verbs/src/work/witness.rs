//! The hook through which failures are explained. Only a failure calls it, so every device can have one.

use std::cell::Cell;

use super::{Arrival, Origin, Work};
use crate::adapter::Adapter;
use crate::link::Grant;
use crate::{Cause, Description, Opcode, Operation, Refusal, Sge, State, Status};

/// What is kept of a message that failed a check.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub operation: Operation,
    pub length: u32,
    pub origin: Origin,
    pub qkey: u32,
}

/// A refusal, with its message unless a link's own check found it.
#[derive(Clone, Copy, Debug)]
pub struct Declined {
    pub refusal: Refusal,
    pub message: Option<Message>,
}

/// What went wrong on a queue pair. Of the errors that follow from one another, only the first is told.
pub enum Mishap<'a> {
    /// A message will not be accepted, for another reason than the last. The requester has not heard yet.
    Declined(Declined),
    /// The first message was accepted, after others had been declined.
    Recovered,
    /// A message of an unreliable transport was lost.
    Dropped(Declined),
    /// A message put the queue pair in the error state.
    Broken(Declined),
    ReceiveFailed {
        id: u64,
        cause: Cause,
        declined: Declined,
    },
    RequestFailed {
        id: u64,
        operation: &'a Operation,
        length: u32,
        sges: &'a [Sge],
        cause: Cause,
    },
    /// `on_request` if it was a change of attributes or an orderly close that led to it.
    Flushed {
        id: u64,
        is_receive: bool,
        on_request: bool,
    },
    /// An iWARP stream failed, and no request is to blame.
    StreamBroken {
        cause: Cause,
        declined: Option<Declined>,
    },
    /// A completion found its queue full.
    Overrun {
        capacity: u32,
    },
}

/// Learns of a device's failures, with the queue pair locked: it must not call the device.
pub trait Witness: Send + Sync {
    fn witness(&self, work: &Work, mishap: Mishap<'_>);
}

impl Adapter {
    /// Only the first counts.
    pub fn set_witness(&self, witness: Box<dyn Witness>) {
        self.witness.get_or_init(|| witness);
    }
}

/// What the witness has been told since the last reset.
#[derive(Default)]
pub(super) struct Testimony {
    pub declined: Cell<Option<Declined>>,
    dropped: Cell<Option<Refusal>>,
    has_failed: Cell<bool>,
    pub was_stopped: bool,
    pub ports: Option<[u16; 2]>,
}

impl Testimony {
    /// The program is changing the state.
    pub fn follow(&mut self, from: State, to: State) {
        if to == State::Reset || (from, to) == (State::SendQueueError, State::ReadyToSend) {
            *self = Self::default();
        }
        self.was_stopped |= to == State::Error && from != to;
    }
}

impl Work {
    pub fn description(&self) -> &Description {
        &self.fixed.adapter.description
    }

    /// Its own and its peer's TCP port. On iWARP, nothing else names a connection to both of its ends.
    pub fn stream_ports(&self) -> Option<[u16; 2]> {
        self.testimony.ports
    }

    /// What a region's or a window's key grants.
    pub fn grant(&self, key: u32) -> Option<Grant> {
        let window = || self.fixed.adapter.windows.grant(key, self.number).map(|(grant, ..)| grant);
        self.keys().region(key).or_else(window)
    }

    /// The buffers of the receive that the next message goes to.
    pub fn next_receive(&self) -> &[Sge] {
        self.fixed.receives.front().map_or(&[], |(_, sges)| sges)
    }

    /// The peer's request whose refusal failed the queue pair, if one did.
    pub fn refused_opcode(&self) -> Option<Opcode> {
        let Declined { refusal, message } = self.testimony.declined.get()?;
        let is_fatal =
            matches!(refusal.requester_status(), Status::RemoteAccess | Status::RemoteInvalidRequest);
        (is_fatal && self.state() == State::Error).then_some(message?.operation.opcode)
    }

    fn tell(&self, mishap: Mishap<'_>) {
        self.fixed.adapter.witness.get().inspect(|witness| witness.witness(self, mishap));
    }

    #[cold]
    pub(super) fn tell_failure(&self, mishap: Mishap<'_>) {
        if !self.testimony.has_failed.replace(true) {
            self.tell(mishap);
        }
    }

    pub(super) fn tell_flush(&self, id: u64, is_receive: bool) {
        self.tell_failure(Mishap::Flushed { id, is_receive, on_request: self.testimony.was_stopped });
    }

    pub(super) fn tell_recovery(&self) {
        if self.testimony.declined.take().is_some() {
            self.tell(Mishap::Recovered);
        }
    }

    pub(super) fn tell_drop(&self, declined: Declined) {
        if self.testimony.dropped.replace(Some(declined.refusal)) != Some(declined.refusal) {
            self.tell(Mishap::Dropped(declined));
        }
    }

    /// A check has found that `arrival` cannot be accepted.
    #[cold]
    #[inline(never)]
    pub(super) fn decline(&self, arrival: Arrival<'_>, refusal: Refusal) {
        let Arrival { operation, length, origin, qkey, .. } = arrival;
        self.remember(Declined { refusal, message: Some(Message { operation, length, origin, qkey }) });
    }

    /// What is known of the message that is being refused.
    pub(super) fn declined_for(&self, refusal: Refusal) -> Declined {
        self.testimony.declined.get().filter(|last| last.refusal == refusal).unwrap_or_else(|| {
            let declined = Declined { refusal, message: None };
            // On a connection that has worked, this is only a lost packet.
            if !(self.established && matches!(refusal, Refusal::Sequence { .. })) {
                self.remember(declined);
            }
            declined
        })
    }

    fn remember(&self, declined: Declined) {
        let last = self.testimony.declined.get().map(|last| last.refusal);
        let is_retried = |refusal: Refusal| {
            matches!(refusal.requester_status(), Status::RetryExceeded | Status::RnrRetryExceeded)
        };
        // The requester may not have heard yet of the refusal that broke the queue pair.
        if self.state() == State::Error && !last.is_none_or(is_retried) {
            return;
        }
        self.testimony.declined.set(Some(declined));
        if last != Some(declined.refusal) {
            self.tell(Mishap::Declined(declined));
        }
    }
}
