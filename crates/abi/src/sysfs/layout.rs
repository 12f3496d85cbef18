//! Which files describe a device, each in the format that Linux gives it.

use std::path::Path;

use ghostnic_subnet::Counters;
use ghostnic_verbs::{Description, Port, PortStatus};

use super::live;
use super::tree::Tree;
use crate::port::{self, GIGABITS, SPEED, WIDTH};
use crate::protocol::{Appearance, appearance};
use crate::verbs::device::character_device;

/// What the tree has in `/sys/class`.
pub const CLASSES: [&str; 2] = ["infiniband", "infiniband_verbs"];

/// The interface at whose addresses the device's peers are.
fn interface(port: &Port) -> &str {
    port.interface.as_ref().map_or("lo", |interface| &interface.name)
}

/// Only root can make a device node, so a harmless one stands in. Linux fixes its numbers.
pub const NODE: &str = "/dev/null";
const NODE_NUMBERS: &str = "1:3";

/// The version of the kernel's verbs interface, which has not changed since Linux 2.6.
const VERBS_ABI_VERSION: u32 = 6;

pub fn of(devices: &[Description]) -> Tree {
    let mut tree = Tree::default();
    tree.file("sys/class/infiniband_verbs/abi_version", VERBS_ABI_VERSION);
    devices.iter().enumerate().for_each(|(index, device)| add_device(&mut tree, index, device));
    tree
}

fn add_device(tree: &mut Tree, index: usize, device: &Description) {
    let node = character_device(index);
    // Where a card's PCI function would be.
    let parent = Path::new("sys/devices/ghostnic").join(&device.name);
    tree.file(parent.join("numa_node"), -1);
    tree.link(
        parent.join("net").join(interface(&device.port)),
        Path::new("/sys/class/net").join(interface(&device.port)),
    );

    let [adapter, verbs] = [(CLASSES[0], device.name.as_str()), (CLASSES[1], &node)].map(|(class, name)| {
        let directory = parent.join(class).join(name);
        let class = Path::new("sys/class").join(class);
        tree.link(class.join(name), &directory);
        tree.link(directory.join("subsystem"), class);
        tree.link(directory.join("device"), &parent);
        directory
    });

    let guid = groups(&device.node_guid.to_be_bytes());
    let node_type = appearance(device.port.protocol).node_type;
    tree.file(adapter.join("node_type"), node_type);
    tree.file(adapter.join("node_guid"), &guid);
    tree.file(adapter.join("hca_type"), port::ADAPTER_TYPE);
    tree.file(adapter.join("hw_rev"), port::HARDWARE_REVISION);
    let untouched = PortStatus::of(&device.port.untouched_record(), device, device.node_guid);
    for (name, line) in live::lines(device, &untouched, &Counters::default()) {
        tree.file(adapter.join(name), line);
    }
    tree.file(adapter.join("node_desc"), &device.node_description);
    tree.file(adapter.join("fw_ver"), &device.firmware_version);
    tree.file(adapter.join("uevent"), format_args!("NAME={}", device.name));
    add_port(tree, &adapter.join(format!("ports/{}", Port::NUMBER)), &device.port);

    tree.file(verbs.join("abi_version"), 1);
    tree.file(verbs.join("ibdev"), &device.name);
    tree.file(verbs.join("dev"), NODE_NUMBERS);
    tree.link(Path::new("dev/infiniband").join(node), NODE);
}

fn add_port(tree: &mut Tree, directory: &Path, port: &Port) {
    let Appearance { link_layer, gid_type, .. } = appearance(port.protocol);
    tree.file(directory.join("rate"), format_args!("{GIGABITS} Gb/sec ({} {})", WIDTH.name, SPEED.name));
    tree.file(directory.join("link_layer"), link_layer.name);
    tree.file(directory.join("lid"), format_args!("{:#x}", port.lid));
    tree.file(directory.join("lid_mask_count"), port::LID_MASK_COUNT);
    tree.file(directory.join("sm_lid"), format_args!("{:#x}", port.manager_lid));
    tree.file(directory.join("sm_sl"), port::MANAGER_SERVICE_LEVEL);
    for (index, gid) in port.gids.iter().enumerate() {
        tree.file(directory.join(format!("gids/{index}")), groups(&gid.0));
        tree.file(directory.join(format!("gid_attrs/types/{index}")), gid_type.name);
        tree.file(directory.join(format!("gid_attrs/ndevs/{index}")), interface(port));
    }
    for index in port.gids.len()..Port::GID_TABLE_LENGTH as usize {
        tree.file(directory.join(format!("gids/{index}")), groups(&[0; 16]));
    }
    for (index, pkey) in port.pkeys.iter().enumerate() {
        tree.file(directory.join(format!("pkeys/{index}")), format_args!("{pkey:#06x}"));
    }
}

/// A GUID or GID as groups of four digits, with no zero left out.
pub fn groups(bytes: &[u8]) -> String {
    let groups = bytes.as_chunks().0.iter().map(|&pair| format!("{:04x}", u16::from_be_bytes(pair)));
    groups.collect::<Vec<_>>().join(":")
}
