//! An allowed tier really carries data, and an excluded one carries none.

use ghostnic_verbs::{Access, Opcode, Status};

use crate::case::{Case, all_need, case, each};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    let mut cases = each(&[Opcode::Write, Opcode::Read, Opcode::Send], large_messages_take_the_fastest_tier);
    cases.extend([
        case(small_one_sided_requests_go_direct_where_pages_are_mapped),
        case(small_sends_go_through_the_ring),
    ]);
    all_need(Feature::Tiers, cases)
}

/// What each of [`Tier::ALL`] has carried, whichever side copied.
pub fn carried(a: &Peer, b: &Peer) -> [u64; 3] {
    Tier::ALL.map(|tier| a.count(tier.counter()) + b.count(tier.counter()))
}

/// Repeats `transfer` until `tier` alone carries all its bytes, since a link may take a while to set a tier up.
fn assert_settles_on(rig: &Rig, tier: Tier, (a, b): (&Peer, &Peer), size: usize, transfer: impl Fn()) {
    let wanted = Tier::ALL.map(|each| if each == tier { size as u64 } else { 0 });
    until(&format!("the {tier:?} tier to carry a message"), || {
        let before = carried(a, b);
        transfer();
        a.mark(b);
        let after = carried(a, b);
        (std::array::from_fn(|index| after[index] - before[index]) == wanted).then_some(())
    });
    for (tier, bytes) in Tier::ALL.into_iter().zip(carried(a, b)) {
        assert!(bytes == 0 || rig.variant.tiers.contains(&tier), "{tier:?} carried {bytes} bytes");
    }
}

fn large_messages_take_the_fastest_tier(rig: &Rig, opcode: Opcode) {
    const SIZE: usize = MIB / 4;
    let (a, b) = rig.pair(RC);
    let local = rig.a.buffer_with(SIZE, Access::LOCAL_WRITE);
    let remote = rig.b.buffer_with(SIZE, if opcode.is_send() { Access::LOCAL_WRITE } else { FULL_ACCESS });
    let (source, target) = if opcode == Opcode::Read { (&remote, &local) } else { (&local, &remote) };
    assert_settles_on(rig, *rig.variant.tiers.last().unwrap(), (&a, &b), SIZE, || {
        // Fresh bytes each time show a tier that copies from pages that the program no longer has.
        source.write(0, &pattern(carried(&a, &b).iter().sum(), SIZE));
        if opcode.is_send() {
            b.receive(1, &[remote.all()]);
        }
        a.run(&Request::new(opcode, &[local.all()], remote.all()));
        if opcode.is_send() {
            b.received(1, Status::Success);
        }
        target.assert_holds(0, &source.contents());
    });
}

fn small_one_sided_requests_go_direct_where_pages_are_mapped(rig: &Rig) {
    let ((a, b), local, remote) = (rig.pair(RC), rig.a.buffer(16), rig.b.buffer(16));
    let tier = if rig.variant.tiers.contains(&Tier::Map) { Tier::Map } else { Tier::Ring };
    assert_settles_on(rig, tier, (&a, &b), 16, || {
        a.run(&Request::write(local.sge(0, 8), remote.sge(0, 8)));
        a.run(&Request::read(local.sge(8, 8), remote.sge(8, 8)));
    });
    remote.assert_holds(0, &local.read(0, 8));
    local.assert_holds(8, &remote.read(8, 8));
}

fn small_sends_go_through_the_ring(rig: &Rig) {
    let ((a, b), local, remote) = (rig.pair(RC), rig.a.buffer(64), rig.b.buffer(64));
    assert_settles_on(rig, Tier::Ring, (&a, &b), 64, || {
        b.receive(1, &[remote.all()]);
        a.run(&Request::send(local.all()));
        b.received(1, Status::Success);
    });
    remote.assert_holds(0, &local.contents());
}
