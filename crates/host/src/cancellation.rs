//! Keeps `pthread_cancel` out of our code.
//!
//! libc acts on a cancellation inside calls such as `open` and `close`, by unwinding, which aborts the process
//! when it meets our panic guard. The data path makes only raw system calls; the rest runs under this.

use std::ffi::c_int;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

/// While it lives, a cancellation of the calling thread stays pending.
pub struct Postponed(c_int);

impl Postponed {
    pub fn begin() -> Self {
        let mut before = 0;
        // SAFETY: `before` is writable, and the state is valid.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut before) };
        Self(before)
    }
}

impl Drop for Postponed {
    fn drop(&mut self) {
        // SAFETY: libc gave this state, and the other pointer is writable.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}
