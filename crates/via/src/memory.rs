//! Protection tags and registered memory.
//!
//! Each tag is a domain, so that the device itself checks one-sided operations. VIs without a tag are in a further
//! domain, in which all memory is registered again once there has been such a VI.

use std::sync::atomic::{AtomicU64, Ordering, fence};

use ghostnic::{Device, Domain, Region, Slice};

use crate::attributes::{Limits, MemoryAttributes, Rights};
use crate::codes::{Failure, Result};
use crate::handles::{Key, NicId, Set};

/// Small, since each use of a descriptor looks it up.
struct Block {
    start: usize,
    bytes: usize,
    attributes: MemoryAttributes,
    tagged: Box<Region>,
    untagged: Option<Box<Region>>,
}

impl Block {
    fn register_again(&mut self, domain: &Domain) -> Result<()> {
        if self.untagged.is_none() {
            // SAFETY: it is the memory of `tagged`, for no longer and with the same rights.
            let region = unsafe { domain.register(self.tagged.as_ptr(), self.bytes, self.tagged.access()) }?;
            self.untagged = Some(Box::new(region));
        }
        Ok(())
    }
}

pub struct Memory {
    blocks: Set<Block>,
    tags: Set<Domain>,
    untagged: Option<Domain>,
    device: Device,
}

impl Memory {
    pub fn new(nic: NicId, device: Device, limits: &Limits) -> Self {
        Self {
            blocks: Set::new(nic, limits.regions),
            tags: Set::new(nic, limits.tags),
            untagged: None,
            device,
        }
    }

    pub fn create_tag(&mut self) -> Result<Key> {
        let domain = self.device.create_domain()?;
        self.tags.insert(|_| domain)
    }

    pub fn destroy_tag(&mut self, tag: Key) -> Result<()> {
        self.tags.remove(tag).map(drop)
    }

    /// The domain for VIs with this tag.
    pub fn domain(&mut self, tag: Option<Key>) -> Result<Domain> {
        if let Some(tag) = tag {
            return self.tags.get(tag).cloned().or(Err(Failure::InvalidPtag));
        }
        if let Some(domain) = &self.untagged {
            return Ok(domain.clone());
        }
        let domain = self.device.create_domain()?;
        let registered = self.blocks.iter_mut().try_for_each(|block| block.register_again(&domain));
        if let Err(failure) = registered {
            self.blocks.iter_mut().for_each(|block| block.untagged = None);
            return Err(failure);
        }
        Ok(self.untagged.insert(domain).clone())
    }

    /// Counts a dependant of `new` in place of one of `old`.
    pub fn retag(&mut self, old: Option<Key>, new: Option<Key>) {
        self.tags.release(old);
        self.tags.hold(new);
    }

    /// # Safety
    /// The memory stays allocated and writable until it is deregistered or the NIC is closed.
    pub unsafe fn register(
        &mut self,
        start: *mut u8,
        bytes: usize,
        attributes: MemoryAttributes,
    ) -> Result<Key> {
        let domain = self.domain(Some(attributes.tag))?;
        // SAFETY: by the caller's promise. Nothing here makes a reference to the bytes.
        let tagged = unsafe { domain.register(start, bytes, attributes.rights.access()) }?;
        let mut block = Block {
            start: start.expose_provenance(),
            bytes,
            attributes,
            tagged: Box::new(tagged),
            untagged: None,
        };
        self.untagged.iter().try_for_each(|domain| block.register_again(domain))?;
        let key = self.blocks.insert(|_| block)?;
        self.retag(None, Some(attributes.tag));
        Ok(key)
    }

    /// The calls on memory name it by both its handle and its start.
    pub fn attributes(&self, start: usize, memory: Key) -> Result<MemoryAttributes> {
        let block = self.blocks.get(memory)?;
        (block.start == start).then_some(block.attributes).ok_or(Failure::InvalidParameter)
    }

    pub fn deregister(&mut self, start: usize, memory: Key) -> Result<()> {
        let tag = self.attributes(start, memory)?.tag;
        self.retag(Some(tag), None);
        self.blocks.remove(memory).map(drop)
    }

    pub fn set_attributes(&mut self, start: usize, memory: Key, new: MemoryAttributes) -> Result<()> {
        let (old, domain) = (self.attributes(start, memory)?, self.domain(Some(new.tag))?);
        let block = self.blocks.get_mut(memory)?;
        if new.rights != old.rights {
            let mut regions = std::iter::once(&mut block.tagged).chain(&mut block.untagged);
            regions.try_for_each(|region| region.set_access(new.rights.access()))?;
        }
        if new.tag != old.tag {
            block.tagged.set_domain(&domain)?;
        }
        block.attributes = new;
        self.retag(Some(old.tag), Some(new.tag));
        Ok(())
    }

    /// The memory as a VI with this tag reaches it.
    #[inline(always)]
    pub fn view(&self, tag: Option<Key>) -> View<'_> {
        View { blocks: &self.blocks, tag }
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    blocks: &'a Set<Block>,
    tag: Option<Key>,
}

/// Some registered bytes.
#[derive(Clone, Copy)]
pub struct Range<'a> {
    block: &'a Block,
    is_tagged: bool,
    offset: usize,
    pub length: usize,
}

impl<'a> Range<'a> {
    #[inline(always)]
    pub fn rights(self) -> Rights {
        self.block.attributes.rights
    }

    /// The registration that is in the VI's domain.
    #[inline(always)]
    pub fn region(self) -> &'a Region {
        self.block.untagged.as_ref().filter(|_| !self.is_tagged).unwrap_or(&self.block.tagged)
    }

    #[inline(always)]
    pub fn slice(self) -> Slice<'a> {
        self.region().slice(self.offset..self.offset + self.length)
    }

    #[inline(always)]
    pub fn read(self, bytes: &mut [u8]) {
        self.block.tagged.read_at(self.offset, &mut bytes[..self.length]);
    }

    /// Copies as much as both have.
    #[inline(always)]
    pub fn write(self, bytes: &[u8]) {
        self.block.tagged.write_at(self.offset, &bytes[..self.length.min(bytes.len())]);
    }

    /// Programs watch the last byte of an RDMA write, or a flag of up to eight.
    pub fn write_end_last(self, bytes: &[u8]) {
        let cuts = [self.length, 8, 1, 0].map(|from_end| self.length.saturating_sub(from_end));
        for &[start, end] in cuts.array_windows() {
            fence(Ordering::Release);
            self.block.tagged.write_at(self.offset + start, &bytes[start..end]);
        }
    }
}

impl<'a> View<'a> {
    /// The bytes, if the handle is live, the tags agree, and all of them are inside.
    #[inline(always)]
    pub fn find(self, memory: Key, address: u64, length: usize) -> Option<Range<'a>> {
        let block = self.blocks.get(memory).ok()?;
        let offset = (address as usize).wrapping_sub(block.start);
        let is_reached = self.tag.is_none_or(|tag| tag == block.attributes.tag);
        let range = Range { block, is_tagged: self.tag.is_some(), offset, length };
        (is_reached && length <= block.bytes.checked_sub(offset)?).then_some(range)
    }

    /// All the words of the memory from `address` on, if that is aligned and [found](Self::find).
    #[inline(always)]
    pub fn words_from(self, memory: Key, address: u64) -> Option<&'a [AtomicU64]> {
        let Range { block, offset, .. } = self.find(memory, address, 0)?;
        let start = std::ptr::with_exposed_provenance::<AtomicU64>(address as usize);
        let count = (block.bytes - offset) / size_of::<u64>();
        // SAFETY: they are aligned and inside the block, which stays writable for as long as it is borrowed.
        start.is_aligned().then(|| unsafe { std::slice::from_raw_parts(start, count) })
    }
}
