//! An allocator that calls the hook with its lock held, as those that call `madvise` do.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use ghostnic_host::adoption::{Arena, release_range};
use ghostnic_host::lock::Lock;

use crate::rig::{Memory, page, require_userfaultfd, wait_until};

crate::tests![
    releasing_never_allocates,
    the_hook_may_run_under_the_allocators_lock,
    the_hook_may_be_reentered,
    a_miss_waits_for_nobody,
];

struct Hooked;

#[global_allocator]
static ALLOCATOR: Hooked = Hooked;
static CALLS: AtomicUsize = AtomicUsize::new(0);
/// The page to release at every call, if not zero.
static PURGED: AtomicUsize = AtomicUsize::new(0);

fn purge() {
    static LOCK: Lock<()> = Lock::new(());
    CALLS.fetch_add(1, SeqCst);
    if let address @ 1.. = PURGED.load(SeqCst) {
        let _held = LOCK.lock();
        release_range(address, page());
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Hooked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        purge();
        // SAFETY: by the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        purge();
        // SAFETY: by the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn releasing_never_allocates() {
    let memory = Memory::filled(4, 1);
    let adopted = memory.pages(1, 3).adopt();
    memory.pages(2, 1).replace();
    let before = CALLS.load(SeqCst);
    release_range(memory.address, page());
    release_range(memory.address, memory.length);
    release_range(memory.address, memory.length);
    assert_eq!((CALLS.load(SeqCst), adopted.withdrawals()), (before, 1));
}

fn the_hook_may_run_under_the_allocators_lock() {
    static DONE: AtomicBool = AtomicBool::new(false);
    require_userfaultfd();
    let memory = Memory::filled(4, 1);
    PURGED.store(memory.pages(1, 1).address, SeqCst);
    let other = std::thread::spawn(|| {
        while !DONE.load(SeqCst) {
            std::hint::black_box(Box::new(1));
            std::thread::sleep(std::time::Duration::from_micros(10));
        }
    });
    for _ in 0..300 {
        let adopted = memory.adopt();
        std::hint::black_box(Box::new(1));
        assert_eq!(adopted.withdrawals(), 1);
    }
    DONE.store(true, SeqCst);
    other.join().unwrap();
    assert!(memory.holds(1));
}

fn the_hook_may_be_reentered() {
    let memory = Memory::filled(1, 1);
    let release = move || {
        release_range(memory.address, memory.length);
        true
    };
    let _adoption = Arena::get().unwrap().adopt(memory.span(), Box::new(release)).unwrap();
    release();
    assert!(memory.holds(1) && !memory.has_flag("sh"));
}

fn a_miss_waits_for_nobody() {
    static WITHDRAWING: AtomicBool = AtomicBool::new(false);
    let memory = Memory::new(3);
    let withdraw = || {
        WITHDRAWING.store(true, SeqCst);
        wait_until(|| !WITHDRAWING.load(SeqCst));
        true
    };
    let adoption = Arena::get().unwrap().adopt(memory.pages(0, 1).span(), Box::new(withdraw)).unwrap();
    let _above = memory.pages(2, 1).adopt();
    let revoker = std::thread::spawn(move || adoption.revoke());
    wait_until(|| WITHDRAWING.load(SeqCst));
    release_range(memory.pages(1, 1).address, page());
    WITHDRAWING.store(false, SeqCst);
    revoker.join().unwrap();
}
