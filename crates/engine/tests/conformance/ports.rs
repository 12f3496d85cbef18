//! Ports that go down and come back, the nodes that they are on, and what they count.

use ghostnic_engine::Settings;
use ghostnic_verbs::{Capabilities, Counter, EventKind, LinkState, Opcode, PortChange, Status, Transport};

use crate::case::{Case, all_need, all_once, case, each, over};
use crate::rig::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Requester,
    Responder,
}

pub fn cases() -> Vec<Case> {
    let sides = [Side::Requester, Side::Responder];
    let mut cases = each(&sides, a_port_that_is_shut_down_carries_nothing_until_it_is_enabled);
    cases.extend(each(&sides, a_connection_outlives_a_short_outage));
    cases.extend(over(&TRANSPORTS, both_nodes_count_what_passes_between_them));
    cases.extend(all_once([
        case(counts_stay_with_their_ports_when_a_queue_pair_gets_another_peer),
        case(a_modification_is_seen_by_all_on_the_node_and_nobody_else),
    ]));
    all_need(Feature::Lids, cases)
}

fn settings(rig: &Rig, node: &str) -> Settings {
    Settings { node: node.parse().unwrap(), ..rig.settings() }
}

fn node(rig: &Rig, name: &str) -> End {
    End::open(&settings(rig, name))
}

/// Words out and in, then packets out and in.
fn counts(rig: &Rig, name: &str) -> [u64; 4] {
    let fabric = ghostnic_engine::fabric(&rig.settings()).unwrap();
    let [bytes_out, packets_out, bytes_in, packets_in] =
        fabric.traffic(fabric.adapter(name, 0).unwrap()).unwrap();
    [bytes_out / 4, bytes_in / 4, packets_out, packets_in]
}

fn send(from: &Peer, to: &Peer, length: usize) {
    let (local, remote) = (from.end.buffer(length), to.end.buffer(to.header_room() + length));
    to.receive(1, &[remote.all()]);
    from.run(&Request::send(local.all()));
    to.received(1, Status::Success);
    remote.assert_holds(to.header_room(), &local.contents());
}

/// Makes the change from an engine of its own, and waits until `end` has heard of it.
fn switch(rig: &Rig, name: &str, end: &End, change: PortChange) {
    node(rig, name).context.device().modify_port(change);
    let event = end.next_event();
    let (kind, link) = match change {
        PortChange::ShutDown => (EventKind::PortError, LinkState::Disabled),
        _ => (EventKind::PortActive, LinkState::Up),
    };
    assert_eq!((event.kind, event.tag, end.context.device().port_status().link), (kind, 1, link));
}

fn a_port_that_is_shut_down_carries_nothing_until_it_is_enabled(rig: &Rig, side: Side) {
    let (x, y) = (node(rig, "x"), node(rig, "y"));
    let (name, down, other) = if side == Side::Requester { ("x", &x, &y) } else { ("y", &y, &x) };
    let (local, remote) = (x.buffer(100_000), y.buffer(100_000));
    let connect = || {
        let (a, b) = rig.join(x.peer(Options::impatient()), y.peer(RC));
        a.run(&Request::write(local.all(), remote.all()));
        remote.assert_holds(0, &local.contents());
        b.receive(1, &[remote.all()]);
        (a, b)
    };
    let pairs = [Opcode::Write, Opcode::Read, Opcode::Send].map(|opcode| (opcode, connect()));
    let bystander = End::on(down.context.device());
    switch(rig, name, down, PortChange::ShutDown);
    assert_eq!(bystander.next_event().kind, EventKind::PortError);
    for (opcode, (a, b)) in pairs {
        a.post(&Request::new(opcode, &[local.all()], remote.all()));
        a.sent(0, Status::RetryExceeded);
        b.assert_no_completion();
    }
    switch(rig, name, down, PortChange::Enable);
    connect();
    other.assert_no_event();
}

fn a_connection_outlives_a_short_outage(rig: &Rig, side: Side) {
    let (x, y) = (node(rig, "x"), node(rig, "y"));
    let (name, down) = if side == Side::Requester { ("x", &x) } else { ("y", &y) };
    // Eight tries of 0.27 s leave a starved test time to act.
    let (a, b) = rig.join(x.peer(Options::tuned(RC, |attributes| attributes.timeout = 16)), y.peer(RC));
    let (local, remote) = (x.buffer(100_000), y.buffer(100_000));
    b.receive(1, &[remote.all()]);
    switch(rig, name, down, PortChange::ShutDown);
    a.post(&Request::send(local.all()));
    a.await_count(Counter::Retries, 1);
    b.assert_no_completion();
    switch(rig, name, down, PortChange::Enable);
    a.sent(0, Status::Success);
    b.received(1, Status::Success);
    remote.assert_holds(0, &local.contents());
}

fn both_nodes_count_what_passes_between_them(rig: &Rig, transport: Transport) {
    let (x, y) = (node(rig, "x"), node(rig, "y"));
    let (a, b) = rig.join(x.peer(transport), y.peer(transport));
    send(&a, &b, 1000);
    // An empty message went each way first.
    let mut expected = [250, 0, 2, 1];
    let (local, remote) = (x.buffer(100 << 10), y.buffer(100 << 10));
    if transport != UD {
        a.run(&Request::write(local.all(), remote.all()));
        remote.assert_holds(0, &local.contents());
        (expected[0], expected[2]) = (250 + 25_600, 2 + 100);
    }
    if transport == RC {
        a.run(&Request::read(local.all(), remote.all()));
        (expected[1], expected[2], expected[3]) = (25_600, 103, 1 + 100);
    }
    assert_eq!(counts(rig, "x"), expected);
    assert_eq!(counts(rig, "y"), [1, 0, 3, 2].map(|flow| expected[flow]));
    assert_eq!(counts(rig, "z"), [0; 4]);
}

fn counts_stay_with_their_ports_when_a_queue_pair_gets_another_peer(rig: &Rig) {
    // Each engine takes over the counters of the one before it.
    for (peer, transport) in [("y", RC), ("z", UD), ("z", RC), ("y", UC)] {
        let (x, other) = (node(rig, "x"), node(rig, peer));
        let (a, b) = rig.join(x.peer(transport), other.peer(transport));
        send(&a, &b, 400);
    }
    assert_eq!(
        ["x", "y", "z"].map(|name| counts(rig, name)),
        [[400, 0, 8, 4], [0, 200, 2, 4], [0, 200, 2, 4]]
    );
}

fn a_modification_is_seen_by_all_on_the_node_and_nobody_else(rig: &Rig) {
    let (x, y) = (node(rig, "x"), node(rig, "y"));
    let (mut a, b) = rig.join(y.peer(UD), x.peer(UD));
    a.remote_qkey += 1;
    a.run(&Request::empty());
    b.await_count(Counter::Refusals, 1);
    let (untouched, operator) = (y.context.device().port_status(), node(rig, "x"));
    assert_eq!(operator.context.device().port_status().violations.qkey, 1);
    for change in [
        PortChange::Advertise(Capabilities::VENDOR_CLASSES | Capabilities::EXTENDED_SPEEDS),
        PortChange::Withdraw(Capabilities::PATH_MIGRATION | Capabilities::TRAPS),
        PortChange::ResetQueueKeyViolations,
        PortChange::InitType(5),
        PortChange::SystemImageGuid(77),
    ] {
        operator.context.device().modify_port(change);
    }
    let status = x.context.device().port_status();
    assert_eq!(status.capabilities.bits(), 1 << 20 | 1 << 14 | 1 << 11);
    assert_eq!((status.violations.qkey, status.init_type, status.system_image_guid), (0, 5, 77));
    assert_eq!(y.context.device().port_status(), untouched);
}
