//! What happens to a device's objects apart from their requests.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ghostnic_cm::{self as cm, Manager};
use ghostnic_host::lock::Lock;
use ghostnic_verbs::{self as verbs, Context};

use crate::connecting::Channel;
use crate::queue_pair::Core;
use crate::wait::{self, Wait, Watch};
use crate::{Device, Result};

/// Names a queue pair, completion queue or shared receive queue in events. A process never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub(crate) u64);

impl ObjectId {
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What an [`Event`] tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// A connection that a [`Handshake`](crate::Handshake) made has ended: either side disconnected, or the peer
    /// died. Taking the event has flushed the queue pair.
    Disconnected,
    /// A completion queue was too small, and takes no more completions.
    Overrun,
    /// A queue pair has failed, and no completion says why.
    QueuePairFatal,
    /// The peer sent a request that the queue pair does not serve, which has failed it. On iWARP its sender can get
    /// this too, as with [`AccessViolation`](Self::AccessViolation).
    InvalidRequest,
    /// The peer used a wrong key, range or right, which has failed the queue pair. On iWARP, where a write completes
    /// before it is checked, its sender gets this too. [`QueuePair::refused`](crate::QueuePair::refused) tells the two apart.
    AccessViolation,
    /// A message reached a queue pair that is not yet ready to send.
    CommunicationEstablished,
    /// The requests from before [`QueuePair::pause`](crate::QueuePair::pause) have finished.
    SendQueueDrained,
    /// A shared receive queue fell below its [limit](crate::SharedReceiveQueue::set_limit).
    SharedQueueLimit,
    /// A failed queue pair will take no more from its shared receive queue.
    LastReceiveReached,
    /// The port has become active.
    PortActive,
    /// The port has gone down.
    PortDown,
    /// The port's addresses or its subnet manager have changed.
    PortChanged,
    /// The device has failed.
    DeviceFatal,
}

impl EventKind {
    /// By the numbers of `ibv_event_type`. The others concern what this crate does not offer.
    fn of(kind: verbs::EventKind) -> Option<Self> {
        Some(match kind as u32 {
            0 => Self::Overrun,
            1 => Self::QueuePairFatal,
            2 => Self::InvalidRequest,
            3 => Self::AccessViolation,
            4 => Self::CommunicationEstablished,
            5 => Self::SendQueueDrained,
            8 => Self::DeviceFatal,
            9 => Self::PortActive,
            10 => Self::PortDown,
            11..=13 | 17 | 18 => Self::PortChanged,
            15 => Self::SharedQueueLimit,
            16 => Self::LastReceiveReached,
            _ => return None,
        })
    }
}

/// An asynchronous event. It needs no acknowledgement, and dropping an object discards those that wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// To what, unless it was to the port or the device.
    pub object: Option<ObjectId>,
}

/// A device's events, with those of its connections.
pub(crate) struct Events {
    pub connections: Channel,
    connected: Lock<HashMap<ObjectId, Weak<Core>>>,
    either: OwnedFd,
    watch: Watch,
}

impl Events {
    pub fn new(context: &Context, manager: &Manager) -> Result<Self> {
        let connections = Channel::new(manager)?;
        wait::never_block(context)?;
        let either = wait::any_of(&[context.as_fd(), connections.as_fd()])?;
        Ok(Self { connections, connected: Lock::default(), either, watch: Watch::default() })
    }

    pub fn follow(&self, pair: &Arc<Core>) {
        self.connected.lock().insert(pair.id, Arc::downgrade(pair));
    }

    pub fn forget(&self, pair: ObjectId) {
        self.connected.lock().remove(&pair);
    }

    fn next_disconnection(&self) -> Option<Event> {
        let endings = std::iter::from_fn(|| self.connections.next());
        endings.filter(|event| event.kind == cm::EventKind::Disconnected).find_map(|event| {
            let pair = self.connected.lock().remove(&ObjectId(event.tag))?.upgrade()?;
            // The event is the news, whatever state the queue pair is in.
            let _ = pair.disconnect();
            Some(Event { kind: EventKind::Disconnected, object: Some(pair.id) })
        })
    }
}

impl Device {
    /// The next event, if one waits.
    pub fn poll_event(&self) -> Option<Event> {
        let context = self.context().ok()?;
        while wait::clear(context) {
            if let Some(event) = context.event_after_read()
                && let Some(kind) = EventKind::of(event.kind)
            {
                // The tag of a port's event is the port's number.
                let is_of_port =
                    matches!(kind, EventKind::PortActive | EventKind::PortDown | EventKind::PortChanged);
                return Some(Event {
                    kind,
                    object: (event.tag != 0 && !is_of_port).then_some(ObjectId(event.tag)),
                });
            }
        }
        self.0.events.next_disconnection()
    }

    /// Waits for the next event.
    pub fn wait_event(&self) -> Result<Event> {
        wait::block(self.next_event(Wait::FOR_EVER))
    }

    /// Waits for the next event, or fails with [`TimedOut`](crate::ErrorKind::TimedOut).
    pub fn wait_event_timeout(&self, timeout: Duration) -> Result<Event> {
        wait::block(self.next_event(Wait::at_most(Some(timeout))))
    }

    pub(crate) async fn next_event(&self, wait: Wait) -> Result<Event> {
        self.check_own()?;
        wait.until(self.as_fd(), &self.0.events.watch, || Ok(self.poll_event())).await
    }
}

/// The descriptor is readable when [`Device::poll_event`] may have an event.
impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.events.either.as_fd()
    }
}
