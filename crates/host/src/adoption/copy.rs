//! Copies the program's pages into the arena's file, leaving holes for those that hold nothing.

use std::ops::Range;

use rustix::io::{Errno, pread, pwrite, retry_on_intr};
use rustix::param::page_size;
use zerocopy::IntoBytes;

use super::extent::{Extent, Extents};
use super::{Arena, Refusal};
use crate::address_space::pointer;

const PAGES_AT_ONCE: usize = 512;

// Bits of an entry in /proc/self/pagemap.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const GUARD_REGION: u64 = 1 << 58;

/// Fills the file behind a new extent.
///
/// # Safety
/// The extent's pages are readable, and nothing writes to them meanwhile.
pub unsafe fn fill(arena: &Arena, extent: &Extent, others: &Extents) -> Result<(), Refusal> {
    let step = PAGES_AT_ONCE * page_size();
    for mapping in arena.mappings(extent.start) {
        let mapping = mapping?;
        let pages = mapping.within(&extent.pages());
        for start in pages.clone().step_by(step) {
            let end = pages.end.min(start + step);
            // SAFETY: by the caller's promise.
            unsafe { fill_chunk(arena, &extent.within(&(start..end))) }?;
            if arena.backs(&mapping) {
                // Touching a page that was given back has committed a page of zeroes at its old offset.
                others.discard_unused(arena, mapping.offset_of(start)..mapping.offset_of(end));
            }
        }
        if mapping.end >= extent.end {
            break;
        }
    }
    Ok(())
}

/// # Safety
/// As for [`fill`].
unsafe fn fill_chunk(arena: &Arena, chunk: &Extent) -> Result<(), Refusal> {
    let page = page_size();
    let entries = &mut [PRESENT; PAGES_AT_ONCE][..chunk.pages().len() / page];
    if let Some(pagemap) = arena.pagemap() {
        pread(pagemap, entries.as_mut_bytes(), (chunk.start / page * size_of::<u64>()) as u64)?;
    }
    if entries.iter().any(|entry| entry & GUARD_REGION != 0) {
        return Err(Refusal::Protection);
    }
    // SAFETY: only ranges inside the chunk are asked for, which the caller promises are readable and still.
    let bytes =
        |range: Range<usize>| unsafe { std::slice::from_raw_parts(pointer(range.start).cast(), range.len()) };
    let mut run_start = chunk.start;
    for (entry, address) in entries.iter().zip(chunk.pages().step_by(page)) {
        if entry & (PRESENT | SWAPPED) == 0 || is_zero(bytes(address..address + page)) {
            write_all(arena, bytes(run_start..address), chunk.offset_of(run_start))?;
            run_start = address + page;
        }
    }
    Ok(write_all(arena, bytes(run_start..chunk.end), chunk.offset_of(run_start))?)
}

fn is_zero(page: &[u8]) -> bool {
    static ZEROES: [u8; 4096] = [0; _];
    page.chunks(ZEROES.len()).all(|part| part == ZEROES)
}

fn write_all(arena: &Arena, mut bytes: &[u8], mut offset: u64) -> Result<(), Errno> {
    while !bytes.is_empty() {
        let written = retry_on_intr(|| pwrite(arena, bytes, offset))?;
        bytes = &bytes[written..];
        offset += written as u64;
    }
    Ok(())
}
