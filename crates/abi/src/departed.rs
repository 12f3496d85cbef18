//! The channels and contexts that were destroyed last.
//!
//! Programs destroy them without stopping the threads that wait for their events. rdma-core reads only a descriptor
//! from the freed struct, so a thread that is between two waits just then gets an error. We would follow its pointers.

use std::any::TypeId;
use std::collections::VecDeque;
use std::sync::{PoisonError, RwLock};

use ghostnic_host::per_process::PerProcess;

use crate::guard::{Errno, Result};

const REMEMBERED: usize = 64;

/// With its type, as an object of another kind may take the address while a waiter is still to come.
type Address = (usize, TypeId);

/// Oldest first.
static ADDRESSES: PerProcess<RwLock<VecDeque<Address>>> = PerProcess::new();

fn address<H: 'static>(handle: *mut H) -> Address {
    (handle.addr(), TypeId::of::<H>())
}

/// Comes before the object is dropped, and waits for the steps that are using it.
pub fn record<H: 'static>(handle: *mut H) {
    let mut addresses = ADDRESSES.get().write().unwrap_or_else(PoisonError::into_inner);
    if addresses.len() == REMEMBERED {
        addresses.pop_front();
    }
    addresses.push_back(address(handle));
}

/// A new object has this address.
pub fn forget<H: 'static>(handle: *mut H) {
    ADDRESSES.get().write().unwrap_or_else(PoisonError::into_inner).retain(|&each| each != address(handle));
}

/// Runs `step`, during which the object stays. It must not wait for an event, nor make or end such an object.
pub fn unless_gone<H: 'static, T>(handle: *mut H, step: impl FnOnce() -> Result<T>) -> Result<T> {
    let addresses = ADDRESSES.get().read().unwrap_or_else(PoisonError::into_inner);
    if addresses.contains(&address(handle)) {
        return Err(Errno::new(libc::EBADF, "the channel or context has been destroyed"));
    }
    step()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_object_of_the_same_kind_takes_the_place_of_a_departed_one() {
        let old = std::ptr::dangling_mut::<u64>();
        let other = old.cast::<i64>();
        record(old);
        forget(other);
        assert!(unless_gone(other, || Ok(())).is_ok());
        assert!(unless_gone(old, || Ok(())).is_err());
        forget(old);
        assert!(unless_gone(old, || Ok(())).is_ok());
    }
}
