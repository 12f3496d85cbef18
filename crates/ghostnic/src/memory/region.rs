//! Registered memory that the device and peers may use at any moment.

use std::fmt;
use std::hint::black_box;
use std::ops::RangeBounds;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use ghostnic_host::adoption::Pages;
use ghostnic_verbs::{MemoryRegion, Sge};

use super::{expect_within, within};
use crate::{Access, Domain, Error, ErrorKind, RemoteBuffer, Result};

/// Registered memory that the program shares with the device and, as its [`Access`] allows, with peers.
///
/// It can change at any moment, so it is never a `&[u8]`: copy in and out, or watch a [word](Self::word). The last
/// byte of a peer's write lands last. Any number of requests can name [`Slice`]s of it at once, at no cost.
///
/// Dropping it deregisters it at once. Requests that still name it then fail, and touch nothing.
///
/// ```compile_fail,E0608
/// fn peek(region: &ghostnic::Region) -> &[u8] {
///     &region[..]
/// }
/// ```
pub struct Region {
    /// Dropped before the pages.
    registration: MemoryRegion,
    start: NonNull<u8>,
    length: usize,
    access: Access,
    /// Only foreign memory can lack this.
    is_writable: bool,
    _pages: Option<Pages>,
    domain: Domain,
}

// SAFETY: its bytes are reached only by atomics and by `copy`, which any thread may use at any time.
unsafe impl Send for Region {}
// SAFETY: likewise.
unsafe impl Sync for Region {}

/// Copies as a device does. The compiler cannot see into the call, so it assumes nothing of bytes that others
/// change meanwhile: each simply gets an old value or a new one.
///
/// # Safety
/// `from` is readable and `to` is writable for `count` bytes.
#[inline]
unsafe fn copy(from: *const u8, to: *mut u8, count: usize) {
    let opaque: unsafe extern "C" fn(_, _, _) -> _ = black_box(libc::memmove);
    // SAFETY: by the caller's promise.
    unsafe { opaque(to.cast(), from.cast(), count) };
}

impl Domain {
    /// Makes a region of `bytes` zeroes, which starts a page. On the local link, peers reach all of it at the speed of
    /// memory, if it is no larger than 1 GiB.
    pub fn create_region(&self, bytes: usize, access: Access) -> Result<Region> {
        let pages = self.allocate(bytes)?;
        // SAFETY: the region owns the pages, and never makes a reference to their bytes.
        let region = unsafe { self.register(pages.start().as_ptr(), bytes, access) }?;
        Ok(Region { is_writable: true, _pages: Some(pages), ..region })
    }

    /// Registers memory from elsewhere. It needs no alignment, and may overlap other regions.
    ///
    /// On the local link its pages may be moved into shared memory, at the same address and with the same contents.
    ///
    /// # Safety
    /// Until the region is dropped, and so for ever if it is leaked:
    /// - The memory stays allocated and readable. Unless `access` has [`Access::READ_ONLY`], it stays writable, and
    ///   any bytes are valid in it.
    /// - No reference to a part of it is live while a request, a peer or the region's methods may write that part,
    ///   and no `&mut` while they may read it. A peer may do whatever the region's access or a window allows.
    pub unsafe fn register(&self, start: *mut u8, bytes: usize, access: Access) -> Result<Region> {
        let null = || Error::plain(ErrorKind::InvalidInput, "a null pointer cannot be registered");
        let (address, start) = (start.expose_provenance(), NonNull::new(start).ok_or_else(null)?);
        // SAFETY: by the caller's promise.
        let registration =
            unsafe { self.raw()?.register(address, bytes, address as u64, access.of_region()) };
        Ok(Region {
            registration: registration.map_err(Error::of_verbs)?,
            start,
            length: bytes,
            access,
            is_writable: !access.contains(Access::READ_ONLY),
            _pages: None,
            domain: self.clone(),
        })
    }
}

impl Region {
    /// How many bytes it has, which is at least one.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.length
    }

    /// Its first byte. Peers name its bytes by the same addresses.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// What a peer needs to reach all of it.
    #[inline]
    pub fn remote(&self) -> RemoteBuffer {
        self.slice(..).remote()
    }

    /// A part of it, for a request.
    ///
    /// # Panics
    /// If the range is not inside it.
    #[inline(always)]
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_> {
        let range = expect_within(range, self.length);
        Slice { region: self, offset: range.start, length: range.len() }
    }

    /// The part of it that has `bytes` from `start` on, if all of them are inside it.
    #[inline]
    pub fn slice_at(&self, start: *const u8, bytes: usize) -> Option<Slice<'_>> {
        let offset = start.addr().checked_sub(self.start.addr().get())?;
        within(offset..offset.checked_add(bytes)?, self.length).map(|range| self.slice(range))
    }

    /// Fills `bytes` from `offset` on. What is written meanwhile may be seen in part.
    ///
    /// # Panics
    /// If the bytes are not all inside it.
    #[inline(always)]
    #[track_caller]
    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: `place` has checked the range, and `bytes` is ours to write.
        unsafe { copy(self.place(offset, bytes.len()), bytes.as_mut_ptr(), bytes.len()) }
    }

    /// Copies `bytes` to `offset`, in no particular order.
    ///
    /// # Panics
    /// If the bytes are not all inside it, or it is foreign memory that was registered as read-only.
    #[inline(always)]
    #[track_caller]
    pub fn write_at(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `writable_place` has checked the range and the right.
        unsafe { copy(bytes.as_ptr(), self.writable_place(offset, bytes.len()), bytes.len()) }
    }

    /// The eight bytes at `offset`: a flag to watch, or a counter that is atomic with peers' atomics too.
    ///
    /// Once an `Acquire` load has seen the last word of a peer's write, all of that write can be read.
    ///
    /// # Panics
    /// As [`write_at`](Self::write_at) does, or if their address is not a multiple of 8.
    #[inline]
    #[track_caller]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        let word = self.writable_place(offset, size_of::<u64>()).cast::<AtomicU64>();
        assert!(word.is_aligned(), "the word at offset {offset} is not aligned to 8 bytes");
        // SAFETY: it is aligned, writable and inside the region, which outlives the borrow.
        unsafe { &*word }
    }

    #[inline(always)]
    #[track_caller]
    fn place(&self, offset: usize, count: usize) -> *mut u8 {
        self.slice(offset..offset.saturating_add(count)).as_ptr()
    }

    #[inline(always)]
    #[track_caller]
    fn writable_place(&self, offset: usize, count: usize) -> *mut u8 {
        assert!(self.is_writable, "the memory was registered as read-only");
        self.place(offset, count)
    }

    /// What peers may do to it.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Changes what peers may do, and keeps the key. It fails while a window is bound to the region.
    pub fn set_access(&mut self, access: Access) -> Result<()> {
        if !self.is_writable && !access.contains(Access::READ_ONLY) {
            return Err(Error::plain(ErrorKind::InvalidInput, "the memory was registered as read-only"));
        }
        self.register_again(self.domain.clone(), access)
    }

    /// Moves it to another domain of its device, and keeps the key. It fails while a window is bound to the region.
    pub fn set_domain(&mut self, domain: &Domain) -> Result<()> {
        self.register_again(domain.clone(), self.access)
    }

    fn register_again(&mut self, domain: Domain, access: Access) -> Result<()> {
        // SAFETY: the memory is the same, and becomes writable only if it was promised to be.
        unsafe { self.registration.reregister(Some(domain.raw()?), None, Some(access.of_region())) }
            .map_err(Error::of_verbs)?;
        (self.domain, self.access) = (domain, access);
        Ok(())
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut region = f.debug_struct("Region");
        region.field("start", &self.start).field("len", &self.length).field("access", &self.access).finish()
    }
}

/// A part of a [`Region`]. It is borrowed only while a request is being posted.
///
/// The device uses the bytes until the request completes. If something else writes them before that, the result is
/// a mixture, as on a card.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    region: &'a Region,
    offset: usize,
    length: usize,
}

impl Slice<'_> {
    /// How many bytes it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether it has none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Its first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.as_ptr().wrapping_add(self.offset)
    }

    /// What a peer needs to reach it. The key opens the whole region; a [`Window`](crate::Window) opens less.
    #[inline]
    pub fn remote(&self) -> RemoteBuffer {
        RemoteBuffer::new(self.as_ptr().addr() as u64, self.length, self.region.registration.key())
    }

    pub(super) fn registration(&self) -> &MemoryRegion {
        &self.region.registration
    }

    /// A length that does not fit is still past every limit.
    #[inline(always)]
    pub(super) fn segment(&self) -> Sge {
        let length = self.length.try_into().unwrap_or(u32::MAX);
        Sge { address: self.as_ptr().addr() as u64, length, key: self.region.registration.key() }
    }
}
