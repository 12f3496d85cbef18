//! A device's connection manager. One lock guards all that it knows, and only a link touches queue pairs under it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use foldhash::HashMap;
use ghostnic_proto::connection::Connection;
use ghostnic_verbs::management::{Agent, Datagram, Management, Station, StreamEvent};
use ghostnic_verbs::{Description, Device, Gid, Port};
use ghostnic_wire::cm::Mad;

use crate::arrivals::EarlyRequest;
use crate::calls::Calls;
use crate::id::{Entry, Key};
use crate::rails::Rails;
use crate::withdrawals::Withdrawals;
use crate::{Error, Result, Route};

pub(crate) struct Table {
    pub link: Arc<dyn Management>,
    /// Of the first device. The others differ only in their addresses.
    pub description: Description,
    /// Each device's.
    pub ports: Vec<Port>,
    pub entries: HashMap<Key, Box<Entry>>,
    /// The ids that listen, or that the program has bound, by the id of their service.
    pub servers: HashMap<u64, Vec<Key>>,
    /// Oldest first.
    pub early: Vec<EarlyRequest>,
    pub withdrawals: Withdrawals,
    pub calls: Calls,
    pub last_key: Key,
    pub random: fastrand::Rng,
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

    fn handle_stream(&self, event: StreamEvent) {
        self.table().follow_stream(event);
    }
}

/// Keeps its devices open.
#[derive(Clone)]
pub struct Manager {
    hub: Arc<Hub>,
    devices: Arc<[Device]>,
}

impl Manager {
    /// A device has one at a time.
    pub fn new(device: &Device) -> Result<Self> {
        Self::spanning(device, &[])
    }

    /// One manager for several devices, each of which has addresses of its own.
    pub fn spanning(device: &Device, others: &[Device]) -> Result<Self> {
        let devices: Arc<[Device]> = [device].into_iter().chain(others).cloned().collect();
        let link: Arc<dyn Management> = match others {
            [] => device.management(),
            _ => Arc::new(Rails::new(devices.iter().map(Device::management).collect())),
        };
        let hub = Arc::new(Hub(Mutex::new(Table {
            link: link.clone(),
            description: device.description().clone(),
            ports: devices.iter().map(|device| device.description().port.clone()).collect(),
            entries: HashMap::default(),
            servers: HashMap::default(),
            early: Vec::new(),
            withdrawals: Withdrawals::default(),
            calls: Calls::new(),
            last_key: 0,
            random: fastrand::Rng::with_seed(ghostnic_host::random()),
        })));
        if !link.install(Arc::<Hub>::downgrade(&hub)) {
            return Err(Error::SecondManager);
        }
        Ok(Self { hub, devices })
    }

    /// The first device.
    pub fn device(&self) -> &Device {
        &self.devices[0]
    }

    /// The place among the devices of the one that a route is tied to, or else of the first.
    pub fn device_of(&self, route: &Route) -> usize {
        let source = route.path.map(|path| Gid(path.source_gid));
        let has_it =
            |device: &Device| source.is_some_and(|gid| device.description().port.gids.contains(&gid));
        self.devices.iter().position(has_it).unwrap_or_default()
    }

    pub(crate) fn description_of(&self, route: &Route) -> &Description {
        self.devices[self.device_of(route)].description()
    }

    pub(crate) fn table(&self) -> MutexGuard<'_, Table> {
        self.hub.table()
    }

    pub(crate) fn description(&self) -> &Description {
        self.device().description()
    }

    /// In a forked child, ids and channels may be dropped, which leaves the parent's alone, but not used.
    pub(crate) fn is_inherited(&self) -> bool {
        self.device().is_inherited()
    }
}
