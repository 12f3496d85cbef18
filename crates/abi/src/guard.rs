//! The one door to C: turns an error or a panic into the value by which a call reports failure.

use std::ffi::c_int;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use ghostnic_diagnose::explain::failed_call;
use ghostnic_host::cancellation::Postponed;
use ghostnic_host::per_process::PerProcess;

/// Why a call failed: the number that C sees, and the reason that `--explain` gives.
#[derive(Debug)]
pub struct Errno {
    number: c_int,
    reason: Option<Box<str>>,
}

pub type Result<T> = std::result::Result<T, Errno>;

/// Whether failures are to be explained. Nothing asks until there is one.
pub fn explains() -> bool {
    static EXPLAINS: PerProcess<OnceLock<bool>> = PerProcess::new();
    *EXPLAINS.get().get_or_init(ghostnic_engine::explains)
}

impl Errno {
    #[cold]
    #[inline(never)]
    pub fn new(number: c_int, reason: impl Display) -> Self {
        Self { number, reason: explains().then(|| reason.to_string().into()) }
    }

    #[cold]
    pub fn invalid(reason: impl Display) -> Self {
        Self::new(libc::EINVAL, reason)
    }

    #[cold]
    pub fn unsupported(reason: impl Display) -> Self {
        Self::new(libc::EOPNOTSUPP, reason)
    }

    /// The failure of an earlier or inner call, which gave its own reason.
    pub fn passed_on(number: c_int) -> Self {
        Self { number, reason: None }
    }

    /// Makes this the outcome of the call with this name, and returns its number.
    #[cold]
    #[inline(never)]
    fn deliver(self, call: &str) -> c_int {
        if let Some(reason) = self.reason {
            // The call has failed anyway, and a panic must not leave the library.
            let _ = catch_unwind(|| failed_call(call, self.number, reason));
        }
        set_errno(self.number);
        self.number
    }
}

pub fn errno() -> c_int {
    std::io::Error::last_os_error().raw_os_error().unwrap_or_default()
}

pub fn set_errno(number: c_int) {
    // SAFETY: libc gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() = number };
}

impl From<ghostnic_verbs::Error> for Errno {
    #[cold]
    fn from(error: ghostnic_verbs::Error) -> Self {
        Self::new(error.errno(), error)
    }
}

impl From<ghostnic_engine::Error> for Errno {
    fn from(error: ghostnic_engine::Error) -> Self {
        Self::new(error.errno(), error)
    }
}

impl From<std::io::Error> for Errno {
    fn from(error: std::io::Error) -> Self {
        Self::new(error.raw_os_error().unwrap_or(libc::EIO), error)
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

/// Runs `call`, which C knows by `name`. If it fails or panics, sets `errno` and returns what `failure` makes of it.
#[inline(always)]
pub fn or_else<T>(name: &str, failure: impl Fn(c_int) -> T, call: impl FnOnce() -> Result<T>) -> T {
    // An error ends inside, since carrying a `Result` out of `catch_unwind` stalls the processor.
    catch_unwind(AssertUnwindSafe(|| call().unwrap_or_else(|error| failure(error.deliver(name)))))
        .unwrap_or_else(|_| failure(Errno::new(libc::EIO, "a bug in ghostnic made it panic").deliver(name)))
}

/// For calls that fail with a fixed value, such as -1, and `errno`.
#[inline(always)]
pub fn or<T: Clone>(name: &str, failure: T, call: impl FnOnce() -> Result<T>) -> T {
    or_else(name, |_| failure.clone(), call)
}

/// For calls that return an object, or null and `errno`.
#[inline(always)]
pub fn or_null<T>(name: &str, call: impl FnOnce() -> Result<*mut T>) -> *mut T {
    let _cancellation = Postponed::begin();
    or(name, std::ptr::null_mut(), call)
}

/// For calls that return zero, or the error's number.
#[inline(always)]
pub fn or_errno(name: &str, call: impl FnOnce() -> Result<()>) -> c_int {
    or_else(name, |errno| errno, || call().map(|()| 0))
}

/// For calls that return zero, or -1 and `errno`.
#[inline(always)]
pub fn or_minus_one(name: &str, call: impl FnOnce() -> Result<()>) -> c_int {
    let _cancellation = Postponed::begin();
    or(name, -1, || call().map(|()| 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_fails_in_the_manner_of_the_call() {
        assert_eq!(or_errno("a_call", || panic!("a bug")), libc::EIO);
        set_errno(0);
        assert_eq!((or_minus_one("a_call", || panic!("a bug")), errno()), (-1, libc::EIO));
        set_errno(0);
        assert_eq!((or_null::<u8>("a_call", || panic!("a bug")), errno()), (std::ptr::null_mut(), libc::EIO));
    }
}
