//! Slots, signaling, and what a post refuses.

use ghostnic_verbs::Status::Success;
use ghostnic_verbs::{AsyncEvent, Counter, EventKind, Opcode, SendFlags, SendRequest, Sge, State, Transport};
use libc::{EINVAL, ENOMEM};

use crate::case::{Case, case, over};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case(only_a_polled_completion_frees_send_slots),
        case(unsignaled_requests_alone_fill_the_queue_for_good),
        case(signal_all_overrides_the_flag),
        case(the_deepest_queues_fill_and_drain),
        case(a_completion_queue_holds_a_million).once_per_link(),
        case(a_poll_takes_no_more_than_it_asks_for).once_per_link(),
        case(an_overrun_breaks_the_queue_and_its_queue_pair),
        case(a_datagram_needs_an_address).needs(Feature::Transport(UD)).once_per_link(),
    ];
    cases.extend(over(&TRANSPORTS, a_full_receive_queue_refuses));
    cases.extend(over(&TRANSPORTS, a_refused_post_changes_nothing));
    cases
}

fn only_a_polled_completion_frees_send_slots(rig: &Rig) {
    let ((a, _b), local, remote) = (rig.pair(Options::depth(RC, 8)), rig.a.buffer(8), rig.b.buffer(8));
    let (write, depth) = (Request::write(local.all(), remote.all()), u64::from(a.capacity().send_requests));
    let fill = |count: u64| {
        let finished = a.count(Counter::Requests) + count;
        (1..count).for_each(|_| a.post(&write.clone().unsignaled()));
        a.post(&write.clone().id(count));
        a.await_count(Counter::Requests, finished);
    };
    fill(3);
    fill(depth - 3);
    for _ in 0..3 {
        for count in [3, depth - 3] {
            assert_eq!(a.try_post(&write), ENOMEM);
            a.sent(count, Success);
            fill(count);
        }
    }
    remote.assert_holds(0, &local.contents());
}

fn unsignaled_requests_alone_fill_the_queue_for_good(rig: &Rig) {
    let (a, b) = rig.pair(Options::depth(RC, 8));
    let depth = a.capacity().send_requests.into();
    for id in 0..depth {
        b.receive_empty(id);
        a.post(&Request::empty().unsignaled());
        b.received(id, Success);
    }
    a.await_count(Counter::Requests, 1 + depth);
    a.assert_no_completion();
    assert_eq!(a.try_post(&Request::empty()), ENOMEM);
}

fn signal_all_overrides_the_flag(rig: &Rig) {
    let (a, _b) = rig.pair(Options { signal_all: true, ..RC.into() });
    let (local, remote) = (rig.a.buffer(8), rig.b.buffer(8));
    (0..4).for_each(|id| a.post(&Request::write(local.all(), remote.all()).id(id).unsignaled()));
    (0..4).for_each(|id| _ = a.sent(id, Success));
    remote.assert_holds(0, &local.contents());
}

fn a_full_receive_queue_refuses(rig: &Rig, transport: Transport) {
    let (a, b) = rig.pair(Options::depth(transport, 5));
    let depth = b.capacity().receive_requests.into();
    (0..depth).for_each(|id| b.receive_empty(id));
    for id in 0..3 * depth {
        assert_eq!(errno(b.post_receive(99, &[])), ENOMEM);
        a.run(&Request::empty());
        b.received(id, Success);
        b.receive_empty(depth + id);
    }
}

fn a_refused_post_changes_nothing(rig: &Rig, transport: Transport) {
    let mut options = Options::depth(transport, 1);
    (options.capacity.send_sges, options.capacity.receive_sges) = (2, 2);
    let ((a, b), local, remote) = (rig.pair(options), rig.a.buffer(PAGE), rig.b.buffer(PAGE));
    let too_many = |most: u32, sge| vec![sge; most as usize + 1];
    let sges = too_many(a.capacity().send_sges, local.sge(0, 1));
    // For a send, mlx4 and mlx5 say ENOMEM, and rxe says EINVAL.
    assert_eq!(a.try_post(&Request::new(Opcode::Send, &sges, Sge::default())), ENOMEM);
    assert_eq!(errno(b.post_receive(1, &too_many(b.capacity().receive_sges, remote.all()))), EINVAL);
    // They differ in the same way here.
    let too_long =
        Request::send(local.sge(0, a.capacity().inline_bytes as usize + 1)).with(SendFlags::INLINE);
    assert!([ENOMEM, EINVAL].contains(&a.try_post(&too_long)));
    for &opcode in opcodes_of(RC).iter().filter(|opcode| !opcodes_of(transport).contains(opcode)) {
        assert_eq!(a.try_post(&Request::new(opcode, &[local.sge(0, 8)], remote.all())), EINVAL, "{opcode:?}");
    }
    a.mark(&b);
}

fn a_datagram_needs_an_address(rig: &Rig) {
    let (a, _b) = rig.pair(UD);
    // SAFETY: the request is not inline.
    assert_eq!(errno(unsafe { a.post_send(&SendRequest::default()) }), EINVAL);
}

fn the_deepest_queues_fill_and_drain(rig: &Rig) {
    const DEPTH: usize = 32_768;
    let mut options = Options::depth(RC, DEPTH as u32);
    (options.capacity.send_sges, options.capacity.receive_sges, options.capacity.inline_bytes) = (1, 1, 0);
    let ((a, b), local, remote) = (rig.pair(options), rig.a.buffer(4 * DEPTH), rig.b.buffer(4 * DEPTH));
    (0..DEPTH).for_each(|slot| b.receive(slot as u64, &[remote.sge(4 * slot, 4)]));
    (0..DEPTH).for_each(|slot| a.post(&Request::send(local.sge(4 * slot, 4)).id(slot as u64)));
    assert_eq!(a.try_post(&Request::empty()), ENOMEM);
    (0..DEPTH as u64).for_each(|id| _ = b.received(id, Success));
    (0..DEPTH as u64).for_each(|id| _ = a.sent(id, Success));
    remote.assert_holds(0, &local.contents());
}

fn a_completion_queue_holds_a_million(rig: &Rig) {
    const DEPTH: u64 = 32_768;
    let queue = rig.a.completion_queue(1 << 20);
    let mut options = Options::depth(RC, DEPTH as u32);
    (options.capacity.send_requests, options.capacity.receive_sges) = (1, 1);
    let peers: Vec<_> = (0..32).map(|_| rig.a.peer_on(options, &queue, &queue)).collect();
    for (peer, first) in peers.iter().zip((0..).step_by(DEPTH as usize)) {
        peer.advance_to(State::Init);
        (first..first + DEPTH).for_each(|id| peer.receive(id, &[]));
        peer.move_to(State::Error);
    }
    rig.a.assert_no_event();
    assert_eq!(queue.poll(2 << 20, |index, completion| assert_eq!(completion.id, index as u64)), 1 << 20);
}

fn a_poll_takes_no_more_than_it_asks_for(rig: &Rig) {
    let (a, _b) = rig.pair(RC);
    (0..5).for_each(|id| a.receive_empty(id));
    a.move_to(State::Error);
    let mut seen = Vec::new();
    let counts =
        [0, 2, 9, 9].map(|most| a.receives.poll(most, |index, completion| seen.push((index, completion.id))));
    assert_eq!(counts, [0, 2, 3, 0]);
    assert_eq!(seen, [(0, 0), (1, 1), (0, 2), (1, 3), (2, 4)]);
}

fn an_overrun_breaks_the_queue_and_its_queue_pair(rig: &Rig) {
    let (local, remote) = (rig.a.buffer(8), rig.b.buffer(8));
    remote.write(0, &local.contents());
    for overrun_sends in [true, false] {
        let (small, large) =
            (rig.a.context.create_completion_queue(4, None, 0, 77).unwrap(), rig.a.completion_queue(64));
        let (sends, receives) = if overrun_sends { (&small, &large) } else { (&large, &small) };
        let (a, b) = rig.join(rig.a.peer_on(RC, sends, receives), rig.b.peer(RC));
        let complete_one = || {
            if overrun_sends {
                a.post(&Request::write(local.all(), remote.all()));
            } else {
                a.receive_empty(0);
                b.post(&Request::empty());
            }
        };
        let counter = if overrun_sends { Counter::Requests } else { Counter::Receives };
        for _ in 0..=small.capacity() {
            rig.a.assert_no_event();
            let before = a.count(counter);
            complete_one();
            a.await_count(counter, before + 1);
        }
        assert_eq!(rig.a.next_event(), AsyncEvent { kind: EventKind::CompletionQueueError, tag: 77 });
        a.await_event(EventKind::QueuePairFatal);
        a.await_state(State::Error);
    }
}
