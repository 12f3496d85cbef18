//! The buffer of a work queue, which holds its SGEs and inline data. A program may supply it.

use std::alloc::Layout;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use zerocopy::FromZeros;

use crate::{Error, Result, Sge};

/// An [`Allocator`]'s answer.
pub enum Allocation {
    Given(NonNull<u8>),
    UseDefault,
    Failed,
}

/// A parent domain's own source of memory. It is called only while a queue pair is made or destroyed.
///
/// # Safety
/// What it gives fits the layout, and nothing else uses it until it is freed.
pub unsafe trait Allocator: Send + Sync {
    fn allocate(&self, layout: Layout) -> Allocation;

    /// # Safety
    /// `memory` came from `allocate`, and is not used again.
    unsafe fn free(&self, memory: NonNull<u8>);
}

pub(super) struct Room {
    sges: NonNull<[Sge]>,
    /// Without one, `sges` is a box.
    lender: Option<Arc<dyn Allocator>>,
}

// SAFETY: it owns its memory, as a box does.
unsafe impl Send for Room {}
// SAFETY: likewise.
unsafe impl Sync for Room {}

impl Room {
    pub fn new(sges: usize, allocator: Option<&Arc<dyn Allocator>>) -> Result<Self> {
        let no_memory = || Error::OutOfMemory { what: "a work queue" };
        if let Some(allocator) = allocator.filter(|_| sges != 0) {
            match allocator.allocate(Layout::array::<Sge>(sges).map_err(|_| no_memory())?) {
                Allocation::Given(memory) => {
                    // SAFETY: the allocator promises room for this many. Not every allocator clears it.
                    unsafe { memory.cast::<Sge>().write_bytes(0, sges) };
                    let sges = NonNull::slice_from_raw_parts(memory.cast(), sges);
                    return Ok(Self { sges, lender: Some(allocator.clone()) });
                }
                Allocation::Failed => return Err(no_memory()),
                Allocation::UseDefault => {}
            }
        }
        <[Sge]>::new_box_zeroed_with_elems(sges).map(Self::boxed).map_err(|_| no_memory())
    }

    fn boxed(sges: Box<[Sge]>) -> Self {
        Self { sges: Box::leak(sges).into(), lender: None }
    }
}

impl Default for Room {
    fn default() -> Self {
        Self::boxed(Box::default())
    }
}

impl Deref for Room {
    type Target = [Sge];

    #[inline(always)]
    fn deref(&self) -> &[Sge] {
        // SAFETY: the memory is initialised, and is ours until the drop.
        unsafe { self.sges.as_ref() }
    }
}

impl DerefMut for Room {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Sge] {
        // SAFETY: the memory is initialised, and is ours until the drop.
        unsafe { self.sges.as_mut() }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // SAFETY: the memory goes back to where it came from, and nothing borrows it.
        unsafe {
            match &self.lender {
                Some(lender) => lender.free(self.sges.cast()),
                None => drop(Box::from_raw(self.sges.as_ptr())),
            }
        }
    }
}
