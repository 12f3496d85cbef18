//! Directory streams. Those of `/sys/class` and `/dev` end with our entries, so that a pattern such as
//! `/sys/class/infiniband*` finds them.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::{mem, ptr};

use libc::{DIR, dirent64};
use rustix::fs::AtFlags;

use super::next::{Next, next};
use super::paths::{Failed, with_path};
use super::redirect::Parent;
use crate::exports::export;

type Read = unsafe extern "C-unwind" fn(*mut DIR) -> *mut dirent64;

next!(OPENDIR = opendir: unsafe extern "C-unwind" fn(*const c_char) -> *mut DIR);
next!(FDOPENDIR = fdopendir: unsafe extern "C-unwind" fn(c_int) -> *mut DIR);
next!(READDIR = readdir: Read);
next!(READDIR64 = readdir64: Read);
next!(REWINDDIR = rewinddir: unsafe extern "C-unwind" fn(*mut DIR));
next!(CLOSEDIR = closedir: unsafe extern "C-unwind" fn(*mut DIR) -> c_int);

export!(
    opendir => opendir,
    fdopendir => fdopendir,
    readdir => readdir,
    readdir64 => readdir64,
    rewinddir => rewinddir,
    closedir => closedir,
);

/// An open stream of one of the parents.
struct Listing {
    /// Null while the slot is free.
    stream: AtomicPtr<DIR>,
    /// How many of our entries are behind us.
    position: AtomicUsize,
    entry: UnsafeCell<dirent64>,
}

// SAFETY: `entry` belongs to whoever reads `stream`, and a program may not read one stream from two threads at once.
unsafe impl Sync for Listing {}

/// A table that needs no lock. Streams beyond it, open at the same time, show only the real entries.
// SAFETY: zeroes are a null pointer, a count and an empty entry.
static LISTINGS: [Listing; 16] = unsafe { mem::zeroed() };

impl Listing {
    fn of(stream: *mut DIR) -> Option<&'static Self> {
        LISTINGS.iter().find(|listing| !stream.is_null() && listing.stream.load(Ordering::Acquire) == stream)
    }

    /// Takes a slot for `stream`, which must be null or open, if it lists one of the parents.
    unsafe fn begin(stream: *mut DIR) {
        // SAFETY: the stream is open.
        if stream.is_null() || unsafe { parent_of(stream) }.is_none() {
            return;
        }
        let claim = |listing: &&Self| {
            let free = ptr::null_mut();
            listing.stream.compare_exchange(free, stream, Ordering::AcqRel, Ordering::Relaxed).is_ok()
        };
        if let Some(listing) = LISTINGS.iter().find(claim) {
            listing.position.store(0, Ordering::Relaxed);
        }
    }

    /// Our next entry that the real directory lacks. Only the reader of the open `stream` may call this.
    unsafe fn next_entry(&self, stream: *mut DIR) -> Option<*mut dirent64> {
        // SAFETY: the stream is open.
        let (parent, directory) = unsafe { parent_of(stream) }?;
        let name = loop {
            let name = *parent.additions().get(self.position.fetch_add(1, Ordering::Relaxed))?;
            if rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).is_err() {
                break name;
            }
        };
        let mut d_name = [0; 256];
        d_name.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as c_char);
        let d_reclen = size_of::<dirent64>() as u16;
        // Some programs take inode 0 for a deleted entry.
        let entry = dirent64 { d_ino: u64::MAX, d_off: 0, d_reclen, d_type: libc::DT_DIR, d_name };
        // SAFETY: the caller is the only user of this slot's entry.
        unsafe { self.entry.get().write(entry) };
        Some(self.entry.get())
    }
}

/// The parent that the open `stream` lists, and its descriptor.
unsafe fn parent_of<'a>(stream: *mut DIR) -> Option<(Parent, BorrowedFd<'a>)> {
    // SAFETY: an open stream has an open descriptor.
    let directory = unsafe { BorrowedFd::borrow_raw(libc::dirfd(stream)) };
    Some((Parent::identify(&rustix::fs::fstat(directory).ok()?)?, directory))
}

/// Spares nearly every other directory the system call that tells for certain.
fn may_be_parent(path: &CStr) -> bool {
    let last = path.to_bytes().rsplit(|&byte| byte == b'/').find(|name| !name.is_empty());
    matches!(last, Some(b"class" | b"dev" | b"." | b".."))
}

pub unsafe extern "C-unwind" fn opendir(path: *const c_char) -> *mut DIR {
    // SAFETY: the program passes a C string, and the stream is new.
    unsafe {
        let stream = with_path(libc::AT_FDCWD, path, || false, |path| OPENDIR.get().map(|next| next(path)));
        if !stream.is_null() && may_be_parent(CStr::from_ptr(path)) {
            Listing::begin(stream);
        }
        stream
    }
}

unsafe extern "C-unwind" fn fdopendir(descriptor: c_int) -> *mut DIR {
    let Some(next) = FDOPENDIR.get() else { return Failed::because(libc::ENOSYS) };
    // SAFETY: the program's argument goes to the function that it meant, and the stream is new.
    unsafe {
        let stream = next(descriptor);
        Listing::begin(stream);
        stream
    }
}

unsafe extern "C-unwind" fn readdir(stream: *mut DIR) -> *mut dirent64 {
    // SAFETY: the program passes an open stream. On our targets the two kinds of entry are the same.
    unsafe { read(&READDIR, stream) }
}

pub unsafe extern "C-unwind" fn readdir64(stream: *mut DIR) -> *mut dirent64 {
    // SAFETY: the program passes an open stream.
    unsafe { read(&READDIR64, stream) }
}

unsafe fn read(next: &Next<Read>, stream: *mut DIR) -> *mut dirent64 {
    let Some(next) = next.get() else { return Failed::because(libc::ENOSYS) };
    // SAFETY: the caller is the reader of this open stream.
    unsafe {
        let entry = next(stream);
        if !entry.is_null() {
            return entry;
        }
        Listing::of(stream).and_then(|listing| listing.next_entry(stream)).unwrap_or(entry)
    }
}

unsafe extern "C-unwind" fn rewinddir(stream: *mut DIR) {
    if let Some(listing) = Listing::of(stream) {
        listing.position.store(0, Ordering::Relaxed);
    }
    if let Some(next) = REWINDDIR.get() {
        // SAFETY: the program's argument goes to the function that it meant.
        unsafe { next(stream) }
    }
}

pub unsafe extern "C-unwind" fn closedir(stream: *mut DIR) -> c_int {
    if let Some(listing) = Listing::of(stream) {
        listing.stream.store(ptr::null_mut(), Ordering::Release);
    }
    // SAFETY: the program's argument goes to the function that it meant.
    CLOSEDIR.get().map_or_else(|| Failed::because(libc::ENOSYS), |next| unsafe { next(stream) })
}
