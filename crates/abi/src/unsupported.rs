//! Calls that the device does not offer, one function for each way in which a call reports failure.
//!
//! In the C calling convention the caller removes the arguments, so a function that ignores them fits any signature.

use std::ffi::{c_int, c_void};

use crate::cast;
use crate::guard::{self, Errno};

pub extern "C" fn null() -> *mut c_void {
    guard::or_null(|| Err(Errno::UNSUPPORTED))
}

/// For a call that also gives the length of its list. Some callers, such as libfabric, look only at that.
pub unsafe extern "C" fn no_list(length: *mut c_int) -> *mut c_void {
    // SAFETY: the caller passes room for the length, or null.
    let _ = unsafe { cast::output(length, 0) };
    null()
}

pub extern "C" fn errno() -> c_int {
    guard::or_errno(|| Err(Errno::UNSUPPORTED))
}

/// As wide as a register, so that it reads as -1 whether the caller expects an `int` or an `ssize_t`.
pub extern "C" fn minus_one() -> isize {
    guard::or(-1, || Err(Errno::UNSUPPORTED))
}

pub extern "C" fn minus_errno() -> c_int {
    guard::or_else(|errno| -errno, || Err(Errno::UNSUPPORTED))
}

pub extern "C" fn nothing() {
    Errno::UNSUPPORTED.set();
}
