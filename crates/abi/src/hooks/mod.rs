//! Stands in front of some of libc's calls, when the library is preloaded.
//!
//! Every process under the launcher runs these, perhaps before any constructor, inside an allocator or in a signal
//! handler. So unless a call is about the device, a hook takes no lock, allocates nothing and leaves `errno` alone.
//! The hooks are `C-unwind` because a cancelled thread unwinds through calls such as `open`.

mod exit;
mod glob;
mod listing;
mod memory;
mod next;
mod paths;
mod redirect;

/// Runs `work` and undoes whatever it does to `errno`.
fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let errno = crate::guard::errno();
    let result = work();
    crate::guard::set_errno(errno);
    result
}
