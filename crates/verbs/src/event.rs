//! Asynchronous events, and the acknowledgements that every kind of event needs.

use std::sync::Arc;

use ghostnic_host::events::{EventQueue, Ledger};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum EventKind {
    /// A completion queue overran. Its tag is that queue's.
    CompletionQueueError = 0,
    QueuePairFatal = 1,
    InvalidRequest = 2,
    AccessViolation = 3,
    /// The first message reached a queue pair that is still in RTR.
    CommunicationEstablished = 4,
    SendQueueDrained = 5,
    PathMigrated = 6,
    DeviceFatal = 8,
    /// The tag of a port's events is its number.
    PortActive = 9,
    PortError = 10,
    /// A shared receive queue fell below its limit. Its tag is that queue's.
    SharedQueueLimit = 15,
    /// A queue pair in the error state will take no more from its shared receive queue.
    LastReceiveReached = 16,
}

impl EventKind {
    pub fn from_code(code: u32) -> Option<Self> {
        use EventKind::*;
        [
            CompletionQueueError,
            QueuePairFatal,
            InvalidRequest,
            AccessViolation,
            CommunicationEstablished,
            SendQueueDrained,
            PathMigrated,
            DeviceFatal,
            PortActive,
            PortError,
            SharedQueueLimit,
            LastReceiveReached,
        ]
        .into_iter()
        .find(|&each| each as u32 == code)
    }
}

/// An event, to be acknowledged on the object that has the tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    pub kind: EventKind,
    pub tag: u64,
}

/// A queue of events of kind `K`, each with the tag of its object.
pub(crate) type Events<K> = EventQueue<(K, u64)>;

/// An object's events in one queue.
pub(crate) struct EventSource<K> {
    queue: Arc<Events<K>>,
    tag: u64,
    ledger: Arc<Ledger>,
}

impl<K> EventSource<K> {
    pub fn new(queue: Arc<Events<K>>, tag: u64) -> Self {
        Self { queue, tag, ledger: Arc::default() }
    }

    pub fn raise(&self, kind: K) {
        self.queue.push((kind, self.tag), &self.ledger);
    }

    pub fn acknowledge(&self, events: u32) {
        // Once the count drops, another thread may free the object that holds `self`.
        self.ledger.clone().acknowledge(events);
    }

    /// Drops the events that the program has not taken yet.
    pub fn withdraw(&self) {
        self.queue.withdraw(&self.ledger);
    }

    /// Withdraws, then waits until the program has acknowledged what it took.
    pub fn settle(&self) {
        self.withdraw();
        self.ledger.settle();
    }
}
