//! The one door to C: turns an error or a panic into the value by which a call reports failure.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Why a call failed, as C sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = std::result::Result<T, Errno>;

impl Errno {
    /// What a call reports when it panics.
    const PANIC: Self = Self(libc::EIO);

    #[cold]
    pub fn set(self) {
        // SAFETY: libc gives each thread a valid `errno`.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

/// Runs `call`. If it fails or panics, sets `errno` and returns what `failure` makes of it.
#[inline(always)]
pub fn or_else<T>(failure: impl FnOnce(c_int) -> T, call: impl FnOnce() -> Result<T>) -> T {
    let error = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => error,
        Err(_) => Errno::PANIC,
    };
    error.set();
    failure(error.0)
}

/// For calls that fail with a fixed value, such as -1, and `errno`.
#[inline(always)]
pub fn or<T>(failure: T, call: impl FnOnce() -> Result<T>) -> T {
    or_else(|_| failure, call)
}

/// For calls that return an object, or null and `errno`.
#[inline(always)]
pub fn or_null<T>(call: impl FnOnce() -> Result<*mut T>) -> *mut T {
    or(std::ptr::null_mut(), call)
}

/// For calls that return zero, or the error's number.
#[inline(always)]
pub fn or_errno(call: impl FnOnce() -> Result<()>) -> c_int {
    or_else(|errno| errno, || call().map(|()| 0))
}
