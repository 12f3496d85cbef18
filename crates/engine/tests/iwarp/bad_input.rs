//! Each flaw gets the Terminate that the RFCs name, ends its connection alone, and changes no byte.

use std::time::{Duration, Instant};

use ghostnic_cm::EventKind::Disconnected;
use ghostnic_verbs::EventKind::{AccessViolation, InvalidRequest, QueuePairFatal};
use ghostnic_verbs::Status::{BadResponse, Flushed, RemoteAccess, Success};
use ghostnic_verbs::{Access, Cause, Counter, EventKind, Sge, State, Status};
use ghostnic_wire::iwarp::Code;

use crate::open_rig;
use crate::rig::*;
use crate::stranger::*;

fn changed(mut segment: Vec<u8>, place: usize, value: u8) -> Vec<u8> {
    segment[place] = value;
    segment
}

/// An atomic request with its operation, and its data, mask, comparand and mask.
fn atomic(operation: u32, word: Sge, operands: [u64; 4]) -> Vec<u8> {
    let (head, operands) = ([operation, 9, word.key].map(u32::to_be_bytes), operands.map(u64::to_be_bytes));
    untagged(
        10,
        [1, 1, 0],
        &[head.as_flattened(), &word.address.to_be_bytes(), operands.as_flattened()].concat(),
    )
}

/// What a Terminate holds that quotes the first `quoted` bytes of `segment`.
fn quoting(code: u16, segment: &[u8], quoted: usize) -> Vec<u8> {
    let flags = if quoted == 46 { 0xe0 } else { 0xc0 };
    [&code.to_be_bytes()[..], &[flags, 0], &(segment.len() as u16).to_be_bytes(), &segment[..quoted]].concat()
}

#[track_caller]
fn assert_broken(peer: &Peer, event: EventKind, message: &[u8]) {
    peer.await_event(event);
    assert_eq!(peer.state(), State::Error);
    let termination = peer.termination().unwrap();
    assert_eq!((termination.is_local, termination.message.as_bytes()), (true, message));
    peer.socket.as_ref().unwrap().expect(Disconnected);
}

#[test]
fn a_bad_segment_is_quoted() {
    let rig = open_rig();
    let (bystander, its_peer) = rig.pair(RC);
    let (buffer, foreign) = (rig.b.exact_buffer(0, 64), rig.b.in_another_domain().buffer(8));
    let (private, good) = (rig.b.buffer_with(8, Access::LOCAL_WRITE), buffer.sge(0, 8));
    let [unknown, zero] = [good.key ^ 1, 0].map(|key| Sge { key, ..good });
    let (beyond, wrapping) = (buffer.sge(57, 8), Sge { address: u64::MAX - 3, ..good });
    let (write, send) = (|to| tagged(WRITE, to, &[1; 8]), |place| untagged(SEND, place, &[1; 8]));
    let invalidation = changed(untagged(4, [0, 1, 0], &[]), 5, 1);
    for (segment, code, quoted, event) in [
        (write(unknown), 0x1100, 14, AccessViolation),
        (write(zero), 0x1100, 14, AccessViolation),
        (write(beyond), 0x1101, 14, AccessViolation),
        (write(foreign.all()), 0x1102, 14, AccessViolation),
        (write(wrapping), 0x1103, 14, AccessViolation),
        (write(private.all()), 0x0102, 14, AccessViolation),
        (changed(write(good), 0, 0xc2), 0x1104, 14, InvalidRequest),
        (changed(write(good), 1, 0x80), 0x0205, 14, InvalidRequest),
        (tagged(SEND, good, &[1; 8]), 0x0206, 14, InvalidRequest),
        (tagged(RESPONSE, good, &[1; 8]), 0x0206, 14, InvalidRequest),
        (read_request(1, unknown), 0x0100, 46, AccessViolation),
        (read_request(1, beyond), 0x0101, 46, AccessViolation),
        (read_request(1, private.all()), 0x0102, 46, AccessViolation),
        (read_request(1, foreign.all()), 0x0103, 46, AccessViolation),
        (read_request(1, wrapping), 0x0104, 46, AccessViolation),
        (read_request(2, good), 0x1203, 46, InvalidRequest),
        (read_request(1, good)[..45].to_vec(), 0x0207, 18, InvalidRequest),
        ([read_request(1, good), vec![0]].concat(), 0x1205, 46, InvalidRequest),
        (send([4, 1, 0]), 0x1201, 18, InvalidRequest),
        (send([1, 1, 0]), 0x0206, 18, InvalidRequest),
        (send([0, 0, 0]), 0x1203, 18, InvalidRequest),
        (send([0, 2, 0]), 0x1203, 18, InvalidRequest),
        (send([0, 1, 8]), 0x1204, 18, InvalidRequest),
        (changed(send([0, 1, 0]), 0, 0x40), 0x1206, 18, InvalidRequest),
        (untagged(12, [0, 1, 0], &[]), 0x0206, 18, InvalidRequest),
        (invalidation, 0x0109, 18, InvalidRequest),
        (untagged(8, [0, 1, 0], &[1; 4]), 0x0207, 18, InvalidRequest),
        (atomic(0, buffer.sge(4, 8), [1; 4]), 0x0207, 18, InvalidRequest),
        (atomic(0, unknown, [1; 4]), 0x0100, 18, AccessViolation),
        (atomic(1, good, [1; 4]), 0x0206, 18, InvalidRequest),
        (untagged(11, [3, 1, 0], &[0; 12]), 0x0206, 18, InvalidRequest),
    ] {
        let mut peer = rig.b.peer(RC);
        let mut stranger = Stranger::call(&mut peer);
        peer.receive(1, &[buffer.all()]);
        // What follows a flaw is not looked at.
        stranger.write(&[framed(&segment), framed(&write(good))].concat());
        let expected = quoting(code, &segment, quoted);
        assert_eq!(stranger.terminated(), expected, "{code:#06x}");
        drop(stranger);
        assert_broken(&peer, event, &expected);
        peer.received(1, Flushed);
        buffer.verify();
        bystander.mark(&its_peer);
    }
}

#[test]
fn a_bad_crc_or_length_has_nothing_to_quote() {
    let rig = open_rig();
    let buffer = rig.b.buffer(20_000);
    let write = framed(&tagged(WRITE, buffer.all(), &[1; 20_000]));
    let flipped = |place: usize| changed(write.clone(), place, write[place] ^ 1);
    for (bytes, code, event) in [
        (flipped(15), [0x20, 2], QueuePairFatal),
        (flipped(10_000), [0x20, 2], QueuePairFatal),
        (flipped(write.len() - 1), [0x20, 2], QueuePairFatal),
        (changed(write.clone(), 0, 0), [0x20, 2], QueuePairFatal),
        (framed(&[]), [2, 7], InvalidRequest),
        (framed(&write[2..15]), [2, 7], InvalidRequest),
    ] {
        let mut peer = rig.b.peer(RC);
        let mut stranger = Stranger::call(&mut peer);
        stranger.write(&bytes);
        let expected = [code, [0, 0]].concat();
        assert_eq!(stranger.terminated(), expected);
        drop(stranger);
        assert_broken(&peer, event, &expected);
    }
}

#[test]
fn a_send_needs_a_receive_that_holds_it() {
    let rig = open_rig();
    let (buffer, send) = (rig.b.buffer(7), untagged(SEND, [0, 1, 0], &[1; 8]));
    let mut peer = rig.b.peer(RC);
    let mut stranger = Stranger::call(&mut peer);
    stranger.send(&send);
    assert_eq!(stranger.terminated(), quoting(0x1202, &send, 18));
    peer.await_event(InvalidRequest);

    let mut peer = rig.b.peer(RC);
    let mut stranger = Stranger::call(&mut peer);
    peer.receive(1, &[buffer.all()]);
    stranger.send(&send);
    assert_eq!(stranger.terminated(), quoting(0x1205, &send, 18));
    peer.received(1, Status::LocalLength);
}

#[test]
fn a_busy_receiver_gets_time_for_its_next_receive_but_not_for_ever() {
    let rig = open_rig();
    let (allowed, send) = (Duration::from_millis(500), |number| untagged(SEND, [0, number, 0], &[]));
    // An attempt in which this thread was itself too slow shows nothing.
    let (peer, mut stranger) = until("a receive that is posted in time", || {
        let mut peer = rig.b.peer(RC);
        let mut stranger = Stranger::call(&mut peer);
        (1..=32).for_each(|id| peer.receive_empty(id));
        let start = Instant::now();
        stranger.write(&(1..=33).flat_map(|number| framed(&send(number))).collect::<Vec<_>>());
        peer.await_count(Counter::RnrRetries, 1);
        peer.receive_empty(33);
        (start.elapsed() < allowed).then_some((peer, stranger))
    });
    (1..=33).for_each(|id| _ = peer.received(id, Success));
    let start = Instant::now();
    stranger.send(&send(34));
    assert_eq!(stranger.terminated(), quoting(0x1202, &send(34), 18));
    assert!(start.elapsed() >= allowed);
}

#[test]
fn reads_beyond_the_ird_are_refused() {
    let rig = open_rig();
    let (buffer, options) = (rig.b.buffer(8), Options::tuned(RC, |attributes| attributes.incoming_reads = 2));
    let mut peer = rig.b.peer(options);
    let mut stranger = Stranger::call(&mut peer);
    let reads = |numbers: &[u32]| -> Vec<_> {
        numbers.iter().flat_map(|&number| framed(&read_request(number, buffer.all()))).collect()
    };
    for numbers in [&[1, 2][..], &[3, 4], &[5, 6, 7]] {
        stranger.write(&reads(numbers));
        (0..2).for_each(|_| assert_eq!(stranger.next(), tagged(RESPONSE, SINK, &buffer.contents())));
    }
    assert_eq!(stranger.terminated(), quoting(0x1202, &read_request(7, buffer.all()), 46));
}

#[test]
fn a_response_must_fit_its_read() {
    let rig = open_rig();
    let buffer = rig.b.buffer(8);
    for (other_key, shift, length, code) in
        [(1, 0, 8, 0x1100), (0, 1, 7, 0x1101), (0, 0, 9, 0x1101), (0, 0, 7, 0x1101)]
    {
        let mut peer = rig.b.peer(RC);
        let mut stranger = Stranger::call(&mut peer);
        peer.post(&Request::read(buffer.all(), SINK));
        let sink = sink_of(&stranger.next());
        let to = Sge { key: sink.key ^ other_key, address: sink.address + shift, length: 0 };
        let response = tagged(RESPONSE, to, &vec![1; length]);
        stranger.send(&response);
        assert_eq!(stranger.terminated(), quoting(code, &response, 14));
        assert_eq!(peer.sent(0, BadResponse).cause, Some(Cause::Violation(Code(code))));
    }
}

#[test]
fn a_terminate_fails_the_request_that_it_quotes() {
    let rig = open_rig();
    let buffer = rig.b.buffer(8);
    // The send and the write have left, but cannot complete before the reads.
    for (culprit, code, quoted, status) in [
        (1, 0x0101, 46, RemoteAccess),
        (2, 0x1202, 18, Status::RemoteInvalidRequest),
        (3, 0x1000, 18, Status::RemoteOperation),
        (4, 0x1100, 14, RemoteAccess),
    ] {
        let mut peer = rig.b.peer(RC);
        let mut stranger = Stranger::call(&mut peer);
        let (read, send) = (Request::read(buffer.all(), SINK), Request::send(buffer.all()));
        let requests = [read.clone(), read, send.clone(), send, Request::write(buffer.all(), SINK)];
        (0..).zip(requests).for_each(|(id, request)| peer.post(&request.id(id)));
        let segments = [(); 5].map(|()| stranger.next());
        let body = quoting(code, &segments[culprit], quoted);
        stranger.send(&untagged(TERMINATE, [2, 1, 0], &body));
        for id in 0..5 {
            let cause = peer.sent(id, if id == culprit as u64 { status } else { Flushed }).cause;
            assert!([Cause::Terminated(Code(code)), Cause::Flushed].contains(&cause.unwrap()));
        }
        let termination = peer.termination().unwrap();
        assert_eq!((termination.is_local, termination.message.as_bytes()), (false, &body[..]));
        stranger.await_end();
        rig.b.assert_no_event();
    }
}

/// Its bit fields are mirrored, and it puts the read's length in place of its sequence number.
#[test]
fn soft_iwarps_terminate_finds_its_read() {
    let rig = open_rig();
    let (buffer, mut peer) = (rig.b.buffer(16), rig.b.peer(RC));
    let mut stranger = Stranger::call(&mut peer);
    peer.post(&Request::read(buffer.all(), SINK));
    let quote = changed(stranger.next(), 13, 16);
    stranger.send(&untagged(TERMINATE, [2, 1, 0], &[&[0x10, 0, 7, 0, 0, 0][..], &quote].concat()));
    assert_eq!(peer.sent(0, RemoteAccess).cause, Some(Cause::Terminated(Code::INVALID_TAG)));
}

#[test]
fn a_terminate_about_no_request_is_an_event() {
    let rig = open_rig();
    for (code, event) in
        [([0x11, 0], AccessViolation), ([0x12, 2], InvalidRequest), ([0x20, 2], QueuePairFatal)]
    {
        let mut peer = rig.b.peer(RC);
        let mut stranger = Stranger::call(&mut peer);
        peer.receive_empty(1);
        stranger.send(&untagged(TERMINATE, [2, 1, 0], &[code, [0, 0]].concat()));
        peer.await_event(event);
        peer.received(1, Flushed);
        stranger.await_end();
    }
}

#[test]
fn a_connection_that_ends_in_a_message_delivers_none_of_it() {
    let rig = open_rig();
    let (buffer, mut peer) = (rig.b.buffer(100), rig.b.peer(RC));
    let mut stranger = Stranger::call(&mut peer);
    peer.receive(1, &[buffer.all()]);
    stranger.write(&framed(&untagged(SEND, [0, 1, 0], &[1; 100]))[..110]);
    drop(stranger);
    peer.received(1, Flushed);
    peer.socket.as_ref().unwrap().expect(Disconnected);
}

#[test]
fn atomics_heed_their_masks() {
    let rig = open_rig();
    let buffer = rig.b.buffer(8);
    for (operation, operands, after) in [
        // Two sums of 32 bits, the lower of which overflows.
        (0, [0x1_0000_0002, 0x8000_0000_8000_0000, 0, 0], 0x6_0000_0001_u64),
        (2, [0xaaaa, 0xff00, 0xf, 0xf], 0x5_ffff_aaff),
        (2, [0xaaaa, 0xff00, 0xe, 0xf], 0x5_ffff_ffff),
    ] {
        buffer.write(0, &0x5_ffff_ffff_u64.to_ne_bytes());
        let mut peer = rig.b.peer(RC);
        let mut stranger = Stranger::call(&mut peer);
        stranger.send(&atomic(operation, buffer.all(), operands));
        assert_eq!(
            stranger.next(),
            untagged(11, [3, 1, 0], &[0, 0, 0, 9, 0, 0, 0, 5, 0xff, 0xff, 0xff, 0xff])
        );
        buffer.assert_holds(0, &after.to_ne_bytes());
    }
}

#[test]
fn a_stalled_connection_holds_up_no_other() {
    const SIZE: usize = 32 * MIB;
    let rig = open_rig();
    let ((a, b), buffer) = (rig.pair(RC), rig.b.buffer(SIZE));
    let [mut deaf, mut mute] = [(); 2].map(|()| rig.b.peer(RC));
    let [mut reader, mut writer] = [&mut deaf, &mut mute].map(Stranger::call);
    writer.write(&framed(&tagged(WRITE, buffer.all(), &[1; 100]))[..50]);
    deaf.post(&Request::write(buffer.all(), Sge::default()));
    for _ in 0..100 {
        a.mark(&b);
        b.mark(&a);
    }
    deaf.assert_no_completion();

    let mut written = Vec::<u8>::with_capacity(SIZE);
    while written.len() < SIZE {
        written.extend(&reader.next()[14..]);
    }
    deaf.sent(0, Success);
    assert!(written == buffer.contents());
}
