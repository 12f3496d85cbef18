//! A shared word that the kernel marks when its owner dies.
//!
//! A dead peer's pages stay mapped, so a direct copy would succeed until our thread saw the socket close. The
//! kernel marks a robust futex before anyone can reap the process, and reading it costs one load.

use std::sync::atomic::{AtomicU32, Ordering};

const OWNER_DIED: u32 = 0x4000_0000;

crate::shareable! {
    #[repr(align(128))]
    pub struct Pulse {
        word: AtomicU32,
    }
}

/// The kernel's `robust_list_head`, followed by the one entry of its list.
#[repr(C)]
struct RobustList {
    first: *const *const Self,
    futex_offset: isize,
    pending: usize,
    entry: *const Self,
}

impl Pulse {
    #[inline]
    pub fn is_alive(&self) -> bool {
        self.word.load(Ordering::Acquire) & OWNER_DIED == 0
    }

    /// Runs `life`, and marks the pulse when that returns or the thread dies.
    /// It replaces the thread's robust list, so it is only for our own threads.
    pub fn beat_during(&self, life: impl FnOnce()) {
        let mut list =
            RobustList { first: std::ptr::null(), futex_offset: 0, pending: 0, entry: std::ptr::null() };
        list.entry = &raw const list;
        list.first = &raw const list.entry;
        list.futex_offset = self.word.as_ptr().addr().wrapping_sub(list.first.addr()) as isize;
        self.word.store(rustix::thread::gettid().as_raw_pid() as u32, Ordering::Release);
        let _flatline = Flatline(self);
        set_robust_list(&raw const list);
        life();
    }
}

fn set_robust_list(list: *const RobustList) {
    // SAFETY: the kernel only reads the list, with fault handling, and `Flatline` removes it before it is freed.
    // Where the call is missing, peers learn of a death from the socket alone.
    unsafe { libc::syscall(libc::SYS_set_robust_list, list, std::mem::offset_of!(RobustList, entry)) };
}

struct Flatline<'a>(&'a Pulse);

impl Drop for Flatline<'_> {
    fn drop(&mut self) {
        self.0.word.store(OWNER_DIED, Ordering::Release);
        set_robust_list(std::ptr::null());
    }
}
