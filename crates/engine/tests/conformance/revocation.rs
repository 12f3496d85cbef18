//! Once the owner takes its memory back, no peer touches it, however direct its access was.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use ghostnic_verbs::{Access, AttributeMask, Attributes, Counter, Opcode, Sge, State, Status, Unmapping};

use crate::case::{Case, case, each};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    let ways = [Way::Deregister, Way::Error, Way::Reset, Way::Destroy, Way::Disable];
    let mut cases = vec![
        case(a_new_region_over_the_same_memory_does_not_revive_the_old_key),
        case(overlapping_regions_have_their_own_rights_and_lives),
        case(an_unmapping_ends_only_the_keys_of_whole_regions_that_it_found),
        case(a_flushed_send_buffer_is_no_longer_read),
        case(a_flushed_read_buffer_is_no_longer_written),
        case(a_waiting_send_whose_region_is_gone_fails).needs(Feature::ReceiverNotReady),
        case(a_receive_whose_region_is_gone_fails),
        case(a_local_key_dies_however_recently_it_was_used),
    ];
    cases.extend(each(&ways, between_requests));
    cases.extend(each(&ways, during_a_stream_of_writes));
    cases
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Deregister,
    Error,
    Reset,
    Destroy,
    Disable,
}

impl Way {
    /// Returns the queue pair, if it is left.
    fn revoke(self, b: Peer, remote: &mut Buffer) -> Option<Peer> {
        match self {
            Self::Deregister => remote.deregister(),
            Self::Error => b.move_to(State::Error),
            Self::Reset => b.move_to(State::Reset),
            Self::Destroy => return None,
            Self::Disable => b.modify(&Attributes::default(), AttributeMask::ACCESS_FLAGS).unwrap(),
        }
        Some(b)
    }

    fn status(self, rig: &Rig) -> Status {
        match self {
            Self::Deregister => Status::RemoteAccess,
            Self::Disable => rig.status_if_not_enabled(),
            Self::Error | Self::Reset | Self::Destroy => rig.status_if_lost(),
        }
    }
}

fn between_requests(rig: &Rig, way: Way) {
    for (opcode, size) in [(Opcode::Write, 8), (Opcode::Read, 100_000), (Opcode::FetchAdd, 8)] {
        if opcode.is_atomic() && !rig.has(Feature::Atomics) {
            continue;
        }
        let ((a, b), local, mut remote) =
            (rig.pair(Options::impatient()), rig.a.buffer(size), rig.b.buffer(size));
        let request = Request::new(opcode, &[local.all()], remote.all());
        remote.write(0, &local.contents());
        (0..4).for_each(|_| _ = a.run(&request));
        let _b = way.revoke(b, &mut remote);
        remote.write(0, &pattern(1, size));
        a.post(&request.operands(1, 0));
        a.sent(0, way.status(rig));
    }
}

fn during_a_stream_of_writes(rig: &Rig, way: Way) {
    const SIZE: usize = MIB / 2;
    let ((a, b), local, mut remote) =
        (rig.pair(Options::impatient()), rig.a.buffer(SIZE), rig.b.buffer(SIZE));
    let (write, done) = (Request::write(local.all(), remote.all()), AtomicU32::new(0));
    let status = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            until("a write to fail", || {
                (0..50).find_map(|_| {
                    a.post(&write);
                    done.fetch_add(1, SeqCst);
                    Some(a.outcome().status()).filter(|&status| status != Status::Success)
                })
            })
        });
        until("some writes", || (done.load(SeqCst) > 4).then_some(()));
        let _b = way.revoke(b, &mut remote);
        remote.write(0, &pattern(1, SIZE));
        writer.join().unwrap()
    });
    remote.verify();
    assert_eq!(status, way.status(rig));
}

fn a_new_region_over_the_same_memory_does_not_revive_the_old_key(rig: &Rig) {
    let ((a, _b), local, mut remote) = (rig.pair(RC), rig.a.buffer(30_000), rig.b.buffer(20_000));
    let first = remote.all();
    for round in 0..6 {
        a.run(&Request::write(local.sge(round, 20_000), remote.all()));
        remote.assert_holds(0, &local.read(round, 20_000));
        remote.register(&rig.b, FULL_ACCESS);
    }
    a.post(&Request::write(local.sge(0, 8), first));
    a.sent(0, Status::RemoteAccess);
}

fn overlapping_regions_have_their_own_rights_and_lives(rig: &Rig) {
    let ((a, _b), local, mut remote) = (rig.pair(RC), rig.a.buffer(30_000), rig.b.buffer(20_000));
    let (writable, readable) = (remote.alias(&rig.b, FULL_ACCESS), remote.alias(&rig.b, Access::REMOTE_READ));
    let [to_write, to_read] = [&writable, &readable].map(|region| Sge { key: region.key(), ..remote.all() });
    a.run(&Request::write(local.sge(0, 20_000), remote.all()));
    remote.deregister();
    a.run(&Request::write(local.sge(1, 20_000), to_write));
    remote.assert_holds(0, &local.read(1, 20_000));
    drop(writable);
    remote.write(0, &pattern(1, 20_000));
    a.run(&Request::read(local.sge(0, 20_000), to_read));
    local.assert_holds(0, &remote.contents());
    a.post(&Request::write(local.sge(9, 8), to_read));
    a.sent(0, Status::RemoteAccess);
}

fn an_unmapping_ends_only_the_keys_of_whole_regions_that_it_found(rig: &Rig) {
    let too_early = Unmapping::begin();
    let ((a, _b), local, remote) =
        (rig.pair(Options::impatient()), rig.a.buffer(8), rig.b.exact_buffer(0, 2 * PAGE));
    let (start, write) = (remote.address() as usize, Request::write(local.all(), remote.sge(0, 8)));
    too_early.lose(start..start + 2 * PAGE);
    Unmapping::begin().lose(start..start + PAGE);
    Unmapping::begin().lose(start + PAGE..start + 2 * PAGE);
    a.run(&write);
    remote.assert_holds(0, &local.contents());

    Unmapping::begin().lose(start..start + 2 * PAGE);
    local.write(0, &pattern(1, 8));
    a.post(&write);
    a.sent(0, Status::RemoteAccess);
}

/// A flush gives the buffer back, so what the program then puts there must not arrive as the message.
fn a_flushed_send_buffer_is_no_longer_read(rig: &Rig) {
    let (local, remote) = (rig.a.buffer(MIB), rig.b.buffer(MIB));
    let (message, secret) = (pattern(1, MIB), pattern(2, MIB));
    for _ in 0..4 {
        let (a, b) = rig.pair(RC);
        local.write(0, &message);
        b.receive(1, &[remote.all()]);
        a.post(&Request::send(local.all()));
        a.move_to(State::Error);
        next(&a.sends);
        local.write(0, &secret);
        // A message on another queue pair gives the first the time to arrive.
        drop(rig.pair(RC));
        b.move_to(State::Error);
        if next(&b.receives).status() == Status::Success {
            remote.assert_holds(0, &message);
        }
        remote.tolerate(0, MIB);
    }
}

fn a_flushed_read_buffer_is_no_longer_written(rig: &Rig) {
    let (local, remote) = (rig.a.buffer(MIB), rig.b.buffer(MIB));
    for round in 0..4 {
        let (a, _b) = rig.cold_pair(RC);
        a.post(&Request::read(local.all(), remote.all()));
        a.move_to(State::Error);
        next(&a.sends);
        local.write(0, &pattern(round, MIB));
        drop(rig.pair(RC));
        local.verify();
    }
}

fn a_waiting_send_whose_region_is_gone_fails(rig: &Rig) {
    for size in SMALL_AND_LARGE {
        let ((a, b), mut local) = (rig.pair(RC), rig.a.buffer(size));
        a.post(&Request::send(local.all()));
        a.await_count(Counter::RnrRetries, 1);
        local.deregister();
        a.sent(0, Status::LocalProtection);
        assert_eq!(b.state(), State::ReadyToSend);
    }
}

fn a_receive_whose_region_is_gone_fails(rig: &Rig) {
    for size in SMALL_AND_LARGE {
        let ((a, b), local, mut remote) = (rig.pair(RC), rig.a.buffer(size), rig.b.buffer(size));
        b.receive(1, &[remote.all()]);
        remote.deregister();
        a.post(&Request::send(local.all()));
        a.sent(0, Status::RemoteOperation);
        b.received(1, Status::LocalProtection);
    }
}

fn a_local_key_dies_however_recently_it_was_used(rig: &Rig) {
    for is_receive in [false, true] {
        let ((a, b), mut local, mut remote) = (rig.pair(RC), rig.a.buffer(8), rig.b.buffer(8));
        for id in 0..3 {
            b.receive(id, &[remote.all()]);
            a.run(&Request::send(local.all()));
            b.received(id, Status::Success);
        }
        remote.assert_holds(0, &local.contents());
        local.write(0, &pattern(1, 8));
        b.receive(3, &[remote.all()]);
        if is_receive { &mut remote } else { &mut local }.deregister();
        a.post(&Request::send(local.all()));
        if is_receive {
            b.received(3, Status::LocalProtection)
        } else {
            a.sent(0, Status::LocalProtection)
        };
        remote.verify();
    }
}
