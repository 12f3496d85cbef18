//! Which pages live where in the arena's file, and how to find them if the program has moved them.

use std::ops::Range;

use arrayvec::ArrayVec;
use rustix::io::Result;
use rustix::mm::ProtFlags;

use super::arena::SPACING;
use super::budget::BUDGET;
use super::{Arena, Window, give_back, overlap};
use crate::address_space::maps::Mapping;

/// Pages that are contiguous both in memory and in the file.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub start: usize,
    pub end: usize,
    pub offset: u64,
    /// The empty space that follows in the file is this extent's to grow into.
    pub may_grow: bool,
    /// The program had locked the pages before they were adopted.
    pub was_locked: bool,
}

/// A part of an extent, where it is mapped now.
pub struct Piece {
    pub pages: Range<usize>,
    pub offset: u64,
    pub protection: ProtFlags,
}

impl Piece {
    pub fn offsets(&self) -> Range<u64> {
        self.offset..self.offset + self.pages.len() as u64
    }

    pub fn pages_at(&self, offsets: Range<u64>) -> Range<usize> {
        let address = |offset| self.pages.start + (offset - self.offset) as usize;
        address(offsets.start)..address(offsets.end)
    }
}

/// Pieces are found in batches, because the list of mappings cannot be read while it is being changed.
type Batch = ArrayVec<Piece, 16>;

impl Extent {
    pub fn pages(&self) -> Range<usize> {
        self.start..self.end
    }

    /// Its part of the file, with its room to grow.
    pub fn offsets(&self) -> Range<u64> {
        self.offset..self.offset_of(self.end) + if self.may_grow { SPACING } else { 0 }
    }

    pub fn offset_of(&self, address: usize) -> u64 {
        self.offset + (address - self.start) as u64
    }

    pub fn window(&self) -> Window {
        Window { address: self.start, length: self.end - self.start, offset: self.offset }
    }

    pub fn within(&self, range: &Range<usize>) -> Self {
        let (start, end) = (self.start.max(range.start), self.end.min(range.end));
        Self {
            start,
            end,
            offset: self.offset_of(start),
            may_grow: self.may_grow && end == self.end,
            ..*self
        }
    }

    /// Visits what is still mapped of the extent. It is known by file and offset, never by address alone: the
    /// program may have moved it, or put other memory in its place.
    pub fn for_each_piece(&self, arena: &Arena, mut visit: impl FnMut(&Piece)) -> Result<()> {
        if let Some(pieces) = self.pieces_in_place(arena)? {
            pieces.iter().for_each(visit);
            return Ok(());
        }
        let mut from = 0;
        loop {
            let pieces =
                arena.mappings(from).filter_map(|found| found.map(|m| self.piece_of(arena, &m)).transpose());
            let batch = pieces.take(Batch::new().capacity()).collect::<Result<Batch>>()?;
            batch.iter().for_each(&mut visit);
            match batch.last() {
                Some(last) if batch.is_full() => from = last.pages.end,
                _ => return Ok(()),
            }
        }
    }

    /// All of the extent, if it is still where it was adopted.
    pub fn pieces_in_place(&self, arena: &Arena) -> Result<Option<Batch>> {
        let (mut batch, mut next) = (Batch::new(), self.start);
        for mapping in arena.mappings(self.start).take(batch.capacity()) {
            match self.piece_of(arena, &mapping?) {
                Some(piece) if piece.pages.start == next && piece.offset == self.offset_of(next) => {
                    next = piece.pages.end;
                    batch.push(piece);
                }
                _ => break,
            }
            if next >= self.end {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    fn piece_of(&self, arena: &Arena, mapping: &Mapping) -> Option<Piece> {
        if !mapping.shared || !arena.backs(mapping) {
            return None;
        }
        let whole = Piece {
            pages: mapping.start..mapping.end,
            offset: mapping.offset,
            protection: mapping.protection,
        };
        let (mapped, ours) = (whole.offsets(), self.offsets());
        let common = mapped.start.max(ours.start)..mapped.end.min(ours.end);
        (!common.is_empty()).then(|| Piece { offset: common.start, pages: whole.pages_at(common), ..whole })
    }
}

/// Disjoint extents in address order. Beyond the budget, there is room for a cut at each end of every claim.
pub struct Extents(ArrayVec<Extent, { 3 * BUDGET }>);

impl Extents {
    pub const fn new() -> Self {
        Self(ArrayVec::new_const())
    }

    pub fn all(&self) -> &[Extent] {
        &self.0
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn has_room(&self) -> bool {
        self.0.len() < BUDGET
    }

    pub fn insert(&mut self, extent: Extent) {
        self.0.insert(self.first_above(extent.start), extent);
    }

    /// The parts of extents that lie in a range.
    pub fn within(&self, range: &Range<usize>) -> impl Iterator<Item = Extent> {
        let above = self.0[self.first_above(range.start)..].iter();
        above.take_while(|extent| overlap(&extent.pages(), range)).map(|extent| extent.within(range))
    }

    /// The first run of pages in a range that is in no extent.
    pub fn first_gap(&self, range: &Range<usize>) -> Option<Range<usize>> {
        let mut next = range.start;
        for extent in self.within(range) {
            if extent.start > next {
                return Some(next..extent.start);
            }
            next = extent.end;
        }
        (next < range.end).then_some(next..range.end)
    }

    /// Takes out the first part of an extent that lies in a range.
    pub fn cut(&mut self, range: &Range<usize>) -> Option<Extent> {
        let part = self.within(range).next()?;
        let whole = self.0.remove(self.first_above(part.start));
        for rest in [whole.start..part.start, part.end..whole.end] {
            if !rest.is_empty() {
                self.insert(whole.within(&rest));
            }
        }
        Some(part)
    }

    /// Some of the pages that live in a range of the file, if any do.
    pub fn pages_at(&self, offsets: &Range<u64>) -> Option<Range<usize>> {
        let extent = self.0.iter().find(|extent| overlap(&extent.window().offsets(), offsets))?;
        let address = |offset: u64| extent.start + offset.saturating_sub(extent.offset) as usize;
        Some(address(offsets.start)..address(offsets.end).min(extent.end))
    }

    /// Frees the parts of a range of the file in which no extent lives.
    pub fn discard_unused(&self, arena: &Arena, mut offsets: Range<u64>) {
        while !offsets.is_empty() && give_back::always_succeeded() {
            let used = self.0.iter().map(Extent::offsets).filter(|used| overlap(used, &offsets));
            let used = used.min_by_key(|used| used.start).unwrap_or(offsets.end..offsets.end);
            if used.start > offsets.start {
                arena.punch(offsets.start..used.start);
            }
            offsets.start = used.end;
        }
    }

    fn first_above(&self, address: usize) -> usize {
        self.0.partition_point(|extent| extent.end <= address)
    }
}
