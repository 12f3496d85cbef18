//! Writes, reads and atomics reach any kind of memory while its owner never calls the library.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Acquire;
use std::thread;

use ghostnic_verbs::{Access, Sge, Transport};
use rustix::mm::{MapFlags, ProtFlags};

use crate::case::{Case, case, each, over};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case(a_read_reaches_constant_data),
        case(a_write_lands_while_neither_side_polls),
        case(a_target_that_stops_polling_is_still_served),
    ];
    let places = [Place::Heap, Place::Stack, Place::Static, Place::SharedMapping];
    cases.extend(each(&places, a_passive_target));
    cases.extend(over(&[RC, UC], the_last_byte_lands_last));
    cases
}

const LENGTH: usize = 16 * PAGE;

#[derive(Clone, Copy, Debug)]
enum Place {
    Heap,
    Stack,
    Static,
    SharedMapping,
}

fn a_passive_target(rig: &Rig, place: Place) {
    static STATIC: Mutex<[u8; LENGTH]> = Mutex::new([0; LENGTH]);
    match place {
        Place::Heap => reach(rig, &mut vec![0; LENGTH]),
        Place::Stack => reach(rig, &mut [0; LENGTH]),
        Place::Static => reach(rig, &mut *STATIC.lock().unwrap()),
        Place::SharedMapping => {
            let mapping = Mapping::new(LENGTH, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
            // SAFETY: the mapping is writable, and nothing else refers to it.
            reach(rig, unsafe { std::slice::from_raw_parts_mut(mapping.address as *mut u8, LENGTH) });
        }
    }
}

fn reach(rig: &Rig, memory: &mut [u8]) {
    let ((a, _b), local) = (rig.cold_pair(RC), rig.a.buffer(LENGTH));
    let (before, mut after) = (pattern(1, LENGTH), pattern(2, LENGTH));
    memory.copy_from_slice(&before);
    let address = memory.as_mut_ptr().expose_provenance();
    // SAFETY: `memory` is borrowed, and not used, for as long as the region lives.
    let region = unsafe { rig.b.domain.register(address, LENGTH, address as u64, FULL_ACCESS) }.unwrap();
    let at = |offset: usize| Sge { address: (address + offset) as u64, length: 0, key: region.key() };

    a.run(&Request::read(local.all(), at(0)));
    local.assert_holds(0, &before);
    local.write(0, &after);
    a.run(&Request::write(local.all(), at(0)));
    if rig.has(Feature::Atomics) {
        let offset = (address + LENGTH / 2).next_multiple_of(8) - address;
        let word = after[offset..].first_chunk_mut().unwrap();
        a.run(&Request::compare_swap(local.sge(0, 8), at(offset), u64::from_ne_bytes(*word), 0));
        local.assert_holds(0, &std::mem::take(word));
    }
    drop(region);
    assert!(*std::hint::black_box(memory) == after);
}

fn a_read_reaches_constant_data(rig: &Rig) {
    static CONSTANT: [u8; LENGTH] = [0x5a; LENGTH];
    let ((a, _b), local) = (rig.pair(RC), rig.a.buffer(LENGTH));
    let address = CONSTANT.as_ptr().expose_provenance();
    // SAFETY: the memory lives for ever, and the region lets nobody write.
    let region =
        unsafe { rig.b.domain.register(address, LENGTH, address as u64, Access::REMOTE_READ) }.unwrap();
    a.run(&Request::read(local.all(), Sge { address: address as u64, length: 0, key: region.key() }));
    local.assert_holds(0, &CONSTANT);
}

/// Far more than any window or ring holds, so the sender has to carry on by itself too.
fn a_write_lands_while_neither_side_polls(rig: &Rig) {
    let ((a, _b), local, remote) = (rig.cold_pair(RC), rig.a.buffer(2 * MIB), rig.b.buffer(2 * MIB));
    local.write(2 * MIB - 1, &[1]);
    remote.write(2 * MIB - 1, &[0]);
    for offset in (0..2 * MIB).step_by(MIB / 2) {
        a.post(&Request::write(local.sge(offset, MIB / 2), remote.sge(offset, MIB / 2)).unsignaled());
    }
    until("the last byte", || (remote.byte(2 * MIB - 1).load(Acquire) == 1).then_some(()));
    remote.assert_holds(0, &local.contents());
}

/// A link that leaves the work to a poller must notice when the poller has gone.
fn a_target_that_stops_polling_is_still_served(rig: &Rig) {
    let ((a, b), local, remote) = (rig.pair(RC), rig.a.buffer(64), rig.b.exact_buffer(0, 64));
    for round in 0..8 {
        (0..200).for_each(|_| b.assert_no_completion());
        a.run(&Request::write(local.sge(8 * round, 8), remote.sge(8 * round, 8)));
    }
    remote.assert_holds(0, &local.contents());
}

/// The watcher looks at the end of the message first, where a late byte would be.
fn the_last_byte_lands_last(rig: &Rig, transport: Transport) {
    let (a, _b) = rig.pair(transport);
    for (skew, length) in [(0, 100), (0, 4 * PAGE), (PAGE - 3, 70_001), (0, MIB / 2)] {
        let local = rig.a.buffer(length);
        for remote in [rig.b.buffer(length), rig.b.exact_buffer(skew, length)] {
            remote.write(length - 1, &[0]);
            for round in 1..=4 {
                let mut data = pattern(round.into(), length);
                data[length - 1] = round;
                local.write(0, &data);
                thread::scope(|scope| {
                    scope.spawn(|| a.run(&Request::write(local.all(), remote.all())));
                    let landed = || remote.byte(length - 1).load(Acquire) == round;
                    until("the last byte", || (0..2000).any(|_| landed()).then_some(()));
                    assert_eq!(remote.read(length - 100, 100), data[length - 100..]);
                    remote.assert_holds(0, &data);
                });
            }
        }
    }
}
