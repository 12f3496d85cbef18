//! The channels and contexts that were destroyed last.
//!
//! Programs destroy them without stopping the threads that wait for their events. rdma-core reads only a descriptor
//! from the freed struct, so a thread that is between two waits just then gets an error. We would follow its pointers.

use std::collections::VecDeque;
use std::sync::{PoisonError, RwLock};

use ghostnic_host::per_process::PerProcess;

use crate::guard::{Errno, Result};

const REMEMBERED: usize = 64;

/// Oldest first.
static ADDRESSES: PerProcess<RwLock<VecDeque<usize>>> = PerProcess::new();

/// Comes before the object is dropped, and waits for the steps that are using it.
pub fn record<H>(handle: *mut H) {
    let mut addresses = ADDRESSES.get().write().unwrap_or_else(PoisonError::into_inner);
    if addresses.len() == REMEMBERED {
        addresses.pop_front();
    }
    addresses.push_back(handle.addr());
}

/// A new object has this address.
pub fn forget<H>(handle: *mut H) {
    ADDRESSES.get().write().unwrap_or_else(PoisonError::into_inner).retain(|&each| each != handle.addr());
}

/// Runs a short `step`, during which the object stays. It must not create or destroy one that is waited on.
pub fn unless_gone<H, T>(handle: *mut H, step: impl FnOnce() -> Result<T>) -> Result<T> {
    let addresses = ADDRESSES.get().read().unwrap_or_else(PoisonError::into_inner);
    if addresses.contains(&handle.addr()) {
        return Err(Errno::new(libc::EBADF, "the channel or context has been destroyed"));
    }
    step()
}
