//! The sparse file that adopted pages live in.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use rustix::fs::{self, Dev, FallocateFlags, MemfdFlags, SealFlags, SeekFrom};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, getpid, getrlimit};

use super::{Refusal, fork, guard, process};
use crate::address_space::maps::{ARENA_NAME, Mapping, Mappings};
use crate::address_space::{lines, populate};
use crate::fork::{Birth, PrivateFd};
use crate::lock::Lock;

const FILE_SIZE: u64 = 1 << 62;

/// Left empty after each extent, so that a mapping grown by `mremap` runs into no other.
pub(super) const SPACING: u64 = 1 << 36;

pub(super) static CURRENT: Lock<Weak<Shared>> = Lock::new(Weak::new());

/// A handle on the process's one arena. Its descriptors close with the last handle and adoption.
#[derive(Clone, Debug)]
pub struct Arena(Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    file: PrivateFd,
    identity: (Dev, u64),
    next_offset: AtomicU64,
    birth: Birth,
    pid: Pid,
    glibc_malloc: bool,
    valgrind: process::Valgrind,
    // Kept open, so that giving back works when the process has run out of descriptors.
    maps: PrivateFd,
    status: PrivateFd,
    /// A process that is not dumpable may not read its own.
    pagemap: Option<PrivateFd>,
    userfaultfd: OnceLock<PrivateFd>,
}

impl Arena {
    /// The arena of this process, made if there is none. An error means that nothing can be adopted.
    pub fn get() -> io::Result<Self> {
        fork::install_handlers();
        let alive =
            |current: &Weak<Shared>| current.upgrade().map(Self).filter(|arena| !arena.is_inherited());
        if let Some(arena) = alive(&CURRENT.lock()) {
            return Ok(arena);
        }
        // Outside the lock, since this takes the dynamic loader's.
        let glibc_malloc = process::uses_glibc_malloc();
        let mut current = CURRENT.lock();
        if let Some(arena) = alive(&current) {
            return Ok(arena);
        }
        let shared = Arc::new(Shared::create(glibc_malloc)?);
        *current = Arc::downgrade(&shared);
        Ok(Self(shared))
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.0.birth.is_inherited() || self.0.pid != getpid()
    }

    pub(super) fn under_glibc_malloc(&self) -> bool {
        self.0.glibc_malloc
    }

    pub(super) fn valgrind(&self) -> process::Valgrind {
        self.0.valgrind
    }

    /// For the holder of the table alone, and one at a time.
    pub(super) fn mappings(&self, from: usize) -> Mappings<'_> {
        Mappings::starting_at(self.0.maps.as_fd(), from)
    }

    pub(super) fn status(&self) -> BorrowedFd<'_> {
        self.0.status.as_fd()
    }

    pub(super) fn pagemap(&self) -> Option<BorrowedFd<'_>> {
        self.0.pagemap.as_ref().map(AsFd::as_fd)
    }

    /// Kept open because closing one visits every mapping. The first call allocates.
    pub(super) fn userfaultfd(&self) -> Result<BorrowedFd<'_>, Errno> {
        if let Some(fd) = self.0.userfaultfd.get() {
            return Ok(fd.as_fd());
        }
        let fd = PrivateFd::open(guard::open);
        let fd = fd.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        Ok(self.0.userfaultfd.get_or_init(|| fd).as_fd())
    }

    pub(super) fn backs(&self, mapping: &Mapping) -> bool {
        mapping.file == self.0.identity
    }

    /// Finds room for an extent. No offset is used twice, so a late peer never writes into another region.
    pub(super) fn reserve(&self, length: usize) -> Result<u64, Refusal> {
        check_file_size_limit()?;
        let after = |offset| Some(offset + length as u64 + SPACING).filter(|&end| end <= FILE_SIZE);
        self.0.next_offset.fetch_update(Ordering::Relaxed, Ordering::Relaxed, after).or(Err(Refusal::Budget))
    }

    /// Visits the parts of a range of the file that are not holes.
    pub(super) fn for_each_written(
        &self,
        offsets: Range<u64>,
        mut visit: impl FnMut(Range<u64>) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let mut next = offsets.start;
        while next < offsets.end {
            let start = match fs::seek(self, SeekFrom::Data(next)) {
                Ok(start) if start < offsets.end => start,
                Ok(_) | Err(Errno::NXIO) => break,
                Err(errno) => return Err(errno),
            };
            next = fs::seek(self, SeekFrom::Hole(start))?.min(offsets.end);
            visit(start..next)?;
        }
        Ok(())
    }

    /// Frees a range of the file. Private copies of its pages are not affected.
    pub(super) fn punch(&self, offsets: Range<u64>) {
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // The only seal that could forbid this can no longer be added.
        let _ = fs::fallocate(self, mode, offsets.start, offsets.end - offsets.start);
    }
}

impl AsFd for Arena {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
    }
}

impl Shared {
    fn create(glibc_malloc: bool) -> io::Result<Self> {
        check_file_size_limit().map_err(|refusal| io::Error::new(io::ErrorKind::FileTooLarge, refusal))?;
        if populate(&(0..0), true).is_err() {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "adopting pages needs Linux 5.14"));
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = PrivateFd::open(|| fs::memfd_create(ARENA_NAME, flags))?;
        fs::ftruncate(&file, FILE_SIZE)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let stat = fs::fstat(&file)?;
        let open = |path: &CStr| PrivateFd::open(|| lines::open(path));
        Ok(Self {
            file,
            identity: (stat.st_dev, stat.st_ino),
            next_offset: AtomicU64::new(0),
            birth: Birth::now(),
            pid: getpid(),
            glibc_malloc,
            valgrind: process::Valgrind::detect(),
            maps: open(c"/proc/self/maps")?,
            status: open(c"/proc/self/status")?,
            pagemap: open(c"/proc/self/pagemap").ok(),
            userfaultfd: OnceLock::new(),
        })
    }
}

/// Growing or writing a file past the limit raises `SIGXFSZ`, which kills.
fn check_file_size_limit() -> Result<(), Refusal> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if limit < FILE_SIZE => Err(Refusal::FileSizeLimit),
        _ => Ok(()),
    }
}
