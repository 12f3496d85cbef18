//! What a RoCE device has beside its queue pairs: its share of the UDP port, queue pair 1, and multicast groups.

mod groups;
mod management;
mod steering;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ghostnic_host::doorbell::Doorbell;
use ghostnic_host::exit;
use ghostnic_host::fabric::shared_port::{PortError, SharedPort, receive_from};
use ghostnic_host::fabric::{Member, Ports};
use ghostnic_host::fork::{Birth, PrivateFd};
use ghostnic_host::interface::Interface;
use ghostnic_host::thread::Watcher;
use ghostnic_verbs::link::{Adapter, Outlet, UdpPacket};
use ghostnic_wire::roce::{Header, UDP_PORT};

pub use self::groups::GroupPacket;
use self::groups::Groups;
use self::management::Exchange;

pub const MANAGEMENT_QUEUE_PAIR: u32 = 1;

/// The watcher's tokens. Those below stand for the common sockets.
const BELL: u64 = 1 << 16;
const ALARM: u64 = BELL + 1;
const PACER: u64 = BELL + 2;
const FIRST_GROUP: u64 = BELL + 3;
/// A flood on one socket must not keep the thread from the others.
const PACKETS_A_TURN: usize = 64;
const LONGEST_PACKET: usize = 4096 + Header::MOST_OVERHEAD;

pub struct Services {
    /// It closes before the member does, so that a newcomer who finds no member finds no socket either.
    pub port: SharedPort,
    pub member: Member,
    /// For the tap.
    pub outlet: Outlet,
    adapter: Arc<Adapter>,
    pub interface: Interface,
    watcher: Watcher,
    bell: Doorbell,
    exchange: Exchange,
    groups: Groups,
    birth: Birth,
}

fn outlet(services: Weak<Services>) -> Outlet {
    Arc::new(move |packet| {
        if let Some(services) = services.upgrade()
            && let Some(from) =
                services.port.addresses().iter().position(|ours| ours.ip() == packet.from.ip())
        {
            services.port.send(
                from,
                services.interface.socket_address(packet.to.ip(), UDP_PORT),
                packet.bytes,
            );
        }
    })
}

impl Services {
    pub fn open(adapter: Arc<Adapter>, mut member: Member) -> Result<Arc<Self>, PortError> {
        let interface =
            adapter.description.port.interface.clone().ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        let (watcher, bell) = (Watcher::new()?, Doorbell::new()?);
        let (port, dead) =
            SharedPort::join(&mut member, &interface, (UDP_PORT, &steering::PROGRAM), &watcher)?;
        let exchange = Exchange::new(&watcher, Ports::of_site(&member, port.site_id)?)?;
        watcher.watch(&bell, BELL)?;
        port.common_sockets().iter().zip(0..).try_for_each(|(socket, token)| watcher.watch(socket, token))?;
        let services = Arc::new_cyclic(|us| Self {
            port,
            member,
            outlet: outlet(us.clone()),
            adapter,
            interface,
            watcher,
            bell,
            exchange,
            groups: Groups::default(),
            birth: Birth::now(),
        });
        dead.into_iter().for_each(|dead| services.execute_will(dead));
        exit::at_exit(&services);
        Ok(services)
    }

    /// For the progress thread, with no lock held, whenever our descriptor gets input.
    pub fn attend(&self, mut deliver: impl FnMut(GroupPacket<'_>)) {
        let mut reports = 0;
        // It fails only if the program has closed our descriptors.
        let _ = self.watcher.wait(Some(Duration::ZERO), |token| {
            reports += 1;
            match token {
                ..BELL => self.read_common_socket(token as usize),
                BELL => {}
                ALARM => self.serve_timers(),
                PACER => {
                    self.send_farewells();
                    self.send_letters();
                    self.hear_neighbours(SharedPort::FIRST_TOKEN);
                }
                FIRST_GROUP..SharedPort::FIRST_TOKEN => self.read_group(token, &mut deliver),
                _ => self.hear_neighbours(token),
            }
        });
        self.serve_arrivals();
        // Reports that did not fit would not make our descriptor ring again.
        if reports > 1 {
            self.bell.wake();
        }
    }

    /// Gives `each` what has arrived on a watched socket for the address `to`.
    fn read(&self, socket: &PrivateFd, token: u64, to: SocketAddr, mut each: impl FnMut(UdpPacket<'_>)) {
        let mut room = [0; LONGEST_PACKET];
        for _ in 0..PACKETS_A_TURN {
            let Some((bytes, from)) = receive_from(socket, &mut room) else { return };
            if !self.adapter.is_port_down() {
                let packet = UdpPacket { from, to, bytes };
                self.adapter.tap().inspect(|tap| tap.received(packet));
                each(packet);
            }
        }
        // This has it reported again if more is there. If it fails, the next packet does that.
        let _ = self.watcher.report_room(socket, token, false);
    }
}

impl AsFd for Services {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watcher.as_fd()
    }
}

impl exit::Farewell for Services {
    fn say(&self) {
        self.take_leave();
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        self.take_leave();
    }
}
