//! What a link offers to the connection manager: addresses, ports, and management datagrams.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Instant;

pub use ghostnic_host::fabric::{Binding, Lease, PortSpace};
use ghostnic_host::lock::Lock;

use crate::Gid;
pub use crate::streams::{Ends, News, Proposal, Stream, StreamEvent, Wishes};

fn space_code(space: PortSpace) -> u32 {
    match space {
        PortSpace::IpOverInfiniBand => 0x0002,
        PortSpace::Tcp => 0x0106,
        PortSpace::Udp => 0x0111,
        PortSpace::InfiniBand => 0x013f,
    }
}

pub fn space_from_code(code: u32) -> Option<PortSpace> {
    use PortSpace::*;
    [IpOverInfiniBand, Tcp, Udp, InfiniBand].into_iter().find(|&space| space_code(space) == code)
}

/// How a request names a port.
pub fn service_id(space: PortSpace, port: u16) -> u64 {
    u64::from(space_code(space)) << 16 | u64::from(port)
}

pub fn split_service_id(id: u64) -> Option<(PortSpace, u16)> {
    Some((space_from_code((id >> 16).try_into().ok()?)?, id as u16))
}

/// A management datagram.
pub type Datagram = [u8; 256];

/// Where a connection manager is, in terms that only its link understands: the far end, and the way there,
/// which is below 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Station(pub u128, pub u8);

/// The port that has an IP address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub lid: u16,
    pub gid: Gid,
}

/// A link's services to its connection manager. None of them calls the [`Agent`], and none waits for a peer.
pub trait Management: Send + Sync {
    /// Installs the agent, unless the link has one that is still alive. Returns whether it did.
    fn install(&self, agent: Weak<dyn Agent>) -> bool;

    /// Where an address is, if a program may bind to it.
    fn locate(&self, address: SocketAddr) -> io::Result<Option<Location>>;

    /// The port of a station that has sent something, on a link where its address does not tell.
    fn locate_station(&self, _station: Station) -> Option<Location> {
        None
    }

    fn bind(&self, binding: Binding) -> io::Result<Lease>;

    fn listen(&self, lease: &mut Lease) -> io::Result<()>;

    fn release(&self, lease: Lease);

    /// Starts to connect a queue pair, on a link whose connections are streams.
    fn open_stream(
        &self,
        _ends: Ends,
        _type_of_service: u8,
        _proposal: Proposal,
    ) -> io::Result<Box<dyn Stream>> {
        Err(io::Error::from_raw_os_error(libc::EOPNOTSUPP))
    }

    /// Whom to ask for a connection to an address. `None` if the link knows that nobody is bound there.
    fn find_listener(
        &self,
        space: PortSpace,
        source: IpAddr,
        address: SocketAddr,
    ) -> io::Result<Option<Station>>;

    /// Sends a datagram. It fails with `ConnectionRefused` if the station is known to be gone.
    fn send(&self, to: Station, datagram: &Datagram) -> io::Result<()>;

    /// Makes a number into our id for a connection with a station, by which its answers find this process.
    fn brand(&self, _station: Station, number: u32) -> u32 {
        number
    }

    /// Sets what is to be sent for a connection if this process dies, as a kernel would send it.
    /// A link whose peers hear of deaths needs nothing of the kind, and so never has the datagram made.
    fn bequeath(&self, _id: u32, _to: Station, _datagram: &dyn Fn() -> Option<Datagram>) {}

    /// Asks for one call of [`Agent::handle_timeout`], in place of any that was asked for before.
    fn wake_at(&self, time: Instant);
}

/// The connection manager, as its link calls it: on the progress thread, with no lock held.
pub trait Agent: Send + Sync {
    fn handle_datagram(&self, from: Station, datagram: &Datagram);

    /// The station has gone, and all that it sent has been handed over.
    fn handle_death(&self, station: Station);

    fn handle_timeout(&self);

    fn handle_stream(&self, event: StreamEvent);
}

/// Where a link keeps its agent.
#[derive(Default)]
pub struct AgentSeat(Lock<Option<Weak<dyn Agent>>>);

impl AgentSeat {
    /// See [`Management::install`].
    pub fn install(&self, agent: Weak<dyn Agent>) -> bool {
        let mut installed = self.0.lock();
        let is_vacant = installed.as_ref().is_none_or(|agent| agent.strong_count() == 0);
        if is_vacant {
            *installed = Some(agent);
        }
        is_vacant
    }

    pub fn get(&self) -> Option<Arc<dyn Agent>> {
        self.0.lock().as_ref()?.upgrade()
    }
}
