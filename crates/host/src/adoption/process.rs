//! Facts about the whole process that decide whether its pages may move.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;

use rustix::io::{Errno, Result};

use crate::address_space::lines::{Lines, fields, number};

pub struct Status {
    pub threads: u64,
    pub has_pinned_pages: bool,
}

impl Status {
    pub fn read(file: BorrowedFd<'_>) -> Result<Self> {
        let mut lines = Lines::new(file);
        let mut value_of = |key: &[u8]| {
            while let Some(line) = lines.next_line()? {
                if let Some(rest) = line.strip_prefix(key) {
                    return fields(rest).next().and_then(|digits| number(digits, 10)).ok_or(Errno::BADMSG);
                }
            }
            Err(Errno::BADMSG)
        };
        // In the order of the file.
        let has_pinned_pages = value_of(b"VmPin:")? > 0;
        Ok(Self { has_pinned_pages, threads: value_of(b"Threads:")? })
    }
}

/// Whether `malloc` is glibc's, which does not count on `MADV_DONTNEED` to clear memory as others do.
pub fn uses_glibc_malloc() -> bool {
    let glibc = library_of(c"gnu_get_libc_version");
    glibc.is_some() && glibc == library_of(c"malloc")
}

fn library_of(symbol: &CStr) -> Option<usize> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the name ends in a NUL, `dladdr` accepts any address, and it fills `info` when it succeeds.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr());
        (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase.addr())
    }
}

/// Whether valgrind runs the program, and if so whether with its default tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Valgrind {
    Absent,
    Memcheck,
    OtherTool,
}

impl Valgrind {
    pub fn detect() -> Self {
        let preloaded = std::env::var("LD_PRELOAD").unwrap_or_default();
        match ["/vgpreload_core-", "/vgpreload_memcheck-"].map(|library| preloaded.contains(library)) {
            [false, _] => Self::Absent,
            [true, true] => Self::Memcheck,
            [true, false] => Self::OtherTool,
        }
    }
}

pub fn current_thread() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}
