//! What this process has mapped, and with which rights.

pub(crate) mod lines;
pub mod maps;

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::mm::{Advice, ProtFlags, madvise};
use rustix::param::page_size;

use maps::Mappings;

/// Without `PROCMAP_QUERY`, faulting in this many pages is cheaper than reading the list of mappings.
const FEW_PAGES: usize = 16;

/// Why a range cannot be used, with the first address at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unmapped {
    #[error("nothing is mapped at address {0:#x}")]
    Absent(usize),
    #[error("the memory at address {0:#x} is not readable")]
    Unreadable(usize),
    #[error("the memory at address {0:#x} is not writable")]
    ReadOnly(usize),
    #[error("the range from address {0:#x} runs past the end of the address space")]
    Wraps(usize),
    #[error("the memory at address {0:#x} cannot be checked, because /proc cannot be read: {1}")]
    Unknown(usize, Errno),
}

/// Checks that all of a range is mapped readable, and writable if asked. An empty range always is.
pub fn check(address: usize, length: usize, writable: bool) -> Result<(), Unmapped> {
    let range = address..address.checked_add(length).ok_or(Unmapped::Wraps(address))?;
    if range.is_empty() {
        return Ok(());
    }
    // Unlike /proc/self, this outlives the main thread.
    let file = match lines::open(c"/proc/thread-self/maps") {
        Ok(file) => file,
        Err(_) if faults_in(&range, writable) => return Ok(()),
        Err(errno) => return Err(Unmapped::Unknown(address, errno)),
    };
    let mut mappings = Mappings::starting_at(file.as_fd(), address);
    if length <= FEW_PAGES * page_size() && mappings.is_slow() && faults_in(&range, writable) {
        return Ok(());
    }
    let mut next = address;
    while next < range.end {
        let found = mappings.next().transpose().map_err(|errno| Unmapped::Unknown(next, errno))?;
        let mapping = found.filter(|mapping| mapping.start <= next).ok_or(Unmapped::Absent(next))?;
        if !mapping.protection.contains(ProtFlags::READ) {
            return Err(Unmapped::Unreadable(next));
        }
        if writable && !mapping.protection.contains(ProtFlags::WRITE) {
            return Err(Unmapped::ReadOnly(next));
        }
        next = mapping.end;
    }
    Ok(())
}

fn faults_in(range: &Range<usize>, writable: bool) -> bool {
    let pages = range.start - range.start % page_size()..range.end;
    populate(&pages, writable).is_ok()
}

/// Faults pages in as a read or a write would, without changing what they hold.
pub(crate) fn populate(pages: &Range<usize>, for_writing: bool) -> Result<(), Errno> {
    let advice = if for_writing { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: populating changes no byte and no right, and the kernel checks the range.
    unsafe { madvise(pointer(pages.start), pages.len(), advice) }
}

pub(crate) fn pointer(address: usize) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(address)
}

/// Brings a range's pages in, as a card with on-demand paging does. Returns whether all of it can be used.
pub fn bring_in(address: usize, length: usize, writable: bool) -> bool {
    let pages = address - address % rustix::param::page_size()..address + length;
    // Kernels before 5.14 cannot populate.
    populate(&pages, writable).is_ok() || check(address, length, writable).is_ok()
}
