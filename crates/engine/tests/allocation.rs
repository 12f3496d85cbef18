//! Once it is warm, the data path allocates nothing, on any thread.

#[path = "conformance/rig/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the conformance suite uses the rest")]
mod rig;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering};

use ghostnic_verbs::{Opcode, SendFlags, Status, Transport};
use rig::{Feature, LINKS, Request, Rig, TRANSPORTS, UD};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: it hands every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: by the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: by the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How many allocations the whole process makes during rounds of every opcode, after as many to warm up.
fn allocations_when_warm(rig: &Rig, transport: Transport) -> u64 {
    const ROUNDS: usize = 40;
    let large = if transport == UD { 1000 } else { 100_000 };
    let ((a, b), local, remote) = (rig.pair(transport), rig.a.buffer(large), rig.b.buffer(large + 40));
    let mut requests = Vec::new();
    for opcode in rig.opcodes(transport) {
        let request = |size| Request::new(opcode, &[local.sge(0, size)], remote.all());
        requests.push(request(8));
        if !opcode.is_atomic() {
            requests.extend([request(64).with(SendFlags::INLINE), request(large)]);
        }
    }
    // It comes last, so that nothing is still on its way when a round ends.
    requests.push(Request::new(Opcode::Send, &[], remote.all()));
    let count = || {
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        for request in requests.iter().cycle().take(ROUNDS * requests.len()) {
            let takes_receive = request.operation.opcode.takes_receive();
            if takes_receive {
                b.receive(0, &[remote.all()]);
            }
            a.run(request);
            if takes_receive {
                assert_eq!(rig::next(&b.receives).status(), Status::Success);
            }
        }
        ALLOCATIONS.load(Ordering::Relaxed) - before
    };
    count();
    let allocations = count();
    local.tolerate(0, large);
    remote.tolerate(0, large + 40);
    allocations
}

/// One test, since the count is the process's.
#[test]
fn the_warm_data_path_allocates_nothing() {
    for variant in LINKS.iter().flat_map(|link| link.variants()) {
        let before = ALLOCATIONS.load(Ordering::Relaxed);
        let rig = Rig::new(variant);
        assert!(ALLOCATIONS.load(Ordering::Relaxed) > before, "the allocator does not count");
        for transport in TRANSPORTS.into_iter().filter(|&transport| rig.has(Feature::Transport(transport))) {
            assert_eq!(allocations_when_warm(&rig, transport), 0, "{variant}, {transport:?}");
        }
    }
}
