//! The lock of the data path.

use std::time::Duration;

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// Holds a [`Lock`] until it is dropped.
pub type Guard<'a, T> = SpinMutexGuard<'a, T>;

/// A mutex that is released by a plain store.
///
/// A futex mutex releases with a locked instruction, which waits for the message just written to reach the
/// peer's core. The price is that nobody wakes a waiter, so waiters nap instead.
#[derive(Default)]
pub struct Lock<T: ?Sized>(SpinMutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }
}

impl<T: ?Sized> Lock<T> {
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.try_lock()
    }

    #[cold]
    fn lock_contended(&self) -> Guard<'_, T> {
        let mut backoff = Backoff::default();
        loop {
            if !self.0.is_locked()
                && let Some(guard) = self.try_lock()
            {
                return guard;
            }
            backoff.wait();
        }
    }

    /// # Safety
    /// The caller holds the lock and has forgotten its guard.
    pub(crate) unsafe fn force_unlock(&self) {
        // SAFETY: by the caller's promise, no guard exists.
        unsafe { self.0.force_unlock() }
    }
}

/// Waits for another thread: first by spinning, then by napping, since it may need this very core.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    const SPINS: u32 = 64;
    const NAP: Duration = Duration::from_micros(10);

    pub fn wait(&mut self) {
        if self.0 < Self::SPINS {
            self.0 += 1;
            std::hint::spin_loop();
        } else {
            std::thread::sleep(Self::NAP);
        }
    }
}
