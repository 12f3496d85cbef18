//! libibverbs' private symbols, which vendor libraries such as libmlx5 need in order to load.
//!
//! They have no version, and so satisfy whichever `IBVERBS_PRIVATE_N` a library asks for. `dlvsym` takes only
//! an exact match, so they also have that of the newest rdma-core.

use super::export;
use crate::unsupported;
use crate::verbs::query;

/// Vendor libraries offer their drivers as they load. None of them drives our device.
extern "C" fn decline_driver() {}

/// The name of the call that offers a driver ends in the private version's number.
macro_rules! export_register_driver {
    ($($release:literal)+) => {$(
        export!(@jump concat!("verbs_register_driver_", $release), "", decline_driver);
    )+};
}

export_register_driver!(
    25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59
    60 61 62 63 64 65 66 67 68 69 70 71 72 73 74 75 76 77 78 79 80 81 82 83 84 85 86 87 88 89 90 91 92 93 94
    95 96 97 98 99
);

export!("@IBVERBS_PRIVATE_65": verbs_register_driver_65 => decline_driver);

// The one symbol that is data: a `bool`, false.
#[cfg(feature = "exports")]
std::arch::global_asm!(
    ".pushsection .data.ghostnic_exports, \"aw\"",
    ".globl verbs_allow_disassociate_destroy",
    ".type verbs_allow_disassociate_destroy, %object",
    ".size verbs_allow_disassociate_destroy, 1",
    "verbs_allow_disassociate_destroy: .byte 0",
    ".globl ghostnic.allow_disassociate",
    ".type ghostnic.allow_disassociate, %object",
    ".size ghostnic.allow_disassociate, 1",
    "ghostnic.allow_disassociate: .byte 0",
    ".symver ghostnic.allow_disassociate, verbs_allow_disassociate_destroy@IBVERBS_PRIVATE_65",
    ".popsection",
);

macro_rules! export_private {
    ($($entries:tt)+) => {
        export!($($entries)+);
        export!("@IBVERBS_PRIVATE_65": $($entries)+);
    };
}

export_private!(
    ibv_query_gid_type => query::gid_type,
    __ioctl_final_num_attrs => unsupported::null,
    __verbs_log => unsupported::nothing,
    _verbs_init_and_alloc_context => unsupported::null,
    execute_ioctl => unsupported::errno,
    ibv_cmd_advise_mr => unsupported::errno,
    ibv_cmd_alloc_dm => unsupported::errno,
    ibv_cmd_alloc_dmah => unsupported::errno,
    ibv_cmd_alloc_mw => unsupported::errno,
    ibv_cmd_alloc_pd => unsupported::errno,
    ibv_cmd_attach_mcast => unsupported::errno,
    ibv_cmd_close_xrcd => unsupported::errno,
    ibv_cmd_create_ah => unsupported::errno,
    ibv_cmd_create_comp_cntr => unsupported::errno,
    ibv_cmd_create_counters => unsupported::errno,
    ibv_cmd_create_cq => unsupported::errno,
    ibv_cmd_create_cq_ex => unsupported::errno,
    ibv_cmd_create_cq_ex2 => unsupported::errno,
    ibv_cmd_create_flow => unsupported::errno,
    ibv_cmd_create_flow_action_esp => unsupported::errno,
    ibv_cmd_create_qp => unsupported::errno,
    ibv_cmd_create_qp_ex => unsupported::errno,
    ibv_cmd_create_qp_ex2 => unsupported::errno,
    ibv_cmd_create_rwq_ind_table => unsupported::errno,
    ibv_cmd_create_srq => unsupported::errno,
    ibv_cmd_create_srq_ex => unsupported::errno,
    ibv_cmd_create_wq => unsupported::errno,
    ibv_cmd_dealloc_mw => unsupported::errno,
    ibv_cmd_dealloc_pd => unsupported::errno,
    ibv_cmd_dereg_mr => unsupported::errno,
    ibv_cmd_destroy_ah => unsupported::errno,
    ibv_cmd_destroy_comp_cntr => unsupported::errno,
    ibv_cmd_destroy_counters => unsupported::errno,
    ibv_cmd_destroy_cq => unsupported::errno,
    ibv_cmd_destroy_flow => unsupported::errno,
    ibv_cmd_destroy_flow_action => unsupported::errno,
    ibv_cmd_destroy_qp => unsupported::errno,
    ibv_cmd_destroy_rwq_ind_table => unsupported::errno,
    ibv_cmd_destroy_srq => unsupported::errno,
    ibv_cmd_destroy_wq => unsupported::errno,
    ibv_cmd_detach_mcast => unsupported::errno,
    ibv_cmd_export_dmabuf_fd => unsupported::errno,
    ibv_cmd_free_dm => unsupported::errno,
    ibv_cmd_free_dmah => unsupported::errno,
    ibv_cmd_get_context => unsupported::errno,
    ibv_cmd_inc_comp_cntr => unsupported::errno,
    ibv_cmd_inc_err_comp_cntr => unsupported::errno,
    ibv_cmd_modify_cq => unsupported::errno,
    ibv_cmd_modify_flow_action_esp => unsupported::errno,
    ibv_cmd_modify_qp => unsupported::errno,
    ibv_cmd_modify_qp_ex => unsupported::errno,
    ibv_cmd_modify_srq => unsupported::errno,
    ibv_cmd_modify_wq => unsupported::errno,
    ibv_cmd_open_qp => unsupported::errno,
    ibv_cmd_open_xrcd => unsupported::errno,
    ibv_cmd_poll_cq => unsupported::errno,
    ibv_cmd_post_recv => unsupported::errno,
    ibv_cmd_post_send => unsupported::errno,
    ibv_cmd_post_srq_recv => unsupported::errno,
    ibv_cmd_qp_attach_comp_cntr => unsupported::errno,
    ibv_cmd_query_comp_cntr_caps => unsupported::errno,
    ibv_cmd_query_context => unsupported::errno,
    ibv_cmd_query_device_any => unsupported::errno,
    ibv_cmd_query_mr => unsupported::errno,
    ibv_cmd_query_port => unsupported::errno,
    ibv_cmd_query_port_speed => unsupported::errno,
    ibv_cmd_query_qp => unsupported::errno,
    ibv_cmd_query_srq => unsupported::errno,
    ibv_cmd_read_comp_cntr => unsupported::errno,
    ibv_cmd_read_counters => unsupported::errno,
    ibv_cmd_read_err_comp_cntr => unsupported::errno,
    ibv_cmd_reg_dm_mr => unsupported::errno,
    ibv_cmd_reg_dmabuf_mr => unsupported::errno,
    ibv_cmd_reg_mr => unsupported::errno,
    ibv_cmd_reg_mr_ex => unsupported::errno,
    ibv_cmd_req_notify_cq => unsupported::errno,
    ibv_cmd_rereg_mr => unsupported::errno,
    ibv_cmd_resize_cq => unsupported::errno,
    ibv_cmd_set_comp_cntr => unsupported::errno,
    ibv_cmd_set_err_comp_cntr => unsupported::errno,
    ibv_dmabuf_heap_alloc => unsupported::null,
    ibv_dmabuf_heap_cc_shared_init => unsupported::null,
    ibv_dmabuf_heap_destroy => unsupported::nothing,
    ibv_dmabuf_heap_free => unsupported::nothing,
    ibv_read_ibdev_sysfs_file => unsupported::minus_one,
    ibv_wr_opcode_str => unsupported::null,
    verbs_init_cq => unsupported::nothing,
    verbs_open_device => unsupported::null,
    verbs_set_ops => unsupported::nothing,
    verbs_uninit_context => unsupported::nothing,
);
