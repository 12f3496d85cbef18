//! Lists mappings without allocating: by `PROCMAP_QUERY` from Linux 6.11, else from the text of the maps file.

use std::ops::Range;
use std::os::fd::BorrowedFd;

use linux_raw_sys::general::{PROCFS_IOCTL_MAGIC, procmap_query, procmap_query_flags as Query};
use rustix::fs::{Dev, makedev};
use rustix::io::{Errno, Result};
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use rustix::mm::ProtFlags;

use super::lines::{Lines, fields, number};

const PROCMAP_QUERY: Opcode = opcode::read_write::<procmap_query>(PROCFS_IOCTL_MAGIC, 17);

/// The name of every arena's memfd.
pub const ARENA_NAME: &str = "ghostnic-arena";

/// What lies behind a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    MainStack,
    /// An arena: today's, an earlier one or a parent's.
    Arena,
    Other,
}

impl Backing {
    fn of(name: &[u8], inode: u64) -> Self {
        let first_word = fields(name).next().unwrap_or_default();
        match (first_word, inode) {
            (b"" | b"[heap]", 0) => Self::Anonymous,
            (b"[stack]", 0) => Self::MainStack,
            (word, 0) if word.starts_with(b"[anon:") => Self::Anonymous,
            (word, _) if word.strip_prefix(b"/memfd:") == Some(ARENA_NAME.as_bytes()) => Self::Arena,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: usize,
    pub end: usize,
    pub protection: ProtFlags,
    pub shared: bool,
    pub backing: Backing,
    /// Device and inode.
    pub file: (Dev, u64),
    pub offset: u64,
}

impl Mapping {
    /// The part that lies in `range`.
    pub fn within(&self, range: &Range<usize>) -> Range<usize> {
        self.start.max(range.start)..self.end.min(range.end)
    }

    pub fn offset_of(&self, address: usize) -> u64 {
        self.offset + (address - self.start) as u64
    }
}

/// The mappings that end above an address, in order.
pub struct Mappings<'a> {
    file: BorrowedFd<'a>,
    next: usize,
    queried: Option<Option<Mapping>>,
    text: Option<Lines<'a>>,
}

impl<'a> Mappings<'a> {
    pub fn starting_at(file: BorrowedFd<'a>, address: usize) -> Self {
        let queried = query(file, address).ok();
        Self { file, next: address, queried, text: queried.is_none().then(|| Lines::new(file)) }
    }

    /// Whether reaching the first mapping means reading all those below it.
    pub fn is_slow(&self) -> bool {
        self.text.is_some()
    }

    fn advance(&mut self) -> Result<Option<Mapping>> {
        let Some(text) = &mut self.text else {
            return self.queried.take().map_or_else(|| query(self.file, self.next), Ok);
        };
        while let Some(line) = text.next_line()? {
            let mapping = parse(line).ok_or(Errno::BADMSG)?;
            if mapping.end > self.next {
                return Ok(Some(mapping));
            }
        }
        Ok(None)
    }
}

impl Iterator for Mappings<'_> {
    type Item = Result<Mapping>;

    fn next(&mut self) -> Option<Self::Item> {
        let found = self.advance().transpose()?;
        Some(found.inspect(|mapping| self.next = mapping.end))
    }
}

fn protection(readable: bool, writable: bool, executable: bool) -> ProtFlags {
    let mut protection = ProtFlags::empty();
    protection.set(ProtFlags::READ, readable);
    protection.set(ProtFlags::WRITE, writable);
    protection.set(ProtFlags::EXEC, executable);
    protection
}

fn query(file: BorrowedFd<'_>, address: usize) -> Result<Option<Mapping>> {
    let mut name = [0; 128];
    let answer = match ask(file, address, &mut name) {
        // Only a file has so long a name, and its inode tells as much.
        Err(Errno::NAMETOOLONG) => ask(file, address, &mut []),
        answer => answer,
    };
    let answer = match answer {
        Err(Errno::NOENT) => return Ok(None),
        answer => answer?,
    };
    let has = |flag: Query| answer.vma_flags & flag as u64 != 0;
    Ok(Some(Mapping {
        start: answer.vma_start as usize,
        end: answer.vma_end as usize,
        protection: protection(
            has(Query::PROCMAP_QUERY_VMA_READABLE),
            has(Query::PROCMAP_QUERY_VMA_WRITABLE),
            has(Query::PROCMAP_QUERY_VMA_EXECUTABLE),
        ),
        shared: has(Query::PROCMAP_QUERY_VMA_SHARED),
        backing: Backing::of(&name[..answer.vma_name_size.saturating_sub(1) as usize], answer.inode),
        file: (makedev(answer.dev_major, answer.dev_minor), answer.inode),
        offset: answer.vma_offset,
    }))
}

fn ask(file: BorrowedFd<'_>, address: usize, name: &mut [u8]) -> Result<procmap_query> {
    let mut query = procmap_query {
        size: size_of::<procmap_query>() as u64,
        query_flags: Query::PROCMAP_QUERY_COVERING_OR_NEXT_VMA as u64,
        query_addr: address as u64,
        vma_name_size: name.len() as u32,
        vma_name_addr: if name.is_empty() { 0 } else { name.as_mut_ptr().expose_provenance() as u64 },
        // SAFETY: the struct holds only integers.
        ..unsafe { std::mem::zeroed() }
    };
    // SAFETY: the opcode takes this struct, and writes no more of the name than the size it is given.
    unsafe { ioctl(file, Updater::<PROCMAP_QUERY, _>::new(&mut query)) }?;
    Ok(query)
}

/// Parses a line such as `7f00-7f80 rw-p 00000000 08:01 1234  /a/name`.
fn parse(line: &[u8]) -> Option<Mapping> {
    fn pair(field: &[u8], separator: u8) -> Option<(u64, u64)> {
        let mut halves = field.split(|&byte| byte == separator);
        Some((number(halves.next()?, 16)?, number(halves.next()?, 16)?))
    }
    let mut fields = fields(line);
    let (start, end) = pair(fields.next()?, b'-')?;
    let &[read, write, execute, share] = fields.next()? else { return None };
    let offset = number(fields.next()?, 16)?;
    let (major, minor) = pair(fields.next()?, b':')?;
    let inode = number(fields.next()?, 10)?;
    Some(Mapping {
        start: start as usize,
        end: end as usize,
        protection: protection(read == b'r', write == b'w', execute == b'x'),
        shared: share == b's',
        backing: Backing::of(fields.next().unwrap_or_default(), inode),
        file: (makedev(major as u32, minor as u32), inode),
        offset,
    })
}
