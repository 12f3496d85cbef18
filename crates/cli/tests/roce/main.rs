//! The RoCEv2 link, as programs and Linux's Soft-RoCE see it.

#[path = "../common/mod.rs"]
mod common;

mod cases;
mod corners;
mod device;
mod linux;
mod programs;

use common::network::Host;

const LINK: &str = "roce";
/// The attribute of a datagram for queue pair 1, in bits from the start of the UDP header.
const MESSAGE: &str = "@th,104,24 1 @th,352,16";

/// Makes a host drop the arriving RoCE packets for which the nftables `condition` holds.
fn drop_packets(host: Host<'_>, condition: &str) {
    host.configure(&format!(
        "nft 'add table inet loss; add chain inet loss in {{ type filter hook prerouting priority 0; }};
              add rule inet loss in udp dport 4791 {condition} counter drop'"
    ));
}

/// How many packets each of those rules has dropped.
fn dropped(host: Host<'_>) -> Vec<u32> {
    let rules = host.configure("nft list table inet loss");
    rules
        .split("counter packets ")
        .skip(1)
        .map(|rest| rest.split(' ').next().unwrap().parse().unwrap())
        .collect()
}
