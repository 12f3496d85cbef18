//! A child gets its own copy of adopted pages, and cannot harm its parent's.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};

use ghostnic_host::adoption::{EngineThread, Refusal, release_range};

use crate::rig::{Child, Memory, count_mappings, page, require_userfaultfd, wait_until};

crate::tests![
    neither_sees_the_others_writes,
    a_child_starts_afresh,
    a_raw_child_faults_and_does_no_harm,
    copies_do_not_pile_up,
    forks_race_with_adoptions,
    a_fork_in_the_middle_of_giving_back,
];

fn neither_sees_the_others_writes() {
    let memory = Memory::filled(4, 1);
    let adopted = memory.adopt();
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    let child = Child::fork(|| {
        reader.read_exact(&mut [0]).unwrap();
        assert!(memory.holds(1));
        memory.fill(3);
        Child::fork(|| assert!(memory.holds(3))).join();
    });
    memory.pages(0, 2).fill(2);
    adopted.peer(0).pages(2, 2).fill(2);
    writer.write_all(&[0]).unwrap();
    child.join();
    assert!(memory.holds(2));
}

fn a_child_starts_afresh() {
    let memory = Memory::filled(2, 1);
    let mut adopted = Some(memory.adopt());
    let mut engine = Some(EngineThread::register());
    Child::fork(|| {
        let inherited = adopted.take().unwrap();
        assert_eq!(inherited.arena.adopt(memory.span(), Box::new(|| true)).unwrap_err(), Refusal::Inherited);
        drop(engine.take());
        let own = memory.adopt();
        own.assert_covers(memory);
        inherited.adoption.revoke();
        assert_eq!(inherited.withdrawals(), 0);
        drop(inherited);
        own.peer(0).fill(2);
        assert!(memory.holds(2));
    })
    .join();
    assert!(memory.holds(1) && adopted.unwrap().peer(0).holds(1));
}

fn a_raw_child_faults_and_does_no_harm() {
    let memory = Memory::filled(1, 1);
    let _adopted = memory.adopt();
    let child = Child::raw_fork(|| {
        release_range(memory.address, memory.length);
        memory.fill(2);
    });
    assert_eq!(child.wait().signal(), Some(libc::SIGSEGV));
    assert!(memory.holds(1));
}

fn copies_do_not_pile_up() {
    let _adopted = Memory::filled(256, 1).adopt();
    let before = (count_mappings(), crate::rig::status("VmSize"));
    (0..20).for_each(|_| Child::fork(|| ()).join());
    assert!(count_mappings() <= before.0 && crate::rig::status("VmSize") < before.1 + 256 * page() / 1024);
}

fn forks_race_with_adoptions() {
    require_userfaultfd();
    let (memory, done) = (Memory::filled(64, 1), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                let (all, part) = (memory.adopt(), memory.pages(20, 10).adopt());
                std::thread::yield_now();
                drop(all);
                drop(part);
            }
        });
        let all_intact = (0..200).all(|_| Child::fork(|| assert!(memory.holds(1))).wait().success());
        done.store(true, Ordering::Relaxed);
        assert!(all_intact);
    });
}

fn a_fork_in_the_middle_of_giving_back() {
    const PAGES: usize = 16_000;
    static FORKING: AtomicBool = AtomicBool::new(false);
    extern "C" fn after_the_snapshot() {
        FORKING.store(true, Ordering::SeqCst);
        let is_private_arena = |line: &str| line.contains(" rw-p ") && line.contains("ghostnic-arena");
        wait_until(|| std::fs::read_to_string("/proc/self/maps").unwrap().lines().any(is_private_arena));
    }
    // SAFETY: the handler is a plain function. Installed before the library's, it runs after it.
    unsafe { libc::pthread_atfork(Some(after_the_snapshot), None, None) };

    // With every other page a hole, giving back takes thousands of steps.
    let (memory, replaced) = (Memory::new(PAGES), Memory::filled(2, 1));
    let written = || (0..PAGES).step_by(2).map(|index| memory.pages(index, 1));
    written().for_each(|page| page.fill(1));
    let (adopted, _stale) = (memory.adopt(), replaced.adopt());
    let giver = std::thread::spawn(move || {
        wait_until(|| FORKING.load(Ordering::SeqCst));
        replaced.pages(1, 1).replace();
        drop(adopted);
    });
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    let child = Child::fork(|| {
        reader.read_exact(&mut [0]).unwrap();
        assert!(written().all(|page| page.holds(1)));
        assert!(replaced.pages(0, 1).holds(1) && replaced.pages(1, 1).holds(0));
    });
    giver.join().unwrap();
    writer.write_all(&[0]).unwrap();
    child.join();
}
