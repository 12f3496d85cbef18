//! Ids: their making, their move to another channel, and their end.

use std::collections::VecDeque;
use std::sync::Arc;

use ghostnic_host::events::Ledger;
use ghostnic_proto::connection::Connection;
use ghostnic_verbs::management::{Lease, PortSpace, service_id};
use ghostnic_wire::cm::Request;

use crate::addressing::Settings;
use crate::event::{Queue, Report};
use crate::manager::Table;
use crate::multicast::Membership;
use crate::streams::Streamed;
use crate::{Channel, Detail, Ece, Error, EventKind, Manager, Result, Route};

pub(crate) type Key = u64;

/// The type of an id's queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Service {
    Reliable = 2,
    Unreliable = 3,
    Datagram = 4,
    /// The two ends of XRC.
    ExtendedSend = 9,
    ExtendedReceive = 10,
}

impl Service {
    pub fn from_code(code: u32) -> Option<Self> {
        use Service::*;
        [Reliable, Unreliable, Datagram, ExtendedSend, ExtendedReceive]
            .into_iter()
            .find(|&each| each as u32 == code)
    }

    /// The service of an id in `space`. Only InfiniBand's own space heeds a wish.
    pub fn of(space: PortSpace, wish: Option<Self>) -> Self {
        match space {
            PortSpace::Tcp => Self::Reliable,
            PortSpace::Udp | PortSpace::IpOverInfiniBand => Self::Datagram,
            PortSpace::InfiniBand => wish.unwrap_or(Self::Reliable),
        }
    }

    /// How a request names it.
    pub(crate) fn transport(self) -> (u8, u8) {
        match self {
            Self::Unreliable => Request::UNRELIABLE,
            Self::ExtendedSend | Self::ExtendedReceive => Request::EXTENDED_RELIABLE,
            Self::Reliable | Self::Datagram => Request::RELIABLE,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Idle,
    Bound,
    AddressResolved,
    RouteResolved,
    Listening {
        backlog: usize,
    },
    /// Asked for by a peer and not accepted yet. As in Linux, it gets no events.
    Requested,
    /// From the connect or the accept on.
    Connecting,
    /// The only event that can follow is the end of the time-wait.
    Disconnected,
}

/// What the manager knows of an id.
pub(crate) struct Entry {
    pub key: Key,
    pub tag: u64,
    pub space: PortSpace,
    pub service: Service,
    pub stage: Stage,
    pub settings: Settings,
    pub lease: Option<Lease>,
    pub route: Route,
    pub call: Option<u32>,
    /// On iWARP, in place of a call.
    pub stream: Option<Streamed>,
    /// The first sequence number that we expect.
    pub psn: u32,
    pub local_ece: Ece,
    pub remote_ece: Ece,
    pub memberships: Vec<Membership>,
    pub queue: Arc<Queue>,
    pub reports: VecDeque<Report>,
    /// How many of the reports are connection requests.
    pub waiting_requests: usize,
    pub ledger: Arc<Ledger>,
}

impl Entry {
    pub fn report(&mut self, report: Report) {
        self.waiting_requests += usize::from(report.newcomer.is_some());
        self.reports.push_back(report);
        self.queue.push(self.key, &self.ledger);
    }

    /// Takes the reports off the channel, and leaves them in the entry.
    fn unqueue(&self) {
        self.queue.withdraw(&self.ledger);
    }

    /// Queues the reports that `keep` allows on `queue`, which becomes the id's.
    pub fn requeue(&mut self, queue: Arc<Queue>, keep: impl Fn(&Report) -> bool) {
        self.unqueue();
        self.reports.retain(keep);
        self.reports.iter().for_each(|_| queue.push(self.key, &self.ledger));
        self.queue = queue;
    }

    fn newcomers(&self) -> Vec<Key> {
        self.reports.iter().filter_map(|report| report.newcomer).collect()
    }
}

impl Table {
    pub fn entry(&mut self, key: Key) -> Result<&mut Entry> {
        self.entries.get_mut(&key).map(Box::as_mut).ok_or(Error::Closed)
    }

    pub fn add(&mut self, queue: Arc<Queue>, space: PortSpace, service: Service, tag: u64) -> &mut Entry {
        self.last_key += 1;
        self.entries.entry(self.last_key).or_insert(Box::new(Entry {
            key: self.last_key,
            tag,
            space,
            service,
            stage: Stage::Idle,
            settings: Settings::default(),
            lease: None,
            route: Route::default(),
            call: None,
            stream: None,
            psn: self.random.u32(..=ghostnic_wire::LOW_24),
            local_ece: Ece::default(),
            remote_ece: Ece::default(),
            memberships: Vec::new(),
            queue,
            reports: VecDeque::new(),
            waiting_requests: 0,
            ledger: Arc::default(),
        }))
    }

    /// Ends an id's connection, frees its port, and refuses the requests that its program never took.
    pub fn close(&mut self, key: Key) {
        let Some(entry) = self.entries.remove(&key) else { return };
        entry.unqueue();
        let newcomers = entry.newcomers();
        if let Some(lease) = entry.lease {
            let service = service_id(entry.space, lease.binding.address.port());
            if let Some(servers) = self.servers.get_mut(&service) {
                servers.retain(|&server| server != key);
                if servers.is_empty() {
                    self.servers.remove(&service);
                }
            }
            self.link.release(lease);
        }
        newcomers.into_iter().for_each(|newcomer| self.close(newcomer));
        if let Some(call) = entry.call {
            self.drive(call, Connection::close);
        }
    }
}

/// The connection manager's socket. Dropping it closes it, and does not wait for acknowledgements.
pub struct Id {
    pub(crate) manager: Manager,
    pub(crate) key: Key,
    pub(crate) service: Service,
    ledger: Arc<Ledger>,
}

impl Channel {
    /// `tag` comes back in the id's events.
    pub fn create_id(&self, space: PortSpace, service: Service, tag: u64) -> Id {
        let mut table = self.manager.table();
        let entry = table.add(self.queue.clone(), space, service, tag);
        Id::new(self.manager.clone(), entry.key, entry)
    }
}

impl Id {
    pub(crate) fn new(manager: Manager, key: Key, entry: &Entry) -> Self {
        Self { manager, key, service: entry.service, ledger: entry.ledger.clone() }
    }

    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Entry) -> Result<T>) -> Result<T> {
        action(self.manager.table().entry(self.key)?)
    }

    pub fn service(&self) -> Service {
        self.service
    }

    pub fn set_tag(&self, tag: u64) -> Result<()> {
        self.manager.table().entry(self.key)?.tag = tag;
        Ok(())
    }

    /// Queues an event that the program, or the layer above, has made itself.
    pub fn post_event(&self, kind: EventKind, status: i32, detail: Detail) -> Result<()> {
        self.manager.table().entry(self.key)?.report(Report::new(kind, status, detail));
        Ok(())
    }

    /// Waits until the events that were taken have been acknowledged. Then moves the id, with its waiting events,
    /// to another channel.
    pub fn migrate(&self, channel: &Channel) -> Result<()> {
        if !self.manager.is_inherited() {
            self.ledger.settle();
        }
        let mut table = self.manager.table();
        for key in table.entry(self.key)?.newcomers().into_iter().chain([self.key]) {
            table.entry(key)?.requeue(channel.queue.clone(), |_| true);
        }
        Ok(())
    }

    /// Closes the id, and waits until every event that was taken has been acknowledged.
    pub fn retire(&self) {
        if !self.manager.is_inherited() {
            self.manager.table().close(self.key);
            self.ledger.settle();
        }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        if !self.manager.is_inherited() {
            self.manager.table().close(self.key);
        }
    }
}
