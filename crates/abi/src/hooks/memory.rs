//! Gives adopted pages back to the program before a call that would discard, move or replace them, and ends
//! the keys of regions that lose all of their pages.
//!
//! Allocators make these calls while they start up, when even `dlsym` is not safe. So until the library's
//! constructor has found the next definitions, the hooks go straight to the kernel.

use std::ffi::{c_int, c_long, c_void};

use ghostnic_diagnose::check::on_unmapping;
use ghostnic_verbs::Unmapping;
use libc::{off_t, size_t};
use rustix::param::page_size;

use super::keeping_errno;
use super::next::next;
use crate::exports::export;

type Address = *mut c_void;

next!(MADVISE = madvise: unsafe extern "C" fn(Address, size_t, c_int) -> c_int);
next!(MUNMAP = munmap: unsafe extern "C" fn(Address, size_t) -> c_int);
next!(MREMAP = mremap: unsafe extern "C" fn(Address, size_t, size_t, c_int, ...) -> Address);
next!(MMAP = mmap: unsafe extern "C" fn(Address, size_t, c_int, c_int, c_int, off_t) -> Address);

export!(madvise => madvise, munmap => munmap, mremap => mremap, mmap => mmap, mmap64 => mmap);

/// Advice that discards private memory, and would fail or keep the old bytes on shared memory.
const DISCARDING: [c_int; 3] = [libc::MADV_DONTNEED, libc::MADV_DONTNEED_LOCKED, libc::MADV_FREE];

fn release(address: Address, length: size_t) -> bool {
    let mut was_adopted = false;
    keeping_errno(|| was_adopted = ghostnic_host::adoption::release_range(address as usize, length));
    was_adopted
}

fn tell_checkers(address: Address, length: size_t) {
    keeping_errno(|| on_unmapping(address.addr()..address.addr().saturating_add(length)));
}

fn end_keys(call: Unmapping, address: Address, length: size_t) {
    // Otherwise the call fails.
    if address.addr().is_multiple_of(page_size())
        && let Some(end) =
            address.addr().checked_add(length).and_then(|end| end.checked_next_multiple_of(page_size()))
    {
        keeping_errno(|| call.lose(address.addr()..end));
    }
}

fn lose(call: Unmapping, address: Address, length: size_t) {
    tell_checkers(address, length);
    end_keys(call, address, length);
}

fn before_losing(address: Address, length: size_t) {
    release(address, length);
    lose(Unmapping::begin(), address, length);
}

unsafe extern "C" fn madvise(address: Address, length: size_t, advice: c_int) -> c_int {
    // On adopted pages MADV_REMOVE would succeed and discard, where the program's own would refuse it.
    let was_adopted =
        (DISCARDING.contains(&advice) || advice == libc::MADV_REMOVE) && release(address, length);
    // Pages that were given back refuse MADV_FREE, which may as well discard them at once.
    let advice = if was_adopted && advice == libc::MADV_FREE { libc::MADV_DONTNEED } else { advice };
    // SAFETY: the program's arguments go to the call that it meant.
    unsafe {
        match MADVISE.known() {
            Some(next) => next(address, length, advice),
            None => libc::syscall(libc::SYS_madvise, address, length, c_long::from(advice)) as c_int,
        }
    }
}

unsafe extern "C" fn munmap(address: Address, length: size_t) -> c_int {
    before_losing(address, length);
    // SAFETY: the program's arguments go to the call that it meant.
    unsafe {
        match MUNMAP.known() {
            Some(next) => next(address, length),
            None => libc::syscall(libc::SYS_munmap, address, length) as c_int,
        }
    }
}

/// `mremap` is variadic. On our targets `target` arrives where a fixed argument would.
unsafe extern "C" fn mremap(
    old: Address,
    length: size_t,
    wanted: size_t,
    flags: c_int,
    target: Address,
) -> Address {
    release(old, length);
    if flags & libc::MREMAP_FIXED != 0 && flags & libc::MREMAP_MAYMOVE != 0 {
        before_losing(target, wanted);
    }
    if let Some(kept) = wanted.checked_next_multiple_of(page_size())
        && (1..length).contains(&kept)
    {
        lose(Unmapping::begin(), old.wrapping_byte_add(kept), length - kept);
    }
    // Only the kernel knows whether the rest will move.
    let call = Unmapping::begin();
    // Without one of these flags the program gave no target, and the register holds anything.
    let has_target = flags & (libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP) != 0;
    let target = if has_target { target } else { std::ptr::null_mut() };
    // SAFETY: the program's arguments go to the call that it meant.
    let new = unsafe {
        match MREMAP.known() {
            Some(next) => next(old, length, wanted, flags, target),
            None => {
                libc::syscall(libc::SYS_mremap, old, length, wanted, c_long::from(flags), target) as Address
            }
        }
    };
    if new != old && new != libc::MAP_FAILED {
        lose(call, old, length);
    }
    new
}

unsafe extern "C" fn mmap(
    address: Address,
    length: size_t,
    protection: c_int,
    flags: c_int,
    descriptor: c_int,
    offset: off_t,
) -> Address {
    if flags & libc::MAP_FIXED != 0 {
        release(address, length);
        tell_checkers(address, length);
        // A file may have the same pages as before.
        if flags & libc::MAP_ANONYMOUS != 0 {
            end_keys(Unmapping::begin(), address, length);
        }
    }
    // SAFETY: the program's arguments go to the call that it meant.
    unsafe {
        match MMAP.known() {
            Some(next) => next(address, length, protection, flags, descriptor, offset),
            None => {
                let [protection, flags, descriptor] = [protection, flags, descriptor].map(c_long::from);
                libc::syscall(libc::SYS_mmap, address, length, protection, flags, descriptor, offset)
                    as Address
            }
        }
    }
}
