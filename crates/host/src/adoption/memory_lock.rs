//! Locks on adopted pages: the program's, which must survive, and ours.
//!
//! `MADV_DONTNEED` on shared pages succeeds and keeps their data. On locked pages it fails, which an allocator
//! notices. So adopted pages are locked: on fault only, which commits nothing.

use std::ops::Range;

use rustix::io::{Errno, Result};
use rustix::mm::{self, MlockFlags, MsyncFlags};
use rustix::param::page_size;

use super::Arena;
use crate::address_space::pointer;

/// Whether any of the pages is locked.
pub fn is_locked(pages: &Range<usize>) -> bool {
    // SAFETY: on Linux these flags only look for a lock.
    let result =
        unsafe { mm::msync(pointer(pages.start), pages.len(), MsyncFlags::ASYNC | MsyncFlags::INVALIDATE) };
    result == Err(Errno::BUSY)
}

/// Locks again what the program had locked. The mapping that was replaced has left room under the limit.
pub fn restore(pages: &Range<usize>) {
    // SAFETY: locking changes no byte, and the kernel checks the range.
    let _ = unsafe { mm::mlock(pointer(pages.start), pages.len()) };
}

pub fn lock_on_fault(pages: &Range<usize>) -> Result<()> {
    // SAFETY: locking changes no byte, and the kernel checks the range.
    unsafe { mm::mlock_with(pointer(pages.start), pages.len(), MlockFlags::ONFAULT) }
}

fn unlock(pages: &Range<usize>) -> Result<()> {
    // SAFETY: unlocking changes no byte, and the kernel checks the range.
    unsafe { mm::munlock(pointer(pages.start), pages.len()) }
}

/// Whether [`lock_on_fault`] would succeed on pages that are not locked now.
pub fn can_lock(pages: &Range<usize>) -> bool {
    lock_on_fault(pages).and_then(|()| unlock(pages)).is_ok()
}

/// Unlocks adopted pages of one mapping, and tells whether the program wants them locked.
///
/// Under `mlockall`, the kernel would count both them and their replacement against the limit.
pub fn lift(arena: &Arena, pages: &Range<usize>, was_locked: bool) -> bool {
    if !is_locked(pages) {
        return false;
    }
    let wanted = was_locked || was_locked_since(arena, pages);
    // If this fails, replacing the mapping still unlocks it.
    let _ = unlock(pages);
    wanted
}

/// Only the slow `smaps` names the kind of a lock. But our kind, put on one page, splits a mapping that has another.
fn was_locked_since(arena: &Arena, pages: &Range<usize>) -> bool {
    let first = pages.start..pages.start + page_size();
    first.end < pages.end
        && lock_on_fault(&first).is_ok()
        && matches!(arena.mappings(first.start).next(), Some(Ok(mapping)) if mapping.end == first.end)
}
