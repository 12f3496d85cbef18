//! Shared receive queues, which the device does not offer.

use std::ffi::{c_int, c_void};

use crate::c::{ibv_pd, ibv_srq_init_attr};
use crate::unsupported;

pub unsafe extern "C" fn create(_: *mut ibv_pd, _: *mut ibv_srq_init_attr) -> *mut c_void {
    unsupported::null()
}

pub unsafe extern "C" fn destroy(_: *mut c_void) -> c_int {
    unsupported::errno()
}
