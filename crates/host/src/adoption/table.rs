//! Who uses which pages. A page stays adopted for as long as a claim covers it.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrayvec::ArrayVec;
use rustix::param::page_size;

use super::budget::BUDGET;
use super::extent::Extents;
use super::give_back::{Peers, give_back};
use super::process::current_thread;
use super::{Arena, Owner, Refusal, overlap, watch};
use crate::lock::{Guard, Lock};

static TABLE: Lock<Table> = Lock::new(Table { claims: ArrayVec::new_const(), extents: Extents::new() });
static HOLDER: AtomicUsize = AtomicUsize::new(0);

struct Claim {
    pages: Range<usize>,
    /// Never the last reference: the adoption releases its claim before it lets go of its own.
    owner: Arc<Owner>,
    watch_slot: usize,
}

pub struct Table {
    /// In order of their first page.
    claims: ArrayVec<Claim, BUDGET>,
    pub extents: Extents,
}

impl Table {
    /// Returns nothing if this thread holds the table already, and came back through a hook.
    pub fn lock() -> Option<Locked> {
        let thread = current_thread();
        (HOLDER.load(Ordering::Relaxed) != thread).then(|| {
            let guard = TABLE.lock();
            HOLDER.store(thread, Ordering::Relaxed);
            Locked(guard)
        })
    }

    /// The arena of all claims: each keeps it alive, and a process has one at a time.
    pub fn arena(&self) -> Option<&Arena> {
        self.claims.first().map(|claim| &claim.owner.arena)
    }

    pub fn is_full(&self) -> bool {
        self.claims.is_full()
    }

    /// The pages that hold `region`, if it lies in pages that we made.
    pub fn made_around(&self, region: &Range<usize>) -> Option<Range<usize>> {
        let covers = |pages: &Range<usize>| pages.start <= region.start && region.end <= pages.end;
        let is_made = self.claims.iter().any(|claim| claim.owner.is_maker && covers(&claim.pages));
        is_made.then(|| region.start - region.start % page_size()..region.end.next_multiple_of(page_size()))
    }

    pub fn claim(&mut self, owner: &Arc<Owner>, pages: Range<usize>) -> Result<(), Refusal> {
        let watch_slot = watch::add(&pages).ok_or(Refusal::Budget)?;
        let index = self.claims.partition_point(|claim| claim.pages.start <= pages.start);
        self.claims.insert(index, Claim { pages, owner: Arc::clone(owner), watch_slot });
        Ok(())
    }

    /// Ends an owner's claim, and tells whether it still had one.
    pub fn release(&mut self, owner: &Arc<Owner>, peers: Peers) -> bool {
        let index = self.claims.iter().position(|claim| Arc::ptr_eq(&claim.owner, owner));
        index.map(|index| self.remove(index, peers)).is_some()
    }

    /// Withdraws and ends every claim that touches a range.
    pub fn evict(&mut self, range: &Range<usize>, mut peers: Peers) {
        for claim in self.claims.iter().filter(|claim| overlap(&claim.pages, range)) {
            if !(claim.owner.withdraw)() {
                peers = Peers::MayStillWrite;
            }
        }
        for index in (0..self.claims.len()).rev() {
            if overlap(&self.claims[index].pages, range) {
                self.remove(index, peers);
            }
        }
    }

    fn remove(&mut self, index: usize, peers: Peers) {
        let Claim { pages, owner, watch_slot } = self.claims.remove(index);
        let mut unclaimed = |range: Range<usize>| {
            while !range.is_empty()
                && let Some(extent) = self.extents.cut(&range)
            {
                give_back(&owner.arena, &extent, peers);
            }
        };
        let mut next = pages.start;
        for other in self.claims.iter().take_while(|other| other.pages.start < pages.end) {
            unclaimed(next..other.pages.start);
            next = next.max(other.pages.end);
        }
        unclaimed(next..pages.end);
        // Only now, so that a hook on another thread waits until the pages are back.
        watch::remove(watch_slot);
    }
}

pub struct Locked(Guard<'static, Table>);

impl Deref for Locked {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.0
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Table {
        &mut self.0
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        HOLDER.store(0, Ordering::Relaxed);
    }
}

/// # Safety
/// The caller is the only thread of a forked child, and does not hold the table.
pub unsafe fn reset_in_child() {
    // SAFETY: whichever thread held the lock does not exist in this process.
    unsafe { TABLE.force_unlock() };
    HOLDER.store(0, Ordering::Relaxed);
    let mut table = TABLE.lock();
    // SAFETY: this leaks the claims, which that thread may have left half moved.
    unsafe { table.claims.set_len(0) };
    table.extents.clear();
    watch::reset_in_child();
}
