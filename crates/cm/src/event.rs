//! Events, the channels that they come through, and their acknowledgement.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use ghostnic_host::events::{EventQueue, Ledger};
use ghostnic_verbs::Path;

use crate::id::Key;
use crate::{Error, Id, Manager, Parameters, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum EventKind {
    AddressResolved = 0,
    AddressError = 1,
    RouteResolved = 2,
    ConnectRequest = 4,
    ConnectResponse = 5,
    ConnectError = 6,
    Unreachable = 7,
    Rejected = 8,
    Established = 9,
    Disconnected = 10,
    MulticastJoin = 12,
    MulticastError = 13,
    TimeWaitExit = 15,
    NameResolved = 16,
    User = 18,
}

/// Where to send datagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub path: Path,
    pub queue_pair: u32,
    pub qkey: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    None,
    /// What the peer said, with the limits on reads turned to our point of view.
    Peer(Parameters),
    Service {
        target: Target,
        private_data: Vec<u8>,
    },
    Group {
        target: Target,
        send_only: bool,
        tag: u64,
    },
    User(u64),
}

/// An event that the program has not taken yet.
pub(crate) struct Report {
    pub kind: EventKind,
    pub status: i32,
    pub detail: Detail,
    /// The new id of a connection request.
    pub newcomer: Option<Key>,
}

impl Report {
    pub fn new(kind: EventKind, status: i32, detail: Detail) -> Self {
        Self { kind, status, detail, newcomer: None }
    }

    pub fn plain(kind: EventKind) -> Self {
        Self::new(kind, 0, Detail::None)
    }
}

pub struct Event {
    pub kind: EventKind,
    /// Zero, a negated error number, or the peer's reason for a refusal.
    pub status: i32,
    pub detail: Detail,
    /// The tag of the id. For a connection request, that is the listener.
    pub tag: u64,
    /// The new id of a connection request. It has the listener's channel and tag.
    pub newcomer: Option<Id>,
    pub receipt: Receipt,
}

/// Dropping it acknowledges its event.
pub struct Receipt(Arc<Ledger>);

impl Drop for Receipt {
    fn drop(&mut self) {
        self.0.acknowledge(1);
    }
}

/// Has an id's key once for each of its reports.
pub(crate) type Queue = EventQueue<Key>;

/// Its descriptor is readable while events wait.
pub struct Channel {
    pub(crate) manager: Manager,
    pub(crate) queue: Arc<Queue>,
}

impl Manager {
    pub fn create_channel(&self) -> Result<Channel> {
        let queue = Queue::new().map_err(Error::system("make the descriptor for connection events"))?;
        Ok(Channel { manager: self.clone(), queue: Arc::new(queue) })
    }
}

impl Channel {
    /// Polls for a moment, before a read of the descriptor that would sleep.
    pub fn expect_event(&self) {
        self.queue.expect();
    }

    /// The next event, for a caller that has read 8 bytes from the descriptor. `None` means read again.
    pub fn event_after_read(&self) -> Option<Event> {
        let mut table = self.manager.table();
        let entry = table.entries.get_mut(&self.queue.after_read()?)?;
        let Report { kind, status, detail, newcomer } = entry.reports.pop_front()?;
        let (tag, receipt) = (entry.tag, Receipt(entry.ledger.clone()));
        entry.waiting_requests -= usize::from(newcomer.is_some());
        let newcomer = newcomer.map(|key| Id::new(self.manager.clone(), key, &table.entries[&key]));
        Some(Event { kind, status, detail, tag, newcomer, receipt })
    }

    /// Closes the ids that still use the channel, as closing the kernel's file does.
    pub fn close_ids(&self) {
        if !self.manager.is_inherited() {
            let mut table = self.manager.table();
            let ours = table.entries.iter().filter(|(_, entry)| Arc::ptr_eq(&entry.queue, &self.queue));
            ours.map(|(&key, _)| key).collect::<Vec<_>>().into_iter().for_each(|key| table.close(key));
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}
