//! Nobody's write is lost while pages move.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc;

use ghostnic_host::adoption::{Arena, EngineThread, Refusal};
use rustix::io::Errno;

use crate::rig::{Memory, deny, page, require_userfaultfd, spawn_idle_thread, wait_until};

crate::tests![
    the_edges_stay_when_threads_are_alive,
    threads_without_userfaultfd_are_refused,
    a_writing_thread_loses_nothing,
    first_touches_are_not_lost,
    engine_threads_are_parked_and_not_counted,
    a_signal_handler_loses_nothing,
    giving_back_does_not_wait_for_the_gate,
    a_failure_lifts_the_guard,
    guarded_pages_stay_uncommitted,
];

const PAGES: usize = 64;
const ROUNDS: usize = 200;

fn bump(memory: Memory) {
    for index in 0..PAGES {
        memory.pages(index, 1).word().fetch_add(1, Relaxed);
    }
}

#[track_caller]
fn assert_counted(memory: Memory, bumps: u64) {
    assert_eq!([bumps; PAGES], std::array::from_fn(|index| memory.pages(index, 1).word().load(Relaxed)));
}

/// Moves pages to and fro while another thread counts in them, and checks the counts.
fn race(as_engine: bool, adopted_pages: impl Fn(Memory) -> Memory) {
    static DONE: AtomicBool = AtomicBool::new(false);
    static BUMPS: AtomicU64 = AtomicU64::new(0);
    let (memory, _arena) = (Memory::new(PAGES), Arena::get().unwrap());
    let writer = std::thread::spawn(move || {
        let engine = as_engine.then(EngineThread::register);
        while !DONE.load(Relaxed) {
            let _work = engine.as_ref().map(EngineThread::work);
            let _nested = engine.as_ref().map(EngineThread::work);
            bump(memory);
            BUMPS.fetch_add(1, SeqCst);
        }
    });
    for _ in 0..ROUNDS {
        let before = BUMPS.load(SeqCst);
        wait_until(|| BUMPS.load(SeqCst) > before);
        memory.adopt().assert_covers(adopted_pages(memory));
    }
    DONE.store(true, Relaxed);
    writer.join().unwrap();
    assert_counted(memory, BUMPS.load(SeqCst));
}

fn the_edges_stay_when_threads_are_alive() {
    require_userfaultfd();
    spawn_idle_thread();
    let memory = Memory::filled(4, 1);
    memory.adopt().assert_covers(memory.pages(1, 2));
    memory.bytes(1, 4 * page() - 2).adopt().assert_covers(memory.pages(1, 2));
    assert_eq!(memory.pages(0, 2).refusal(), Refusal::NoWholePage);
}

fn threads_without_userfaultfd_are_refused() {
    deny(libc::SYS_userfaultfd, None, libc::EPERM);
    // A thread that was ours no longer excuses one of the program's.
    std::thread::spawn(|| drop(EngineThread::register())).join().unwrap();
    spawn_idle_thread();
    assert_eq!(Memory::new(4).refusal(), Refusal::Unguarded(Errno::PERM));
}

fn a_writing_thread_loses_nothing() {
    require_userfaultfd();
    race(false, |memory| memory.pages(1, PAGES - 2));
}

fn first_touches_are_not_lost() {
    require_userfaultfd();
    spawn_idle_thread();
    let _arena = Arena::get().unwrap();
    for round in 0..ROUNDS {
        let memory = Memory::new(PAGES);
        if round % 2 == 1 {
            drop(memory.adopt());
        }
        let writer = std::thread::spawn(move || bump(memory));
        while memory.word().load(Relaxed) == 0 {
            std::thread::yield_now();
        }
        let _adopted = memory.adopt();
        writer.join().unwrap();
        assert_counted(memory, 1);
    }
}

fn engine_threads_are_parked_and_not_counted() {
    deny(libc::SYS_userfaultfd, None, libc::EPERM);
    race(true, |memory| memory);
}

fn a_signal_handler_loses_nothing() {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    static BUMPS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn handler(_: libc::c_int) {
        bump(Memory { address: ADDRESS.load(SeqCst), length: PAGES * page() });
        BUMPS.fetch_add(1, SeqCst);
    }
    let set_timer = |tv_usec| {
        let period = libc::timeval { tv_sec: 0, tv_usec };
        let timer = libc::itimerval { it_interval: period, it_value: period };
        // SAFETY: the timer outlives the call, and the old one need not be returned.
        assert_eq!(unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) }, 0);
    };
    let (memory, _arena) = (Memory::new(PAGES), Arena::get().unwrap());
    ADDRESS.store(memory.address, SeqCst);
    // SAFETY: the handler only touches atomics.
    unsafe { libc::signal(libc::SIGPROF, handler as extern "C" fn(_) as usize) };
    set_timer(1000);
    while BUMPS.load(SeqCst) < 50 {
        drop(memory.adopt());
    }
    set_timer(0);
    assert_counted(memory, BUMPS.load(SeqCst));
}

fn giving_back_does_not_wait_for_the_gate() {
    let (first, second) = (Memory::filled(1, 1), Memory::filled(1, 1));
    let (dropped, revoked) = (first.adopt(), second.adopt());
    let ((working, is_working), (finish, may_finish)) = (mpsc::channel(), mpsc::channel());
    let engine = std::thread::spawn(move || {
        let engine = EngineThread::register();
        let _work = engine.work();
        working.send(()).unwrap();
        // Long enough that the adopter is usually waiting at the gate.
        std::thread::sleep(std::time::Duration::from_millis(50));
        drop(dropped);
        revoked.adoption.revoke();
        may_finish.recv().unwrap()
    });
    is_working.recv().unwrap();
    assert_eq!(Memory::new(1).refusal(), Refusal::Busy);
    wait_until(|| !first.has_flag("sh") && !second.has_flag("sh"));
    finish.send(()).unwrap();
    engine.join().unwrap();
}

fn a_failure_lifts_the_guard() {
    require_userfaultfd();
    spawn_idle_thread();
    let memory = Memory::filled(4, 1);
    deny(libc::SYS_pwrite64, None, libc::ENOSPC);
    let _arena = Arena::get().unwrap();
    assert_eq!(memory.refusal(), Refusal::System(Errno::NOSPC));
    assert!(memory.holds(1) && !memory.pages(1, 1).has_flag("uw"));
    memory.fill(2);
}

fn guarded_pages_stay_uncommitted() {
    require_userfaultfd();
    spawn_idle_thread();
    crate::sharing::untouched_pages_stay_uncommitted();
}
