//! The one door to C: turns an error or a panic into the value by which a call reports failure.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ghostnic_host::cancellation::Postponed;

/// Why a call failed, as C sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = std::result::Result<T, Errno>;

impl Errno {
    /// What a call reports when it panics.
    const PANIC: Self = Self(libc::EIO);
    pub const INVALID: Self = Self(libc::EINVAL);
    pub const UNSUPPORTED: Self = Self(libc::EOPNOTSUPP);

    #[cold]
    pub fn set(self) {
        // SAFETY: libc gives each thread a valid `errno`.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

impl From<ghostnic_verbs::Error> for Errno {
    #[cold]
    fn from(error: ghostnic_verbs::Error) -> Self {
        Self(error.errno())
    }
}

impl From<ghostnic_engine::Error> for Errno {
    fn from(error: ghostnic_engine::Error) -> Self {
        Self(error.errno())
    }
}

impl From<std::io::Error> for Errno {
    fn from(error: std::io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

/// Runs as the library loads. The hook is that of our own copy of `std`, so a Rust program keeps its own.
#[cfg(feature = "exports")]
#[used]
#[unsafe(link_section = ".init_array")]
static SILENCE_PANICS: extern "C" fn() = {
    extern "C" fn silence_panics() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    silence_panics
};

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
    let _cancellation = Postponed::begin();
    or(std::ptr::null_mut(), call)
}

/// For calls that return zero, or the error's number.
#[inline(always)]
pub fn or_errno(call: impl FnOnce() -> Result<()>) -> c_int {
    or_else(|errno| errno, || call().map(|()| 0))
}

/// For calls that return zero, or -1 and `errno`.
#[inline(always)]
pub fn or_minus_one(call: impl FnOnce() -> Result<()>) -> c_int {
    let _cancellation = Postponed::begin();
    or(-1, || call().map(|()| 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn errno() -> Option<c_int> {
        std::io::Error::last_os_error().raw_os_error()
    }

    #[test]
    fn a_panic_fails_in_the_manner_of_the_call() {
        assert_eq!(or_errno(|| panic!("a bug")), libc::EIO);
        Errno(0).set();
        assert_eq!((or_minus_one(|| panic!("a bug")), errno()), (-1, Some(libc::EIO)));
        Errno(0).set();
        assert_eq!((or_null::<u8>(|| panic!("a bug")), errno()), (std::ptr::null_mut(), Some(libc::EIO)));
    }
}
