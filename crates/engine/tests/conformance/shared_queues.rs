//! Shared receive queues.

use ghostnic_verbs::Status::{Flushed, Success};
use ghostnic_verbs::{
    AsyncEvent, Counter, EventKind, Opcode, SharedAttributes, SharedReceiveQueue, State, Status, Transport,
};
use libc::{EBUSY, EINVAL, ENOMEM};

use crate::case::{Case, all_once, case, over};
use crate::rig::*;

const TAG: u64 = 77;

pub fn cases() -> Vec<Case> {
    let mut cases = all_once([
        case(sizes_and_posts_are_checked),
        case(the_limit_fires_once_for_each_arming),
        case(a_resize_keeps_the_receives_in_order),
        case(only_polling_or_destroying_frees_a_slot),
        case(an_error_leaves_the_receives_to_the_others),
        case(a_receive_that_is_too_short_breaks_only_its_queue_pair),
        case(an_empty_queue_means_rnr).needs(Feature::ReceiverNotReady),
        case(keys_are_of_the_queues_domain_but_rkeys_of_the_queue_pairs),
    ]);
    cases.extend(all_once(over(&TRANSPORTS, receives_go_in_order_to_whoever_needs_one)));
    cases.extend(over(&[RC, UC], large_messages_of_several_queue_pairs_do_not_mix));
    cases
}

fn shared_queue(end: &End, requests: u32) -> SharedReceiveQueue {
    end.domain.create_shared_queue(requests, 2, TAG).unwrap()
}

fn pair_sharing(rig: &Rig, transport: Transport, shared: &SharedReceiveQueue) -> (Peer, Peer) {
    rig.join(rig.a.peer(transport), rig.b.peer_sharing(transport, shared))
}

#[track_caller]
fn consume(a: &Peer, b: &Peer, id: u64) {
    a.run(&Request::empty());
    b.received(id, Success);
}

fn sizes_and_posts_are_checked(rig: &Rig) {
    let (end, limits) = (rig.b.in_another_domain(), rig.b.description().limits);
    for (requests, sges) in [(0, 1), (limits.requests_per_queue + 1, 1), (1, limits.sges + 1)] {
        assert_eq!(errno(end.domain.create_shared_queue(requests, sges, 0)), EINVAL);
    }
    let (shared, buffer) = (shared_queue(&end, 3), rig.b.buffer(8));
    assert_eq!(shared.attributes(), SharedAttributes { requests: 3, sges: 2, limit: 0 });
    assert_eq!(errno(shared.post(0, &[buffer.all(); 3])), EINVAL);
    assert_eq!([0; 4].map(|id| errno(shared.post(id, &[]))), [0, 0, 0, ENOMEM]);
    let peer = rig.b.peer_sharing(RC, &shared);
    peer.advance_to(State::Init);
    assert_eq!(errno(peer.post_receive(0, &[])), EINVAL);
    assert_eq!([errno(shared.retire()), errno(end.domain.retire())], [EBUSY; 2]);
    drop(peer);
    assert_eq!(errno(shared.retire()), 0);
}

fn receives_go_in_order_to_whoever_needs_one(rig: &Rig, transport: Transport) {
    let (shared, local, remote) = (shared_queue(&rig.b, 8), rig.a.buffer(108), rig.b.buffer(8 * 140));
    let pairs = [(); 3].map(|()| pair_sharing(rig, transport, &shared));
    for id in 0..8 {
        shared.post(id as u64, &[remote.sge(140 * id, 50), remote.sge(140 * id + 50, 90)]).unwrap();
    }
    for (id, which) in [2, 0, 0, 1, 2, 1, 1, 0].into_iter().enumerate() {
        let (a, b) = &pairs[which];
        a.run(&Request::send(local.sge(id, 100)));
        assert_eq!(b.received(id as u64, Success).length as usize, 100 + b.header_room());
        remote.tolerate(140 * id, b.header_room());
        remote.assert_holds(140 * id + b.header_room(), &local.read(id, 100));
    }
}

fn large_messages_of_several_queue_pairs_do_not_mix(rig: &Rig, transport: Transport) {
    const SIZE: usize = MIB + 300_001;
    let (shared, other) = (shared_queue(&rig.b, 8), End::open(&rig.settings()));
    let pairs = [&rig.a, &other, &rig.a]
        .map(|end| rig.join(end.peer(transport), rig.b.peer_sharing(transport, &shared)));
    let (locals, remote) = (pairs.each_ref().map(|(a, _)| a.end.buffer(SIZE + 1)), rig.b.buffer(6 * SIZE));
    (0..6).for_each(|id| shared.post(id as u64, &[remote.sge(id * SIZE, SIZE)]).unwrap());
    for round in 0..2 {
        for ((a, _), local) in pairs.iter().zip(&locals) {
            a.post(&Request::send(local.sge(round, SIZE)));
        }
    }
    for ((a, b), local) in pairs.iter().zip(&locals) {
        for round in 0..2 {
            a.sent(0, Success);
            let received = next(&b.receives);
            assert_eq!((received.status(), received.length as usize), (Success, SIZE));
            remote.expect(received.id as usize * SIZE, &local.read(round, SIZE));
        }
    }
}

fn the_limit_fires_once_for_each_arming(rig: &Rig) {
    let shared = shared_queue(&rig.b, 8);
    let (a, b) = pair_sharing(rig, RC, &shared);
    assert_eq!(errno(shared.modify(None, Some(9))), EINVAL);
    for limit in [3, 1] {
        (0..5).for_each(|id| b.receive_empty(id));
        shared.modify(None, Some(limit)).unwrap();
        for id in 0..5 {
            assert_eq!(shared.attributes().limit, if 5 - id >= limit { limit } else { 0 });
            consume(&a, &b, id.into());
            if 5 - id == limit {
                assert_eq!(rig.b.next_event(), AsyncEvent { kind: EventKind::SharedQueueLimit, tag: TAG });
                shared.acknowledge_async_event();
            }
            rig.b.assert_no_event();
        }
    }
}

fn a_resize_keeps_the_receives_in_order(rig: &Rig) {
    let (shared, local, remote) = (shared_queue(&rig.b, 3), rig.a.buffer(10), rig.b.buffer(60));
    let (a, b) = pair_sharing(rig, RC, &shared);
    let post =
        |id: usize| errno(shared.post(id as u64, &[remote.sge(10 * id, 4), remote.sge(10 * id + 4, 6)]));
    assert_eq!([0, 1, 2].map(post), [0; 3]);
    consume(&a, &b, 0);
    assert_eq!([3, 4].map(post), [0, ENOMEM]);
    let too_many = rig.b.description().limits.requests_per_queue + 1;
    for (requests, limit) in [(0, 0), (2, 0), (too_many, 0), (5, 6)] {
        assert_eq!(errno(shared.modify(Some(requests), Some(limit))), EINVAL);
        assert_eq!(shared.attributes().requests, 3);
    }
    shared.modify(Some(5), None).unwrap();
    assert_eq!([4, 5, 0].map(post), [0, 0, ENOMEM]);
    for id in 1..6 {
        a.run(&Request::send(local.all()));
        b.received(id as u64, Success);
        remote.assert_holds(10 * id, &local.contents());
    }
    shared.modify(Some(1), None).unwrap();
    assert_eq!([0, 1].map(post), [0, ENOMEM]);
}

fn only_polling_or_destroying_frees_a_slot(rig: &Rig) {
    let shared = shared_queue(&rig.b, 2);
    let [(a, b), (c, d)] = [(); 2].map(|()| pair_sharing(rig, RC, &shared));
    let post_two = || [0; 2].map(|id| errno(shared.post(id, &[])));
    assert_eq!(post_two(), [0, 0]);
    a.run(&Request::empty());
    c.run(&Request::empty());
    assert_eq!(post_two(), [ENOMEM; 2]);
    d.received(0, Success);
    assert_eq!(post_two(), [0, ENOMEM]);
    drop(b);
    assert_eq!(post_two(), [0, ENOMEM]);
}

fn an_error_leaves_the_receives_to_the_others(rig: &Rig) {
    let shared = shared_queue(&rig.b, 4);
    let [(_a, b), (c, d)] = [(); 2].map(|()| pair_sharing(rig, RC, &shared));
    (0..2).for_each(|id| b.receive_empty(id));
    b.move_to(State::Error);
    b.await_event(EventKind::LastReceiveReached);
    b.move_to(State::Error);
    b.post(&Request::empty());
    b.sent(0, Flushed);
    b.assert_no_completion();
    (0..2).for_each(|id| consume(&c, &d, id));
    rig.b.assert_no_event();
}

fn a_receive_that_is_too_short_breaks_only_its_queue_pair(rig: &Rig) {
    let (shared, local) = (shared_queue(&rig.b, 4), rig.a.buffer(1));
    let [(a, b), (c, d)] = [(); 2].map(|()| pair_sharing(rig, RC, &shared));
    (0..2).for_each(|id| b.receive_empty(id));
    a.post(&Request::send(local.all()));
    a.sent(0, Status::RemoteInvalidRequest);
    b.received(0, Status::LocalLength);
    b.await_event(EventKind::LastReceiveReached);
    consume(&c, &d, 1);
}

fn an_empty_queue_means_rnr(rig: &Rig) {
    let (shared, local, remote) = (shared_queue(&rig.b, 4), rig.a.buffer(8), rig.b.buffer(8));
    let (a, b) = pair_sharing(rig, RC, &shared);
    a.post(&Request::new(Opcode::WriteWithImmediate, &[local.all()], remote.all()).immediate(5));
    a.await_count(Counter::RnrRetries, 2);
    b.receive_empty(1);
    assert_eq!(b.received(1, Success).immediate, 5);
    a.sent(0, Success);
    remote.expect(0, &local.contents());
}

fn keys_are_of_the_queues_domain_but_rkeys_of_the_queue_pairs(rig: &Rig) {
    let other = rig.b.in_another_domain();
    let (shared, local) = (shared_queue(&other, 4), rig.a.buffer(8));
    let (of_the_queue, of_the_pair) = (other.buffer(8), rig.b.buffer(16));
    let (a, b) = pair_sharing(rig, RC, &shared);
    b.receive(1, &[of_the_queue.all()]);
    b.receive(2, &[of_the_pair.sge(8, 8)]);
    a.run(&Request::send(local.all()));
    a.run(&Request::write(local.all(), of_the_pair.all()));
    b.received(1, Success);
    of_the_queue.assert_holds(0, &local.contents());
    of_the_pair.assert_holds(0, &local.contents());
    a.post(&Request::send(local.all()));
    a.sent(0, Status::RemoteOperation);
    b.received(2, Status::LocalProtection);
}
