//! Gaps, duplicates and lost responses, packet by packet.

use ghostnic_verbs::{Sge, Status};
use ghostnic_wire::roce::Kind::{Acknowledge, AtomicAcknowledge, FetchAdd, Read, ReadResponse, Send, Write};
use ghostnic_wire::roce::Place::{First, Last, Middle, Only};
use ghostnic_wire::roce::{Header, Nak, Place, Syndrome};

use crate::rig::*;
use crate::stranger::{MTU, Stranger, psn};

#[test]
fn a_gap_gets_one_nak_and_a_duplicate_only_an_acknowledgement() {
    let rig = Rig::new(crate::roce());
    let (stranger, remote) = (Stranger::new(&rig, RC), rig.a.buffer(8));
    let write = |packet, byte| stranger.send(stranger.naming(Write, Only, packet, remote.all()), &[byte; 8]);
    (1..4).for_each(|packet| write(packet, 1));
    stranger.expect(0, Syndrome::Nak(Nak::Sequence));
    write(0, 2);
    stranger.expect(0, Syndrome::ACK);
    stranger.mark(1);
    write(0, 3);
    stranger.expect(1, Syndrome::ACK);
    remote.assert_holds(0, &[2; 8]);
}

#[test]
fn a_missing_receive_gets_one_rnr_nak_for_the_whole_message() {
    let rig = Rig::new(crate::roce());
    let stranger = Stranger::new(&rig, RC);
    for (place, packet) in [(First, 0), (Middle, 1), (Last, 2)] {
        stranger.send(stranger.header(Send, place, packet), &[7; MTU]);
    }
    stranger.expect(0, Syndrome::NotReady { timer: stranger.peer.attributes().min_rnr_timer });
    stranger.mark(0);
}

#[test]
fn an_atomic_never_runs_twice() {
    let rig = Rig::new(crate::roce());
    let (stranger, remote) = (Stranger::new(&rig, RC), rig.a.buffer(8));
    remote.write(0, &[0; 8]);
    let add = |packet| {
        stranger.send(Header { swap_add: 1, ..stranger.naming(FetchAdd, Only, packet, remote.all()) }, &[])
    };
    for packet in (0..20).chain(4..20) {
        add(packet);
        let (header, _) = stranger.receive();
        assert_eq!(
            (header.opcode.kind, header.psn, header.original),
            (AtomicAcknowledge, psn(packet), packet.into())
        );
    }
    // Its result has been forgotten.
    add(3);
    stranger.mark(20);
    remote.assert_holds(0, &20u64.to_ne_bytes());
}

#[test]
fn a_long_read_is_answered_whole_and_then_from_anywhere() {
    const PACKETS: usize = 150;
    let rig = Rig::new(crate::roce());
    let (stranger, remote) = (Stranger::new(&rig, RC), rig.a.buffer(PACKETS * MTU));
    for start in [0, 140] {
        let range = remote.sge(start * MTU, (PACKETS - start) * MTU);
        stranger.send(stranger.naming(Read, Only, start as u32, range), &[]);
        for packet in start..PACKETS {
            let ((header, data), place) =
                (stranger.receive(), Place::new(packet == start, packet + 1 == PACKETS));
            assert_eq!(
                (header.opcode.kind, header.opcode.place, header.psn),
                (ReadResponse, place, psn(packet as u32))
            );
            assert_eq!(data, remote.read(packet * MTU, MTU));
        }
    }
    stranger.mark(PACKETS as u32);
}

#[test]
fn a_duplicate_read_of_a_region_that_has_gone_is_refused_and_breaks_nothing() {
    let rig = Rig::new(crate::roce());
    let stranger = Stranger::new(&rig, RC);
    for (start, packets) in [(0, 1), (2, 3)] {
        let mut remote = rig.a.buffer(packets * MTU);
        let read = stranger.naming(Read, Only, start, remote.all());
        stranger.send(read, &[]);
        (0..packets).for_each(|_| assert_eq!(stranger.receive().0.opcode.kind, ReadResponse));
        remote.deregister();
        stranger.send(read, &[]);
        stranger.expect(start, Syndrome::Nak(Nak::RemoteAccess));
        stranger.mark(start + packets as u32);
    }
}

#[test]
fn a_requester_ignores_the_refusal_of_a_read_that_has_finished() {
    let rig = Rig::new(crate::roce());
    let (stranger, local) = (Stranger::new(&rig, RC), rig.a.buffer(8));
    for packet in 0..2 {
        stranger.peer.post(&Request::read(local.all(), Sge { address: 0x1000, length: 0, key: 9 }));
        stranger.receive_packet(packet);
        if packet == 1 {
            let syndrome = Syndrome::Nak(Nak::RemoteAccess);
            stranger.send(Header { syndrome, ..stranger.header(Acknowledge, Only, 0) }, &[]);
        }
        stranger.send(stranger.header(ReadResponse, Only, packet), &[7; 8]);
        stranger.peer.sent(0, Status::Success);
    }
    local.assert_holds(0, &[7; 8]);
}

#[test]
fn a_requester_resumes_a_read_where_its_responses_broke_off() {
    let rig = Rig::new(crate::roce());
    let (stranger, local, data) = (Stranger::new(&rig, RC), rig.a.buffer(3 * MTU), pattern(1, 3 * MTU));
    let respond = |place, packet: usize| {
        stranger.send(stranger.header(ReadResponse, place, packet as u32), &data[packet * MTU..][..MTU])
    };
    stranger.peer.post(&Request::read(local.all(), Sge { address: 0x1000, length: 0, key: 9 }));
    respond(First, 0);
    respond(Last, 2);
    let (again, _) = stranger.receive_packet(1);
    assert_eq!((again.opcode.kind, again.address, again.length, again.key), (Read, 0x1100, 0x200, 9));
    respond(First, 1);
    respond(Last, 2);
    stranger.peer.sent(0, Status::Success);
    local.assert_holds(0, &data);
}

#[test]
fn a_requester_goes_back_to_where_a_nak_says() {
    let rig = Rig::new(crate::roce());
    let (stranger, local) = (Stranger::new(&rig, RC), rig.a.buffer(3 * MTU));
    stranger.peer.post(&Request::send(local.all()));
    stranger.receive_packet(2);
    stranger.send(
        Header { syndrome: Syndrome::Nak(Nak::Sequence), ..stranger.header(Acknowledge, Only, 1) },
        &[],
    );
    for (place, packet) in [(Middle, 1), (Last, 2)] {
        let (header, data) = stranger.receive_packet(packet);
        assert_eq!((header.opcode.place, data), (place, local.read(packet as usize * MTU, MTU)));
    }
    stranger.send(stranger.header(Acknowledge, Only, 2), &[]);
    stranger.peer.sent(0, Status::Success);
}

#[test]
fn a_write_behind_a_long_read_is_acknowledged_after_it() {
    let rig = Rig::new(crate::roce());
    let remote = rig.a.buffer(192 * MTU);
    for packets in [64, 128, 191, 192] {
        let stranger = Stranger::new(&rig, RC);
        stranger.send(stranger.naming(Read, Only, 0, remote.sge(0, packets * MTU)), &[]);
        stranger.send(stranger.header(Write, Only, packets as u32), &[]);
        (0..packets).for_each(|packet| assert_eq!(stranger.receive().0.psn, psn(packet as u32)));
        stranger.expect(packets as u32, Syndrome::ACK);
    }
}
