//! Holds back other threads' writes to pages that are being copied, by userfaultfd's write protection.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use linux_raw_sys::general::{
    UFFD_API, UFFD_USER_MODE_ONLY, UFFDIO_REGISTER_MODE_WP, uffdio_api, uffdio_range, uffdio_register,
    uffdio_writeprotect,
};
use linux_raw_sys::ioctl::{
    UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WAKE, UFFDIO_WRITEPROTECT,
};
use rustix::io::Result;
use rustix::ioctl::{Opcode, Updater, ioctl};
use rustix::mm::{UserfaultfdFlags, userfaultfd};

const UFFDIO_WRITEPROTECT_MODE_WP: u64 = 1;

pub fn open() -> Result<OwnedFd> {
    let user_mode_only = UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
    // SAFETY: a new descriptor covers no memory.
    let open = |flags| unsafe { userfaultfd(UserfaultfdFlags::CLOEXEC | flags) };
    // The full mode needs privilege, and makes a system call wait where the other fails it with EFAULT.
    let fd = open(UserfaultfdFlags::empty()).or_else(|_| open(user_mode_only))?;
    let api = uffdio_api { api: UFFD_API.into(), features: 0, ioctls: 0 };
    // SAFETY: the opcode takes this struct.
    unsafe { request::<{ UFFDIO_API as Opcode }, _>(fd.as_fd(), api) }?;
    Ok(fd)
}

/// Wakes the waiting writers when dropped. They then write to whatever is mapped there.
pub struct Guard<'a> {
    fd: BorrowedFd<'a>,
    range: uffdio_range,
    replaced: bool,
}

impl<'a> Guard<'a> {
    /// Fails if the program has its own userfaultfd on the pages.
    pub fn register(fd: BorrowedFd<'a>, pages: &Range<usize>) -> Result<Self> {
        let range = uffdio_range { start: pages.start as u64, len: pages.len() as u64 };
        let register = uffdio_register { range, mode: UFFDIO_REGISTER_MODE_WP.into(), ioctls: 0 };
        // SAFETY: the opcode takes this struct.
        unsafe { request::<{ UFFDIO_REGISTER as Opcode }, _>(fd, register) }?;
        Ok(Self { fd, range, replaced: false })
    }

    /// Anonymous pages that were never populated stay writable.
    pub fn protect(&self) -> Result<()> {
        self.set_mode(UFFDIO_WRITEPROTECT_MODE_WP)
    }

    /// Ends the guard over pages whose mapping was replaced, and so is no longer registered.
    pub fn finish(mut self) {
        self.replaced = true;
    }

    fn set_mode(&self, mode: u64) -> Result<()> {
        let protect = uffdio_writeprotect { range: self.range, mode };
        // SAFETY: the opcode takes this struct.
        unsafe { request::<{ UFFDIO_WRITEPROTECT as Opcode }, _>(self.fd, protect) }
    }
}

impl Drop for Guard<'_> {
    // These fail only if the program has unmapped the pages, which lifts the protection too.
    fn drop(&mut self) {
        if !self.replaced {
            let _ = self.set_mode(0);
            // SAFETY: the opcode takes this struct.
            let _ = unsafe { request::<{ UFFDIO_UNREGISTER as Opcode }, _>(self.fd, self.range) };
        }
        // SAFETY: the opcode takes this struct.
        let _ = unsafe { request::<{ UFFDIO_WAKE as Opcode }, _>(self.fd, self.range) };
    }
}

/// # Safety
/// `T` is the argument that `OPCODE` takes.
unsafe fn request<const OPCODE: Opcode, T>(fd: BorrowedFd<'_>, mut argument: T) -> Result<()> {
    // SAFETY: by the caller's promise.
    unsafe { ioctl(fd, Updater::<OPCODE, T>::new(&mut argument)) }
}
