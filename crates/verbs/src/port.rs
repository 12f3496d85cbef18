//! What can change about a device's port, and the events that concern a whole device.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

use ghostnic_host::fabric::{End, Fabric, PortRecord};
use ghostnic_host::lock::Lock;

use crate::adapter::Adapter;
use crate::event::{EventSource, Events};
use crate::link::Halves;
use crate::{Description, Device, EventKind, Features, Port, Protocol, State};

bitflags::bitflags! {
    /// InfiniBand's capability mask: `port_cap_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        const SUBNET_MANAGER = 1 << 1;
        const NOTICES = 1 << 2;
        const TRAPS = 1 << 3;
        const PATH_MIGRATION = 1 << 5;
        const SERVICE_LEVEL_MAPPING = 1 << 6;
        const LASTING_MANAGEMENT_KEY = 1 << 7;
        const LASTING_PARTITION_KEYS = 1 << 8;
        const LED_INFO = 1 << 9;
        const SUBNET_MANAGER_DISABLED = 1 << 10;
        const SYSTEM_IMAGE_GUID = 1 << 11;
        const EXTENDED_SPEEDS = 1 << 14;
        const CONNECTION_MANAGEMENT = 1 << 16;
        const SNMP_TUNNELING = 1 << 17;
        const REINITIALIZATION = 1 << 18;
        const DEVICE_MANAGEMENT = 1 << 19;
        const VENDOR_CLASSES = 1 << 20;
        const DIRECTED_ROUTE_NOTICES = 1 << 21;
        const CAPABILITY_NOTICES = 1 << 22;
        const BOOT_MANAGEMENT = 1 << 23;
        const CLIENT_REREGISTRATION = 1 << 25;
        const IP_BASED_GIDS = 1 << 26;
    }
}

impl Capabilities {
    /// Of an InfiniBand port that nobody has modified. A record says how a port differs from that.
    const INITIAL: Self = Self::PATH_MIGRATION.union(Self::SYSTEM_IMAGE_GUID).union(Self::EXTENDED_SPEEDS);
}

impl Port {
    /// The record of such a port that nobody has modified.
    pub fn untouched_record(&self) -> PortRecord {
        let capabilities = match self.protocol {
            Protocol::InfiniBand => Capabilities::INITIAL,
            Protocol::Roce => Capabilities::CONNECTION_MANAGEMENT | Capabilities::IP_BASED_GIDS,
            Protocol::Iwarp => Capabilities::CONNECTION_MANAGEMENT,
        };
        let record = PortRecord::default();
        record.flipped_capabilities.store((capabilities ^ Capabilities::INITIAL).bits(), Relaxed);
        record
    }
}

/// The state of a port's link, as InfiniBand's physical states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum LinkState {
    /// It waits for the other end.
    Polling = 2,
    Disabled = 3,
    Up = 5,
}

impl LinkState {
    /// InfiniBand's logical state. No subnet manager is waited for, so a port is either down or active.
    pub fn port_state(self) -> u8 {
        if self == Self::Up { 4 } else { 1 }
    }

    /// At one end of a port's cable.
    pub fn at(record: &PortRecord, end: End) -> Self {
        match record.cable() {
            cable if cable.is_up() => Self::Up,
            cable if cable.is_disabled(end) => Self::Disabled,
            _ => Self::Polling,
        }
    }
}

/// How many messages the port has dropped for their keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Violations {
    pub pkey: u32,
    pub qkey: u32,
}

/// Why a packet was dropped before it reached a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dropped {
    /// Its CRC is wrong.
    Corrupt,
    /// Its opcode, version or length is.
    Malformed,
    /// No queue pair has its number.
    Stray,
}

/// A port at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortStatus {
    pub link: LinkState,
    pub capabilities: Capabilities,
    pub violations: Violations,
    /// What the port asks of a subnet manager that sets it up.
    pub init_type: u8,
    pub system_image_guid: u64,
}

impl PortStatus {
    /// Of the adapter with `node_guid`, which is of the same make as `device`.
    pub fn of(record: &PortRecord, device: &Description, node_guid: u64) -> Self {
        let flipped = Capabilities::from_bits_truncate(record.flipped_capabilities.load(Relaxed));
        let mut capabilities = Capabilities::INITIAL ^ flipped;
        if !device.limits.has(Features::PATH_MIGRATION) {
            capabilities -= Capabilities::PATH_MIGRATION;
        }
        let [pkey, qkey] =
            [&record.pkey_violations, &record.qkey_violations].map(|count| count.load(Relaxed));
        Self {
            link: LinkState::at(record, End::Adapter),
            capabilities,
            violations: Violations { pkey, qkey },
            init_type: record.init_type.load(Relaxed) as u8,
            system_image_guid: match record.system_image_guid.load(Relaxed) {
                0 => node_guid,
                chosen => chosen,
            },
        }
    }
}

/// A modification of an adapter or its port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortChange {
    Advertise(Capabilities),
    Withdraw(Capabilities),
    ResetPartitionKeyViolations,
    ResetQueueKeyViolations,
    /// Four bits.
    InitType(u8),
    SystemImageGuid(u64),
    ShutDown,
    Enable,
}

impl PortChange {
    pub fn apply(self, record: &PortRecord) {
        let assign = |bits: Capabilities, values: Capabilities| {
            let flipped = ((values ^ Capabilities::INITIAL) & bits).bits();
            record.flipped_capabilities.update(SeqCst, SeqCst, |before| before & !bits.bits() | flipped);
        };
        match self {
            Self::Advertise(bits) => assign(bits, bits),
            Self::Withdraw(bits) => assign(bits, Capabilities::empty()),
            Self::ResetPartitionKeyViolations => record.pkey_violations.store(0, Relaxed),
            Self::ResetQueueKeyViolations => record.qkey_violations.store(0, Relaxed),
            Self::InitType(value) => record.init_type.store(u32::from(value & 15), Relaxed),
            Self::SystemImageGuid(guid) => record.system_image_guid.store(guid, Relaxed),
            Self::ShutDown => record.set_enabled(End::Adapter, false),
            Self::Enable => record.set_enabled(End::Adapter, true),
        }
    }
}

/// What one engine knows of its port.
#[derive(Default)]
pub(crate) struct LivePort {
    /// Where the record is, if other processes share the port.
    fabric: OnceLock<Arc<Fabric>>,
    own_record: PortRecord,
    is_down: AtomicBool,
    dropped: [AtomicU64; 3],
    /// Held throughout a change, so that events come in order.
    reasons: Lock<Reasons>,
    contexts: Lock<Vec<Weak<Events<EventKind>>>>,
}

impl LivePort {
    pub fn new(port: &Port) -> Self {
        Self { own_record: port.untouched_record(), ..Self::default() }
    }
}

#[derive(Default)]
struct Reasons {
    cable: ghostnic_host::fabric::Cable,
    /// For this engine alone.
    is_unplugged: bool,
}

/// Counts a dropped message. Like a card's counters, these stop at the top.
pub(crate) fn count_violation(count: &AtomicU32) {
    count.update(Relaxed, Relaxed, |count| count.saturating_add(1).min(u16::MAX.into()));
}

/// None of the calls that change something may be made with a queue pair locked.
impl Adapter {
    /// Makes the port the fabric's with its LID. The link must call [`Adapter::follow_ports`] at each announcement.
    pub fn share_port(&self, fabric: Arc<Fabric>) {
        self.port.fabric.get_or_init(|| fabric);
        self.follow_ports();
    }

    pub(crate) fn port_record(&self) -> &PortRecord {
        let shared = self.port.fabric.get().and_then(|fabric| fabric.port(self.description.port.lid));
        shared.unwrap_or(&self.port.own_record)
    }

    /// While it is, a link carries nothing in either direction.
    #[inline]
    pub fn is_port_down(&self) -> bool {
        self.port.is_down.load(Relaxed)
    }

    pub fn count_dropped(&self, why: Dropped) {
        self.port.dropped[why as usize].fetch_add(1, Relaxed);
    }

    /// How many packets this engine has dropped for a reason.
    pub fn dropped(&self, why: Dropped) -> u64 {
        self.port.dropped[why as usize].load(Relaxed)
    }

    /// Takes the port down or lets it come back, for this engine alone.
    pub fn set_port_down(&self, is_down: bool) {
        let mut reasons = self.port.reasons.lock();
        reasons.is_unplugged = is_down;
        self.enter_port_state(reasons.cable.is_up() && !is_down);
    }

    /// Catches up with the record of our port, and lets each endpoint look at its peer's.
    pub fn follow_ports(&self) {
        let mut reasons = self.port.reasons.lock();
        let cable = self.port_record().cable();
        for is_up in cable.changes_since(std::mem::replace(&mut reasons.cable, cable)) {
            self.enter_port_state(is_up && !reasons.is_unplugged);
        }
        self.each_pair(|Halves { work, endpoint }| endpoint.follow(work));
    }

    fn enter_port_state(&self, is_up: bool) {
        if self.port.is_down.swap(!is_up, SeqCst) == is_up {
            self.each_pair(|Halves { work, endpoint }| endpoint.follow(work));
            self.raise(if is_up { EventKind::PortActive } else { EventKind::PortError });
        }
    }

    /// Gives every context an event of the port or the device, which needs no acknowledgement.
    pub fn raise(&self, kind: EventKind) {
        let tag = if kind == EventKind::DeviceFatal { 0 } else { Port::NUMBER.into() };
        let contexts: Vec<_> = self.port.contexts.lock().iter().filter_map(Weak::upgrade).collect();
        contexts.into_iter().for_each(|events| EventSource::new(events, tag).raise(kind));
    }

    /// Breaks every queue pair that is not in reset, and tells every context that the device has failed.
    pub fn fail(&self) {
        self.raise(EventKind::DeviceFatal);
        self.each_pair(|Halves { work, endpoint }| {
            if work.state() != State::Reset {
                work.enter(State::Error);
                endpoint.follow(work);
            }
        });
    }

    pub(crate) fn add_context(&self, events: &Arc<Events<EventKind>>) {
        let mut contexts = self.port.contexts.lock();
        contexts.retain(|context| context.strong_count() != 0);
        contexts.push(Arc::downgrade(events));
    }
}

impl Device {
    pub fn port_status(&self) -> PortStatus {
        let adapter = self.adapter();
        let status =
            PortStatus::of(adapter.port_record(), &adapter.description, adapter.description.node_guid);
        // Until traffic flows again, the port does not say that it is up.
        let lags = status.link == LinkState::Up && adapter.is_port_down();
        PortStatus { link: if lags { LinkState::Polling } else { status.link }, ..status }
    }

    /// The change is for all who share the port, and outlasts the caller.
    pub fn modify_port(&self, change: PortChange) {
        let adapter = self.adapter();
        change.apply(adapter.port_record());
        adapter.follow_ports();
        adapter.port.fabric.get().inspect(|fabric| fabric.announce());
    }

    /// See [`Adapter::set_port_down`].
    pub fn set_port_down(&self, is_down: bool) {
        self.adapter().set_port_down(is_down);
    }
}
