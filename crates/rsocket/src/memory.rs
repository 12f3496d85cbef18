//! A socket's registered buffers, and the program's own.

use std::ptr;

use ghostnic_host::foreign::Span;
use ghostnic_verbs::{Access, MemoryRegion, ProtectionDomain, Sge};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Result;
use crate::wire::Window;

/// Pages that share nothing with the program's heap, and cost memory only once they are touched.
struct Pages {
    address: usize,
    length: usize,
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the range is our own mapping, and its region is gone.
        let _ = unsafe { munmap(ptr::with_exposed_provenance_mut(self.address), self.length) };
    }
}

/// Registered memory, at first all zeroes.
pub struct Buffer {
    /// Dropped before the pages.
    region: MemoryRegion,
    pages: Pages,
}

impl Buffer {
    pub fn new(domain: &ProtectionDomain, length: u32, access: Access) -> Result<Self> {
        let (length, protection) = (length as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), length, protection, MapFlags::PRIVATE) }?;
        let pages = Pages { address: start.expose_provenance(), length };
        // SAFETY: the pages outlive the region, and are reached only through spans.
        let region = unsafe { domain.register(pages.address, length, pages.address as u64, access) }?;
        Ok(Self { region, pages })
    }

    /// The bytes from `offset` on, to be used only while the buffer lives.
    pub fn span(&self, offset: u32) -> Span {
        // SAFETY: the pages are mapped for reading and writing, and hold no Rust value.
        unsafe { Span::new(self.pages.address, self.pages.length) }.skip(offset as usize)
    }

    pub fn sge(&self, offset: u32, length: u32) -> Sge {
        Sge { address: self.pages.address as u64 + u64::from(offset), length, key: self.region.key() }
    }

    pub fn window(&self, offset: u32, length: u32) -> Window {
        let Sge { address, length, key } = self.sge(offset, length);
        Window { address, key, length }
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, offset: u32) -> T {
        let mut value = T::new_zeroed();
        Span::writing(value.as_mut_bytes(), |bytes| bytes.copy_from(self.span(offset)));
        value
    }

    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, offset: u32, value: &T) {
        Span::reading(value.as_bytes(), |bytes| self.span(offset).copy_from(bytes));
    }
}

/// What is left of the buffers that a program gave to one call.
pub struct Cursor<'a> {
    spans: &'a [Span],
    /// Bytes of the first span that are used.
    used: usize,
    left: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(spans: &'a [Span]) -> Self {
        Self { spans, used: 0, left: spans.iter().map(|span| span.len()).sum() }
    }

    pub fn left(&self) -> usize {
        self.left
    }

    /// Copies from the program's buffers until they or `target` end.
    pub fn gather(&mut self, target: Span) {
        self.pair_with(target, |program, ours| ours.copy_from(program));
    }

    /// Copies to the program's buffers until they or `source` end.
    pub fn scatter(&mut self, source: Span) {
        self.pair_with(source, |program, ours| program.copy_from(ours));
    }

    fn pair_with(&mut self, mut ours: Span, copy: impl Fn(Span, Span)) {
        while let ([first, rest @ ..], false) = (self.spans, ours.is_empty()) {
            let piece = first.skip(self.used).take(ours.len());
            copy(piece, ours);
            ours = ours.skip(piece.len());
            self.left -= piece.len();
            self.used += piece.len();
            if self.used == first.len() {
                (self.spans, self.used) = (rest, 0);
            }
        }
    }
}
