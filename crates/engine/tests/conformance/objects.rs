//! Making and destroying objects, and the device's limits.

use std::collections::HashSet;

use ghostnic_verbs::{Access, Capacity, CompletionQueue, GlobalRoute, Path, QueuePairSpec};
use libc::{EBUSY, EFAULT, EINVAL, ENOMEM};
use rustix::mm::{MapFlags, ProtFlags};

use crate::case::{Case, case};
use crate::rig::*;

pub fn cases() -> Vec<Case> {
    let cases = [
        case(the_limits_are_those_of_a_big_card),
        case(queue_pairs_are_granted_up_to_each_limit),
        case(completion_queues_are_granted_up_to_each_limit),
        case(the_number_of_queue_pairs_is_as_advertised),
        case(an_object_in_use_is_busy),
        case(objects_of_two_contexts_do_not_mix),
        case(registration_checks_the_access_flags),
        case(registration_checks_the_memory),
        case(a_region_may_exceed_the_locked_memory_limit),
        case(keys_are_not_soon_reused),
        case(an_address_handle_needs_a_real_port_and_gid).needs(Feature::Transport(UD)),
    ];
    cases.into_iter().map(Case::once_per_link).collect()
}

fn spec(queue: &CompletionQueue, capacity: Capacity) -> QueuePairSpec<'_> {
    QueuePairSpec {
        transport: RC,
        send_queue: queue,
        receive_queue: queue,
        capacity,
        signal_all: false,
        tag: 0,
    }
}

/// Returns the errno.
fn try_register(end: &End, address: usize, length: usize, access: Access) -> i32 {
    errno(end.register(address as u64, length, address as u64, access))
}

fn the_limits_are_those_of_a_big_card(rig: &Rig) {
    let limits = rig.a.description().limits;
    assert!(limits.requests_per_queue >= 32_768 && limits.sges >= 30, "{limits:?}");
    assert!(limits.completions_per_queue >= 1 << 20 && limits.completion_vectors > 1, "{limits:?}");
}

fn queue_pairs_are_granted_up_to_each_limit(rig: &Rig) {
    type Field = fn(&mut Capacity) -> &mut u32;
    let (limits, queue) = (rig.a.description().limits, rig.a.completion_queue(1));
    let fields: [(Field, u32); 5] = [
        (|capacity| &mut capacity.send_requests, limits.requests_per_queue),
        (|capacity| &mut capacity.receive_requests, limits.requests_per_queue),
        (|capacity| &mut capacity.send_sges, limits.sges),
        (|capacity| &mut capacity.receive_sges, limits.sges),
        (|capacity| &mut capacity.inline_bytes, limits.inline_bytes),
    ];
    for (field, limit) in fields {
        for asked in [0, 1, limit, limit + 1, u32::MAX] {
            let mut capacity = Options::from(RC).capacity;
            *field(&mut capacity) = asked;
            let created = rig.a.domain.create_queue_pair(&spec(&queue, capacity));
            if asked <= limit {
                assert!(*field(&mut created.unwrap().capacity()) >= asked, "{capacity:?}");
            } else {
                assert_eq!(errno(created), EINVAL, "{capacity:?}");
            }
        }
    }
}

fn completion_queues_are_granted_up_to_each_limit(rig: &Rig) {
    let limits = rig.a.description().limits;
    let create = |capacity, vector| rig.a.context.create_completion_queue(capacity, None, vector, 0);
    for (capacity, vector) in [(1, 0), (limits.completions_per_queue, limits.completion_vectors - 1)] {
        assert!(create(capacity, vector).unwrap().capacity() >= capacity);
    }
    for (capacity, vector) in [(0, 0), (limits.completions_per_queue + 1, 0), (1, limits.completion_vectors)]
    {
        assert_eq!(errno(create(capacity, vector)), EINVAL);
    }
}

fn the_number_of_queue_pairs_is_as_advertised(rig: &Rig) {
    let (limit, queue) = (rig.a.description().limits.queue_pairs, rig.a.completion_queue(1));
    let create = || rig.a.domain.create_queue_pair(&spec(&queue, Capacity::default()));
    let mut all: Vec<_> = (0..limit).map(|_| create().unwrap()).collect();
    assert_eq!(errno(create()), ENOMEM);
    // Numbers 0 and 1 belong to management, and the last to multicast.
    let numbers: HashSet<_> =
        all.iter().map(|pair| pair.number()).filter(|n| (2..0xff_ffff).contains(n)).collect();
    assert_eq!(numbers.len(), all.len());
    all.pop();
    assert_eq!(errno(create()), 0);
}

fn an_object_in_use_is_busy(rig: &Rig) {
    let end = rig.a.in_another_domain();
    let channel = end.context.create_channel().unwrap();
    let queue = end.context.create_completion_queue(1, Some(&channel), 0, 0).unwrap();
    let pair = end.domain.create_queue_pair(&spec(&queue, Capacity::default())).unwrap();
    assert_eq!([errno(end.domain.retire()), errno(queue.retire()), errno(channel.retire())], [EBUSY; 3]);
    drop(pair);
    assert_eq!([errno(end.domain.retire()), errno(queue.retire()), errno(channel.retire())], [0, 0, EBUSY]);
    drop(queue);
    assert_eq!(errno(channel.retire()), 0);

    let buffer = end.buffer(1);
    assert_eq!(errno(end.domain.retire()), EBUSY);
    drop(buffer);
    if rig.has(Feature::Transport(UD)) {
        let _address = end.domain.create_address_handle(rig.b.path()).unwrap();
        assert_eq!(errno(end.domain.retire()), EBUSY);
    }
    assert_eq!(errno(end.domain.retire()), 0);
}

fn objects_of_two_contexts_do_not_mix(rig: &Rig) {
    let other = End::on(rig.a.context.device());
    let (channel, queue) = (other.context.create_channel().unwrap(), other.completion_queue(1));
    assert_eq!(errno(rig.a.context.create_completion_queue(1, Some(&channel), 0, 0)), EINVAL);
    assert_eq!(errno(rig.a.domain.create_queue_pair(&spec(&queue, Capacity::default()))), EINVAL);
}

fn registration_checks_the_access_flags(rig: &Rig) {
    let buffer = rig.a.buffer(64);
    for (access, expected) in [
        (Access::empty(), 0),
        (Access::REMOTE_READ, 0),
        (Access::REMOTE_WRITE, EINVAL),
        (Access::REMOTE_ATOMIC, EINVAL),
        (FULL_ACCESS | Access::from_bits_retain(1 << 20), 0),
        (FULL_ACCESS | Access::from_bits_retain(1 << 15), EINVAL),
    ] {
        assert_eq!(try_register(&rig.a, buffer.address() as usize, 64, access), expected, "{access:?}");
    }
}

fn registration_checks_the_memory(rig: &Rig) {
    let read_only = Mapping::new(PAGE, ProtFlags::READ, MapFlags::PRIVATE);
    let forbidden = Mapping::new(PAGE, ProtFlags::empty(), MapFlags::PRIVATE);
    assert_eq!(try_register(&rig.a, read_only.address, PAGE, Access::REMOTE_READ), 0);
    assert_eq!(try_register(&rig.a, read_only.address, PAGE, Access::LOCAL_WRITE), EFAULT);
    assert_eq!(try_register(&rig.a, forbidden.address, PAGE, Access::empty()), EFAULT);
    assert_eq!(try_register(&rig.a, 0, PAGE, Access::empty()), EFAULT);
    assert_eq!(try_register(&rig.a, read_only.address, 1 << 46, Access::empty()), EFAULT);
    assert_eq!(try_register(&rig.a, read_only.address, usize::MAX, Access::empty()), EINVAL);
}

fn a_region_may_exceed_the_locked_memory_limit(rig: &Rig) {
    let huge =
        Mapping::new(16 << 30, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    assert_eq!(try_register(&rig.a, huge.address, huge.length, FULL_ACCESS), 0);
}

fn keys_are_not_soon_reused(rig: &Rig) {
    let buffer = rig.a.buffer(1);
    let keys: HashSet<_> = (0..256).map(|_| buffer.alias(&rig.a, Access::empty()).key()).collect();
    assert_eq!(keys.len(), 256);
}

fn an_address_handle_needs_a_real_port_and_gid(rig: &Rig) {
    let global =
        GlobalRoute { source_index: rig.a.description().port.gids.len() as u8, ..GlobalRoute::default() };
    let good = rig.b.path();
    for bad in [Path { port: 0, ..good }, Path { port: 2, ..good }, Path { global: Some(global), ..good }] {
        assert_eq!(errno(rig.a.domain.create_address_handle(bad)), EINVAL, "{bad:?}");
    }
}
