//! A card deals with a message as it arrives. A link that leaves that to pollers must not let it show.

use ghostnic_verbs::Status::Success;
use ghostnic_verbs::{Counter, State};

use crate::case::{Case, case};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    vec![
        case(a_message_from_before_a_reset_stays_behind).needs(Feature::Transport(UD)),
        case(all_that_arrived_completes_before_a_move_to_error).needs(Feature::Transport(UD)),
        case(a_send_completes_before_the_reply_to_it),
        case(a_flooded_datagram_receiver_holds_up_no_connection).needs(Feature::Transport(UD)),
        case(a_write_lands_once_while_its_source_changes_tier),
    ]
}

/// Polls until the link relies on `receiver` to go on polling.
fn become_a_poller(sender: &Peer, receiver: &Peer) {
    for _ in 0..3 {
        (0..100).for_each(|_| receiver.assert_no_completion());
        sender.mark(receiver);
    }
}

fn a_message_from_before_a_reset_stays_behind(rig: &Rig) {
    let (a, b) = rig.pair(UD);
    for _ in 0..10 {
        become_a_poller(&a, &b);
        a.run(&Request::send(rig.a.buffer(8).all()));
        b.move_to(State::Reset);
        b.advance_to(State::ReadyToSend);
        a.mark(&b);
    }
}

fn all_that_arrived_completes_before_a_move_to_error(rig: &Rig) {
    let (a, b) = rig.pair(UD);
    (0..100).for_each(|id| b.receive_empty(id));
    a.run(&Request::empty());
    b.received(0, Success);
    (0..100).for_each(|_| b.assert_no_completion());
    (1..100).for_each(|_| _ = a.run(&Request::empty()));
    b.move_to(State::Error);
    (1..100).for_each(|id| _ = b.received(id, Success));
}

fn a_send_completes_before_the_reply_to_it(rig: &Rig) {
    let (a, b) = rig.pair(RC);
    become_a_poller(&b, &a);
    for _ in 0..200 {
        a.receive_empty(1);
        b.receive_empty(2);
        let before = a.count(Counter::Requests);
        a.post(&Request::empty().id(3));
        b.received(2, Success);
        b.post(&Request::empty().id(4));
        a.received(1, Success);
        assert_eq!(a.count(Counter::Requests), before + 1);
        a.sent(3, Success);
        b.sent(4, Success);
    }
}

fn a_flooded_datagram_receiver_holds_up_no_connection(rig: &Rig) {
    let (sender, flooded) = rig.pair(UD);
    // A common completion queue puts the connection into the datagrams' channel.
    let beside = |end: &End, peer: &Peer| end.peer_on(RC, &peer.sends, &end.completion_queue(128));
    let (a, b) = rig.join(beside(&rig.a, &sender), beside(&rig.b, &flooded));
    let before = flooded.count(Counter::Receives);
    (0..64).for_each(|id| flooded.receive_empty(id));
    (0..65).for_each(|_| _ = sender.run(&Request::empty()));
    a.mark(&b);
    assert_eq!((flooded.count(Counter::Receives) - before, flooded.count(Counter::Refusals)), (64, 1));
}

fn a_write_lands_once_while_its_source_changes_tier(rig: &Rig) {
    const LENGTH: usize = 128 * PAGE;
    let (a, _b) = rig.pair(RC);
    let local = rig.a.buffer_with(LENGTH, ghostnic_verbs::Access::LOCAL_WRITE);
    let remote = rig.b.exact_buffer(0, LENGTH);
    local.write(LENGTH - 1, &[1]);
    remote.write(LENGTH - 1, &[0]);
    let last = remote.byte(LENGTH - 1);
    for _ in 0..24 {
        a.post(&Request::write(local.all(), remote.all()));
        until("the last byte", || {
            // Polling is what lets the link move a much-used source to a faster tier.
            assert_eq!(try_next(&a.receives), None);
            (last.swap(0, std::sync::atomic::Ordering::SeqCst) == 1).then_some(())
        });
        a.sent(0, Success);
        assert_eq!(remote.read(LENGTH - 1, 1), [0]);
    }
    remote.expect(0, &local.read(0, LENGTH - 1));
}
