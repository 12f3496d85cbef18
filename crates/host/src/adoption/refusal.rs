use rustix::io::Errno;

/// Why memory stays where it is. A refusal costs only speed: the slower tiers reach any memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the region holds no whole page, not counting its first and last if other threads are alive")]
    NoWholePage,
    #[error("the region is larger than {} MiB", super::budget::MAX_LENGTH >> 20)]
    TooLarge,
    #[error("the region is on a stack, or in what looks like one")]
    Stack,
    #[error("the region is in a shared mapping")]
    Shared,
    #[error("the region is in a mapping of a file, a device or huge pages")]
    File,
    #[error("part of the region is unmapped, or is not plain readable and writable memory")]
    Protection,
    #[error("the region holds the library's own state")]
    OwnState,
    #[error("only part of the region is locked in memory")]
    PartlyLocked,
    #[error("other threads are alive, and userfaultfd cannot hold back their writes: {0}")]
    Unguarded(Errno),
    #[error("valgrind would not follow the move")]
    Valgrind,
    #[error("a progress thread did not pause in time")]
    Busy,
    #[error("the kernel has pinned some of the process's pages")]
    Pinned,
    #[error("the allocator is not glibc's and the region cannot be locked; raise RLIMIT_MEMLOCK")]
    Allocator,
    #[error("the process has used up its budget of adoptions and mappings")]
    Budget,
    #[error("the region overlaps too many others")]
    Scattered,
    #[error("the size of files is limited; raise RLIMIT_FSIZE")]
    FileSizeLimit,
    #[error("the arena belongs to the parent process")]
    Inherited,
    #[error("a system call failed: {0}")]
    System(#[from] Errno),
}
