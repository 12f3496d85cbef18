//! The buffers of `riomap`: ours, and those that the peer announced.

use std::collections::VecDeque;

use ghostnic_host::foreign::Span;
use ghostnic_verbs::{Access, MemoryRegion, ProtectionDomain};
use rustix::io::Errno;

use crate::Result;
use crate::wire::{Mapping, Window};

struct Registered {
    address: usize,
    length: usize,
    /// Its entry in the peer's table, if the peer may write it.
    index: Option<u16>,
    _region: MemoryRegion,
}

#[derive(Default)]
pub struct Mappings {
    ours: Vec<Registered>,
    pub unannounced: VecDeque<(u16, Mapping)>,
    /// Oldest first. A peer does not announce an unmapping, so a newer entry hides an older one.
    theirs: Vec<(u16, Mapping)>,
}

impl Mappings {
    /// Registers `buffer`. With an `offset` the peer may write it, and it takes one of the peer's `entries`.
    ///
    /// # Safety
    /// The memory stays mapped until it is removed.
    pub unsafe fn add(
        &mut self,
        domain: &ProtectionDomain,
        buffer: Span,
        offset: Option<u64>,
        entries: u16,
    ) -> Result<()> {
        let (address, length) = (buffer.address(), buffer.len());
        let window_length = u32::try_from(length).map_err(|_| Errno::INVAL)?;
        let index = offset.map(|_| self.free_index(entries).ok_or(Errno::NOMEM)).transpose()?;
        let access = Access::LOCAL_WRITE | index.map_or(Access::empty(), |_| Access::REMOTE_WRITE);
        // SAFETY: by the caller's promise.
        let region = unsafe { domain.register(address, length, address as u64, access) }?;
        let window = Window { address: address as u64, key: region.key(), length: window_length };
        self.unannounced.extend(index.zip(offset.map(|offset| Mapping { offset, window })));
        self.ours.push(Registered { address, length, index, _region: region });
        Ok(())
    }

    fn free_index(&self, entries: u16) -> Option<u16> {
        let mut taken = vec![false; entries.into()];
        self.ours.iter().filter_map(|ours| ours.index).for_each(|index| taken[usize::from(index)] = true);
        (0..entries).find(|&index| !taken[usize::from(index)])
    }

    pub fn remove(&mut self, address: usize, length: usize) -> Result<()> {
        let position = self.ours.iter().position(|ours| (ours.address, ours.length) == (address, length));
        let removed = self.ours.remove(position.ok_or(Errno::INVAL)?);
        self.unannounced.retain(|&(index, _)| Some(index) != removed.index);
        Ok(())
    }

    pub fn learn(&mut self, index: u16, mapping: Mapping) {
        self.theirs.retain(|&(known, _)| known != index);
        self.theirs.push((index, mapping));
    }

    /// The peer's memory from `offset` to the end of its mapping.
    pub fn find(&self, offset: u64) -> Option<Window> {
        self.theirs.iter().rev().find_map(|(_, mapping)| {
            let within = u32::try_from(offset.checked_sub(mapping.offset)?).ok()?;
            (within < mapping.window.length).then(|| mapping.window.skip(within))
        })
    }
}
