//! The connection manager's side of the local link.
//!
//! Management datagrams follow the hello on the socket by which their sender called. None is lost or overtaken while
//! the ports are up, and the hang-up that comes after the last one tells of the sender's death.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Weak;
use std::time::Instant;

use foldhash::HashMap;
use ghostnic_host::addresses;
use ghostnic_host::fabric::{MemberId, Ports};
use ghostnic_host::lock::Lock;
use ghostnic_host::scarcity::is_shortage;
use ghostnic_host::socket::{Received, Socket};
use ghostnic_host::thread::{Alarm, Watcher};
use ghostnic_verbs::Gid;
use ghostnic_verbs::management::{
    Agent, AgentSeat, Binding, Datagram, Lease, Location, Management, PortSpace, Station,
};

use super::Core;
use super::peer::Peer;
use super::reception::MANAGEMENT_ALARM;

pub struct Exchange {
    agent: AgentSeat,
    alarm: Alarm,
    /// Opened when first needed.
    ports: Lock<Option<Ports>>,
    /// What waits for room in the socket to each member.
    waiting: Lock<HashMap<MemberId, VecDeque<Datagram>>>,
}

impl Exchange {
    pub fn new(watcher: &Watcher) -> io::Result<Self> {
        let alarm = Alarm::new()?;
        watcher.watch(&alarm, MANAGEMENT_ALARM)?;
        Ok(Self { agent: AgentSeat::default(), alarm, ports: Lock::default(), waiting: Lock::default() })
    }

    pub fn serve_timers(&self) {
        self.agent.get().inspect(|agent| agent.handle_timeout());
    }
}

fn station(member: MemberId) -> Station {
    Station(member.0.into(), 0)
}

/// Returns whether there was room. A datagram for a peer that has hung up is dropped: its retirement follows.
fn try_send(socket: &Socket, datagram: &Datagram) -> bool {
    !socket.send_bytes(datagram).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

impl Core {
    /// Hands over the datagrams that a peer has sent, and returns whether its socket is still open.
    pub(super) fn receive_datagrams(&self, peer: &Peer) -> bool {
        peer.inbound.get().is_none_or(|inbound| self.receive_datagrams_on(peer, &inbound.socket))
    }

    pub(super) fn receive_datagrams_on(&self, peer: &Peer, socket: &Socket) -> bool {
        let mut datagram = [0; size_of::<Datagram>()];
        loop {
            match socket.receive_bytes(&mut datagram) {
                Ok(Received::Message(..)) if self.adapter.is_port_down() => {}
                Ok(Received::Message(length, _)) if length == datagram.len() => {
                    self.show_management(peer, &datagram, false);
                    // As on a wire, the data and acknowledgements that were sent earlier arrive earlier.
                    self.catch_up();
                    self.exchange
                        .agent
                        .get()
                        .inspect(|agent| agent.handle_datagram(station(peer.id), &datagram));
                }
                other => return matches!(other, Ok(Received::Nothing)),
            }
        }
    }

    /// Has datagrams for a member wait until the thread attends to its socket, which is soon.
    pub(super) fn hold_datagrams(&self, member: MemberId, socket: &Socket) -> io::Result<()> {
        self.watcher.report_room(socket, member.0, true)?;
        self.exchange.waiting.lock().insert(member, VecDeque::new());
        Ok(())
    }

    /// Sends what now fits of the datagrams that wait for a peer.
    pub(super) fn send_waiting_datagrams(&self, peer: &Peer) {
        let mut waiting = self.exchange.waiting.lock();
        let (Some(queue), Some(outbound)) = (waiting.get_mut(&peer.id), peer.outbound.get()) else { return };
        while queue.pop_front_if(|datagram| try_send(&outbound.socket, datagram)).is_some() {}
        if queue.is_empty() {
            waiting.remove(&peer.id);
            // At worst the thread goes on waking for nothing.
            let _ = self.watcher.report_room(&outbound.socket, peer.id.0, false);
        }
    }

    pub(super) fn report_death(&self, peer: &Peer) {
        self.exchange.waiting.lock().remove(&peer.id);
        self.exchange.agent.get().inspect(|agent| agent.handle_death(station(peer.id)));
    }

    /// Answers a caller that we lack the means to call back, so that it hears of its rejection at once.
    fn send_back(&self, to: MemberId, datagram: &Datagram) -> bool {
        self.roster.get(to).is_some_and(|peer| {
            let is_sent = peer.way_back().is_some_and(|socket| try_send(socket, datagram));
            if is_sent {
                self.show_management(&peer, datagram, true);
            }
            is_sent
        })
    }

    fn with_ports<T>(&self, action: impl FnOnce(&mut Ports) -> io::Result<T>) -> io::Result<T> {
        match &mut *self.exchange.ports.lock() {
            Some(ports) => action(ports),
            unopened => action(unopened.insert(Ports::open(&self.member)?)),
        }
    }
}

impl Management for Core {
    fn install(&self, agent: Weak<dyn Agent>) -> bool {
        self.exchange.agent.install(agent)
    }

    fn locate(&self, address: SocketAddr) -> io::Result<Option<Location>> {
        let port = &self.adapter.description.port;
        Ok(addresses::is_own(address)?.then(|| Location { lid: port.lid, gid: port.gids[0] }))
    }

    /// All nodes have the host's addresses.
    fn locate_station(&self, station: Station) -> Option<Location> {
        let lid = self.roster.get(MemberId(station.0 as u64))?.view.get()?.lid;
        Some(Location { lid, gid: Gid::link_local(self.member.fabric.guid(lid)) })
    }

    fn bind(&self, binding: Binding) -> io::Result<Lease> {
        self.with_ports(|ports| ports.bind(&self.member, binding))
    }

    fn listen(&self, lease: &mut Lease) -> io::Result<()> {
        self.with_ports(|ports| ports.listen(&self.member, lease))
    }

    fn release(&self, lease: Lease) {
        if let Some(ports) = &mut *self.exchange.ports.lock() {
            ports.release(&self.member, lease);
        }
    }

    fn find_listener(&self, space: PortSpace, _: IpAddr, address: SocketAddr) -> io::Result<Option<Station>> {
        Ok(self
            .with_ports(|ports| ports.holder(&self.member, space, address))?
            .map(|(member, _)| station(member)))
    }

    fn send(&self, to: Station, datagram: &Datagram) -> io::Result<()> {
        if self.adapter.is_port_down() {
            return Ok(());
        }
        let to = MemberId(to.0 as u64);
        let peer = match self.call(to) {
            Err(error) if is_shortage(&error) && self.send_back(to, datagram) => return Ok(()),
            called => called.map_err(|error| match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                    io::ErrorKind::ConnectionRefused.into()
                }
                _ => error,
            })?,
        };
        let socket = &peer.outbound.get().ok_or(io::ErrorKind::ConnectionRefused)?.socket;
        self.show_management(&peer, datagram, true);
        let mut waiting = self.exchange.waiting.lock();
        if let Some(queue) = waiting.get_mut(&peer.id) {
            queue.push_back(*datagram);
        } else if !try_send(socket, datagram) {
            self.watcher.report_room(socket, peer.id.0, true)?;
            waiting.insert(peer.id, [*datagram].into());
        }
        Ok(())
    }

    fn wake_at(&self, time: Instant) {
        self.exchange.alarm.set(time.saturating_duration_since(Instant::now()));
    }
}
