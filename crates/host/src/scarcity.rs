//! Running short of descriptors and memory, without harm to the program.
//!
//! Rust ends the process when an allocation fails. The [`Allocator`] lends from a reserve instead, so that the work
//! in hand can finish, and whatever makes something lasting refuses to live on a loan.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::io;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use linked_list_allocator::Heap;

use crate::lock::Lock;

/// Enough for the largest table to double. It costs only address space until it is needed.
const RESERVE_BYTES: usize = 16 << 20;

struct Reserve(UnsafeCell<MaybeUninit<[u8; RESERVE_BYTES]>>);

// SAFETY: only `HEAP` reaches the bytes, and it gives each to one owner at a time.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve(UnsafeCell::new(MaybeUninit::uninit()));
static HEAP: Lock<Heap> = Lock::new(Heap::empty());
static LOANS: AtomicUsize = AtomicUsize::new(0);

/// Whether a call failed for want of something that may be there again later.
pub fn is_shortage(error: &io::Error) -> bool {
    use libc::{EMFILE, ENFILE, ENOBUFS, ENOMEM, ETOOMANYREFS};
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOBUFS | ENOMEM | ETOOMANYREFS))
}

/// Runs `make`. If the system refused any memory meanwhile, drops the result and fails with `ENOMEM`.
pub fn without_loans<T>(make: impl FnOnce() -> T) -> io::Result<T> {
    let before = LOANS.load(Relaxed);
    let made = make();
    if LOANS.load(Relaxed) == before { Ok(made) } else { Err(io::Error::from_raw_os_error(libc::ENOMEM)) }
}

/// The system's allocator, with the reserve behind it.
pub struct Allocator;

#[cold]
fn lend(layout: Layout) -> *mut u8 {
    LOANS.fetch_add(1, Relaxed);
    let mut heap = HEAP.lock();
    if heap.size() == 0 {
        // SAFETY: this happens once, and the reserve is static and has no other use.
        unsafe { heap.init(RESERVE.0.get().cast(), RESERVE_BYTES) };
    }
    heap.allocate_first_fit(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
}

fn is_lent(memory: *mut u8) -> bool {
    memory.addr().wrapping_sub(RESERVE.0.get().addr()) < RESERVE_BYTES
}

// SAFETY: each block comes from the system or from the heap, fits its layout, and goes back to where it came from.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same.
        NonNull::new(unsafe { System.alloc(layout) }).map_or_else(|| lend(layout), NonNull::as_ptr)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same, and a loan has the layout's size.
        unsafe {
            let memory = NonNull::new(System.alloc_zeroed(layout));
            let loan = || NonNull::new(lend(layout)).inspect(|loan| loan.write_bytes(0, layout.size()));
            memory.or_else(loan).map_or(ptr::null_mut(), NonNull::as_ptr)
        }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a block of this layout, which is not null, and its address tells its source.
        unsafe {
            if is_lent(memory) {
                HEAP.lock().deallocate(NonNull::new_unchecked(memory), layout);
            } else {
                System.dealloc(memory, layout);
            }
        }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: by the caller's promises, the block has `layout` and the new size is valid with its alignment.
        unsafe {
            if !is_lent(memory)
                && let Some(resized) = NonNull::new(System.realloc(memory, layout, size))
            {
                return resized.as_ptr();
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(memory, layout.size().min(size));
                self.dealloc(memory, layout);
            }
            moved
        }
    }
}
