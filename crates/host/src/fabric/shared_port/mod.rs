//! One UDP port for all members of a fabric that use the same interface, with no daemon.
//!
//! Each member has a *slot*, and a socket with that index in each address's `SO_REUSEPORT` group. A program in the
//! kernel picks the index for each datagram. Slot 0 is common to all. The kernel renumbers a group when one of its
//! sockets closes, so none ever does while a member lives: they all lie in the `Vault`, which every member holds.

mod joining;
mod neighbours;
mod sockets;
mod vault;
mod will;

use std::io;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

pub use self::neighbours::News;
pub use self::sockets::{group_socket, receive_from};
use self::vault::{Label, Vault};
pub use self::will::{Key, Will};
use super::claims::Resource;
use super::{Member, MemberId};
use crate::fork::PrivateFd;
use crate::lock::Lock;
use crate::mapping::Shared;

/// The blocks of queue pair numbers take turns among this many slots.
pub const SLOTS: usize = 256;

/// Why the port cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum PortError {
    #[error(
        "UDP port {} of {} is taken. Programs that share an address must be one user's and have the same --fabric, \
         so not --isolated. If the kernel's rdma_rxe has the port, unload it or use another network namespace",
        .0.port(), .0.ip()
    )]
    Taken(SocketAddr),
    #[error("the processes that have the fabric's UDP port on {0} are stopped; continue or end them")]
    Stopped(String),
    #[error("{} devices are open on {interface} already, which is the most; close some", SLOTS - 1)]
    Full { interface: String },
    #[error("cannot share the UDP port: {0}")]
    System(#[from] io::Error),
}

impl PortError {
    pub fn errno(&self) -> i32 {
        match self {
            Self::Taken(_) => libc::EADDRINUSE,
            Self::Stopped(_) => libc::ETIMEDOUT,
            Self::Full { .. } => libc::EUSERS,
            Self::System(error) => error.raw_os_error().unwrap_or(libc::EIO),
        }
    }
}

crate::shareable! {
    struct Seat {
        /// The last to have the slot. It may have died since.
        member: AtomicU64,
        /// The numbers of the vault's two descriptors in its process.
        descriptors: [AtomicU64; 2],
    }
}

crate::shareable! {
    /// Those who share the port.
    struct Site {
        /// Tells the present vault from one that all had left.
        vault: [AtomicU64; 2],
        seats: [Seat; SLOTS],
    }
}

impl Site {
    /// The slots of the other members that are alive.
    fn living(&self, us: &Member) -> io::Result<Vec<(usize, MemberId)>> {
        let mut living = Vec::new();
        for (slot, seat) in self.seats.iter().enumerate() {
            let id = seat.member.load(Acquire);
            if id != 0 && id >> 40 == 0 && us.claims.is_held_by_another(Resource::Member(id))? {
                living.push((slot, MemberId(id)));
            }
        }
        Ok(living)
    }
}

/// One member's share of the port.
pub struct SharedPort {
    /// Names the interface, in its network namespace, within the fabric.
    pub site_id: u64,
    pub slot: u8,
    site: Shared<Site>,
    vault: Vault,
    addresses: Vec<SocketAddr>,
    own: Vec<PrivateFd>,
    common: Vec<PrivateFd>,
    /// The sockets that were asked about, by address and slot.
    others: Vec<OnceLock<PrivateFd>>,
    lines: Lock<neighbours::Lines>,
}

impl SharedPort {
    /// For [`Member::take_number`]. It is half of the numbers that lead to one slot.
    pub const MOST_QUEUE_PAIRS: usize = 1 << 15;

    /// Our socket for each address of the interface. They never block, and must never be connected.
    #[inline]
    pub fn sockets(&self) -> &[PrivateFd] {
        &self.own
    }

    /// The sockets of slot 0, which all members read.
    pub fn common_sockets(&self) -> &[PrivateFd] {
        &self.common
    }

    pub fn slot_of(&self, member: MemberId) -> Option<u8> {
        self.site.seats.iter().position(|seat| seat.member.load(Acquire) == member.0)?.try_into().ok()
    }

    /// What each socket is bound to.
    #[inline]
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Sends one datagram from one of our addresses. If it cannot leave, it is lost, as it could be on its way.
    pub fn send(&self, address: usize, to: SocketAddr, payload: &[u8]) {
        let _ = rustix::net::sendto(&self.own[address], payload, rustix::net::SendFlags::empty(), &to);
    }

    /// The free bytes, as the kernel counts them, in the socket that gets a queue pair's packets at one of our addresses.
    pub fn room(&self, address: usize, queue_pair: u32) -> Option<usize> {
        let slot = queue_pair as usize / crate::counters::BLOCK_SIZE % SLOTS;
        if slot == usize::from(self.slot) {
            return sockets::room(self.own.get(address)?).ok();
        }
        let known = self.others.get(address * SLOTS + slot)?;
        if known.get().is_none() {
            let label = Label::new(self.addresses[address].ip(), slot);
            let place = self.vault.labels().ok()?.iter().position(|each| *each == label)?;
            // If another thread was first, its copy is as good.
            let _ = known.set(self.vault.copy(place).ok()?);
        }
        sockets::room(known.get()?).ok()
    }
}
