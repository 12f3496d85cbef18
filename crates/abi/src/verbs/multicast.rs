//! Multicast groups, which the device does not offer.

use std::ffi::c_int;

use crate::c::{ibv_gid, ibv_qp};
use crate::unsupported;

pub unsafe extern "C" fn attach(_: *mut ibv_qp, _: *const ibv_gid, _lid: u16) -> c_int {
    unsupported::errno()
}

pub unsafe extern "C" fn detach(_: *mut ibv_qp, _: *const ibv_gid, _lid: u16) -> c_int {
    unsupported::errno()
}
