//! A queue pair keeps its order across opcodes, sizes and tiers.

use ghostnic_verbs::Status::Success;
use ghostnic_verbs::{Opcode, SendFlags, State, Transport};

use crate::case::{Case, all_need, case, over};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case(a_read_sees_the_writes_before_it),
        case(a_fence_waits_for_the_read_before_it),
        case(a_fence_keeps_a_write_from_overtaking_a_read),
        case(reads_beyond_the_outstanding_limit_wait_their_turn),
        case(both_directions_at_once),
    ];
    cases.extend(over(&[RC, UC], a_later_write_wins));
    cases.extend(over(&[RC, UC], a_receive_completes_after_the_writes_before_it));
    cases.extend(all_need(
        Feature::ManualConnection,
        over(&[RC, UC], sequence_numbers_count_packets_and_wrap),
    ));
    cases
}

const LENGTH: usize = 64 * PAGE;

/// Overlapping ranges of a region: whole, inner and at its edges, so that neighbours take different tiers.
const RANGES: [(usize, usize); 8] = [
    (0, LENGTH),
    (2 * PAGE, 8),
    (PAGE - 50, 100),
    (PAGE, 40_000),
    (0, 3 * PAGE),
    (2 * PAGE + 1, 5000),
    (LENGTH - 30_000, 30_000),
    (LENGTH - 2 * PAGE, 16),
];

/// Posts an unsignaled write to each range, all with different bytes.
fn post_overlapping_writes(a: &Peer, local: &Buffer, remote: &Buffer, round: usize) {
    for (index, (offset, length)) in RANGES.into_iter().enumerate() {
        let from = round * RANGES.len() + index;
        a.post(&Request::write(local.sge(from, length), remote.sge(offset, length)).unsignaled());
        remote.expect(offset, &local.read(from, length));
    }
}

fn a_later_write_wins(rig: &Rig, transport: Transport) {
    let ((a, b), local, remote) =
        (rig.cold_pair(transport), rig.a.buffer(LENGTH + 100), rig.b.exact_buffer(0, LENGTH));
    for round in 0..6 {
        post_overlapping_writes(&a, &local, &remote, round);
        a.mark(&b);
        remote.verify();
    }
}

fn a_receive_completes_after_the_writes_before_it(rig: &Rig, transport: Transport) {
    let ((a, b), local, remote) =
        (rig.pair(transport), rig.a.buffer(LENGTH + 100), rig.b.exact_buffer(0, LENGTH));
    for (round, opcode) in [Opcode::Send, Opcode::WriteWithImmediate].repeat(3).into_iter().enumerate() {
        b.receive_empty(1);
        post_overlapping_writes(&a, &local, &remote, round);
        a.post(&Request::new(opcode, &[], remote.all()));
        b.received(1, Success);
        remote.verify();
        a.sent(0, Success);
    }
}

fn a_read_sees_the_writes_before_it(rig: &Rig) {
    let ((a, _b), local, remote) = (rig.pair(RC), rig.a.buffer(LENGTH + 100), rig.b.exact_buffer(0, LENGTH));
    let sink = rig.a.buffer(LENGTH);
    for (round, (offset, length)) in RANGES.into_iter().enumerate() {
        post_overlapping_writes(&a, &local, &remote, round);
        a.run(&Request::read(sink.sge(0, length), remote.sge(offset, length)));
        sink.assert_holds(0, &remote.expected(offset, length));
    }
}

fn a_fence_waits_for_the_read_before_it(rig: &Rig) {
    let (a, b) = rig.pair(RC);
    for (opcode, length) in
        [(Opcode::Send, 8), (Opcode::Write, 8), (Opcode::Send, LENGTH), (Opcode::Write, LENGTH)]
    {
        let (source, relay, target) =
            (rig.b.exact_buffer(0, length), rig.a.buffer(length), rig.b.buffer(length));
        if opcode == Opcode::Send {
            b.receive(1, &[target.all()]);
        }
        a.post(&Request::read(relay.all(), source.all()).unsignaled());
        a.run(&Request::new(opcode, &[relay.all()], target.all()).with(SendFlags::FENCE));
        if opcode == Opcode::Send {
            b.received(1, Success);
        }
        relay.assert_holds(0, &source.contents());
        target.assert_holds(0, &source.contents());
    }
}

fn a_fence_keeps_a_write_from_overtaking_a_read(rig: &Rig) {
    let ((a, _b), sink, local) = (rig.pair(RC), rig.a.buffer(MIB), rig.a.buffer(2 * PAGE));
    let remote = rig.b.exact_buffer(0, MIB);
    let before = remote.contents();
    a.post(&Request::read(sink.all(), remote.all()).unsignaled());
    a.run(&Request::write(local.all(), remote.sge(MIB - 2 * PAGE, 0)).with(SendFlags::FENCE));
    sink.assert_holds(0, &before);
    remote.assert_holds(MIB - 2 * PAGE, &local.contents());
}

fn reads_beyond_the_outstanding_limit_wait_their_turn(rig: &Rig) {
    for limit in [1, 16] {
        let options = Options::tuned(RC, |attributes| {
            (attributes.outgoing_reads, attributes.incoming_reads) = (limit, limit)
        });
        for size in [8, 20_000] {
            let ((a, _b), local, remote) =
                (rig.cold_pair(options), rig.a.buffer(50 * size), rig.b.buffer(50 * size));
            for slot in 0..50 {
                a.post(
                    &Request::read(local.sge(slot * size, size), remote.sge(slot * size, size))
                        .id(slot as u64),
                );
            }
            (0..50).for_each(|id| _ = a.sent(id, Success));
            local.assert_holds(0, &remote.contents());
        }
    }
}

/// Requests and responses fill both directions, where a link that waits for room could deadlock.
fn both_directions_at_once(rig: &Rig) {
    const SIZE: usize = 100_000;
    const COUNT: usize = 18;
    let (a, b) = rig.cold_pair(RC);
    let sides = [&a, &b].map(|peer| (peer, peer.end.buffer(SIZE), peer.end.buffer(COUNT * SIZE)));
    for slot in 0..COUNT {
        for ((peer, source, sink), (other, its_source, its_sink)) in
            [(&sides[0], &sides[1]), (&sides[1], &sides[0])]
        {
            let [here, there] = [sink, its_sink].map(|sink| sink.sge(slot * SIZE, SIZE));
            let request = match slot % 3 {
                0 => Request::read(here, its_source.all()),
                1 => Request::write(source.all(), there),
                _ => {
                    other.receive(slot as u64, &[there]);
                    Request::send(source.all())
                }
            };
            peer.post(&request.id(slot as u64));
            sink.expect(slot * SIZE, &its_source.contents());
        }
    }
    for peer in [&a, &b] {
        (0..COUNT as u64).for_each(|id| _ = peer.sent(id, Success));
        (2..COUNT as u64).step_by(3).for_each(|id| _ = peer.received(id, Success));
    }
    sides.iter().for_each(|(_, _, sink)| sink.verify());
}

fn sequence_numbers_count_packets_and_wrap(rig: &Rig, transport: Transport) {
    const FIRST: u32 = 0xff_ffe0;
    let options = Options::tuned(transport, |attributes| {
        (attributes.send_psn, attributes.receive_psn) = (FIRST, FIRST)
    });
    let ((a, b), local, remote) = (rig.cold_pair(options), rig.a.buffer(LENGTH), rig.b.buffer(LENGTH));
    let mut next = FIRST;
    for (length, packets) in [(0, 1), (1024, 1), (1025, 2), (40 * 1024, 40), (1, 1)] {
        a.run(&Request::write(local.sge(0, length), remote.all()));
        a.mark(&b);
        remote.assert_holds(0, &local.read(0, length));
        next = (next + packets + 1) & 0xff_ffff;
        assert_eq!([a.attributes().send_psn, b.attributes().receive_psn], [next; 2]);
    }
    assert_eq!([a.state(), b.state()], [State::ReadyToSend; 2]);
}
