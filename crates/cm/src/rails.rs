//! Several devices behind one manager, as on a host with a card on each of several networks.
//!
//! Device K, from 1 on, has the addresses 127.K.0.0/16, and the first device has all others. A wildcard is bound on
//! every device. The messages about a connection travel by a device that it uses, so they do not depend
//! on any other.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Instant;

use ghostnic_host::interface::device_of;
use ghostnic_host::lock::Lock;
use ghostnic_verbs::management::{
    Agent, Binding, Datagram, Ends, Lease, Location, Management, PortSpace, Proposal, Station, Stream,
    StreamEvent,
};

/// How often a port of the system's choosing is tried, which may be taken on a later device.
const ATTEMPTS: usize = 100;

/// Which of so many devices has an address.
pub fn device_at(address: IpAddr, devices: usize) -> usize {
    Some(device_of(address).into()).filter(|&device| device < devices).unwrap_or_default()
}

/// A link's station as the manager knows it, with the device in the bits that links leave free.
fn via(device: usize, Station(far_end, way): Station) -> Station {
    Station(far_end, (device as u8) << 4 | way)
}

/// Hands on what one device's link reports.
struct Relay {
    device: usize,
    agent: Weak<dyn Agent>,
}

impl Agent for Relay {
    fn handle_datagram(&self, from: Station, datagram: &Datagram) {
        self.agent.upgrade().inspect(|agent| agent.handle_datagram(via(self.device, from), datagram));
    }

    fn handle_death(&self, station: Station) {
        self.agent.upgrade().inspect(|agent| agent.handle_death(via(self.device, station)));
    }

    fn handle_timeout(&self) {
        self.agent.upgrade().inspect(|agent| agent.handle_timeout());
    }

    fn handle_stream(&self, event: StreamEvent) {
        if let Some(agent) = self.agent.upgrade() {
            agent.handle_stream(event);
        }
    }
}

/// A wildcard's leases on the devices after the first.
type Copies = Vec<Lease>;

pub struct Rails {
    links: Vec<Arc<dyn Management>>,
    relays: Lock<Vec<Arc<Relay>>>,
    /// Of each id that is bound to a wildcard.
    copies: Lock<HashMap<(PortSpace, SocketAddr), Vec<Copies>>>,
}

impl Rails {
    pub fn new(links: Vec<Arc<dyn Management>>) -> Self {
        Self { links, relays: Lock::default(), copies: Lock::default() }
    }

    fn link_at(&self, address: SocketAddr) -> &dyn Management {
        &*self.links[device_at(address.ip(), self.links.len())]
    }

    /// Undoes [`via`].
    fn link_to(&self, Station(far_end, way): Station) -> (&dyn Management, Station) {
        (&*self.links[usize::from(way >> 4)], Station(far_end, way & 15))
    }

    fn release_copies(&self, copies: Copies) {
        self.links[1..].iter().zip(copies).for_each(|(link, lease)| link.release(lease));
    }

    fn bind_everywhere(&self, binding: Binding) -> io::Result<Lease> {
        let (lease, mut copies) = (self.links[0].bind(binding)?, Vec::new());
        let bind = |link: &Arc<dyn Management>| link.bind(lease.binding).map(|copy| copies.push(copy));
        if let Err(error) = self.links[1..].iter().try_for_each(bind) {
            self.release_copies(copies);
            self.links[0].release(lease);
            return Err(error);
        }
        self.copies.lock().entry(key(&lease)).or_default().push(copies);
        Ok(lease)
    }
}

fn key(lease: &Lease) -> (PortSpace, SocketAddr) {
    (lease.binding.space, lease.binding.address)
}

impl Management for Rails {
    fn install(&self, agent: Weak<dyn Agent>) -> bool {
        self.links.iter().enumerate().all(|(device, link)| {
            let relay = Arc::new(Relay { device, agent: agent.clone() });
            self.relays.lock().push(relay.clone());
            link.install(Arc::<Relay>::downgrade(&relay))
        })
    }

    fn locate(&self, address: SocketAddr) -> io::Result<Option<Location>> {
        self.link_at(address).locate(address)
    }

    fn locate_station(&self, station: Station) -> Option<Location> {
        let (link, station) = self.link_to(station);
        link.locate_station(station)
    }

    fn bind(&self, binding: Binding) -> io::Result<Lease> {
        if !binding.address.ip().is_unspecified() {
            return self.link_at(binding.address).bind(binding);
        }
        let attempts = if binding.address.port() == 0 { ATTEMPTS } else { 1 };
        (1..attempts).fold(self.bind_everywhere(binding), |outcome, _| {
            outcome.or_else(|_| self.bind_everywhere(binding))
        })
    }

    fn listen(&self, lease: &mut Lease) -> io::Result<()> {
        self.link_at(lease.binding.address).listen(lease)?;
        // No other id shares the binding, or the first device would have refused.
        let mut copies = self.copies.lock();
        let copies = copies.get_mut(&key(lease)).into_iter().flatten().flatten();
        self.links[1..].iter().zip(copies).try_for_each(|(link, copy)| {
            copy.binding = lease.binding;
            link.listen(copy)
        })
    }

    fn release(&self, lease: Lease) {
        let mut copies = self.copies.lock();
        if let Some(mut sets) = copies.remove(&key(&lease)) {
            self.release_copies(sets.pop().unwrap_or_default());
            copies.extend((!sets.is_empty()).then(|| (key(&lease), sets)));
        }
        self.link_at(lease.binding.address).release(lease);
    }

    fn open_stream(
        &self,
        ends: Ends,
        type_of_service: u8,
        proposal: Proposal,
    ) -> io::Result<Box<dyn Stream>> {
        self.link_at(ends.local).open_stream(ends, type_of_service, proposal)
    }

    fn find_listener(
        &self,
        space: PortSpace,
        source: IpAddr,
        address: SocketAddr,
    ) -> io::Result<Option<Station>> {
        // On the local link only the listener's device knows its ports. On a wire only the source's can send.
        let is_local = self.link_at(address).locate((source, 0).into())?.is_some();
        let device = device_at(if is_local { address.ip() } else { source }, self.links.len());
        Ok(self.links[device].find_listener(space, source, address)?.map(|station| via(device, station)))
    }

    fn send(&self, to: Station, datagram: &Datagram) -> io::Result<()> {
        let (link, to) = self.link_to(to);
        link.send(to, datagram)
    }

    fn brand(&self, station: Station, number: u32) -> u32 {
        let (link, station) = self.link_to(station);
        link.brand(station, number)
    }

    fn bequeath(&self, id: u32, to: Station, datagram: &dyn Fn() -> Option<Datagram>) {
        let (link, to) = self.link_to(to);
        link.bequeath(id, to, datagram);
    }

    fn wake_at(&self, time: Instant) {
        self.links[0].wake_at(time);
    }
}
