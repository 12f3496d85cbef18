//! Makes adopted pages private again, while the program's threads may be writing to them.
//!
//! The same part of the file is mapped privately in one step, so no write is lost. Then each page gets its
//! private copy, and the file's is freed.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::Result;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use super::extent::{Extent, Piece};
use super::watch::AtomicRange;
use super::{Arena, memory_lock};
use crate::address_space::{pointer, populate};

pub const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Pages that are mapped privately but still rely on the file. A child forked now must not keep them.
pub static IN_TRANSIT: AtomicRange = AtomicRange::empty();

static FAILED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peers {
    Drained,
    MayStillWrite,
}

/// If not, some of the program's data is still in the file, although no extent says so.
pub fn always_succeeded() -> bool {
    !FAILED.load(Ordering::Relaxed)
}

pub fn give_back(arena: &Arena, extent: &Extent, peers: Peers) {
    let mut all_private = true;
    let searched = extent.for_each_piece(arena, |piece| {
        let locked = memory_lock::lift(arena, &piece.pages, extent.was_locked);
        IN_TRANSIT.set(&piece.pages);
        all_private &= make_private(arena, piece, peers, locked).is_ok();
        IN_TRANSIT.clear();
    });
    if searched.is_ok() && all_private {
        arena.punch(extent.offsets());
    } else {
        FAILED.store(true, Ordering::Relaxed);
    }
}

fn make_private(arena: &Arena, piece: &Piece, peers: Peers, locked: bool) -> Result<()> {
    let (address, length) = (pointer(piece.pages.start), piece.pages.len());
    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: these pages map this very part of the file, so their contents stay the same.
    unsafe { mm::mmap(address, length, piece.protection | READ_WRITE, flags, arena, piece.offset) }?;
    match peers {
        Peers::Drained => {
            arena.for_each_written(piece.offsets(), |written| populate(&piece.pages_at(written), true))?;
        }
        // A page with no private copy would show what a peer writes into the hole.
        Peers::MayStillWrite => populate(&piece.pages, true)?,
    }
    if locked {
        memory_lock::restore(&piece.pages);
    }
    restore_protection(piece)
}

/// Takes away again the rights that were added in order to fill a piece.
pub fn restore_protection(piece: &Piece) -> Result<()> {
    if piece.protection == READ_WRITE {
        return Ok(());
    }
    let protection = MprotectFlags::from_bits_retain(piece.protection.bits());
    // SAFETY: these are the rights that the program gave the pages.
    unsafe { mm::mprotect(pointer(piece.pages.start), piece.pages.len(), protection) }
}
