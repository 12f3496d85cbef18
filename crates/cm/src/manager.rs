//! A device's connection manager. One lock guards all that it knows, and no queue pair is touched under it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use ghostnic_proto::connection::Connection;
use ghostnic_verbs::management::{Agent, Datagram, Management, Station};
use ghostnic_verbs::{Description, Device};
use ghostnic_wire::cm::Mad;

use crate::arrivals::EarlyRequest;
use crate::calls::Calls;
use crate::id::{Entry, Key};
use crate::{Error, Result};

pub(crate) struct Table {
    pub link: Arc<dyn Management>,
    pub description: Description,
    pub entries: HashMap<Key, Entry>,
    /// The ids that listen, or that the program has bound, by the id of their service.
    pub servers: HashMap<u64, Vec<Key>>,
    /// Oldest first.
    pub early: Vec<EarlyRequest>,
    pub calls: Calls,
    pub last_key: Key,
}

/// It does not hold the device, which the progress thread must never be the last to hold.
struct Hub(Mutex<Table>);

impl Hub {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Agent for Hub {
    fn handle_datagram(&self, from: Station, datagram: &Datagram) {
        if let Some(mad) = Mad::parse(datagram) {
            self.table().receive(from, &mad);
        }
    }

    fn handle_death(&self, station: Station) {
        let mut table = self.table();
        table.early.retain(|request| request.from != station);
        for call in table.calls.with_station(station) {
            table.drive(call, Connection::handle_death);
        }
    }

    fn handle_timeout(&self) {
        let (mut table, now) = (self.table(), Instant::now());
        while let Some(call) = table.calls.first_due(now) {
            table.drive(call, Connection::handle_timeout);
        }
        table.retry_early_requests();
        table.calls.alarm = None;
        table.set_alarm();
    }
}

/// Keeps its device open.
#[derive(Clone)]
pub struct Manager {
    hub: Arc<Hub>,
    device: Device,
}

impl Manager {
    /// A device has one at a time.
    pub fn new(device: &Device) -> Result<Self> {
        let link = device.management();
        let hub = Arc::new(Hub(Mutex::new(Table {
            link: link.clone(),
            description: device.description().clone(),
            entries: HashMap::new(),
            servers: HashMap::new(),
            early: Vec::new(),
            calls: Calls::new(),
            last_key: 0,
        })));
        if !link.install(Arc::<Hub>::downgrade(&hub)) {
            return Err(Error::SecondManager);
        }
        Ok(Self { hub, device: device.clone() })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn table(&self) -> MutexGuard<'_, Table> {
        self.hub.table()
    }

    pub(crate) fn description(&self) -> &Description {
        self.device.description()
    }

    /// In a forked child, ids and channels may be dropped, which leaves the parent's alone, but not used.
    pub(crate) fn is_inherited(&self) -> bool {
        self.device.is_inherited()
    }
}
