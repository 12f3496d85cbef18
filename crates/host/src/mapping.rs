//! Shared mappings of files, and typed views of them.

use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create};
use rustix::io::Errno;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap, mremap, munlock, munmap};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use crate::foreign::Span;
use crate::fork::PrivateFd;

/// Fails where growing a file to `size` would get the program killed by `SIGXFSZ`.
pub(crate) fn check_file_size_limit(size: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if limit < size => Err(Errno::FBIG.into()),
        _ => Ok(()),
    }
}

/// Part of a file, mapped shared.
pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping is plain memory, owned by no thread, and is reached only through spans and atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps part of a file of our own, which the caller has made long enough.
    pub(crate) fn new(file: impl AsFd, offset: u64, length: usize) -> io::Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // Under `mlockall`, a new mapping is committed whole and counts against the limit. One that grows is not.
        let first = length.min(page_size());
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap(ptr::null_mut(), first, protection, MapFlags::SHARED, file, offset) }?;
        let mut mapping = Self { start: NonNull::new(start.cast()).ok_or(Errno::NOMEM)?, length: first };
        if first < length {
            // SAFETY: the page is ours, and nothing has its address yet.
            let start = unsafe {
                let _ = munlock(start, first);
                mremap(start, first, length, MremapFlags::MAYMOVE)
            }?;
            (mapping.start, mapping.length) = (NonNull::new(start.cast()).ok_or(Errno::NOMEM)?, length);
        }
        Ok(mapping)
    }

    /// Maps part of a peer's memfd, after checking that the peer cannot make it fault by shrinking the file.
    pub fn of_sealed(file: impl AsFd, offset: u64, length: usize) -> io::Result<Self> {
        let end = offset.checked_add(length as u64).ok_or(Errno::PROTO)?;
        if !fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) || (fstat(&file)?.st_size as u64) < end {
            return Err(Errno::PROTO.into());
        }
        Self::new(file, offset, length)
    }

    /// The mapped bytes, to be used only while the mapping lives.
    #[inline]
    pub fn span(&self) -> Span {
        // SAFETY: the range is mapped for reading and writing, and holds no Rust value but atomics.
        unsafe { Span::new(self.start.as_ptr().expose_provenance(), self.length) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and nothing borrows it any longer.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.length) };
    }
}

/// A type that can live in memory which another process writes.
///
/// # Safety
/// It has a fixed layout with no pointers, every bit pattern is valid, and all of it is interior-mutable.
pub unsafe trait Shareable: Sync {}

// SAFETY: atomics are valid for any bits, and interior-mutable.
unsafe impl Shareable for AtomicU32 {}
// SAFETY: as above.
unsafe impl Shareable for AtomicU64 {}
// SAFETY: an array has its elements' properties.
unsafe impl<T: Shareable, const N: usize> Shareable for [T; N] {}

/// Declares a `#[repr(C)]` struct and makes it [`Shareable`], checking that each field is.
#[macro_export]
macro_rules! shareable {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($(#[$doc:meta])* $field_vis:vis $field:ident: $type:ty,)+ }) => {
        #[repr(C)]
        $(#[$meta])*
        $vis struct $name { $($(#[$doc])* $field_vis $field: $type,)+ }
        // SAFETY: the layout is C's, and the bounds hold only if every field is shareable.
        unsafe impl $crate::mapping::Shareable for $name where $($type: $crate::mapping::Shareable,)+ {}
    };
}

/// A `T` in a shared mapping. A new one is all zeroes.
pub struct Shared<T> {
    mapping: Mapping,
    contents: PhantomData<T>,
}

impl<T: Shareable> Shared<T> {
    /// Makes a sealed memfd that holds a `T`. Pages cost memory only once they are touched.
    pub fn create(name: &str) -> io::Result<(Self, PrivateFd)> {
        let size = size_of::<T>() as u64;
        check_file_size_limit(size)?;
        let file = PrivateFd::open(|| memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING))?;
        ftruncate(&file, size)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok((Self::in_file(&file, 0)?, file))
    }

    /// Maps what a peer made with [`Shared::create`].
    pub fn of_peer(file: impl AsFd) -> io::Result<Self> {
        Ok(Self { mapping: Mapping::of_sealed(file, 0, size_of::<T>())?, contents: PhantomData })
    }

    pub(crate) fn in_file(file: impl AsFd, offset: u64) -> io::Result<Self> {
        Ok(Self { mapping: Mapping::new(file, offset, size_of::<T>())?, contents: PhantomData })
    }
}

impl<T: Shareable> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned, as long as a `T`, and outlives the borrow; `Shareable` does the rest.
        unsafe { self.mapping.start.cast().as_ref() }
    }
}

/// Shared words as bytes to copy to or from, to be used only while they are borrowed.
#[inline]
pub fn span_of(words: &[AtomicU64]) -> Span {
    // SAFETY: atomics may be changed through a shared reference, and any bits are valid.
    unsafe { Span::new(words.as_ptr().expose_provenance(), size_of_val(words)) }
}
