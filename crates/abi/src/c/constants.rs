//! The constants that the verbs' own types do not carry.

use std::ffi::c_int;

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        pub(super) const VALUES: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}

constants! {
    IBV_NODE_CA: c_int = 1;
    IBV_TRANSPORT_IB: c_int = 0;
    IBV_ATOMIC_HCA: u32 = 1;
    IBV_DEVICE_CURR_QP_STATE_MOD: u32 = 1 << 7;
    IBV_DEVICE_SYS_IMAGE_GUID: u32 = 1 << 11;
    IBV_DEVICE_RC_RNR_NAK_GEN: u32 = 1 << 12;
    IBV_PORT_ACTIVE: u32 = 4;
    IBV_PORT_SYS_IMAGE_GUID_SUP: u32 = 1 << 11;
    IBV_PORT_EXTENDED_SPEEDS_SUP: u32 = 1 << 14;
    IBV_GID_TYPE_IB: u32 = 0;
    IBV_FORK_UNNEEDED: c_int = 2;
    IBV_QPT_RAW_PACKET: u32 = 8;
    IBV_QPT_XRC_SEND: u32 = 9;
    IBV_QPT_XRC_RECV: u32 = 10;
    IBV_QPT_DRIVER: u32 = 0xff;
    IBV_WR_LOCAL_INV: u32 = 7;
    IBV_WR_ATOMIC_WRITE: u32 = 15;
}
