//! A port's main attribute, through which it is also disabled and enabled.

use ghostnic_host::fabric::Fabric;
use ghostnic_verbs::{Capabilities, LinkState, Port, PortChange, PortStatus};
use ghostnic_wire::mad::subnet::port_info::{self, *};
use ghostnic_wire::mad::{Data, Field, Status};

use crate::request::{self, Answer, check};
use crate::topology::{Node, Subnet, cable_at};

pub const ARBITRATION_ENTRIES: usize = 8;

const SWITCH_CAPABILITIES: Capabilities = Capabilities::SUBNET_MANAGER
    .union(Capabilities::TRAPS)
    .union(Capabilities::SERVICE_LEVEL_MAPPING)
    .union(Capabilities::LED_INFO)
    .union(Capabilities::SYSTEM_IMAGE_GUID)
    .union(Capabilities::EXTENDED_SPEEDS);

/// What a link that runs at an extended speed says in the older fields.
const QDR: u8 = 4;
const EDR: u8 = 2;
const DOWN: u64 = 1;

/// What the built-in manager has settled, and no request can change.
const SETTLED: [Field; 8] =
    [M_KEY, GID_PREFIX, LID, MANAGER_LID, M_KEY_PROTECTION, LID_MASK_COUNT, NEIGHBOR_MTU, MANAGER_SL];
/// In these a request may have 0, for no change, or any set that includes what the link runs at.
const CHOICES: [Field; 4] = [WIDTH_ENABLED, SPEED_ENABLED, EXTENDED_SPEED_ENABLED, STATE_WHEN_DOWN];

impl Subnet {
    /// `None` for the switch.
    pub fn status(&self, node: Node) -> Option<PortStatus> {
        self.fabric()
            .port(node.lid())
            .map(|record| PortStatus::of(record, &self.description, self.guid(node)))
    }

    pub fn port_info(&self, node: Node, port: u8, arrival: u8) -> Data {
        let (link, mtu) = (self.link_state(node, port), self.description.port.mtu as u8);
        let mut info = port_info::blank()
            .with(LOCAL_PORT, arrival)
            .with(STATE, link.port_state())
            .with(PHYSICAL_STATE, link as u8)
            .with(STATE_WHEN_DOWN, LinkState::Polling as u8)
            .with(LOW_ARBITRATION_ENTRIES, ARBITRATION_ENTRIES)
            .with(HIGH_ARBITRATION_ENTRIES, ARBITRATION_ENTRIES);
        for (fields, value) in [
            (&[WIDTH_ENABLED, WIDTH_SUPPORTED, WIDTH_ACTIVE][..], Port::WIDTH),
            (&[SPEED_ENABLED, SPEED_SUPPORTED, SPEED_ACTIVE], QDR),
            (&[EXTENDED_SPEED_ENABLED, EXTENDED_SPEED_SUPPORTED, EXTENDED_SPEED_ACTIVE], EDR),
            (&[MTU, NEIGHBOR_MTU], mtu),
            (&[LANES, OPERATIONAL_LANES], Port::VIRTUAL_LANES),
        ] {
            fields.iter().for_each(|field| field.set(&mut info, value));
        }
        if port != node.home_port() {
            return info;
        }
        let info = info
            .with_bytes(GID_PREFIX, &self.gid(node))
            .with(LID, node.lid())
            .with(MANAGER_LID, Fabric::SWITCH_LID)
            .with(GUIDS, Port::GID_TABLE_LENGTH)
            .with(SUBNET_TIMEOUT, Port::SUBNET_TIMEOUT)
            .with(RESPONSE_TIME, request::RESPONSE_TIME);
        match self.status(node) {
            None => info.with(CAPABILITIES, SWITCH_CAPABILITIES.bits()),
            Some(status) => info
                .with(CAPABILITIES, status.capabilities.bits())
                .with(INIT_TYPE, status.init_type)
                .with(P_KEY_VIOLATIONS, status.violations.pkey)
                .with(Q_KEY_VIOLATIONS, status.violations.qkey),
        }
    }

    /// Makes all of the changes, or none.
    pub fn set_port_info(&self, node: Node, port: u8, wanted: &[u8]) -> Answer<()> {
        let now = self.port_info(node, port, 0);
        // A switch's outer ports have no addresses or keys, and tools put anything there.
        let settled = if port == node.home_port() { &SETTLED[..] } else { &[NEIGHBOR_MTU] };
        check(settled.iter().all(|field| field.is_same(&now, wanted)))?;
        check(
            CHOICES.iter().all(|field| field.get(wanted) == 0 || field.get(wanted) & field.get(&now) != 0),
        )?;
        check(OPERATIONAL_LANES.get(wanted) <= OPERATIONAL_LANES.get(&now))?;
        let (state, physical) = (STATE.get(wanted), PHYSICAL_STATE.get(wanted));
        check([0, DOWN, STATE.get(&now)].contains(&state))?;
        let enable = match physical {
            0 => None,
            _ if physical == LinkState::Polling as u64 => Some(true),
            _ if physical == LinkState::Disabled as u64 => Some(false),
            _ if physical == PHYSICAL_STATE.get(&now) => None,
            _ => return Err(Status::InvalidValue),
        };
        let Some(record) = self.record(node, port) else { return check(enable.is_none() && state != DOWN) };

        if enable.is_some() || state == DOWN {
            if enable != Some(false) && self.link_state(node, port) == LinkState::Up {
                record.retrain();
            }
            enable.inspect(|&enable| record.set_enabled(cable_at(node, port).1, enable));
            self.fabric().announce();
        }
        for (count, reset) in [
            (P_KEY_VIOLATIONS, PortChange::ResetPartitionKeyViolations),
            (Q_KEY_VIOLATIONS, PortChange::ResetQueueKeyViolations),
        ] {
            if node != Node::Switch && count.get(wanted) == 0 {
                reset.apply(record);
            }
        }
        Ok(())
    }
}
