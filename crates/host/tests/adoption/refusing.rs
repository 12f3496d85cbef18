//! Memory that must stay where it is.

use std::os::fd::{FromRawFd, OwnedFd};

use ghostnic_host::adoption::Refusal;
use rustix::mm::{MapFlags, MprotectFlags};

use crate::rig::{Memory, READ_WRITE, committed, page, skip};

crate::tests![
    the_main_stack,
    the_stacks_of_threads,
    shared_and_file_mappings,
    huge_pages_and_devices,
    regions_of_the_wrong_size,
    holes_and_read_only_pages,
    a_refusal_undoes_what_had_moved,
    anything_while_pages_are_pinned,
];

fn with_stack_buffer(body: impl FnOnce(Memory)) {
    let mut buffer = [1_u8; 256 << 10];
    body(Memory::at(buffer.as_mut_ptr(), buffer.len()));
}

fn the_main_stack() {
    with_stack_buffer(|main| {
        assert_eq!(main.refusal(), Refusal::Stack);
        std::thread::spawn(move || assert_eq!(main.refusal(), Refusal::Stack)).join().unwrap();
    });
}

fn the_stacks_of_threads() {
    let check = |stack: Memory| {
        assert_eq!(stack.refusal(), Refusal::Stack);
        std::thread::spawn(move || assert_eq!(stack.refusal(), Refusal::Stack)).join().unwrap();
    };
    std::thread::spawn(move || with_stack_buffer(check)).join().unwrap();
}

fn shared_and_file_mappings() {
    // Longer than the buffer that the name of a mapping is read into.
    let file = rustix::fs::memfd_create("n".repeat(200), rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    rustix::fs::ftruncate(&file, page() as u64).unwrap();
    assert_eq!(Memory::of_file(&file, 0, page(), MapFlags::SHARED).refusal(), Refusal::Shared);
    assert_eq!(Memory::of_file(&file, 0, page(), MapFlags::PRIVATE).refusal(), Refusal::File);
    let adopted = Memory::new(1).adopt();
    assert_eq!(adopted.peer(0).refusal(), Refusal::Shared);
}

fn huge_pages_and_devices() {
    let device = std::fs::File::open("/dev/zero").unwrap();
    assert_eq!(Memory::of_file(&device, 0, page(), MapFlags::PRIVATE).refusal(), Refusal::File);
    // With no reservation, it can be mapped although the system has set no huge page aside.
    let (length, flags) = (2 << 20, MapFlags::PRIVATE | MapFlags::HUGETLB | MapFlags::NORESERVE);
    // SAFETY: the kernel chooses the address, so nothing is replaced.
    let huge = unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), length, READ_WRITE, flags) };
    let huge = huge.unwrap_or_else(|_| skip("no hugetlb"));
    assert_eq!(Memory::at(huge, length).refusal(), Refusal::File);
}

fn regions_of_the_wrong_size() {
    let memory = Memory::new((1 << 30) / page() + 1);
    assert_eq!(memory.refusal(), Refusal::TooLarge);
    assert_eq!(memory.bytes(0, 0).refusal(), Refusal::NoWholePage);
    assert_eq!(memory.bytes(1, 2 * page() - 2).refusal(), Refusal::NoWholePage);
}

fn holes_and_read_only_pages() {
    let memory = Memory::new(3);
    memory.pages(1, 1).protect(MprotectFlags::READ);
    assert_eq!(memory.refusal(), Refusal::Protection);
    memory.pages(1, 1).unmap();
    assert_eq!(memory.refusal(), Refusal::Protection);
}

fn a_refusal_undoes_what_had_moved() {
    let memory = Memory::filled(3, 1);
    let middle = memory.pages(1, 1).adopt();
    memory.pages(2, 1).protect(MprotectFlags::READ);
    assert_eq!(memory.refusal(), Refusal::Protection);
    assert!(memory.holds(1) && !memory.has_flag("sh"));
    assert_eq!((committed(&middle.arena), middle.withdrawals()), (page(), 0));
}

fn anything_while_pages_are_pinned() {
    const IORING_REGISTER_BUFFERS: usize = 0;
    let (memory, mut parameters) = (Memory::filled(1, 1), [0_u64; 15]);
    let buffer = libc::iovec { iov_base: memory.pointer(), iov_len: memory.length };
    // SAFETY: the parameters have the size of `io_uring_params`, and both arguments outlive the calls.
    let _ring = unsafe {
        let ring = libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr());
        if ring < 0
            || libc::syscall(libc::SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1) < 0
        {
            skip("io_uring is denied");
        }
        OwnedFd::from_raw_fd(ring as i32)
    };
    assert_eq!(memory.refusal(), Refusal::Pinned);
}
