//! The risks that remain go as far as docs/memory.md says, and no further.

use std::io::{Read, Write};
use std::sync::atomic::AtomicU32;

use rustix::io::Errno;
use rustix::mm::{self, Advice, MremapFlags};
use rustix::pipe::{IoSliceRaw, SpliceFlags, vmsplice};
use rustix::process::Resource;
use rustix::thread::futex;

use crate::rig::{Memory, page, require_userfaultfd, set_limit, wait_until};

crate::tests![
    a_system_call_that_writes_meanwhile_succeeds_or_fails_cleanly,
    a_page_lent_to_a_pipe_keeps_its_old_data,
    only_a_waiter_on_a_shared_futex_misses_its_wake,
    discarding_past_the_lock_limit_keeps_the_data,
    a_partly_adopted_mapping_does_not_grow,
    memory_that_was_given_back_refuses_lazy_freeing,
];

fn a_system_call_that_writes_meanwhile_succeeds_or_fails_cleanly() {
    require_userfaultfd();
    let memory = Memory::filled(3, 1);
    let (reader, mut writer) = std::io::pipe().unwrap();
    let thread = std::thread::spawn(move || {
        let target = memory.pages(1, 1).bytes(0, 1);
        for byte in (0..=u8::MAX).cycle().take(20_000) {
            writer.write_all(&[byte]).unwrap();
            // SAFETY: the byte is mapped, and only this thread uses it.
            let read = || rustix::io::read(&reader, unsafe { &mut *target.pointer().cast::<[u8; 1]>() });
            assert_eq!(std::iter::repeat_with(read).find(|read| *read != Err(Errno::FAULT)), Some(Ok(1)));
            assert!(target.holds(byte));
        }
    });
    while !thread.is_finished() {
        drop(memory.adopt());
    }
    thread.join().unwrap();
}

fn a_page_lent_to_a_pipe_keeps_its_old_data() {
    let memory = Memory::filled(1, 1);
    let (mut reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the page is mapped, and a pipe's writing end only reads it.
    let lent = unsafe {
        let byte = std::slice::from_raw_parts(memory.pointer().cast(), 1);
        vmsplice(&writer, &[IoSliceRaw::from_slice(byte)], SpliceFlags::empty())
    };
    assert_eq!(lent, Ok(1));
    let _adopted = memory.adopt();
    memory.fill(2);
    let mut byte = [0];
    reader.read_exact(&mut byte).unwrap();
    assert!(byte == [1] && memory.holds(2));
}

fn only_a_waiter_on_a_shared_futex_misses_its_wake() {
    require_userfaultfd();
    for (flags, woken) in [(futex::Flags::PRIVATE, 1), (futex::Flags::empty(), 0)] {
        let memory = Memory::filled(3, 0);
        // SAFETY: the word is aligned, and stays mapped.
        let word = unsafe { AtomicU32::from_ptr(memory.pages(1, 1).pointer().cast()) };
        std::thread::spawn(move || futex::wait(word, flags, 0, None));
        // Moving a waiter to the word that it waits on only counts it.
        wait_until(|| futex::cmp_requeue(word, flags, 0, 1, word, 0) == Ok(1));
        let _adopted = memory.adopt();
        assert_eq!(futex::wake(word, flags, 1), Ok(woken));
    }
}

fn discarding_past_the_lock_limit_keeps_the_data() {
    set_limit(Resource::Memlock, 0);
    let memory = Memory::filled(2, 1);
    let adopted = memory.adopt();
    memory.discard().unwrap();
    assert!(memory.holds(1) && adopted.peer(0).holds(1));
}

fn a_partly_adopted_mapping_does_not_grow() {
    let memory = Memory::filled(3, 1);
    // SAFETY: no Rust value lives in the range.
    let grow = || unsafe { mm::mremap(memory.pointer(), memory.length, 8 * page(), MremapFlags::MAYMOVE) };
    let adopted = memory.pages(1, 1).adopt();
    assert_eq!(grow(), Err(Errno::FAULT));
    drop(adopted);
    assert_eq!(grow(), Err(Errno::FAULT));
    assert!(memory.holds(1));
}

fn memory_that_was_given_back_refuses_lazy_freeing() {
    let memory = Memory::filled(2, 1);
    drop(memory.adopt());
    // SAFETY: no Rust value lives in the range.
    assert_eq!(unsafe { mm::madvise(memory.pointer(), memory.length, Advice::LinuxFree) }, Err(Errno::INVAL));
    assert!(memory.holds(1));
}
