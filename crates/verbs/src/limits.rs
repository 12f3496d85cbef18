//! What a device allows: its limits, and the features that it lacks.

use crate::{Access, Error, Opcode, Result, Transport};

/// The most that a program may ask for. The default is that of a big card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub domains: u32,
    pub regions: u32,
    pub region_bytes: u64,
    /// Of all regions together, in whole pages. `u64::MAX` is no limit.
    pub locked_bytes: u64,
    pub windows: u32,
    pub address_handles: u32,
    pub queue_pairs: u32,
    pub requests_per_queue: u32,
    pub sges: u32,
    pub read_sges: u32,
    pub inline_bytes: u32,
    /// Reads and atomics that one queue pair serves at once.
    pub incoming_reads: u8,
    /// Reads and atomics that one queue pair has outstanding.
    pub outgoing_reads: u8,
    pub completion_queues: u32,
    pub completions_per_queue: u32,
    pub completion_vectors: u32,
    pub message_bytes: u32,
    pub shared_queues: u32,
    pub requests_per_shared_queue: u32,
    pub shared_queue_sges: u32,
    pub multicast_groups: u32,
    pub members_per_group: u32,
    pub device_memory_bytes: u32,
    pub lacks: Features,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            domains: 1 << 23,
            regions: Self::MOST_REGIONS,
            region_bytes: u64::MAX,
            locked_bytes: u64::MAX,
            windows: Self::MOST_REGIONS,
            address_handles: 1 << 24,
            queue_pairs: Self::MOST_QUEUE_PAIRS,
            requests_per_queue: 32_768,
            sges: 30,
            read_sges: 30,
            inline_bytes: 1024,
            incoming_reads: 16,
            outgoing_reads: 16,
            completion_queues: 1 << 24,
            completions_per_queue: (1 << 22) - 1,
            completion_vectors: 8,
            message_bytes: 1 << 30,
            shared_queues: 1 << 16,
            requests_per_shared_queue: 32_768,
            shared_queue_sges: 30,
            multicast_groups: Self::MOST_MEMBERSHIPS,
            members_per_group: Self::MOST_MEMBERSHIPS,
            device_memory_bytes: 256 * 1024,
            lacks: Features::empty(),
        }
    }
}

const fn bit(opcode: Opcode) -> u32 {
    1 << opcode as u32
}

bitflags::bitflags! {
    /// What not every device has. A feature of requests has its opcodes' bits, so that a post tests just one.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u32 {
        /// The part of the next that iWARP lacks.
        const SEND_WITH_IMMEDIATE = bit(Opcode::SendWithImmediate);
        const IMMEDIATE_DATA = bit(Opcode::SendWithImmediate) | bit(Opcode::WriteWithImmediate);
        const ATOMICS = bit(Opcode::CompareSwap) | bit(Opcode::FetchAdd);
        const INVALIDATION = bit(Opcode::LocalInvalidate) | bit(Opcode::SendWithInvalidate);
        const ATOMIC_WRITE = bit(Opcode::AtomicWrite);
        const UC = 1 << 16;
        const UD = 1 << 17;
        const XRC = 1 << 18;
        const TYPE_2_WINDOWS = 1 << 19;
        const ODP = 1 << 20;
        const IMPLICIT_ODP = 1 << 21;
        const TIMESTAMPS = 1 << 22;
        const PATH_MIGRATION = 1 << 23;
        const SRQ_RESIZE = 1 << 24;
    }
}

impl Features {
    #[cold]
    fn missing(self) -> Error {
        let name = Self::all().iter_names().find(|(_, feature)| feature.intersects(self));
        Error::Lacks(name.map_or("", |(name, _)| name))
    }
}

impl Limits {
    /// No device has more regions and windows, since a key has only so many bits for its index.
    pub const MOST_REGIONS: u32 = 1 << 20;
    /// Attachments of queue pairs to multicast groups, in a whole fabric.
    pub const MOST_MEMBERSHIPS: u32 = ghostnic_host::fabric::Groups::PLACES as u32;
    pub const MOST_QUEUE_PAIRS: u32 = 1 << 17;

    pub fn has(&self, features: Features) -> bool {
        !self.lacks.intersects(features)
    }

    #[inline]
    pub fn has_opcode(&self, opcode: Opcode) -> bool {
        self.lacks.bits() & bit(opcode) == 0
    }

    pub(crate) fn require(&self, features: Features) -> Result<()> {
        if self.has(features) { Ok(()) } else { Err((features & self.lacks).missing()) }
    }

    pub(crate) fn check_transport(&self, transport: Transport) -> Result<()> {
        self.require(match transport {
            Transport::Reliable => Features::empty(),
            Transport::Unreliable => Features::UC,
            Transport::Datagram => Features::UD,
            Transport::XrcSend | Transport::XrcReceive => Features::XRC,
        })
    }

    #[inline(always)]
    pub(crate) fn check_opcode(&self, opcode: Opcode) -> Result<()> {
        if self.has_opcode(opcode) { Ok(()) } else { Err(Features::from_bits_retain(bit(opcode)).missing()) }
    }

    pub(crate) fn check_region(&self, address: usize, length: usize, access: Access) -> Result<()> {
        if access.contains(Access::ON_DEMAND) {
            self.require(Features::ODP)?;
            if (address, length) == (0, usize::MAX) {
                return self.require(Features::IMPLICIT_ODP);
            }
        }
        let (value, most) = (length as u64, self.region_bytes);
        if value > most {
            return Err(Error::OutOfRange { what: "a region's length", value, least: 1, most });
        }
        Ok(())
    }
}
