//! Calls that the device does not offer, one function for each way in which a call reports failure.
//!
//! They ignore their arguments, which the caller removes in the C calling convention, so each fits any signature.

use std::ffi::{c_int, c_void};

use crate::guard::{self, Errno};

const UNSUPPORTED: Errno = Errno(libc::EOPNOTSUPP);

pub extern "C" fn null() -> *mut c_void {
    guard::or_null(|| Err(UNSUPPORTED))
}

pub extern "C" fn errno() -> c_int {
    guard::or_errno(|| Err(UNSUPPORTED))
}

/// As wide as a register, so that it reads as -1 whether the caller expects an `int` or an `ssize_t`.
pub extern "C" fn minus_one() -> isize {
    guard::or(-1, || Err(UNSUPPORTED))
}
