//! Calls that the device does not offer, one function for each way in which a call reports failure.
//!
//! In the C calling convention the caller removes the arguments, so a function that ignores them fits any signature.
//! Each symbol puts its own name in place of the second argument.

use std::ffi::{c_char, c_int, c_void};

use crate::cast;
use crate::guard::{self, Errno};

/// The name of an exported symbol.
#[repr(transparent)]
pub struct Name(*const c_char);

impl Name {
    fn refuse<T>(self, failure: impl Fn(c_int) -> T) -> T {
        // SAFETY: only `export!` makes a name, from a constant string.
        let name = unsafe { cast::string(self.0) }.unwrap_or_default().to_string_lossy();
        guard::or_else(&name, failure, || Err(Errno::unsupported("the device does not offer this call")))
    }
}

pub extern "C" fn null(_: usize, name: Name) -> *mut c_void {
    name.refuse(|_| std::ptr::null_mut())
}

/// For a call that also gives the length of its list. Some callers, such as libfabric, look only at that.
pub unsafe extern "C" fn no_list(length: *mut c_int, name: Name) -> *mut c_void {
    // SAFETY: the caller passes room for the length, or null.
    let _ = unsafe { cast::output(length, 0) };
    null(0, name)
}

pub extern "C" fn errno(_: usize, name: Name) -> c_int {
    name.refuse(|errno| errno)
}

/// As wide as a register, so that it reads as -1 whether the caller expects an `int` or an `ssize_t`.
pub extern "C" fn minus_one(_: usize, name: Name) -> isize {
    name.refuse(|_| -1)
}

pub extern "C" fn minus_errno(_: usize, name: Name) -> c_int {
    name.refuse(|errno| -errno)
}

pub extern "C" fn nothing(_: usize, name: Name) {
    name.refuse(drop);
}
