//! `glob` reads directories by libc's inner calls, which no hook sees, unless it is handed others to use.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::listing;
use super::next::{Next, next};
use super::redirect::Parent;
use crate::exports::export;

/// glibc's `glob_t`, whose last fields the `libc` crate keeps private.
#[repr(C)]
struct Matches {
    count: usize,
    paths: *mut *mut c_char,
    reserved: usize,
    flags: c_int,
    closedir: unsafe extern "C-unwind" fn(*mut libc::DIR) -> c_int,
    readdir: unsafe extern "C-unwind" fn(*mut libc::DIR) -> *mut libc::dirent64,
    opendir: unsafe extern "C-unwind" fn(*const c_char) -> *mut libc::DIR,
    lstat: unsafe extern "C" fn(*const c_char, *mut libc::stat) -> c_int,
    stat: unsafe extern "C" fn(*const c_char, *mut libc::stat) -> c_int,
}

const _: () = assert!(size_of::<Matches>() == size_of::<libc::glob_t>());

type Glob = unsafe extern "C-unwind" fn(*const c_char, c_int, *mut c_void, *mut Matches) -> c_int;

next!(GLOB = glob: Glob);
next!(GLOB64 = glob64: Glob);
export!(glob => glob, glob64 => glob64);

unsafe extern "C-unwind" fn glob(
    pattern: *const c_char,
    flags: c_int,
    on_error: *mut c_void,
    matches: *mut Matches,
) -> c_int {
    // SAFETY: the program's arguments.
    unsafe { search(&GLOB, pattern, flags, on_error, matches) }
}

unsafe extern "C-unwind" fn glob64(
    pattern: *const c_char,
    flags: c_int,
    on_error: *mut c_void,
    matches: *mut Matches,
) -> c_int {
    // SAFETY: the program's arguments.
    unsafe { search(&GLOB64, pattern, flags, on_error, matches) }
}

/// # Safety
/// The arguments must be fit for `glob`.
unsafe fn search(
    next: &Next<Glob>,
    pattern: *const c_char,
    flags: c_int,
    on_error: *mut c_void,
    matches: *mut Matches,
) -> c_int {
    let Some(next) = next.get() else { return libc::GLOB_ABORTED };
    // SAFETY: `pattern` is a C string and `matches` is writable, where they are not null.
    unsafe {
        let has_own_calls = flags & libc::GLOB_ALTDIRFUNC != 0;
        if has_own_calls || pattern.is_null() || matches.is_null() || !may_match_ours(CStr::from_ptr(pattern))
        {
            return next(pattern, flags, on_error, matches);
        }
        (*matches).closedir = listing::closedir;
        (*matches).readdir = listing::readdir64;
        (*matches).opendir = listing::opendir;
        // These two names lead to our own hooks.
        (*matches).lstat = libc::lstat;
        (*matches).stat = libc::stat;
        let result = next(pattern, flags | libc::GLOB_ALTDIRFUNC, on_error, matches);
        (*matches).flags &= !libc::GLOB_ALTDIRFUNC;
        result
    }
}

fn may_match_ours(pattern: &CStr) -> bool {
    Parent::ALL.iter().any(|parent| pattern.to_bytes().starts_with(parent.path().as_bytes()))
}
