//! What a link offers to the connection manager: addresses, ports, and management datagrams.

use std::io;
use std::net::SocketAddr;
use std::sync::Weak;
use std::time::Instant;

pub use ghostnic_host::fabric::{Binding, Lease, PortSpace};

use crate::Gid;

/// A management datagram.
pub type Datagram = [u8; 256];

/// Where a connection manager is, in terms that only its link understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Station(pub u128);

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

    /// Where an address is, if the link reaches it.
    fn locate(&self, address: SocketAddr) -> io::Result<Option<Location>>;

    fn bind(&self, binding: Binding) -> io::Result<Lease>;

    fn listen(&self, lease: &mut Lease) -> io::Result<()>;

    fn release(&self, lease: Lease);

    /// Whom to ask for a connection to an address. `None` if the link knows that nobody is bound there.
    fn find_listener(&self, space: PortSpace, address: SocketAddr) -> io::Result<Option<Station>>;

    /// Sends a datagram. It fails with `ConnectionRefused` if the station is known to be gone.
    fn send(&self, to: Station, datagram: &Datagram) -> io::Result<()>;

    /// Asks for one call of [`Agent::handle_timeout`], in place of any that was asked for before.
    fn wake_at(&self, time: Instant);
}

/// The connection manager, as its link calls it: on the progress thread, with no lock held.
pub trait Agent: Send + Sync {
    fn handle_datagram(&self, from: Station, datagram: &Datagram);

    /// The station has gone, and all that it sent has been handed over.
    fn handle_death(&self, station: Station);

    fn handle_timeout(&self);
}
