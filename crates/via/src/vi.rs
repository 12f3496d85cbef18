//! A virtual interface: its queues, its state and the end of its connection.

use crate::attributes::{Level, Limits, ViAttributes};
use crate::channel::Channel;
use crate::codes::{ErrorCode, Failure, Flaw, Operation, Result, State};
use crate::connecting::Attempt;
use crate::descriptor::{Descriptor, Outcome};
use crate::handles::Key;
use crate::nic::Resources;
use crate::notices::Subject;
use crate::packet::End;
use crate::queues::{Finished, Side, WorkQueue};
use crate::receiving::Receiver;
use crate::sender::Sender;

/// What a VI has while it is connected, or is about to be.
pub struct Connection {
    pub channel: Channel,
    pub sender: Sender,
    pub receiver: Receiver,
}

/// All of a VI but its connection.
pub struct Queues {
    pub key: Key,
    pub end: End,
    pub attributes: ViAttributes,
    pub sends: WorkQueue,
    pub receives: WorkQueue,
}

pub struct Vi {
    pub queues: Queues,
    pub state: State,
    pub connection: Option<Box<Connection>>,
    pub attempt: Option<Attempt>,
    /// How the last request to a peer ended, until the program has asked.
    pub peer_outcome: Option<Result<ViAttributes>>,
}

impl Queues {
    #[inline(always)]
    pub fn side(&mut self, side: Side) -> &mut WorkQueue {
        match side {
            Side::Send => &mut self.sends,
            Side::Receive => &mut self.receives,
        }
    }

    #[inline]
    pub fn is_reliable(&self) -> bool {
        self.attributes.level != Level::Unreliable
    }

    /// Completes the oldest unfinished descriptor.
    #[inline(always)]
    pub fn complete(&mut self, side: Side, outcome: Outcome, nic: &mut Resources) {
        let (vi, memory) = (self.key, nic.memory.view(self.attributes.tag));
        let queue = self.side(side);
        let Some(descriptor) = queue.unfinished.pop_front() else { return };
        let (address, is_written) = (descriptor.address, descriptor.complete(memory, outcome));
        if !is_written {
            nic.notices.report(ErrorCode::CompletionProtection, Subject::Descriptor { vi, address });
        }
        let has_failed = outcome.flaw.is_some() || !is_written;
        queue.finished.push(Finished { address, has_failed }, &mut nic.notices);
        if let Some(key) = queue.completion_queue
            && let Ok(completions) = nic.completion_queues.get_mut(key)
        {
            completions.announce(key, (vi, side), &mut nic.notices);
        }
    }

    /// Fails the oldest unfinished descriptor, and tells whether there was one.
    #[cold]
    pub fn fail(&mut self, side: Side, flaw: Flaw, nic: &mut Resources) -> bool {
        let Some(&descriptor) = self.side(side).unfinished.front() else { return false };
        let operation = match side {
            Side::Send => descriptor.operation(nic.memory.view(self.attributes.tag)),
            Side::Receive => Operation::Receive,
        };
        self.complete(side, Outcome::failed(operation, flaw), nic);
        true
    }

    fn flush(&mut self, nic: &mut Resources) {
        for side in [Side::Send, Side::Receive] {
            while self.fail(side, Flaw::Flushed, nic) {}
        }
    }
}

impl Vi {
    pub fn new(queues: Queues) -> Self {
        Self { queues, state: State::Idle, connection: None, attempt: None, peer_outcome: None }
    }

    /// A VI that has refused a transfer has failed, though it is still telling its peer.
    pub fn visible_state(&self) -> State {
        let is_closing = self.connection.as_ref().is_some_and(|connection| connection.sender.is_closing());
        if is_closing && self.state == State::Connected { State::Error } else { self.state }
    }

    #[inline(always)]
    pub fn post(&mut self, side: Side, descriptor: Descriptor, nic: &mut Resources) -> Result<()> {
        let subject = Subject::Descriptor { vi: self.queues.key, address: descriptor.address };
        if self.queues.side(side).len() >= Limits::DESCRIPTORS_PER_QUEUE {
            nic.notices.report(ErrorCode::Overrun, subject);
            return Err(Failure::Resource);
        }
        if !descriptor.take_over(nic.memory.view(self.queues.attributes.tag)) {
            nic.notices.report(ErrorCode::PostDescriptor, subject);
            return Err(Failure::InvalidParameter);
        }
        self.queues.side(side).unfinished.push_back(descriptor);
        match (side, self.state) {
            (Side::Send, State::Connected) => self.with_connection(
                nic,
                #[inline(always)]
                |connection, queues, nic| {
                    if connection.post_at_once(descriptor, queues, nic).is_none() {
                        connection.post_all(queues, nic);
                    }
                },
            ),
            (Side::Send, _) | (_, State::Error) => drop(self.queues.fail(side, Flaw::Flushed, nic)),
            (Side::Receive, _) => {}
        }
        Ok(())
    }

    /// A channel that fails is left for the NIC, which first learns why.
    #[inline(always)]
    pub fn with_connection(
        &mut self,
        nic: &mut Resources,
        work: impl FnOnce(&mut Connection, &mut Queues, &mut Resources),
    ) {
        if let Some(connection) = &mut self.connection {
            work(connection, &mut self.queues, nic);
            if connection.channel.failure.is_some() {
                nic.note_failure(self.queues.key);
            }
        }
    }

    /// Enters the error state. A VI that is still connecting does so once it has connected.
    pub fn lose_connection(&mut self, nic: &mut Resources) {
        if self.state != State::Connected {
            return;
        }
        // The queue pair goes first, so that nothing uses a descriptor's memory once it is done.
        if let Some(flaw) = self.connection.take().and_then(|connection| connection.channel.failure) {
            self.queues.fail(Side::Send, flaw, nic);
        }
        self.state = State::Error;
        self.queues.flush(nic);
        nic.notices.report(ErrorCode::ConnectionLost, Subject::Vi(self.queues.key));
    }

    pub fn disconnect(&mut self, nic: &mut Resources) {
        (self.connection, self.attempt, self.peer_outcome) = (None, None, None);
        self.state = State::Idle;
        self.queues.flush(nic);
        nic.notices.has_news = true;
    }

    /// While it is not idle, only its rights can change.
    pub fn set_attributes(&mut self, new: ViAttributes, nic: &mut Resources) -> Result<()> {
        let old = self.queues.attributes;
        if self.state != State::Idle && new != (ViAttributes { rights: new.rights, ..old }) {
            return Err(Failure::InvalidState);
        }
        nic.check(&new)?;
        if let Some(connection) = &self.connection {
            connection.channel.pair.set_access(new.rights.access())?;
        }
        nic.memory.retag(old.tag, new.tag);
        self.queues.attributes = new;
        Ok(())
    }
}
