//! The RoCEv2 link, as its packets show it.

mod bad_packets;
mod calls;
mod congestion;
mod decoders;
mod recovery;
#[path = "../conformance/rig/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the conformance suite uses the rest")]
mod rig;
mod stranger;

fn roce() -> rig::Variant {
    rig::LINKS.iter().find(|link| link.name == "roce").unwrap().variants().next().unwrap()
}
