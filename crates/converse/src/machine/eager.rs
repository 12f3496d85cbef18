//! Memory that a receiver sets aside for one sender: a ring of polled slots, and long buffers.

use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;

use ghostnic::{Region, RemoteBuffer};
use zerocopy::IntoBytes;

use super::Machine;
use super::peer::{Body, Peer, Work};
use super::receiving::garbled;
use crate::frame::{Detail, Footer, Kind};
use crate::heap::{ALIGNMENT, HEADER_BYTES, LARGEST_MESSAGE, Loan, PREFIX_BYTES};
use crate::{Message, Result};

/// How many messages earn a sender eager memory, unless the host is crowded.
const THRESHOLD: usize = 16;
/// A message up to this size is copied out of its slot. That costs less than taking the sender's cache line to
/// write a prefix, and frees the slot at once.
const COPIED_OUT: usize = 512;
const CACHE_LINE: usize = 64;

/// How much of a slot's end a message takes: it starts aligned, and the footer comes last.
fn framed(size: usize) -> usize {
    (size + size_of::<Footer>()).next_multiple_of(ALIGNMENT)
}

/// A place in a ring of slots.
#[derive(Clone, Copy, Default)]
struct Cursor {
    index: usize,
    lap: u8,
}

impl Cursor {
    /// Fresh memory is zero, and so matches no first lap.
    fn sentinel(self) -> u8 {
        self.lap.wrapping_add(1)
    }

    fn advance(&mut self, slots: usize) {
        *self = match self.index + 1 {
            index if index < slots => Self { index, ..*self },
            _ => Self { index: 0, lap: self.sentinel() },
        };
    }
}

/// What a peer has set aside for us.
#[derive(Default)]
pub(super) struct Outbound {
    ring: Option<RemoteBuffer>,
    slots: usize,
    stride: usize,
    boundary: usize,
    free_slots: usize,
    next: Cursor,
    buffers: Vec<(usize, RemoteBuffer)>,
}

impl Outbound {
    pub fn adopt_ring(&mut self, ring: RemoteBuffer, slots: usize, boundary: usize) -> Option<()> {
        self.stride = ring.len().checked_div(slots).filter(|&stride| stride >= framed(boundary))?;
        (self.ring, self.slots, self.free_slots, self.boundary) = (Some(ring), slots, slots, boundary);
        Some(())
    }

    #[inline]
    pub fn has_slot_for(&self, size: usize) -> bool {
        self.free_slots > 0 && size < self.boundary
    }

    #[inline]
    pub fn regain(&mut self, slots: u8) {
        self.free_slots += usize::from(slots);
    }

    pub fn add_buffer(&mut self, index: usize, buffer: RemoteBuffer) {
        self.buffers.push((index, buffer));
    }

    /// The newest that fits, since it is the likeliest to be in a cache.
    pub fn take_buffer(&mut self, size: usize) -> Option<(usize, RemoteBuffer)> {
        let place = self.buffers.iter().rposition(|(_, buffer)| size <= buffer.len())?;
        Some(self.buffers.remove(place))
    }
}

/// A peer's ring of slots here, and where its next message will land.
pub(super) struct Ring {
    rank: usize,
    region: Rc<Region>,
    slots: usize,
    stride: usize,
    next: Cursor,
}

impl Ring {
    #[inline(always)]
    fn end(&self) -> usize {
        (self.next.index + 1) * self.stride
    }

    #[inline(always)]
    fn footer(&self) -> Footer {
        zerocopy::transmute!(self.region.word(self.end() - size_of::<Footer>()).load(Acquire))
    }

    #[inline(always)]
    pub fn has_message(&self) -> bool {
        self.footer().sentinel == self.next.sentinel()
    }
}

/// What we have set aside for a peer.
#[derive(Default)]
pub(super) struct Inbound {
    /// For each slot, if it has any. They are returned in order, from the oldest on.
    is_freed: Vec<bool>,
    oldest: Cursor,
    owed_slots: usize,
    /// Each with whether it is the sender's to fill.
    buffers: Vec<(Rc<Region>, bool)>,
    longest: usize,
    /// How many short and long messages came by other protocols.
    ordinary: [usize; 2],
}

impl Inbound {
    #[inline]
    pub fn take_owed(&mut self) -> u8 {
        std::mem::take(&mut self.owed_slots) as u8
    }

    #[inline]
    pub fn owes_much(&self) -> bool {
        self.owed_slots > 0 && self.owed_slots * 4 >= self.is_freed.len() * 3
    }

    #[inline]
    fn free_slot(&mut self, index: usize) {
        self.is_freed[index] = true;
        while std::mem::take(&mut self.is_freed[self.oldest.index]) {
            self.oldest.advance(self.is_freed.len());
            self.owed_slots += 1;
        }
    }
}

impl Peer {
    #[inline(always)]
    pub fn fill_slot(&mut self, body: Body<'_>) -> Result<()> {
        let Outbound { ring, slots, stride, next, .. } = self.outbound;
        let end = (next.index + 1) * stride;
        let slot = ring.expect("a free slot is in a ring").slice(end - framed(body.len())..end);
        let (size, sentinel) = ((body.len() as u32).into(), next.sentinel());
        let footer = Footer { size, slots: self.inbound.take_owed(), unused: [0; 2], sentinel };
        self.outbound.free_slots -= 1;
        self.outbound.next.advance(slots);
        self.write_framed(body, footer.as_bytes(), slot)
    }
}

impl Machine {
    /// Takes the next message of each ring, and tells whether there was any.
    #[inline]
    pub(super) fn poll_slots(&mut self) -> Result<bool> {
        let before = self.inbox.len();
        for place in 0..self.rings.len() {
            if self.rings[place].has_message() {
                let message = self.take_slot(place)?;
                self.inbox.push_back(message);
            }
        }
        Ok(self.inbox.len() > before)
    }

    /// The ring at `place` [has a message](Ring::has_message).
    #[inline(always)]
    pub(super) fn take_slot(&mut self, place: usize) -> Result<Message> {
        let ring = &mut self.rings[place];
        // The load that first saw the sentinel may have read the rest of its word too early.
        let (footer, rank, index, end) = (ring.footer(), ring.rank, ring.next.index, ring.end());
        let (size, peer) = (footer.size.get() as usize, self.peers[rank].as_mut());
        let Some(peer) = peer.filter(|_| size >= HEADER_BYTES && PREFIX_BYTES + framed(size) <= ring.stride)
        else {
            return Err(garbled(rank));
        };
        ring.next.advance(ring.slots);
        let message = if size <= COPIED_OUT {
            let mut message = self.heap.allocate(size)?;
            ring.region.read_at(end - framed(size), message.bytes_mut());
            peer.inbound.free_slot(index);
            message
        } else {
            let loan = Loan { peer: rank as u32, index: index as u16, is_slot: true };
            // SAFETY: the sender fills the slot again only once it has been returned.
            unsafe { self.heap.lend(&ring.region, end - framed(size), size, loan) }
        };
        peer.outbound.regain(footer.slots);
        if peer.inbound.owes_much() {
            peer.settle_debts()?;
        }
        Ok(message)
    }

    pub(super) fn take_filled(&mut self, rank: usize, index: usize, size: usize) -> Result<()> {
        let (region, is_published) =
            self.peer(rank).inbound.buffers.get_mut(index).ok_or_else(|| garbled(rank))?;
        if !std::mem::take(is_published) || size < HEADER_BYTES || PREFIX_BYTES + size > region.len() {
            return Err(garbled(rank));
        }
        let (region, loan) =
            (region.clone(), Loan { peer: rank as u32, index: index as u16, is_slot: false });
        // SAFETY: the buffer is published again only once it has been returned.
        self.inbox.push_back(unsafe { self.heap.lend(&region, PREFIX_BYTES, size, loan) });
        Ok(())
    }

    /// Hands the places of freed messages back to their senders.
    #[inline]
    pub(super) fn return_loans(&mut self) -> Result<()> {
        while let Some(Loan { peer, index, is_slot }) = self.heap.take_returned() {
            if is_slot {
                self.peer(peer as usize).inbound.free_slot(index.into());
                self.flush(peer as usize)?;
            } else {
                self.publish(peer as usize, index.into())?;
            }
        }
        Ok(())
    }

    fn publish(&mut self, rank: usize, index: usize) -> Result<()> {
        let (region, is_published) = &mut self.peer(rank).inbound.buffers[index];
        *is_published = true;
        let detail = Detail::new(index, 0).at(region.slice(PREFIX_BYTES..).remote());
        self.enqueue(rank, Work::Frame(Kind::Publish, detail))
    }

    /// A slot wakes no sleeper, so on a crowded host only a persistent handle or the variable earns one.
    pub(super) fn consider_promoting(&mut self, rank: usize, size: usize) -> Result<()> {
        let is_long = size >= self.settings.medium_boundary;
        let Some(threshold) = self.settings.eager_threshold.or((!self.is_crowded).then_some(THRESHOLD))
        else {
            return Ok(());
        };
        if !self.settings.is_eager || self.is_far(rank) || is_long && size >= self.settings.long_boundary {
            return Ok(());
        }
        let seen = &mut self.peer(rank).inbound.ordinary[usize::from(is_long)];
        *seen += 1;
        match (*seen >= threshold, is_long) {
            (false, _) => Ok(()),
            (true, false) => self.grant_slots(rank),
            (true, true) => self.grant_buffers(rank, size),
        }
    }

    /// Asks `rank` for eager memory for messages of up to `longest` bytes.
    pub fn persist(&mut self, rank: usize, longest: usize) -> Result<()> {
        if self.check_rank(rank)? == self.rank {
            return Ok(());
        }
        self.enqueue(rank, Work::Frame(Kind::Persist, Detail::new(0, longest.min(LARGEST_MESSAGE))))?;
        self.see_off([rank])
    }

    pub(super) fn grant(&mut self, rank: usize, longest: usize) -> Result<()> {
        if self.settings.is_eager {
            self.grant_slots(rank)?;
            if longest >= self.settings.medium_boundary {
                self.grant_buffers(rank, longest)?;
            }
        }
        Ok(())
    }

    fn grant_slots(&mut self, rank: usize) -> Result<()> {
        if !self.peer(rank).inbound.is_freed.is_empty() || self.rings.len() >= self.settings.most_polled_peers
        {
            return Ok(());
        }
        let (slots, boundary) = (self.settings.slots, self.settings.slot_boundary);
        let stride = (PREFIX_BYTES + framed(boundary)).next_multiple_of(CACHE_LINE);
        let region = self.heap.reserve(slots * stride)?;
        let detail = Detail::new(slots, boundary).at(region.remote());
        self.peer(rank).inbound.is_freed = vec![false; slots];
        self.rings.push(Ring { rank, region, slots, stride, next: Cursor::default() });
        self.enqueue(rank, Work::Frame(Kind::Slots, detail))
    }

    fn grant_buffers(&mut self, rank: usize, size: usize) -> Result<()> {
        let (usual, inbound) = (self.settings.long_boundary.saturating_sub(1), &mut self.peer(rank).inbound);
        if size <= inbound.longest {
            return Ok(());
        }
        // Doubling keeps what earlier requests left behind smaller than the newest buffers.
        let longest = size.max(usual).max(inbound.longest * 2).min(LARGEST_MESSAGE);
        inbound.longest = longest;
        for _ in 0..self.settings.long_buffers {
            let region = self.heap.reserve(PREFIX_BYTES + longest)?;
            let buffers = &mut self.peer(rank).inbound.buffers;
            buffers.push((region, false));
            let index = buffers.len() - 1;
            self.publish(rank, index)?;
        }
        Ok(())
    }
}
