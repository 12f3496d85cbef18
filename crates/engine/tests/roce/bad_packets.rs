//! Each is dropped or refused as the standard says, is counted, and changes no byte that it may not.

use ghostnic_verbs::{Counter, Dropped, EventKind, Sge, State, Status};
use ghostnic_wire::roce::Kind::{AtomicAcknowledge, FetchAdd, Read, ReadResponse, Send, Write};
use ghostnic_wire::roce::Place::{First, Last, Middle, Only};
use ghostnic_wire::roce::{Header, Kind, Nak, Opcode, Service, Syndrome};

use crate::rig::*;
use crate::stranger::{MTU, Stranger};

#[test]
fn what_is_no_packet_for_any_queue_pair_is_dropped_and_counted() {
    let rig = Rig::new(crate::roce());
    let (stranger, remote) = (Stranger::new(&rig, RC), rig.a.buffer(8));
    let (write, data) = (stranger.naming(Write, Only, 0, remote.all()), [7; 8]);
    for at in [0, 13, 30, 39] {
        stranger.send_altered(write, &data, |_| (), |packet| packet[at] ^= 1);
    }
    stranger.send_altered(write, &data, |_| (), |packet| packet.truncate(36));
    stranger.send_altered(write, &data, |packet| packet[0] = 0x1f, |_| ());
    stranger.send_altered(write, &data, |packet| packet[1] = 1, |_| ());
    stranger.send_altered(write, &data, |packet| packet.truncate(24), |_| ());
    stranger.send_altered(write, &data, |packet| packet.push(0), |_| ());
    stranger.send(Header { destination: write.destination + 1, ..write }, &data);
    stranger.mark(0);
    let adapter = rig.a.context.device().adapter();
    assert_eq!(
        [Dropped::Corrupt, Dropped::Malformed, Dropped::Stray].map(|why| adapter.dropped(why)),
        [5, 4, 1]
    );
}

#[test]
fn queue_pair_1_counts_what_is_not_for_the_connection_manager() {
    let rig = Rig::new(crate::roce());
    let stranger = Stranger::new(&rig, UD);
    let header = Header { destination: 1, qkey: 0x8001_0000, ..stranger.header(Send, Only, 0) };
    // Another class, with each value of the byte that chooses a process.
    let dropped = || [&rig.a, &rig.b].map(|end| end.context.device().adapter().dropped(Dropped::Stray));
    for slot in 0..=u8::MAX {
        let mut datagram = [slot; 256];
        datagram[..2].copy_from_slice(&[1, 4]);
        stranger.send(header, &datagram);
        until("a drop", || (dropped().iter().sum::<u64>() == u64::from(slot) + 1).then_some(()));
    }
}

#[test]
fn another_address_partition_or_transport_gets_no_answer() {
    let rig = Rig::new(crate::roce());
    let (stranger, other, remote) = (Stranger::new(&rig, RC), Stranger::new(&rig, RC), rig.a.buffer(8));
    let (write, data) = (stranger.naming(Write, Only, 0, remote.all()), [7; 8]);
    other.send(write, &data);
    stranger.send(Header { pkey: 0x8001, ..write }, &data);
    for (service, kind) in [(Service::Unreliable, Write), (Service::Datagram, Send)] {
        stranger.send(Header { opcode: Opcode::new(service, kind, Only), ..write }, &data);
    }
    stranger.peer.await_count(Counter::Refusals, 4);
    stranger.mark(0);
    assert_eq!(
        (stranger.peer.count(Counter::Refusals), rig.a.context.device().port_status().violations.pkey),
        (4, 1)
    );
    // A limited member of our partition is heard.
    stranger.send(Header { pkey: 0x7fff, ..stranger.header(Write, Only, 1) }, &[]);
    stranger.expect(1, Syndrome::ACK);
}

#[test]
fn a_request_that_breaks_a_rule_gets_a_nak_and_ends_the_connection() {
    let rig = Rig::new(crate::roce());
    let (remote, data) = (rig.a.exact_buffer(0, 3 * MTU), [7; 2 * MTU]);
    let (all, word) = (remote.all(), remote.sge(0, 8));
    let (invalid, access) = (Nak::InvalidRequest, Nak::RemoteAccess);
    // Whether a write of the whole region has started, the packet that comes next, and its answer.
    let cases = [
        (false, (Write, Only, Sge { key: !all.key, ..word }, 8), access),
        (false, (Write, First, Sge { length: all.length + 1, ..all }, MTU), access),
        (false, (Write, Only, Sge { address: all.address - 1, ..word }, 8), access),
        (false, (Read, Only, Sge { address: u64::MAX - 3, ..word }, 0), access),
        (false, (Read, Only, Sge { length: u32::MAX, ..all }, 0), invalid),
        (false, (FetchAdd, Only, remote.sge(4, 8), 0), invalid),
        (false, (Write, Only, word, 12), invalid),
        (false, (Write, Only, word, 4), invalid),
        (false, (Write, Only, remote.sge(0, 2 * MTU), 2 * MTU), invalid),
        (false, (Write, First, all, MTU - 4), invalid),
        (false, (Write, First, remote.sge(0, MTU), MTU), invalid),
        (false, (Write, Middle, all, MTU), invalid),
        (false, (Send, Last, all, 8), invalid),
        (true, (Write, Last, all, MTU), invalid),
        (true, (Write, First, all, MTU), invalid),
        (true, (Send, Middle, all, MTU), invalid),
        (true, (Read, Only, word, 0), invalid),
    ];
    for (has_started, (kind, place, range, size), nak) in cases {
        let (stranger, packet) = (Stranger::new(&rig, RC), has_started.into());
        if has_started {
            stranger.send(stranger.naming(Write, First, 0, all), &data[..MTU]);
            remote.expect(0, &data[..MTU]);
        }
        stranger.send(stranger.naming(kind, place, packet, range), &data[..size]);
        stranger.expect(packet, Syndrome::Nak(nak));
        stranger.peer.await_event(if nak == access {
            EventKind::AccessViolation
        } else {
            EventKind::InvalidRequest
        });
        assert_eq!((stranger.peer.state(), stranger.peer.count(Counter::Refusals)), (State::Error, 1));
        remote.verify();
    }
}

#[test]
fn unreliable_queue_pairs_drop_bad_messages_and_go_on() {
    let rig = Rig::new(crate::roce());
    let (connected, remote, data) = (Stranger::new(&rig, UC), rig.a.buffer(8192), [7; 4100]);
    connected.peer.receive(1, &[remote.all()]);
    for (place, packet, size) in
        [(First, 0, MTU), (Last, 2, 8), (Middle, 3, MTU), (Only, 4, MTU + 4), (Only, 9, 5)]
    {
        connected.send(connected.header(Send, place, packet), &data[..size]);
    }
    assert_eq!(
        (connected.peer.received(1, Status::Success).length, connected.peer.count(Counter::Refusals)),
        (5, 2)
    );

    let datagrams = Stranger::new(&rig, UD);
    let send = datagrams.header(Send, Only, 0);
    datagrams.peer.receive(1, &[remote.all()]);
    datagrams.send(send, &data);
    datagrams.send(Header { qkey: 1, ..send }, &data[..9]);
    datagrams.send(send, &data[..5]);
    assert_eq!(
        (datagrams.peer.received(1, Status::Success).length, datagrams.peer.count(Counter::Refusals)),
        (45, 2)
    );
    remote.tolerate(0, MTU);
}

#[test]
fn a_response_that_does_not_fit_its_request_fails_it() {
    let rig = Rig::new(crate::roce());
    let (local, data) = (rig.a.exact_buffer(0, 8), [7; 16]);
    let (read, write) =
        (Request::read(local.all(), Sge::default()), Request::write(local.all(), Sge::default()));
    let add = Request::fetch_add(local.all(), Sge::default(), 1);
    let cases = [
        (&read, ReadResponse, 16),
        (&read, ReadResponse, 4),
        (&read, AtomicAcknowledge, 0),
        (&add, ReadResponse, 8),
        (&write, ReadResponse, 8),
    ];
    for (request, kind, size) in cases {
        let stranger = Stranger::new(&rig, RC);
        stranger.peer.post(request);
        stranger.send(stranger.header(kind, Only, 0), &data[..size]);
        stranger.peer.sent(0, Status::BadResponse);
        local.verify();
    }
}

#[test]
fn a_response_to_nothing_or_from_elsewhere_completes_nothing() {
    let rig = Rig::new(crate::roce());
    let (stranger, other) = (Stranger::new(&rig, RC), Stranger::new(&rig, RC));
    let ack = |packet| stranger.header(Kind::Acknowledge, Only, packet);
    stranger.peer.post(&Request::empty());
    [ack(1), ack(u32::MAX), ack(1 << 23), Header { pkey: 1, ..ack(0) }]
        .into_iter()
        .for_each(|ack| stranger.send(ack, &[]));
    other.send(ack(0), &[]);
    stranger.peer.await_count(Counter::Refusals, 2);
    stranger.peer.assert_no_completion();
    stranger.send(Header { syndrome: Syndrome::Nak(Nak::RemoteOperation), ..ack(0) }, &[]);
    stranger.peer.sent(0, Status::RemoteOperation);
}

#[test]
fn random_packets_change_nothing_outside_the_region() {
    let (rig, mut random) = (Rig::new(crate::roce()), fastrand::Rng::with_seed(1));
    let (remote, mut packets) = (rig.a.exact_buffer(0, 3 * MTU), 0);
    let opcodes: Vec<_> = (0..0x20).filter_map(Opcode::from_code).collect();
    for _ in 0..300 {
        let stranger = Stranger::new(&rig, RC);
        (0..8).for_each(|id| stranger.peer.receive(id, &[remote.all()]));
        stranger.peer.post(&Request::read(remote.all(), Sge::default()));
        for _ in 0..8 {
            let Opcode { kind, place, .. } = *random.choice(&opcodes).unwrap();
            let [size, length, offset] =
                [(); 3].map(|()| random.choice([0, 8, MTU, MTU, 2 * MTU, 3 * MTU, 3 * MTU + 8]).unwrap());
            let range =
                Sge { address: remote.address() + offset as u64, length: length as u32, ..remote.all() };
            let expected = ghostnic_wire::Psn::new(stranger.peer.attributes().receive_psn);
            let psn = expected.after(random.choice([0, 0, 0, 0, 1, u32::MAX]).unwrap());
            let header = Header { psn, ..stranger.naming(kind, place, 0, range) };
            stranger.send(header, &vec![7; if kind == Read || kind.is_atomic() { 0 } else { size }]);
            try_next(&stranger.peer.sends);
        }
        packets += stranger.peer.count(Counter::Receives) + stranger.peer.count(Counter::Refusals);
    }
    assert!(packets > 300, "only {packets} packets got as far as a queue pair");
    remote.tolerate(0, 3 * MTU);
    remote.verify();
}
