//! Lets an acknowledgement that was held back leave before `_exit`, which runs no destructor.

use std::ffi::c_int;

use super::next::next;
use crate::exports::export;

next!(EXIT = _exit: unsafe extern "C" fn(c_int) -> !);

export!(_exit => exit_at_once, _Exit => exit_at_once);

extern "C" fn exit_at_once(status: c_int) -> ! {
    ghostnic_host::exit::say_brief_farewells();
    loop {
        // SAFETY: both take any status, and end the process.
        unsafe {
            match EXIT.known() {
                Some(next) => next(status),
                None => libc::syscall(libc::SYS_exit_group, status),
            }
        };
    }
}
