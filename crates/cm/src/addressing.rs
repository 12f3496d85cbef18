//! Binding, listening, and the resolution of addresses and routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ghostnic_verbs::management::{Binding, Location, service_id};
use ghostnic_verbs::{Gid, GlobalRoute, Path, Port};
use ghostnic_wire::cm::PathRecord;

use crate::event::Report;
use crate::id::{Entry, Key, Stage};
use crate::manager::Table;
use crate::rails::device_at;
use crate::{Detail, Error, EventKind, Id, Result};

/// Linux's limit, which also stands in for a backlog of zero or less.
const MOST_BACKLOG: usize = 1024;
/// Linux's default for IP packets.
const HOP_LIMIT: u8 = 64;

/// What is known so far of an id's two ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub source: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
    /// Present once the id is tied to the device, which a wildcard address does not do.
    /// Until `is_resolved`, only its ends and its P_Key count.
    pub path: Option<PathRecord>,
    pub is_resolved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    TypeOfService(u8),
    ReuseAddress(bool),
    /// Whether a wildcard leaves the other version of IP alone.
    OneFamily(bool),
    AckTimeout(u8),
    /// Takes the place of resolving the route.
    Path(PathRecord),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    type_of_service: u8,
    reusable: bool,
    one_family: Option<bool>,
    pub ack_timeout: Option<u8>,
}

/// The attributes of an address handle or a queue pair for a path.
pub(crate) fn to_path(record: &PathRecord, port: &Port) -> Path {
    let source_index = port.gids.iter().position(|gid| gid.0 == record.source_gid).unwrap_or_default();
    Path {
        lid: record.destination_lid,
        service_level: record.service_level,
        source_path_bits: 0,
        static_rate: record.rate,
        port: Port::NUMBER,
        global: (record.is_global() || port.protocol.is_ethernet()).then_some(GlobalRoute {
            destination: Gid(record.destination_gid),
            flow_label: record.flow_label,
            source_index: source_index as u8,
            hop_limit: record.hop_limit,
            traffic_class: record.traffic_class,
        }),
    }
}

/// The wildcard and the loopback address of the same family.
fn wildcard_and_loopback(like: SocketAddr) -> (IpAddr, IpAddr) {
    match like {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into()),
    }
}

impl Entry {
    /// The source, the destination and the path of an id that is ready to connect.
    pub fn resolved_route(&self) -> Result<(SocketAddr, SocketAddr, PathRecord)> {
        match (self.stage, self.route) {
            (
                Stage::RouteResolved,
                Route { source: Some(source), destination: Some(destination), path: Some(path), .. },
            ) => Ok((source, destination, path)),
            _ => Err(Error::WrongStage("resolved to a route, and not yet connected")),
        }
    }

    fn set_route(&mut self, path: PathRecord) -> Result<()> {
        if self.stage != Stage::AddressResolved {
            return Err(Error::WrongStage("resolved to an address, and not yet to a route"));
        }
        (self.stage, self.route.path, self.route.is_resolved) = (Stage::RouteResolved, Some(path), true);
        self.report(Report::plain(EventKind::RouteResolved));
        Ok(())
    }
}

impl Table {
    fn locate(&self, address: SocketAddr) -> Result<Option<Location>> {
        self.link.locate(address).map_err(Error::system("look an address up"))
    }

    /// Where a peer's address is, if the link reaches it.
    fn reach(&self, address: SocketAddr) -> Result<Option<Location>> {
        let ours = self.locate(address)?;
        let (None, Some(interface)) = (ours, &self.description.port.interface) else { return Ok(ours) };
        let is_reached = interface.reaches(address.ip()).map_err(Error::system("look a route up"))?;
        Ok(is_reached.then(|| Location { lid: 0, gid: interface.carrier(address.ip()).into() }))
    }

    /// The address from which an id that is bound to a wildcard reaches `destination`.
    fn source_for(&self, destination: SocketAddr, port: u16) -> Result<Option<SocketAddr>> {
        let (mut source, peer) = (destination, destination.ip());
        source.set_port(port);
        let device = device_at(peer, self.ports.len());
        if let Some(interface) = &self.ports[device].interface {
            let ours = interface.source_for(destination).map_err(Error::system("look a route up"))?;
            return Ok(ours.map(|ours| interface.socket_address(ours, port)));
        }
        let is_first_loopback = peer.is_loopback() && device == 0;
        if peer.is_multicast() || peer.is_unspecified() || is_first_loopback {
            source.set_ip(wildcard_and_loopback(source).1);
        }
        Ok(Some(source))
    }

    pub fn path_between(&self, source: Location, destination: Option<Location>) -> PathRecord {
        let port = &self.description.port;
        PathRecord {
            source_gid: source.gid.0,
            source_lid: source.lid,
            destination_gid: destination.map_or([0; 16], |location| location.gid.0),
            destination_lid: destination.map_or(0, |location| location.lid),
            pkey: port.pkeys[0],
            mtu: port.mtu as u8,
            rate: Port::RATE,
            hop_limit: if port.protocol.is_ethernet() { HOP_LIMIT } else { 0 },
            packet_lifetime: Port::PACKET_LIFETIME,
            ..PathRecord::default()
        }
    }

    fn bind(&mut self, key: Key, address: SocketAddr) -> Result<()> {
        let &mut Entry { stage, space, settings, .. } = self.entry(key)?;
        if stage != Stage::Idle {
            return Err(Error::WrongStage("unbound"));
        }
        let mut path = None;
        if !address.ip().is_unspecified() {
            let is_private =
                self.description.port.interface.as_ref().is_some_and(|interface| interface.is_private);
            let foreign = if is_private { Error::NeedsInterface } else { Error::NotOurAddress };
            path = self.locate(address)?.map(|location| self.path_between(location, None));
            // Linux binds loopback to no device, like a wildcard. libfabric does that to find its interfaces.
            if path.is_none() && (is_private || !address.ip().is_loopback()) {
                return Err(foreign(address.ip()));
            }
        }
        let one_family = settings.one_family.unwrap_or(address.is_ipv4());
        let binding = Binding { space, address, reusable: settings.reusable, one_family };
        let lease = self.link.bind(binding).map_err(Error::system("bind the address"))?;
        let entry = self.entry(key)?;
        entry.route = Route { source: Some(lease.binding.address), path, ..Route::default() };
        (entry.stage, entry.lease) = (Stage::Bound, Some(lease));
        Ok(())
    }

    /// Lets requests for a bound id's port find it.
    fn enlist(&mut self, key: Key) -> Result<()> {
        let entry = self.entry(key)?;
        let service = service_id(entry.space, entry.route.source.map_or(0, |source| source.port()));
        let servers = self.servers.entry(service).or_default();
        if !servers.contains(&key) {
            servers.push(key);
        }
        Ok(())
    }

    /// The source and the destination without wildcards, and the path between them, if the link has one.
    fn resolve(&self, mut source: SocketAddr, mut destination: SocketAddr) -> Result<Option<Route>> {
        let is_group = destination.ip().is_multicast();
        if source.ip().is_unspecified() {
            let Some(ours) = self.source_for(destination, source.port())? else { return Ok(None) };
            source = ours;
        }
        if destination.ip().is_unspecified() {
            destination.set_ip(source.ip());
        }
        let Some(here) = self.locate(source)? else { return Ok(None) };
        let there = if is_group { Some(here) } else { self.reach(destination)? };
        Ok(there.map(|there| Route {
            source: Some(source),
            destination: Some(destination),
            path: Some(self.path_between(here, Some(there))),
            is_resolved: false,
        }))
    }
}

impl Id {
    pub fn route(&self) -> Result<Route> {
        self.with(|entry| Ok(entry.route))
    }

    /// The attributes of an address handle for the destination.
    pub fn path(&self) -> Result<Path> {
        let record = self.route()?.path.ok_or(Error::WrongStage("resolved to an address"))?;
        Ok(to_path(&record, &self.manager.description().port))
    }

    /// Port 0 stands for any unused port.
    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        self.manager.device().permit("rdma_bind_addr")?;
        let mut table = self.manager.table();
        table.bind(self.key, address)?;
        table.enlist(self.key)
    }

    /// Requests beyond `backlog` that the program has not taken are dropped, and their senders repeat them.
    /// On iWARP they are rejected.
    pub fn listen(&self, backlog: i32) -> Result<()> {
        self.manager.device().permit("rdma_listen")?;
        let table = &mut *self.manager.table();
        if table.entry(self.key)?.stage == Stage::Idle {
            table.bind(self.key, (Ipv4Addr::UNSPECIFIED, 0).into())?;
        }
        let link = table.link.clone();
        let entry = table.entry(self.key)?;
        let (Stage::Bound, Some(lease)) = (entry.stage, &mut entry.lease) else {
            return Err(Error::WrongStage("bound and otherwise unused"));
        };
        let bound = lease.binding.address.ip();
        if entry.route.path.is_none() && !bound.is_unspecified() {
            return Err(Error::NotOurAddress(bound));
        }
        link.listen(lease).map_err(Error::system("listen"))?;
        let backlog = usize::try_from(backlog).ok().filter(|backlog| (1..MOST_BACKLOG).contains(backlog));
        entry.stage = Stage::Listening { backlog: backlog.unwrap_or(MOST_BACKLOG) };
        table.enlist(self.key)?;
        table.retry_early_requests();
        Ok(())
    }

    /// Binds the id if it is unbound, to `source` or else to any address. An event tells the outcome.
    pub fn resolve_address(&self, source: Option<SocketAddr>, destination: SocketAddr) -> Result<()> {
        self.manager.device().permit("rdma_resolve_addr")?;
        let table = &mut *self.manager.table();
        if table.entry(self.key)?.stage == Stage::Idle {
            table.bind(self.key, source.unwrap_or((wildcard_and_loopback(destination).0, 0).into()))?;
        }
        let entry = table.entry(self.key)?;
        let (Stage::Bound, Some(source)) = (entry.stage, entry.route.source) else {
            return Err(Error::WrongStage("unused, or only bound"));
        };
        if source.is_ipv4() != destination.is_ipv4() {
            return Err(Error::MixedFamilies);
        }
        let route = table.resolve(source, destination)?;
        let entry = table.entry(self.key)?;
        if let Some(route) = route {
            (entry.stage, entry.route) = (Stage::AddressResolved, route);
            entry.report(Report::plain(EventKind::AddressResolved));
        } else {
            entry.route.destination = Some(destination);
            entry.report(Report::new(EventKind::AddressError, -libc::ENODEV, Detail::None));
        }
        Ok(())
    }

    pub fn resolve_route(&self) -> Result<()> {
        self.manager.device().permit("rdma_resolve_route")?;
        self.with(|entry| {
            let traffic_class = entry.settings.type_of_service;
            entry.set_route(PathRecord { traffic_class, ..entry.route.path.unwrap_or_default() })
        })
    }

    pub fn set(&self, setting: Setting) -> Result<()> {
        self.with(|entry| {
            match (setting, entry.stage) {
                (Setting::TypeOfService(class), _) => entry.settings.type_of_service = class,
                (Setting::ReuseAddress(_), Stage::Listening { .. }) => {
                    return Err(Error::WrongStage("no listener"));
                }
                (Setting::ReuseAddress(reusable @ true), _)
                | (Setting::ReuseAddress(reusable), Stage::Idle) => {
                    entry.settings.reusable = reusable;
                }
                (Setting::OneFamily(only), Stage::Idle | Stage::Bound) => {
                    entry.settings.one_family = Some(only);
                    // Peers learn of it when the id listens.
                    entry.lease.iter_mut().for_each(|lease| lease.binding.one_family = only);
                }
                (Setting::ReuseAddress(_) | Setting::OneFamily(_), _) => {
                    return Err(Error::WrongStage("unused"));
                }
                (Setting::AckTimeout(timeout), _) => {
                    if !entry.service.retries() {
                        return Err(Error::Unsuitable("has a queue pair that takes no acknowledgements"));
                    }
                    entry.settings.ack_timeout = Some(timeout);
                }
                (Setting::Path(path), _) => entry.set_route(path)?,
            }
            Ok(())
        })
    }
}
