//! Waiting for an event in a way that `pthread_cancel` can end, which is how many programs stop an event thread.
//!
//! Cancellation unwinds the thread from inside libc's `read`. It must meet no `catch_unwind` and no destructor on
//! its way out, so the wait happens between two guarded steps, and its callers are `extern "C-unwind"`.

use std::ffi::{c_int, c_uint, c_void};
use std::io;
use std::os::fd::RawFd;

use crate::guard::{self, Result};

unsafe extern "C-unwind" {
    fn read(fd: c_int, buffer: *mut c_void, size: usize) -> isize;
    fn sleep(seconds: c_uint) -> c_uint;
}

/// Ends a wait that has failed, and set `errno`.
///
/// Had the thread come a moment before its channel was destroyed, it would wait for ever. So it first gives the
/// program time to exit or to cancel it: rping and its like take any error for a failure of the whole run.
pub fn failure() -> c_int {
    if io::Error::last_os_error().raw_os_error() == Some(libc::EBADF) {
        // SAFETY: it takes no pointer. It changes `errno` only if a signal interrupts it.
        unsafe { sleep(1) };
    }
    -1
}

/// Reads the descriptor that `prepare` gives until `deliver` finds an event. Returns zero, or -1 and `errno`.
pub fn for_event(
    call: &str,
    prepare: impl Fn() -> Result<RawFd> + Copy,
    deliver: impl Fn() -> Result<bool> + Copy,
) -> c_int {
    loop {
        let Some(fd) = guard::or(call, None, || prepare().map(Some)) else { return failure() };
        let mut count = 0u64;
        // SAFETY: the buffer has the size that is given.
        if unsafe { read(fd, (&raw mut count).cast(), size_of::<u64>()) } < 0 {
            return failure();
        }
        match guard::or(call, None, || deliver().map(Some)) {
            Some(true) => return 0,
            Some(false) => {}
            None => return failure(),
        }
    }
}
