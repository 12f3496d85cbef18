//! MPA's request and reply, in both roles and both revisions.

use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use ghostnic_cm::{Detail, EventKind, Parameters, Reason};
use ghostnic_verbs::Status::Success;
use ghostnic_verbs::{Sge, State};
use ghostnic_wire::iwarp::fpdu;

use crate::rig::*;
use crate::stranger::*;
use crate::{open_rig, rig_on};

fn with_reads(end: &End, incoming: u8, outgoing: u8) -> Peer {
    end.peer(Options::tuned(RC, |attributes| {
        (attributes.incoming_reads, attributes.outgoing_reads) = (incoming, outgoing)
    }))
}

fn reads_of(peer: &Peer) -> [u8; 2] {
    [peer.attributes().incoming_reads, peer.attributes().outgoing_reads]
}

#[test]
fn a_responder_settles_the_reads_and_the_ready_message() {
    let rig = open_rig();
    let empty_read = read_request(1, Sge::default());
    for (asked, answered, ready) in [
        ([0xc003, 0xc009], [0x8009, 0x8003], tagged(WRITE, SINK, &[])),
        ([0xc008, 0x4001], [0x8004, 0x4005], empty_read.clone()),
        ([0xc008, 0x0080], [0xc010, 0x0005], untagged(SEND, [0, 1, 0], &[])),
        // The highest count leaves the matter to the programs.
        ([0xbfff, 0xbfff], [0x8004, 0x8005], tagged(WRITE, SINK, &[])),
    ] {
        let mut peer = with_reads(&rig.b, 4, 5);
        let (mut stranger, reply) = Stranger::call_with(&mut peer, &enhanced(REQUEST, asked));
        assert_eq!(reply, enhanced(REPLY, answered));
        assert_eq!(reads_of(&peer), answered.map(|word| word as u8));
        peer.receive_empty(1);
        stranger.send(&ready);
        if ready == empty_read {
            assert_eq!(stranger.next(), tagged(RESPONSE, SINK, &[]));
        }
        peer.run(&Request::empty());
        assert_eq!(stranger.next(), untagged(SEND, [0, 1, 0], &[]));
        peer.assert_no_completion();
    }
}

#[test]
fn a_responder_of_revision_1_lets_the_initiator_speak_first() {
    let rig = open_rig();
    for speaks in [true, false] {
        let mut peer = with_reads(&rig.b, 4, 5);
        let (mut stranger, reply) = Stranger::call_with(&mut peer, &greeting(REQUEST, 0, 1, b"hello"));
        assert_eq!((reply, reads_of(&peer)), (greeting(REPLY, CRC, 1, &[]), [4, 5]));
        peer.receive_empty(1);
        let start = Instant::now();
        peer.post(&Request::empty());
        assert!(stranger.has_nothing() || start.elapsed() >= Duration::from_secs(1));
        if speaks {
            stranger.send(&untagged(SEND, [0, 1, 0], &[]));
            peer.received(1, Success);
        }
        assert_eq!(stranger.next(), untagged(SEND, [0, 1, 0], &[]));
        assert!(speaks || start.elapsed() >= Duration::from_secs(1));
    }
}

#[test]
fn markers_go_to_a_peer_that_asks() {
    let rig = open_rig();
    let (buffer, mut peer) = (rig.b.buffer(1200), rig.b.peer(RC));
    let (mut stranger, reply) = Stranger::call_with(&mut peer, &greeting(REQUEST, 0x80 | CRC, 1, &[]));
    assert_eq!(reply, greeting(REPLY, CRC, 1, &[]));
    stranger.send(&read_request(1, buffer.all()));
    let (marked, plain) = (stranger.read(1220 + 12), framed(&tagged(RESPONSE, SINK, &buffer.contents())));
    let pieces = marked[..1228].chunks(512);
    assert!(pieces.clone().map(|piece| &piece[..4]).eq([[0, 0, 0, 0], [0, 0, 1, 0xfc], [0, 0, 3, 0xfc]]));
    assert!(pieces.flat_map(|piece| &piece[4..]).eq(&plain[..1216]));
    assert!(fpdu::is_intact(&marked));
}

#[test]
fn an_initiator_sends_the_ready_message_that_it_is_allowed() {
    let rig = open_rig();
    let tag = Sge { key: 1, ..Sge::default() };
    for (answered, reads) in
        [([0x8002, 0x8003], [4, 2]), ([0x8009, 0x4009], [9, 5]), ([0x0001, 0x0001], [4, 1])]
    {
        let (peer, buffer) = (with_reads(&rig.a, 4, 5), rig.a.buffer(8));
        let (listener, socket) = Stranger::invite(&peer);
        let mut stranger = Stranger::accept(&listener);
        assert_eq!(stranger.greeting(), enhanced(REQUEST, [0x8004, 0xc005]));
        enhanced(REPLY, answered).chunks(1).for_each(|byte| stranger.write(byte));
        socket.expect(EventKind::Established);
        assert_eq!((peer.state(), reads_of(&peer)), (State::ReadyToSend, reads));
        if answered[1] & 0x8000 != 0 {
            assert_eq!(stranger.next(), tagged(WRITE, tag, &[]));
        } else if answered[1] & 0x4000 != 0 {
            let request = stranger.next();
            assert_eq!(request[30..], read_request(1, tag)[30..]);
            stranger.send(&tagged(RESPONSE, sink_of(&request), &[]));
        }
        peer.post(&Request::read(buffer.all(), SINK));
        let sink = sink_of(&stranger.next());
        stranger.send(&tagged(RESPONSE, sink, b"response"));
        peer.sent(0, Success);
        buffer.assert_holds(0, b"response");
    }
}

#[test]
fn an_initiator_terminates_on_terms_that_it_cannot_meet() {
    let rig = open_rig();
    for (answered, code) in [([0x8001, 0x8100], 6), ([0xc001, 0x0001], 7)] {
        let peer = rig.a.peer(RC);
        let (listener, socket) = Stranger::invite(&peer);
        let mut stranger = Stranger::accept(&listener);
        stranger.greeting();
        stranger.write(&enhanced(REPLY, answered));
        assert_eq!(stranger.terminated(), [0x20, code, 0, 0]);
        assert_eq!(
            (socket.expect(EventKind::ConnectError).status, peer.state()),
            (-libc::EPROTO, State::Error)
        );
    }
}

#[test]
fn an_initiator_falls_back_to_revision_1() {
    let rig = open_rig();
    let peer = rig.a.peer(RC);
    let (listener, socket) = Stranger::invite(&peer);
    let mut first = Stranger::accept(&listener);
    assert_eq!(first.greeting()[17], 2);
    first.0.shutdown(Shutdown::Write).unwrap();
    // The program has been told its port, so that is kept. Only a reset frees it in time on a slow network.
    assert_eq!(first.0.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    let mut stranger = Stranger::accept(&listener);
    assert_eq!(stranger.0.peer_addr().unwrap(), socket.address());
    assert_eq!(stranger.greeting(), greeting(REQUEST, CRC, 1, &[]));
    stranger.write(&greeting(REPLY, CRC, 1, b"old"));
    let Detail::Peer(heard) = socket.expect(EventKind::Established).detail else { panic!("no parameters") };
    assert_eq!(heard.private_data, b"old");
    peer.run(&Request::empty());
    assert_eq!(stranger.next(), untagged(SEND, [0, 1, 0], &[]));
}

#[test]
fn a_server_that_is_not_iwarp_is_an_error() {
    let rig = open_rig();
    let peer = rig.a.peer(RC);
    let (listener, socket) = Stranger::invite(&peer);
    let mut stranger = Stranger::accept(&listener);
    stranger.write(b"SSH-2.0-OpenSSH\r\n");
    assert_eq!((socket.expect(EventKind::ConnectError).status, peer.state()), (-libc::EPROTO, State::Init));
}

#[test]
fn a_client_that_is_not_iwarp_or_stalls_is_dropped() {
    let rig = open_rig();
    let (listener, start) = (rig.b.listener("127.0.0.1", 1), Instant::now());
    let client = |bytes: &[u8]| {
        let mut stranger = Stranger::connect(listener.address());
        stranger.write(bytes);
        stranger
    };
    let stalled = [&[][..], b"MPA ID", &greeting(REQUEST, 0, 1, &[0; 9])[..25]].map(client);
    for wrong in [
        b"GET / HTTP/1.1\r\n".to_vec(),
        greeting(REPLY, 0, 1, &[]),
        greeting(REQUEST, 0, 3, &[]),
        greeting(REQUEST, 0, 1, &[0; 513]),
        greeting(REQUEST, ENHANCED, 2, &[0; 3]),
    ] {
        client(&wrong).await_end();
    }
    let _rejected = [(); 3].map(|()| (client(&enhanced(REQUEST, [1, 1])), listener.request(&rig.b)).0);
    // Three are unheard and three have not closed, so the last of these waits for one of them to go.
    let _crowd: Vec<_> = (6..256).map(|_| client(&[])).collect();
    let _patient = client(&enhanced(REQUEST, [1, 1]));
    listener.request(&rig.b);
    assert!(start.elapsed() >= Duration::from_secs(5));
    stalled.into_iter().for_each(|mut stranger| stranger.await_end());
}

#[test]
fn requests_beyond_the_backlog_are_rejected() {
    let rig = open_rig();
    let listener = rig.b.listener("127.0.0.1", 2);
    let mut strangers = [(); 5].map(|()| Stranger::connect(listener.address()));
    strangers.iter_mut().for_each(|stranger| stranger.write(&greeting(REQUEST, 0, 1, &[])));
    let answered = || strangers.iter().filter(|stranger| !stranger.has_nothing()).count();
    until("three rejections", || (answered() == 3).then_some(()));
    let requests = [(); 2].map(|()| listener.request(&rig.b));
    assert_eq!(answered(), 3);
    drop(requests);
    strangers.iter_mut().for_each(|stranger| assert_eq!(stranger.greeting(), greeting(REPLY, 0x20, 1, &[])));
}

#[test]
fn private_data_arrives_exactly_and_has_a_limit() {
    let rig = rig_on(None);
    let (listener, a, b) = (rig.b.listener("127.0.0.1", 1), with_reads(&rig.a, 2, 3), rig.b.peer(RC));
    let with = |peer: &Peer, length| Parameters { private_data: pattern(1, length), ..peer.parameters() };
    for (length, rejects) in [(0, true), (251, true), (251, false)] {
        let caller = rig.a.socket_for(listener.address());
        assert_eq!(caller.id.connect(None, Some(&with(&a, 252))).unwrap_err().errno(), libc::EINVAL);
        caller.id.connect(None, Some(&with(&a, length))).unwrap();
        let (called, request) = listener.request(&rig.b);
        let private_data = pattern(1, length);
        let asked =
            Parameters { private_data, responder_resources: 3, initiator_depth: 2, ..Parameters::default() };
        assert_eq!(request.detail, Detail::Peer(asked));
        let answer = if rejects {
            assert_eq!(called.id.reject(Reason::CONSUMER, &[0; 252]).unwrap_err().errno(), libc::EINVAL);
            called.id.reject(Reason::CONSUMER, &pattern(1, length)).unwrap();
            caller.expect(EventKind::Rejected)
        } else {
            called.id.accept(None, Some(&with(&b, length))).unwrap();
            caller.expect(EventKind::Established)
        };
        let Detail::Peer(heard) = answer.detail else { panic!("no parameters") };
        assert_eq!(
            (answer.status, heard.private_data),
            (if rejects { -libc::ECONNREFUSED } else { 0 }, pattern(1, length))
        );
    }
}

#[test]
fn a_queue_pair_has_one_connection_at_a_time() {
    let rig = rig_on(None);
    let ((connected, _its_peer), idle) = (rig.pair(RC), rig.a.peer(RC));
    let listener = rig.b.listener("127.0.0.1", 4);
    let [first, second] = [(); 2].map(|()| rig.a.socket_for(listener.address()));
    first.id.connect(None, Some(&idle.parameters())).unwrap();
    let unknown = Parameters { queue_pair: 5, ..idle.parameters() };
    for parameters in [connected.parameters(), idle.parameters(), unknown] {
        assert_eq!(second.id.connect(None, Some(&parameters)).unwrap_err().errno(), libc::EINVAL);
    }
    drop(first);
    second.id.connect(None, Some(&idle.parameters())).unwrap();
}
