//! The steps of an adoption, in order.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use arrayvec::ArrayVec;
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags};

use super::budget::{MAX_LENGTH, MappingCount};
use super::engine_thread::{self, Parked};
use super::extent::{Extent, Extents};
use super::give_back::{Peers, READ_WRITE};
use super::guard::Guard;
use super::process::{Status, Valgrind};
use super::table::Table;
use super::{Arena, Owner, Refusal, Window, copy, eligibility, fork, memory_lock};
use crate::address_space::maps::Backing;
use crate::address_space::{pointer, populate};
use crate::thread::BlockedSignals;

type Windows = ArrayVec<Window, 64>;

/// Who else could write to the pages.
#[derive(Clone, Copy)]
enum Writers<'a> {
    None,
    /// The program's other threads, and the userfaultfd to hold them back with.
    Threads(Result<BorrowedFd<'a>, Errno>),
}

pub fn adopt(owner: &Arc<Owner>, region: Range<usize>) -> Result<Windows, Refusal> {
    let arena = &owner.arena;
    if arena.is_inherited() {
        return Err(Refusal::Inherited);
    }
    if let Some(mut table) = Table::lock()
        && let Some(pages) = table.made_around(&region)
    {
        table.claim(owner, pages.clone())?;
        return Ok(table.extents.within(&pages).map(|extent| extent.window()).collect());
    }
    // It would forget which bytes are initialised, and not see a peer write them.
    if arena.valgrind() == Valgrind::Memcheck {
        return Err(Refusal::Valgrind);
    }
    if eligibility::whole_pages(&region)?.len() > MAX_LENGTH {
        return Err(Refusal::TooLarge);
    }
    if Table::lock().is_none_or(|table| table.is_full()) {
        return Err(Refusal::Budget);
    }

    let _signals = BlockedSignals::new();
    let mut exclusive = fork::exclude();
    let (engine_threads, status) = engine_thread::count_throughout(|| Status::read(arena.status()));
    let status = status?;
    if status.has_pinned_pages {
        return Err(Refusal::Pinned);
    }
    let (pages, writers) = if status.threads == 1 + engine_threads {
        (eligibility::whole_pages(&region)?, Writers::None)
    } else if arena.valgrind() != Valgrind::Absent {
        // It runs one thread at a time, so one that the guard holds back would hold up this one.
        return Err(Refusal::Valgrind);
    } else {
        (eligibility::inner_pages(&region)?, Writers::Threads(arena.userfaultfd()))
    };

    // Under the guard too, which would fail their system calls that write to the pages.
    let _parked = Parked::wait()?;
    let mut table = Table::lock().ok_or(Refusal::Busy)?;
    evict_stale(arena, &mut table, &pages)?;
    table.claim(owner, pages.clone())?;
    let windows = fill_gaps(arena, &mut table.extents, &mut exclusive.mappings, &pages, writers);
    if windows.is_err() {
        table.release(owner, Peers::Drained);
    }
    windows
}

pub fn evict_stale(arena: &Arena, table: &mut Table, pages: &Range<usize>) -> Result<(), Errno> {
    while let Some(stale) = first_stale(arena, &table.extents, pages)? {
        table.evict(&stale, Peers::Drained);
    }
    Ok(())
}

/// Finds pages that the table lists, but that the program has unmapped or moved behind our back.
fn first_stale(
    arena: &Arena,
    extents: &Extents,
    pages: &Range<usize>,
) -> Result<Option<Range<usize>>, Errno> {
    for extent in extents.within(pages) {
        if extent.pieces_in_place(arena)?.is_none() {
            return Ok(Some(extent.pages()));
        }
    }
    Ok(None)
}

fn fill_gaps(
    arena: &Arena,
    extents: &mut Extents,
    mappings: &mut MappingCount,
    pages: &Range<usize>,
    writers: Writers<'_>,
) -> Result<Windows, Refusal> {
    let mut windows = Windows::new();
    if extents.within(pages).count() > windows.capacity() {
        return Err(Refusal::Scattered);
    }
    while let Some(gap) = extents.first_gap(pages) {
        if !extents.has_room() {
            return Err(Refusal::Budget);
        }
        let survey = eligibility::survey(arena, &gap)?;
        if !survey.locked && !arena.under_glibc_malloc() && !memory_lock::can_lock(&gap) {
            return Err(Refusal::Allocator);
        }
        mappings.charge(arena, survey.new_mappings)?;
        let offset = arena.reserve(gap.len())?;
        let extent =
            Extent { start: gap.start, end: gap.end, offset, may_grow: true, was_locked: survey.locked };
        move_pages(arena, &extent, extents, writers).inspect_err(|_| arena.punch(extent.offsets()))?;
        extents.insert(extent);
        settle(&extent)?;
    }
    // Extents are far apart in the file, so no two windows could merge.
    for extent in extents.within(pages) {
        windows.try_push(extent.window()).or(Err(Refusal::Scattered))?;
    }
    Ok(windows)
}

fn move_pages(arena: &Arena, extent: &Extent, others: &Extents, writers: Writers<'_>) -> Result<(), Refusal> {
    let pages = extent.pages();
    let guard = match writers {
        Writers::None => None,
        Writers::Threads(fd) => {
            Some(fd.and_then(|fd| hold_writers(arena, fd, &pages)).map_err(Refusal::Unguarded)?)
        }
    };
    // SAFETY: the survey found the pages readable. Signals are blocked, our threads are parked, and the
    // program has no other thread or the guard holds them back.
    unsafe { copy::fill(arena, extent, others) }?;
    let flags = MapFlags::SHARED | MapFlags::FIXED;
    // SAFETY: the pages are the program's registered, private memory, and the file now holds the same bytes.
    unsafe { mm::mmap(pointer(pages.start), pages.len(), READ_WRITE, flags, arena, extent.offset) }?;
    if let Some(guard) = guard {
        guard.finish();
    }
    Ok(())
}

fn hold_writers<'a>(arena: &Arena, fd: BorrowedFd<'a>, pages: &Range<usize>) -> Result<Guard<'a>, Errno> {
    let guard = Guard::register(fd, pages)?;
    for mapping in arena.mappings(pages.start) {
        let mapping = mapping?;
        // In a file's mapping the kernel protects absent pages too, and populating would commit them.
        if mapping.backing == Backing::Anonymous {
            populate(&mapping.within(pages), false)?;
        }
        if mapping.end >= pages.end {
            break;
        }
    }
    guard.protect()?;
    Ok(guard)
}

fn settle(extent: &Extent) -> Result<(), Errno> {
    let pages = extent.pages();
    if extent.was_locked {
        memory_lock::restore(&pages);
    } else {
        // Past the limit this fails, which was found acceptable for this allocator.
        let _ = memory_lock::lock_on_fault(&pages);
    }
    // SAFETY: it changes nothing in this process, and a forked child is given a copy.
    unsafe { mm::madvise(pointer(pages.start), pages.len(), Advice::LinuxDontFork) }
}
