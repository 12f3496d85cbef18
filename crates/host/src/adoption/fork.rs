//! Gives a forked child its own copy of the adopted pages.
//!
//! They are marked `MADV_DONTFORK`, so the child starts with holes. The copy is made before the fork, since
//! afterwards it would see the parent's later writes.
//!
//! The table is not held across the fork: the allocator's own handler may wait for a thread that waits for the
//! table in a hook. So pages may be given back meanwhile, and the child then inherits those in the usual way.

use std::ops::Range;
use std::sync::Once;

use arrayvec::ArrayVec;
use rustix::io::{Errno, Result, pread, retry_on_intr};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};
use rustix::param::page_size;

use super::arena::CURRENT;
use super::budget::{BUDGET, MappingCount};
use super::extent::Piece;
use super::give_back::{IN_TRANSIT, READ_WRITE, restore_protection};
use super::table::{self, Table};
use super::{Arena, engine_thread};
use crate::address_space::pointer;
use crate::fork::Birth;
use crate::lock::{Guard, Lock};

static EXCLUSIVE: Lock<Exclusive> = Lock::new(Exclusive { mappings: MappingCount::new() });
static SNAPSHOTS: Lock<ArrayVec<Snapshot, { 4 * BUDGET }>> = Lock::new(ArrayVec::new_const());

/// Held by one adopting or forking thread at a time.
pub struct Exclusive {
    pub mappings: MappingCount,
}

pub fn exclude() -> Guard<'static, Exclusive> {
    EXCLUSIVE.lock()
}

pub fn install_handlers() {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // Descriptors are opened under our locks, so theirs must be taken later, and so be installed earlier.
        Birth::now();
        // SAFETY: the handlers are plain functions that live as long as the process.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
}

extern "C" fn before_fork() {
    std::mem::forget(EXCLUSIVE.lock());
    std::mem::forget(CURRENT.lock());
    let Some(table) = Table::lock() else { return };
    let Some(arena) = table.arena().filter(|arena| !arena.is_inherited()) else { return };
    let mut snapshots = SNAPSHOTS.lock();
    for extent in table.extents.all() {
        // A handler cannot fail the fork. Where there is no memory for a copy, the child keeps the hole.
        let _ = extent.for_each_piece(arena, |piece| {
            if let Ok(snapshot) = Snapshot::take(arena, piece) {
                let _ = snapshots.try_push(snapshot);
            }
        });
    }
}

extern "C" fn in_parent() {
    SNAPSHOTS.lock().clear();
    unlock();
}

extern "C" fn in_child() {
    for snapshot in SNAPSHOTS.lock().drain(..) {
        snapshot.install(snapshot.original.pages.clone());
        // Parts of it have moved, and what remains is worth less than the risk of unmapping their old place.
        std::mem::forget(snapshot);
    }
    IN_TRANSIT.clear();
    // SAFETY: this is the child's only thread, and `before_fork` let go of the table.
    unsafe { table::reset_in_child() };
    engine_thread::reset_in_child();
    unlock();
}

fn unlock() {
    // SAFETY: this thread took both locks in `before_fork` and forgot their guards.
    unsafe {
        CURRENT.force_unlock();
        EXCLUSIVE.force_unlock();
    }
}

/// A copy of a piece in anonymous memory.
struct Snapshot {
    original: Piece,
    address: usize,
}

impl Snapshot {
    fn take(arena: &Arena, piece: &Piece) -> Result<Self> {
        let (length, flags) = (piece.pages.len(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks a free address.
        let memory = unsafe { mm::mmap_anonymous(std::ptr::null_mut(), length, READ_WRITE, flags) }?;
        let original = Piece { pages: piece.pages.clone(), ..*piece };
        let snapshot = Self { original, address: memory.expose_provenance() };
        // SAFETY: the mapping is new, this long, and ours alone.
        let bytes = unsafe { std::slice::from_raw_parts_mut(memory.cast::<u8>(), length) };
        arena.for_each_written(piece.offsets(), |mut unread| {
            while !unread.is_empty() {
                let into = (unread.start - piece.offset) as usize..(unread.end - piece.offset) as usize;
                match retry_on_intr(|| pread(arena, &mut bytes[into.clone()], unread.start))? {
                    0 => return Err(Errno::IO),
                    read => unread.start += read as u64,
                }
            }
            Ok(())
        })?;
        Ok(snapshot)
    }

    /// Moves the copy into those of `pages` that the child lacks.
    fn install(&self, pages: Range<usize>) {
        let (target, length) = (pointer(pages.start), pages.len());
        let in_transit = IN_TRANSIT.get();
        let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
        if (in_transit.start <= pages.start && pages.end <= in_transit.end)
            // SAFETY: this maps only over a hole.
            || unsafe { mm::mmap_anonymous(target, length, ProtFlags::empty(), flags) }.is_ok()
        {
            let source = pointer(self.address + (pages.start - self.original.pages.start));
            // SAFETY: the source is ours, and the target is where the parent had these bytes.
            let moved = unsafe { mm::mremap_fixed(source, length, length, MremapFlags::MAYMOVE, target) };
            // Nobody can be told of a failure, after which the child faults on these pages.
            let _ = moved.and_then(|_| restore_protection(&Piece { pages, ..self.original }));
        } else if length > page_size() {
            let middle = pages.start + (length / 2).next_multiple_of(page_size());
            self.install(pages.start..middle);
            self.install(middle..pages.end);
        }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // SAFETY: the snapshot owns this mapping.
        let _ = unsafe { mm::munmap(pointer(self.address), self.original.pages.len()) };
    }
}
