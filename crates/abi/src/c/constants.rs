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
    IBV_QP_INIT_ATTR_PD: u32 = 1;
    IBV_QP_INIT_ATTR_XRCD: u32 = 2;
    IBV_SRQ_INIT_ATTR_TYPE: u32 = 1;
    IBV_SRQ_INIT_ATTR_PD: u32 = 2;
    IBV_SRQ_INIT_ATTR_XRCD: u32 = 4;
    IBV_SRQ_INIT_ATTR_CQ: u32 = 8;
    IBV_SRQT_BASIC: u32 = 0;
    IBV_SRQT_XRC: u32 = 1;
    IBV_XRCD_INIT_ATTR_FD: u32 = 1;
    IBV_XRCD_INIT_ATTR_OFLAGS: u32 = 2;
    IBV_PATH_FLAG_GMP: u32 = 1;
    IBV_PATH_FLAG_PRIMARY: u32 = 2;
    IBV_PATH_FLAG_BIDIRECTIONAL: u32 = 0x28;
    RDMA_PS_IPOIB: u32 = 0x0002;
    RDMA_PS_TCP: u32 = 0x0106;
    RDMA_PS_UDP: u32 = 0x0111;
    RDMA_OPTION_ID: u32 = 0;
    RDMA_OPTION_IB: u32 = 1;
    RDMA_OPTION_ID_TOS: u32 = 0;
    RDMA_OPTION_ID_REUSEADDR: u32 = 1;
    RDMA_OPTION_ID_AFONLY: u32 = 2;
    RDMA_OPTION_ID_ACK_TIMEOUT: u32 = 3;
    RDMA_OPTION_IB_PATH: u32 = 1;
    RDMA_CM_JOIN_MC_ATTR_ADDRESS: u32 = 1;
    RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS: u32 = 2;
    RDMA_MC_JOIN_FLAG_FULLMEMBER: u32 = 0;
    RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER: u32 = 1;
    RAI_PASSIVE: c_int = 1;
    RAI_NUMERICHOST: c_int = 2;
}
