//! Moves a program's pages into a file that peers can map, and back. `docs/memory.md` has the rules and risks.
//!
//! Locks are taken in this order: `fork::exclude`, the gate of the engine threads, the table. Allocators
//! reach the table through [`release_range`] with their own locks held, so its holder never allocates or
//! frees, and calls no function of libc that a hook could replace.

mod arena;
mod budget;
mod copy;
mod eligibility;
mod engine_thread;
mod extent;
mod fork;
mod give_back;
mod guard;
mod memory_lock;
mod pages;
mod process;
mod refusal;
mod table;
mod take;
mod watch;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use arena::Arena;
pub use engine_thread::EngineThread;
pub use pages::{Pages, is_ours};
pub use refusal::Refusal;

use crate::foreign::Span;
use give_back::Peers;
use table::Table;

/// Whole pages of ours that live in the arena's file at `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub address: usize,
    pub length: usize,
    pub offset: u64,
}

impl Window {
    fn offsets(&self) -> Range<u64> {
        self.offset..self.offset + self.length as u64
    }
}

/// The part of an adoption that the table refers to.
struct Owner {
    arena: Arena,
    withdraw: Box<dyn Fn() -> bool + Send + Sync>,
    /// Its claim is that of [`Pages`], which hold nothing of the program's own.
    is_maker: bool,
}

/// Keeps pages in the arena. They are given back when the last adoption that covers them is dropped.
pub struct Adoption {
    owner: Arc<Owner>,
    windows: Vec<Window>,
}

impl Arena {
    /// Moves the whole pages of `range` into the arena. Not for an engine thread, nor under an engine's lock.
    ///
    /// `withdraw` is called at most once, from any thread, before the pages are taken away from a live
    /// adoption. It may run inside the program's allocator, so it must not allocate or free. It returns
    /// whether all peers have stopped writing.
    pub fn adopt(
        &self,
        range: Span,
        withdraw: Box<dyn Fn() -> bool + Send + Sync>,
    ) -> Result<Adoption, Refusal> {
        let owner = Arc::new(Owner { arena: self.clone(), withdraw, is_maker: false });
        let windows = take::adopt(&owner, range.address()..range.address().saturating_add(range.len()))?;
        Ok(Adoption { owner, windows: windows.to_vec() })
    }
}

impl Adoption {
    /// In address order, with no gap between them.
    pub fn windows(&self) -> &[Window] {
        &self.windows
    }

    /// Gives the pages back now, after withdrawing every adoption that shares them and this one. Nothing that
    /// a peer writes afterwards reaches the program. This commits the pages that were never touched.
    pub fn revoke(&self) {
        let Some(mut table) = self.table() else { return };
        for window in &self.windows {
            // By offset, since the addresses may have been given back and adopted anew.
            while let Some(pages) = table.extents.pages_at(&window.offsets()) {
                table.evict(&pages, Peers::MayStillWrite);
            }
        }
    }

    fn table(&self) -> Option<table::Locked> {
        if self.owner.arena.is_inherited() { None } else { Table::lock() }
    }
}

impl Drop for Adoption {
    fn drop(&mut self) {
        let Some(mut table) = self.table() else { return };
        if !table.release(&self.owner, Peers::Drained) {
            // It was withdrawn earlier, and a peer may have written to the file since.
            for window in &self.windows {
                table.extents.discard_unused(&self.owner.arena, window.offsets());
            }
        }
    }
}

impl fmt::Debug for Adoption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Adoption").field(&self.windows).finish()
    }
}

/// Withdraws the adoptions that touch a range, and gives their pages back. Call it before the range is
/// unmapped, moved or discarded. It never allocates, and takes no lock unless something is adopted there.
/// Returns whether something may have been.
#[inline]
pub fn release_range(address: usize, length: usize) -> bool {
    let range = address..address.saturating_add(length);
    watch::touches(&range).then(|| evict(&range)).is_some()
}

#[cold]
fn evict(range: &Range<usize>) {
    // A child of a raw `clone` has the parent's table, and must not empty the parent's file.
    if let Some(mut table) = Table::lock()
        && table.arena().is_some_and(|arena| !arena.is_inherited())
    {
        table.evict(range, Peers::Drained);
    }
}

fn overlap<T: Ord>(a: &Range<T>, b: &Range<T>) -> bool {
    (&a.start).max(&b.start) < (&a.end).min(&b.end)
}
