//! The subnet management agent of each node.

use ghostnic_host::fabric::{Fabric, List};
use ghostnic_verbs::Port;
use ghostnic_wire::mad::administration::member;
use ghostnic_wire::mad::subnet::attribute::*;
use ghostnic_wire::mad::subnet::{self, DATA_BYTES, led_info, node_info, sm_info, switch_info};
use ghostnic_wire::mad::{BASE_VERSION, Data, Status, method};

use crate::port_info::ARBITRATION_ENTRIES;
use crate::request::{Answer, Request, busy, check};
use crate::topology::{Node, Subnet};

pub const LINEAR_BLOCKS: u32 = (Fabric::SWITCH_LID as u32 + 1).div_ceil(DATA_BYTES as u32);
/// The blocks of the arbitration table that are in use: the first of low priority, and the first of high.
pub const ARBITRATION_BLOCKS: [u32; 2] = [1, 3];

pub const FIRST_MULTICAST_LID: u64 = ghostnic_host::fabric::Groups::FIRST_LID as u64;
/// An entry of the multicast forwarding table has a bit for each of so many ports.
pub const PORTS_PER_MASK: usize = 16;
pub const MASKS_PER_BLOCK: u64 = 32;
const MULTICAST_ENTRIES: u64 = 0x3fff;

const NO_ROUTE: u8 = 0xff;
const MASTER: u8 = 3;
const HIGHEST_PRIORITY: u8 = 15;

/// The LIDs of the nodes whose LED is on.
const LIT: List = List { name: "leds", entry_bytes: 2, most_entries: Fabric::SWITCH_LID as usize };

impl Subnet {
    pub fn manage(&self, request: &Request<'_>) -> Answer {
        request.check_header(subnet::VERSION, &[method::GET, method::SET])?;
        let (node, modifier, wanted) = (request.node, request.modifier(), request.data());
        let read = || self.attribute(node, request.arrival, request.attribute(), modifier);
        let now = read()?;
        if !request.is_set() {
            return Ok(now);
        }
        match request.attribute() {
            NODE_DESCRIPTION | NODE_INFO => return Err(Status::UnknownAttribute),
            PORT_INFO => self.set_port_info(node, self.numbered_port(node, modifier & 0xff)?, wanted)?,
            LED_INFO => {
                let lid = node.lid().to_be_bytes();
                let switch = |lit: &mut Vec<Vec<u8>>| {
                    lit.retain(|other| *other != lid);
                    lit.extend((led_info::IS_ON.get(wanted) != 0).then(|| lid.into()));
                };
                LIT.change(&self.member, switch).map_err(busy)?;
            }
            // The tables are the built-in manager's, so only a request that changes nothing succeeds.
            _ => check(wanted.starts_with(&now))?,
        }
        read()
    }

    /// An adapter takes 0 for the port that the request came in by.
    fn numbered_port(&self, node: Node, number: u32) -> Answer<u8> {
        check(number <= self.last_port(node).into()).map(|()| (number as u8).max(node.home_port()))
    }

    /// What a node says to a Get that comes in by the port `arrival`.
    pub fn attribute(&self, node: Node, arrival: u8, attribute: u16, modifier: u32) -> Answer {
        let is_switch = node == Node::Switch;
        let (high, low) = (modifier >> 16, modifier & 0xffff);
        // An adapter ignores the ports in a modifier that only a switch needs.
        let on_switch = |port| if is_switch { self.numbered_port(node, port).map(drop) } else { Ok(()) };
        match attribute {
            NODE_DESCRIPTION => {
                check(modifier == 0).map(|()| Data::sized(self.name(node).as_bytes(), DATA_BYTES))
            }
            NODE_INFO => check(modifier == 0).map(|()| self.node_info(node, arrival)),
            SWITCH_INFO if is_switch => check(modifier == 0).map(|()| switch_info()),
            GUID_INFO => {
                check(modifier == 0).map(|()| Data::sized(&self.guid(node).to_be_bytes(), DATA_BYTES))
            }
            // The top bit says that the asker knows of extended speeds.
            PORT_INFO => Ok(self.port_info(node, self.numbered_port(node, modifier & !(1 << 31))?, arrival)),
            PKEY_TABLE => {
                check(low == 0 && (!is_switch || high == 0))?;
                let pkeys: Vec<_> =
                    self.description.port.pkeys.iter().flat_map(|pkey| pkey.to_be_bytes()).collect();
                Ok(Data::sized(&pkeys, DATA_BYTES))
            }
            // There is one lane for data, which every service level takes.
            SL_TO_VL_TABLE => on_switch(low & 0xff).and(on_switch(modifier >> 8)).map(|()| Data::zeroed(8)),
            VL_ARBITRATION_TABLE => {
                on_switch(low).and(check(ARBITRATION_BLOCKS.contains(&high)))?;
                let weight = if high == ARBITRATION_BLOCKS[0] { u8::MAX } else { 0 };
                Ok(Data::sized(&[0, weight], 2 * ARBITRATION_ENTRIES))
            }
            LINEAR_FORWARDING_TABLE if is_switch => {
                check(modifier < LINEAR_BLOCKS)?;
                let lids = (modifier as u16 * DATA_BYTES as u16..).take(DATA_BYTES);
                let port = |node: Node| if node == Node::Switch { 0 } else { node.lid() as u8 };
                Ok(Data(lids.map(|lid| self.node_at(lid).map_or(NO_ROUTE, port)).collect()))
            }
            MULTICAST_FORWARDING_TABLE if is_switch => {
                let (position, block) = (modifier >> 28, u64::from(modifier & 0x0fff_ffff));
                on_switch(position * PORTS_PER_MASK as u32)
                    .and(check(block * MASKS_PER_BLOCK < MULTICAST_ENTRIES))?;
                Ok(self.multicast_block(&self.memberships()?, position as usize, block))
            }
            SM_INFO if is_switch => Ok(sm_info::blank()
                .with(sm_info::GUID, self.guid(node))
                // Watchdogs take a count that stands still for a manager that has hung.
                .with(sm_info::ACTIVITY, ghostnic_host::monotonic_nanoseconds() / 1_000_000_000)
                .with(sm_info::PRIORITY, HIGHEST_PRIORITY)
                .with(sm_info::STATE, MASTER)),
            LED_INFO => {
                check(modifier == 0)?;
                let is_on = LIT.read(self.fabric()).map_err(busy)?.contains(&node.lid().to_be_bytes().into());
                Ok(led_info::blank().with(led_info::IS_ON, is_on))
            }
            _ => Err(Status::UnknownAttribute),
        }
    }

    fn node_info(&self, node: Node, arrival: u8) -> Data {
        let guid = self.guid(node);
        node_info::blank()
            .with(node_info::BASE_VERSION, BASE_VERSION)
            .with(node_info::CLASS_VERSION, subnet::VERSION)
            .with(node_info::KIND, node.kind())
            .with(node_info::PORTS, self.last_port(node))
            .with(
                node_info::SYSTEM_IMAGE_GUID,
                self.status(node).map_or(guid, |status| status.system_image_guid),
            )
            .with(node_info::NODE_GUID, guid)
            .with(node_info::PORT_GUID, guid)
            .with(node_info::PARTITIONS, self.description.port.pkeys.len())
            .with(node_info::DEVICE, if node == Node::Switch { 0 } else { self.description.part_id })
            .with(node_info::LOCAL_PORT, arrival)
            .with(node_info::VENDOR, self.description.vendor_id)
    }

    /// One block of the multicast forwarding table, for the ports at one position.
    pub fn multicast_block(&self, memberships: &[Data], position: usize, block: u64) -> Data {
        let mut masks = [0u16; MASKS_PER_BLOCK as usize];
        for record in memberships.iter().filter(|record| crate::administration::receives(record)) {
            let entry = member::GROUP_LID.get(record).wrapping_sub(FIRST_MULTICAST_LID);
            if entry / MASKS_PER_BLOCK == block
                && let Some(node) = self.node_with(member::PORT_GID.gid(record))
                && let Some((_, port)) = self.neighbour(node, Port::NUMBER)
                && usize::from(port) / PORTS_PER_MASK == position
            {
                masks[(entry % MASKS_PER_BLOCK) as usize] |= 1 << (usize::from(port) % PORTS_PER_MASK);
            }
        }
        Data(masks.iter().flat_map(|mask| mask.to_be_bytes()).collect())
    }

    /// The node with this GID, if the switch can reach it.
    pub fn node_with(&self, gid: [u8; 16]) -> Option<Node> {
        // A GUID ends in its LID.
        self.node_at(u128::from_be_bytes(gid) as u16).filter(|&node| self.gid(node) == gid)
    }
}

fn switch_info() -> Data {
    switch_info::blank()
        .with(switch_info::LINEAR_ENTRIES, LINEAR_BLOCKS as usize * DATA_BYTES)
        .with(switch_info::MULTICAST_ENTRIES, MULTICAST_ENTRIES)
        .with(switch_info::LINEAR_TOP, Fabric::SWITCH_LID)
        .with(switch_info::LIFETIME, Port::SUBNET_TIMEOUT)
        .with(switch_info::HAS_ENHANCED_PORT_0, true)
}
