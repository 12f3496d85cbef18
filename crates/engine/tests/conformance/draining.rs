//! The SQD state, and what a move to the error state leaves of requests that were under way.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ghostnic_verbs::State::{Error, ReadyToSend, SendQueueDrained};
use ghostnic_verbs::Status::{Flushed, Success};
use ghostnic_verbs::{AttributeMask, Attributes, Counter, EventKind, Observation, Observer, Transport};

use crate::case::{Case, all_need, all_once, case, over};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    let mut cases = all_once([
        case(the_event_comes_only_if_it_was_asked_for),
        case(only_an_error_ends_a_drain_early).needs(Feature::ReceiverNotReady),
    ]);
    cases.extend(all_once(over(&TRANSPORTS, a_drained_queue_pair_receives_but_holds_its_sends)));
    cases.extend([
        case(the_event_comes_while_nobody_polls).needs(Feature::ReceiverNotReady),
        case(a_drained_queue_pair_holds_its_writes_but_takes_its_peers),
    ]);
    let mut cases = all_need(Feature::Draining, cases);
    cases.push(case(what_was_delivered_is_not_flushed).needs(Feature::ReceiverNotReady));
    cases.push(case(what_a_slow_receiver_has_polled_is_not_flushed).needs(Feature::Acknowledgements));
    cases
}

fn drain(peer: &Peer) {
    let new = Attributes { state: SendQueueDrained, notify_drained: true, ..Attributes::default() };
    peer.modify(&new, AttributeMask::STATE | AttributeMask::EN_SQD_ASYNC_NOTIFY).unwrap();
}

fn the_event_comes_only_if_it_was_asked_for(rig: &Rig) {
    let (a, _b) = rig.pair(RC);
    drain(&a);
    a.await_event(EventKind::SendQueueDrained);
    for state in [SendQueueDrained, ReadyToSend, SendQueueDrained] {
        a.move_to(state);
        assert!(!a.attributes().draining);
    }
    rig.a.assert_no_event();
}

fn the_event_comes_while_nobody_polls(rig: &Rig) {
    for size in SMALL_AND_LARGE {
        let ((a, b), local, remote) = (rig.pair(RC), rig.a.buffer(size), rig.b.buffer(size));
        a.post(&Request::send(local.all()).id(1));
        a.await_count(Counter::RnrRetries, 1);
        drain(&a);
        a.post(&Request::empty().id(2));
        assert!(a.attributes().draining);
        rig.a.assert_no_event();
        b.receive(1, &[remote.all()]);
        b.receive_empty(2);
        a.await_event(EventKind::SendQueueDrained);
        assert_eq!((a.state(), a.attributes().draining), (SendQueueDrained, false));
        a.sent(1, Success);
        b.received(1, Success);
        remote.assert_holds(0, &local.contents());
        b.mark(&a);
        b.assert_no_completion();
        a.move_to(ReadyToSend);
        b.received(2, Success);
        a.sent(2, Success);

        b.receive_empty(3);
        a.post(&Request::empty().unsignaled());
        drain(&a);
        a.await_event(EventKind::SendQueueDrained);
    }
}

fn only_an_error_ends_a_drain_early(rig: &Rig) {
    let (a, _b) = rig.pair(RC);
    a.post(&Request::empty().id(1));
    drain(&a);
    a.post(&Request::empty().id(2));
    for state in [SendQueueDrained, ReadyToSend] {
        assert_eq!(
            errno(a.modify(&Attributes { state, ..Attributes::default() }, AttributeMask::STATE)),
            libc::EINVAL
        );
    }
    a.move_to(Error);
    (1..3).for_each(|id| _ = a.sent(id, Flushed));
    rig.a.assert_no_event();
}

fn a_drained_queue_pair_receives_but_holds_its_sends(rig: &Rig, transport: Transport) {
    let (a, b) = rig.pair(transport);
    a.move_to(SendQueueDrained);
    for id in 0..3 {
        b.receive_empty(id);
        a.post(&Request::empty().id(id));
    }
    b.mark(&a);
    a.assert_no_completion();
    b.assert_no_completion();
    a.move_to(ReadyToSend);
    for id in 0..3 {
        b.received(id, Success);
        a.sent(id, Success);
    }
}

fn a_drained_queue_pair_holds_its_writes_but_takes_its_peers(rig: &Rig) {
    let ((a, b), local, remote) = (rig.pair(RC), rig.a.buffer(16), rig.b.buffer(16));
    a.move_to(SendQueueDrained);
    a.post(&Request::write(local.sge(0, 8), remote.sge(0, 8)));
    b.run(&Request::write(remote.sge(8, 8), local.sge(8, 8)));
    local.assert_holds(8, &remote.read(8, 8));
    remote.verify();
    a.move_to(ReadyToSend);
    a.sent(0, Success);
    remote.assert_holds(0, &local.read(0, 8));
}

/// A card has the acknowledgement long before a program can hear of the message from its peer.
fn what_was_delivered_is_not_flushed(rig: &Rig) {
    for size in SMALL_AND_LARGE {
        let ((a, b), local, remote) = (rig.pair(RC), rig.a.buffer(size), rig.b.buffer(size));
        (0..20).for_each(|id| b.receive(id, &[remote.all()]));
        (0..21).for_each(|id| a.post(&Request::send(local.all()).id(id)));
        (0..20).for_each(|id| _ = b.received(id, Success));
        a.move_to(Error);
        (0..21).for_each(|id| _ = a.sent(id, if id < 20 { Success } else { Flushed }));
        remote.expect(0, &local.contents());
    }
}

/// Counts the messages that begin to arrive, and stalls at each as a thread does that loses its core.
#[derive(Default)]
struct Stalls(AtomicU64);

impl Observer for Stalls {
    fn observe(&self, _: u32, observation: Observation<'_>) {
        if let Observation::Arriving(_) = observation {
            self.0.fetch_add(1, Relaxed);
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// The poll comes while the device's thread is in the middle of a batch.
fn what_a_slow_receiver_has_polled_is_not_flushed(rig: &Rig) {
    let stalls = Arc::new(Stalls::default());
    let rig = Rig::with(rig.variant, |settings| settings.observer = Some(stalls.clone()));
    let ((a, b), local, remote) = (rig.pair(RC), rig.a.buffer(8), rig.b.buffer(8));
    (0..8).for_each(|id| b.receive(id, &[remote.all()]));
    stalls.0.store(0, Relaxed);
    (0..8).for_each(|id| a.post(&Request::send(local.all()).id(id)));
    until("the fifth message", || (stalls.0.load(Relaxed) >= 5).then_some(()));
    (0..4).for_each(|id| _ = b.received(id, Success));
    a.move_to(Error);
    (0..4).for_each(|id| _ = a.sent(id, Success));
    remote.expect(0, &local.contents());
}
