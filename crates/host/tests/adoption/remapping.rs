//! Programs that unmap, move, discard or lock memory while it is registered.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ghostnic_host::adoption::{Refusal, release_range};
use ghostnic_host::mapping::Shared;
use rustix::io::Errno;
use rustix::mm::{self, MlockAllFlags, MremapFlags};
use rustix::process::Resource;

use crate::rig::{Child, Memory, committed, page, set_limit, status};

crate::tests![
    giving_back_spares_what_took_the_place,
    new_memory_at_an_adopted_address_is_adopted_afresh,
    discarding_after_release_clears,
    discarding_unannounced_fails,
    a_moved_and_grown_mapping_is_found,
    realloc_keeps_the_contents,
    the_programs_lock_survives,
    a_lock_taken_while_adopted_survives,
    our_lock_does_not_survive,
    locking_everything_survives,
    locking_everything_commits_no_shared_memory,
];

fn giving_back_spares_what_took_the_place() {
    let memory = Memory::filled(4, 1);
    let adopted = memory.adopt();
    memory.pages(1, 1).replace();
    memory.pages(1, 1).fill(2);
    memory.pages(3, 1).unmap();
    let check =
        || assert!([(0, 1), (1, 2), (2, 1)].iter().all(|&(index, byte)| memory.pages(index, 1).holds(byte)));
    Child::fork(check).join();
    drop(adopted.adoption);
    check();
    assert!(!memory.pages(2, 1).has_flag("sh"));
    assert!(ghostnic_host::address_space::check(memory.pages(3, 1).address, 1, false).is_err());
    assert_eq!(committed(&adopted.arena), 0);
}

fn new_memory_at_an_adopted_address_is_adopted_afresh() {
    let memory = Memory::filled(2, 1);
    let stale = memory.adopt();
    memory.replace();
    memory.fill(2);
    let fresh = memory.adopt();
    assert_eq!(stale.withdrawals(), 1);
    drop(stale);
    assert!(fresh.peer(0).holds(2));
    fresh.peer(0).fill(3);
    assert!(memory.holds(3));
}

fn discarding_after_release_clears() {
    let memory = Memory::filled(6, 1);
    let adopted = memory.pages(1, 4).adopt();
    for (address, length) in [(memory.address, page()), (memory.pages(5, 1).address, usize::MAX)] {
        release_range(address, length);
    }
    release_range(memory.pages(2, 1).address, 0);
    assert_eq!(adopted.withdrawals(), 0);

    release_range(memory.pages(2, 1).address, page());
    assert_eq!(adopted.withdrawals(), 1);
    memory.pages(2, 1).discard().unwrap();
    assert!(memory.pages(0, 2).holds(1) && memory.pages(2, 1).holds(0) && memory.pages(3, 3).holds(1));
}

fn discarding_unannounced_fails() {
    let memory = Memory::filled(1, 1);
    let _adopted = memory.adopt();
    assert_eq!(memory.discard(), Err(Errno::INVAL));
}

fn a_moved_and_grown_mapping_is_found() {
    let (memory, next, target) = (Memory::filled(2, 1), Memory::filled(2, 2), Memory::new(8));
    let (adopted, _next) = (memory.adopt(), next.adopt());
    // SAFETY: no Rust value lives in either range.
    unsafe {
        mm::mremap_fixed(
            memory.pointer(),
            memory.length,
            target.length,
            MremapFlags::MAYMOVE,
            target.pointer(),
        )
    }
    .unwrap();
    assert!(target.pages(2, 6).holds(0));
    target.pages(2, 6).fill(3);
    let check = || {
        assert!(target.pages(0, 2).holds(1) && target.pages(2, 6).holds(3) && next.holds(2));
        assert!(!target.pages(7, 1).has_flag("sh"));
    };
    Child::fork(check).join();
    drop(adopted);
    check();
}

fn realloc_keeps_the_contents() {
    // Too large for the heap, so that `realloc` tries `mremap`.
    const LENGTH: usize = 40 << 20;
    for (rounded_outwards, still_adopted) in [(false, false), (false, true), (true, false), (true, true)] {
        // SAFETY: it has no precondition.
        let memory = Memory::at(unsafe { libc::malloc(LENGTH) }, LENGTH);
        memory.pages(0, 3).fill(1);
        let start = memory.address - memory.address % page();
        let chunk =
            Memory { address: start, length: (memory.address + LENGTH).next_multiple_of(page()) - start };
        let adopted = Some(if rounded_outwards { chunk } else { memory }.adopt()).filter(|_| still_adopted);
        // SAFETY: it came from `malloc`.
        let grown = Memory::at(unsafe { libc::realloc(memory.pointer(), 2 * LENGTH) }, 2 * LENGTH);
        let tail = grown.bytes(2 * LENGTH - 100, 100);
        tail.fill(2);
        drop(adopted);
        assert!(grown.pages(0, 3).holds(1) && tail.holds(2));
        // SAFETY: it came from `realloc`.
        unsafe { libc::free(grown.pointer()) };
    }
}

fn the_programs_lock_survives() {
    let memory = Memory::filled(2, 1);
    let locked = memory.pages(0, 1);
    set_limit(Resource::Memlock, page());
    locked.lock();
    assert_eq!(memory.refusal(), Refusal::PartlyLocked);
    let adopted = locked.adopt();
    assert!(locked.has_flag("lo") && !locked.has_flag("lf"));
    drop(adopted);
    assert!(locked.has_flag("lo") && !locked.has_flag("lf") && memory.holds(1));
}

fn a_lock_taken_while_adopted_survives() {
    let memory = Memory::filled(2, 1);
    let adopted = memory.adopt();
    memory.lock();
    drop(adopted);
    assert_eq!(status("VmLck") << 10, memory.length);
}

fn our_lock_does_not_survive() {
    for pages in [1, 2] {
        let adopted = Memory::filled(pages, 1).adopt();
        assert_eq!(status("VmLck") << 10, pages * page());
        drop(adopted);
        assert_eq!(status("VmLck"), 0);
    }
}

fn locking_everything_survives() {
    let memory = Memory::filled(4, 1);
    let adopted = memory.adopt();
    mm::mlockall(MlockAllFlags::FUTURE).unwrap();
    set_limit(Resource::Memlock, memory.length);
    drop(adopted);
    mm::munlockall().unwrap();
    assert!(memory.holds(1) && !memory.has_flag("sh"));
}

fn locking_everything_commits_no_shared_memory() {
    mm::mlockall(MlockAllFlags::FUTURE).unwrap();
    // 32 MiB, which is also past the usual limit.
    let made = Shared::<[AtomicU64; 4 << 20]>::create("test");
    mm::munlockall().unwrap();
    let (words, file) = made.unwrap();
    words.last().unwrap().store(1, Relaxed);
    assert!(rustix::fs::fstat(&file).unwrap().st_blocks * 512 <= 4 << 20);
}
