//! The fabric: a private directory in which one user's processes meet, with no daemon.
//!
//! | File | Holds |
//! |---|---|
//! | `fabric` | the layout version, the GUIDs, the adapters and their ports, and the owner of each block of queue pair numbers |
//! | `counters-LID` | an adapter's traffic counters |
//! | `ports-INDEX` | who is bound to each IP port, on the adapters with that index in their nodes |
//! | `site-ID`, `ports-of-site-ID` | who shares an interface's UDP port; who is bound to each IP port there |
//! | `will-ID` | the packets to be sent for a member when it dies |
//! | `member-ID` | a member's listening socket |
//! | `desk-ID` | the socket at which a member tells onlookers what it is doing |
//! | `list-NAME` | what programs have registered with the subnet's management |
//! | `groups`, `xrc-targets` | the members of multicast groups; the records of XRC targets |
//!
//! Whatever a member holds, it holds by an open-file lock on `fabric`, so the kernel frees it at any death.

mod adapters;
mod claims;
mod desk;
mod groups;
mod holds;
mod lists;
mod member;
mod ports;
pub mod shared_port;
mod traffic;

use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{FallocateFlags, Mode, OFlags, fallocate, fstat, open, openat};

pub use self::adapters::{AdapterEntry, Cable, End, LONGEST_NODE_NAME, MOST_ADAPTERS, PortRecord};
pub use self::desk::{Desk, Question};
pub use self::groups::Groups;
pub use self::holds::{LazyTable, Opening, Thing};
pub use self::lists::List;
pub use self::member::{Member, MemberId, Numbered};
pub use self::ports::{Binding, Lease, PortSpace, Ports};
pub use self::traffic::{Flow, Role, Traffic};
use crate::counters::BLOCK_SIZE;
use crate::fork::PrivateFd;
use crate::mapping::{Shared, check_file_size_limit};

/// Changes with the layout of anything that members share.
pub const LAYOUT_VERSION: u64 = 2;

/// How many of a member's threads can send and receive side by side. Each queue pair is in one *lane*.
pub const LANES: usize = 8;

const BLOCKS: usize = (1 << 24) / BLOCK_SIZE;
/// The queue pair numbers of XRC targets, which no one member owns.
pub const TARGET_NUMBERS: std::ops::Range<u32> = 0xff_8000..0xff_c000;
const TABLE_FILE: &str = "fabric";

crate::shareable! {
    struct Table {
        version: AtomicU64,
        guid_base: AtomicU64,
        next_block: AtomicU64,
        /// Each an [`Owner`]. A dead member's entries stay until another takes the block.
        blocks: [AtomicU64; BLOCKS],
        announcements: AtomicU64,
        /// Grows before and after each change of a [`Role`].
        role_changes: AtomicU64,
        adapters: [adapters::Slot; MOST_ADAPTERS as usize],
        /// See [`Curiosity`].
        curious: AtomicU64,
    }
}

/// Whether any member of a fabric has ever wanted its peers' reasons for their refusals.
pub struct Curiosity(Arc<Shared<Table>>);

impl Curiosity {
    pub fn of(fabric: &Fabric) -> Self {
        Self(fabric.table.clone())
    }

    pub fn arouse(&self) {
        self.0.curious.store(1, Ordering::Release);
    }

    pub fn is_aroused(&self) -> bool {
        self.0.curious.load(Ordering::Acquire) != 0
    }
}

/// Why a directory cannot serve as a fabric.
#[derive(Debug, thiserror::Error)]
pub enum FabricError {
    #[error(
        "cannot use {path:?} as a fabric: {source}; choose another directory with --fabric or GHOSTNIC_FABRIC"
    )]
    Unusable { path: PathBuf, source: io::Error },
    #[error(
        "the fabric {path:?} belongs to user {owner}; choose one of your own with --fabric or GHOSTNIC_FABRIC"
    )]
    NotOurs { path: PathBuf, owner: u32 },
    #[error("the fabric {path:?} has mode {mode:o}, which lets other users in; run chmod 700 on it")]
    NotPrivate { path: PathBuf, mode: u32 },
    #[error(
        "the fabric {path:?} has layout version {found}, but this ghostnic needs {LAYOUT_VERSION}; \
         use one version for all programs, and remove the directory once they have ended"
    )]
    OtherVersion { path: PathBuf, found: u64 },
    #[error(
        "the fabric {path:?} has {MOST_ADAPTERS} adapters already, which is all that its switch holds; \
         use one of its nodes, or another fabric"
    )]
    Full { path: PathBuf },
}

impl FabricError {
    pub fn errno(&self) -> i32 {
        match self {
            Self::Unusable { source, .. } => source.raw_os_error().unwrap_or(libc::EINVAL),
            Self::NotOurs { .. } | Self::NotPrivate { .. } => libc::EACCES,
            Self::OtherVersion { .. } => libc::EPROTO,
            Self::Full { .. } => libc::ENOSPC,
        }
    }
}

/// Who has a queue pair number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub member: MemberId,
    pub lid: u16,
    /// The queue pair's place among the member's, for dense tables.
    pub index: usize,
    /// Below [`LANES`].
    pub lane: usize,
}

/// An open fabric.
pub struct Fabric {
    pub path: PathBuf,
    directory: PrivateFd,
    table: Arc<Shared<Table>>,
}

/// Stores `value` unless another process came first, and returns what counts.
fn settle(word: &AtomicU64, value: u64) -> u64 {
    word.compare_exchange(0, value, Ordering::AcqRel, Ordering::Acquire).map_or_else(|first| first, |_| value)
}

/// Gives a file real storage, so that a full file system is an error now and no `SIGBUS` later.
fn reserve(file: &PrivateFd, offset: u64, length: u64) -> io::Result<()> {
    check_file_size_limit(offset + length)?;
    Ok(rustix::io::retry_on_intr(|| fallocate(file, FallocateFlags::empty(), offset, length))?)
}

fn open_file(directory: &PrivateFd, name: &str) -> io::Result<PrivateFd> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    PrivateFd::open(|| openat(directory, name, flags, Mode::RUSR | Mode::WUSR))
}

impl Fabric {
    /// The host's first adapter, which every fabric has.
    pub const FIRST_LID: u16 = 1;

    /// Opens the fabric in `path`, making it if need be.
    pub fn open(path: &Path) -> Result<Self, FabricError> {
        let unusable = |source| FabricError::Unusable { path: path.into(), source };
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| {
            unusable(if error.kind() == io::ErrorKind::AlreadyExists {
                rustix::io::Errno::NOTDIR.into()
            } else {
                error
            })
        })?;
        let us = rustix::process::geteuid().as_raw();
        // In a shared directory, another user could have planted a link to some directory of ours.
        let owner = path.symlink_metadata().map_err(unusable)?.uid();
        if owner != us && !(owner == 0 && path.is_symlink()) {
            return Err(FabricError::NotOurs { path: path.into(), owner });
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = PrivateFd::open(|| open(path, flags, Mode::empty())).map_err(unusable)?;
        let status = fstat(&directory).map_err(|errno| unusable(errno.into()))?;
        if status.st_uid != us {
            return Err(FabricError::NotOurs { path: path.into(), owner: status.st_uid });
        }
        if status.st_mode & 0o077 != 0 {
            return Err(FabricError::NotPrivate { path: path.into(), mode: status.st_mode & 0o777 });
        }

        let file = open_file(&directory, TABLE_FILE).map_err(unusable)?;
        reserve(&file, 0, size_of::<Table>() as u64).map_err(unusable)?;
        let table = Shared::<Table>::in_file(&file, 0).map_err(unusable)?;
        match settle(&table.version, LAYOUT_VERSION) {
            LAYOUT_VERSION => {}
            found => return Err(FabricError::OtherVersion { path: path.into(), found }),
        }
        // The top byte marks a locally administered EUI-64; the low 16 bits are left for the LID.
        settle(&table.guid_base, 0x02 << 56 | crate::random() >> 24 << 16);
        Ok(Self { path: path.into(), directory, table: Arc::new(table) })
    }

    #[inline]
    pub fn guid(&self, lid: u16) -> u64 {
        self.table.guid_base.load(Ordering::Relaxed) | u64::from(lid)
    }

    /// The member that last took this queue pair number's block. It may have died since.
    #[inline]
    pub fn owner(&self, queue_pair: u32) -> Option<Owner> {
        let entry = self.table.blocks.get(queue_pair as usize / BLOCK_SIZE)?.load(Ordering::Acquire);
        let index = usize::from(entry as u8) * BLOCK_SIZE + queue_pair as usize % BLOCK_SIZE;
        let (lid, lane) = (u16::from((entry >> 8) as u8), (entry >> 16) as usize % LANES);
        (entry != 0).then_some(Owner { member: MemberId(entry >> 24), lid, index, lane })
    }

    fn set_owner(&self, block: usize, member: MemberId, lid: u16, lane: usize, ordinal: u8) {
        const { assert!(MOST_ADAPTERS < 256) };
        let entry = member.0 << 24 | (lane as u64) << 16 | u64::from(lid) << 8 | u64::from(ordinal);
        self.table.blocks[block].store(entry, Ordering::Release);
    }
}
