//! A lock that one C call takes and a later one releases.

use std::cell::UnsafeCell;

use ghostnic_host::lock::{Guard, Lock};

pub struct Section<T: 'static> {
    /// Declared first, so that a section that was never left is released before its lock goes.
    held: UnsafeCell<Option<Guard<'static, T>>>,
    lock: Lock<T>,
}

impl<T> Section<T> {
    pub fn new(value: T) -> Self {
        Self { held: UnsafeCell::new(None), lock: Lock::new(value) }
    }

    /// Waits until no other thread is inside.
    ///
    /// # Safety
    /// The section does not move until it is left or dropped, and the result is not used after that.
    #[inline(always)]
    pub unsafe fn enter<'a>(&self) -> &'a mut T {
        // SAFETY: the guard lives in `held`, so no longer than the lock, and only the lock's holder touches it.
        unsafe {
            let guard = (*std::ptr::from_ref(&self.lock)).lock();
            (*self.held.get()).insert(guard)
        }
    }

    /// The value, unless nobody has entered.
    ///
    /// # Safety
    /// No other thread is inside, and the result is not used after the next call on the section.
    #[inline(always)]
    pub unsafe fn inside<'a>(&self) -> Option<&'a mut T> {
        // SAFETY: by the caller's promise.
        unsafe { (*self.held.get()).as_deref_mut() }
    }

    /// # Safety
    /// No other thread is inside.
    #[inline(always)]
    pub unsafe fn leave(&self) {
        // SAFETY: by the caller's promise. The guard is out of `held` before it lets the next thread in.
        drop(unsafe { (*self.held.get()).take() });
    }
}
