//! The attributes of a queue pair.

use crate::{Access, Description, Error, Features, Limits, Path, Protocol, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Transport {
    /// RC.
    Reliable = 2,
    /// UC.
    Unreliable = 3,
    /// UD.
    Datagram = 4,
    XrcSend = 9,
    /// Made only through an [`crate::XrcDomain`].
    XrcReceive = 10,
}

impl Transport {
    /// As `IBV_QPT_*` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reliable => "RC",
            Self::Unreliable => "UC",
            Self::Datagram => "UD",
            Self::XrcSend => "XRC_SEND",
            Self::XrcReceive => "XRC_RECV",
        }
    }

    #[inline]
    pub fn from_code(code: u32) -> Option<Self> {
        [Self::Reliable, Self::Unreliable, Self::Datagram, Self::XrcSend, Self::XrcReceive]
            .into_iter()
            .find(|&each| each as u32 == code)
    }

    #[inline]
    pub fn is_reliable(self) -> bool {
        !matches!(self, Self::Unreliable | Self::Datagram)
    }

    /// RC or UC: it has one peer, which is of its own kind.
    #[inline]
    pub fn is_plainly_connected(self) -> bool {
        matches!(self, Self::Reliable | Self::Unreliable)
    }

    /// The transport that it takes messages from.
    #[inline]
    pub fn listens_to(self) -> Option<Self> {
        match self {
            Self::XrcSend => None,
            Self::XrcReceive => Some(Self::XrcSend),
            same => Some(same),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum State {
    #[default]
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    SendQueueDrained = 4,
    SendQueueError = 5,
    Error = 6,
}

impl State {
    /// As the standard abbreviates it.
    pub fn name(self) -> &'static str {
        ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"][self as usize]
    }

    pub fn from_code(code: u32) -> Option<Self> {
        use State::*;
        [Reset, Init, ReadyToReceive, ReadyToSend, SendQueueDrained, SendQueueError, Error]
            .get(code as usize)
            .copied()
    }

    /// Whether iWARP counts it as its idle state.
    pub fn is_idle(self) -> bool {
        matches!(self, Self::Reset | Self::Init | Self::ReadyToReceive)
    }

    /// Whether requests that have started go on.
    #[inline]
    pub fn sends(self) -> bool {
        matches!(self, Self::ReadyToSend | Self::SendQueueDrained)
    }

    /// Whether incoming messages are processed.
    #[inline]
    pub fn receives(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Error)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Mtu {
    #[default]
    Bytes256 = 1,
    Bytes512 = 2,
    Bytes1024 = 3,
    Bytes2048 = 4,
    Bytes4096 = 5,
}

impl Mtu {
    #[inline]
    pub fn from_code(code: u32) -> Option<Self> {
        use Mtu::*;
        [Bytes256, Bytes512, Bytes1024, Bytes2048, Bytes4096].into_iter().find(|&each| each as u32 == code)
    }

    /// The largest that is no more than `bytes`.
    pub fn within(bytes: u32) -> Option<Self> {
        Self::from_code((bytes.min(4096) / 128).checked_ilog2()?)
    }

    #[inline]
    pub fn bytes(self) -> u32 {
        128 << self as u32
    }

    /// How many packets carry a message of `length` bytes.
    #[inline]
    pub fn packets(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> (7 + self as u32)) + 1
    }
}

/// The sizes of a queue pair's queues: `ibv_qp_cap`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub send_requests: u32,
    pub receive_requests: u32,
    pub send_sges: u32,
    pub receive_sges: u32,
    pub inline_bytes: u32,
}

impl Capacity {
    /// The most inline data that a request may have. An atomic write's word is inline on any queue pair.
    #[inline]
    pub fn inline_limit(&self, opcode: crate::Opcode) -> u32 {
        if opcode == crate::Opcode::AtomicWrite { self.inline_bytes.max(8) } else { self.inline_bytes }
    }

    /// What a program gets when it asks for this.
    pub(crate) fn grant(mut self, limits: &Limits, has_receives: bool) -> Result<Self> {
        if !has_receives {
            (self.receive_requests, self.receive_sges) = (0, 0);
        }
        Error::check_range("max_send_wr", self.send_requests, 0, limits.requests_per_queue)?;
        Error::check_range("max_recv_wr", self.receive_requests, 0, limits.requests_per_queue)?;
        Error::check_range("max_send_sge", self.send_sges, 0, limits.sges)?;
        Error::check_range("max_recv_sge", self.receive_sges, 0, limits.sges)?;
        Error::check_range("max_inline_data", self.inline_bytes, 0, limits.inline_bytes)?;
        Ok(Self {
            send_sges: self.send_sges.max(1),
            receive_sges: self.receive_sges.max(has_receives.into()),
            ..self
        })
    }
}

bitflags::bitflags! {
    /// Which [`Attributes`] a change sets.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct AttributeMask: u32 {
        const STATE = 1;
        const CUR_STATE = 1 << 1;
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        const ACCESS_FLAGS = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const PORT = 1 << 5;
        const QKEY = 1 << 6;
        const AV = 1 << 7;
        const PATH_MTU = 1 << 8;
        const TIMEOUT = 1 << 9;
        const RETRY_CNT = 1 << 10;
        const RNR_RETRY = 1 << 11;
        const RQ_PSN = 1 << 12;
        const MAX_QP_RD_ATOMIC = 1 << 13;
        const ALT_PATH = 1 << 14;
        const MIN_RNR_TIMER = 1 << 15;
        const SQ_PSN = 1 << 16;
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        const PATH_MIG_STATE = 1 << 18;
        const CAP = 1 << 19;
        const DEST_QPN = 1 << 20;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Migration {
    #[default]
    Migrated = 0,
    /// Asks for `Armed`, which follows at once.
    Rearm = 1,
    /// The alternate path takes over when the primary one fails.
    Armed = 2,
}

impl Migration {
    pub fn from_code(code: u32) -> Option<Self> {
        [Self::Migrated, Self::Rearm, Self::Armed].get(code as usize).copied()
    }
}

/// What replaces the attributes of the same names at a migration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alternate {
    pub path: Path,
    pub pkey_index: u16,
    pub port: u8,
    pub timeout: u8,
}

/// `ibv_qp_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub state: State,
    /// The state that the caller of a change believes the queue pair to be in.
    pub current_state: State,
    pub access: Access,
    pub pkey_index: u16,
    pub port: u8,
    pub qkey: u32,
    pub path: Path,
    pub path_mtu: Mtu,
    pub peer_queue_pair: u32,
    pub receive_psn: u32,
    pub send_psn: u32,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    /// `max_rd_atomic`.
    pub outgoing_reads: u8,
    /// `max_dest_rd_atomic`.
    pub incoming_reads: u8,
    pub alternate: Alternate,
    pub migration: Migration,
    /// Whether an event is due once the send queue has drained.
    pub notify_drained: bool,
    /// Whether requests from before the move to SQD are unfinished. It cannot be set.
    pub draining: bool,
}

/// Queue pair numbers and sequence numbers have 24 bits.
pub(crate) use ghostnic_wire::LOW_24;

impl Attributes {
    /// These attributes with those of `new` that `mask` names, if the device allows their values.
    pub(crate) fn merged(mut self, new: &Self, mask: AttributeMask, device: &Description) -> Result<Self> {
        use AttributeMask as M;
        let limits = &device.limits;
        if mask.intersects(M::ALT_PATH)
            || mask.contains(M::PATH_MIG_STATE) && new.migration != Migration::Migrated
        {
            limits.require(Features::PATH_MIGRATION)?;
        }
        let small = |what, value: u8, most| Error::check_range(what, value, 0, most).map(|()| value);
        for attribute in mask {
            match attribute {
                M::STATE => self.state = new.state,
                M::ACCESS_FLAGS => {
                    self.access = new.access & (Access::REMOTE | Access::LOCAL_WRITE);
                    if device.port.protocol == Protocol::Iwarp {
                        self.access |= new.access & Access::BIND_WINDOW;
                    }
                    // Programs and librdmacm ask for it on any device.
                    if !limits.has(Features::ATOMICS) {
                        self.access -= Access::REMOTE_ATOMIC;
                    }
                }
                M::PKEY_INDEX => {
                    device.port.pkey(new.pkey_index.into())?;
                    self.pkey_index = new.pkey_index;
                }
                M::PORT => {
                    device.numbered_port(new.port.into())?;
                    self.port = new.port;
                }
                M::QKEY => self.qkey = new.qkey,
                M::AV => self.path = new.path.checked(device)?,
                M::PATH_MTU => {
                    Error::check_range("path_mtu", new.path_mtu.bytes(), 256, device.port.mtu.bytes())?;
                    self.path_mtu = new.path_mtu;
                }
                M::DEST_QPN => {
                    Error::check_range("dest_qp_num", new.peer_queue_pair, 0, LOW_24)?;
                    self.peer_queue_pair = new.peer_queue_pair;
                }
                // Linux masks these rather than refuse them, and programs pass random numbers.
                M::RQ_PSN => self.receive_psn = new.receive_psn & LOW_24,
                M::SQ_PSN => self.send_psn = new.send_psn & LOW_24,
                M::TIMEOUT => self.timeout = small("timeout", new.timeout, 31)?,
                M::RETRY_CNT => self.retry_count = new.retry_count.min(7),
                M::RNR_RETRY => self.rnr_retry = new.rnr_retry.min(7),
                M::MIN_RNR_TIMER => self.min_rnr_timer = small("min_rnr_timer", new.min_rnr_timer, 31)?,
                M::MAX_QP_RD_ATOMIC => {
                    self.outgoing_reads =
                        small("max_rd_atomic", new.outgoing_reads, limits.outgoing_reads.into())?
                }
                M::MAX_DEST_RD_ATOMIC => {
                    self.incoming_reads =
                        small("max_dest_rd_atomic", new.incoming_reads, limits.incoming_reads.into())?;
                }
                M::EN_SQD_ASYNC_NOTIFY => self.notify_drained = new.notify_drained,
                M::ALT_PATH => {
                    let path = new.alternate.path.checked(device)?;
                    device.numbered_port(new.alternate.port.into())?.pkey(new.alternate.pkey_index.into())?;
                    small("alt_timeout", new.alternate.timeout, 31)?;
                    self.alternate = Alternate { path, ..new.alternate };
                }
                M::PATH_MIG_STATE => {
                    let has_alternate = self.alternate.port != 0;
                    self.migration = match (self.migration, new.migration) {
                        (_, Migration::Migrated) => Migration::Migrated,
                        (_, Migration::Rearm) | (Migration::Armed, _) if has_alternate => Migration::Armed,
                        (from, to) => return Err(Error::WrongMigration { from, to }),
                    }
                }
                _ => {}
            }
        }
        self.current_state = self.state;
        Ok(self)
    }
}
