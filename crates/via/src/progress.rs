//! Takes the device's completions and events to their VIs.

use std::collections::HashMap;

use ghostnic::{Completion, Event, EventKind, Operation, Status};

use crate::channel::Channel;
use crate::codes::{ErrorCode, Flaw};
use crate::handles::Key;
use crate::nic::Nic;
use crate::notices::Subject;
use crate::vi::Connection;

/// A peer that floods us must not keep a call from returning.
const MOST_BATCHES: usize = 64;

#[cold]
fn take_failure(channel: &mut Channel, completion: &Completion) {
    let flaw = match completion.status() {
        _ if completion.operation() == Operation::Receive => Flaw::Flushed,
        Status::Flushed => Flaw::Flushed,
        Status::LocalProtection => Flaw::Protection,
        Status::RemoteAccess | Status::RemoteInvalidRequest => Flaw::RemoteProtection,
        _ => Flaw::Transport,
    };
    // A flushed receive may have come first, and says less.
    channel.failure.take_if(|first| *first == Flaw::Flushed);
    channel.fail(flaw);
}

impl Nic {
    pub const BATCH: usize = 32;

    /// Tells whether it has taken all that there was.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let is_drained = self.take_completions();
        self.end_failed_connections();
        is_drained
    }

    #[inline(always)]
    pub fn end_failed_connections(&mut self) {
        if !self.resources.failed.is_empty() {
            self.take_events();
        }
    }

    /// Posting a buffer again waits until here, where it delays no reply.
    #[inline(never)]
    pub fn return_buffers(&mut self) {
        for (vi, pair, buffer) in self.spent.drain(..) {
            let connection = self.vis.get(vi).ok().and_then(|vi| vi.connection.as_ref());
            if let Some(connection) = connection.filter(|connection| connection.channel.pair.id() == pair) {
                connection.channel.receive_into(buffer);
            }
        }
    }

    #[inline(always)]
    fn take_completions(&mut self) -> bool {
        for _ in 0..MOST_BATCHES {
            if !self.spent.is_empty() {
                self.return_buffers();
            }
            let count = self.resources.queue.poll_many(&mut self.batch, Self::BATCH);
            if count != 0 {
                self.take_batch();
            }
            if count < Self::BATCH {
                return true;
            }
        }
        false
    }

    #[inline(never)]
    fn take_batch(&mut self) {
        let Self { batch, vis, resources, spent, .. } = self;
        for completion in batch.iter_mut() {
            let key = Key(completion.id() as u32);
            let Ok(vi) = vis.get_mut(key) else { continue };
            vi.with_connection(
                resources,
                #[inline(always)]
                |connection, queues, resources| {
                    if completion.status() != Status::Success {
                        take_failure(&mut connection.channel, completion);
                    } else if let Some(buffer) = completion.take_buffer() {
                        connection.receive(&buffer, queues, resources);
                        spent.push((key, connection.channel.pair.id(), buffer));
                    } else {
                        connection.channel.finished += 1;
                    }
                    connection.advance(queues, resources);
                },
            );
        }
        batch.clear();
    }

    /// Also ends the connections that have failed, once it is known why, and what they had received is placed.
    #[cold]
    pub fn take_events(&mut self) {
        loop {
            let failed = std::mem::take(&mut self.resources.failed);
            for connection in failed.iter().filter_map(|&key| self.vis.get(key).ok()?.connection.as_ref()) {
                // This waits for whoever is failing the queue pair, so that its event and completions are there.
                connection.channel.pair.state();
            }
            let events: Vec<_> = std::iter::from_fn(|| self.resources.device.poll_event()).collect();
            self.take_completions();
            self.apply_events(events);
            for key in failed {
                if let Ok((vi, resources)) = self.vi(key)
                    && vi.connection.as_ref().is_some_and(|connection| connection.channel.failure.is_some())
                {
                    vi.lose_connection(resources);
                }
            }
            if self.resources.failed.is_empty() {
                return;
            }
        }
    }

    fn apply_events(&mut self, events: Vec<Event>) {
        let resources = &mut self.resources;
        // For each queue pair that has failed, whether a refusal did it.
        let mut endings = HashMap::<_, bool>::new();
        for Event { kind, object, .. } in events {
            match kind {
                EventKind::DeviceFatal | EventKind::Overrun => {
                    resources.notices.report(ErrorCode::Catastrophic, Subject::Nic);
                    self.vis.iter_mut().for_each(|vi| vi.lose_connection(resources));
                }
                EventKind::AccessViolation | EventKind::InvalidRequest => drop(endings.insert(object, true)),
                EventKind::Disconnected | EventKind::QueuePairFatal => _ = endings.entry(object).or_default(),
                _ => {}
            }
        }
        if endings.is_empty() {
            return;
        }
        for vi in self.vis.iter_mut() {
            vi.with_connection(resources, |connection, queues, resources| {
                let Connection { channel, sender, .. } = connection;
                let Some(&is_refusal) = endings.get(&Some(channel.pair.id())) else { return };
                match channel.pair.refused().filter(|_| is_refusal) {
                    Some(Operation::Write) => {
                        resources.notices.report(ErrorCode::WriteProtection, Subject::Vi(queues.key))
                    }
                    Some(Operation::Read) => {
                        resources.notices.report(ErrorCode::ReadProtection, Subject::Vi(queues.key))
                    }
                    // On iWARP, the side whose write was refused gets the event too.
                    None if is_refusal && sender.has_unconfirmed_write() => {
                        channel.failure = Some(Flaw::RemoteProtection)
                    }
                    _ => {}
                }
                channel.fail(Flaw::Flushed);
            });
        }
    }
}
