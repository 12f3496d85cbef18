//! libibverbs' public symbols.

use super::export;
use crate::verbs::{address, channel, context, cq, device, events, memory, multicast, qp, qp_ex, query, srq};
use crate::{files, marshal, names, rates, unsupported};

export!("@@IBVERBS_1.0":
    ibv_create_comp_channel => channel::create,
    ibv_destroy_comp_channel => channel::destroy,
    ibv_get_sysfs_path => files::sysfs_path,
    ibv_read_sysfs_file => files::read,
    ibv_rate_to_mult => rates::to_multiple,
    mult_to_ibv_rate => rates::from_multiple,
    ibv_copy_path_rec_from_kern => marshal::record_from_kernel,
    ibv_copy_path_rec_to_kern => marshal::record_to_kernel,
    ibv_copy_qp_attr_from_kern => marshal::attributes_from_kernel,
);
export!("@@IBVERBS_1.1":
    ibv_create_ah => address::create,
    ibv_create_ah_from_wc => address::create_for_reply,
    ibv_destroy_ah => address::destroy,
    ibv_init_ah_from_wc => address::init_for_reply,
    ibv_ack_cq_events => channel::acknowledge,
    ibv_get_cq_event => channel::get_event,
    ibv_close_device => context::close,
    ibv_open_device => context::open,
    ibv_create_cq => cq::create,
    ibv_destroy_cq => cq::destroy,
    ibv_free_device_list => device::free_list,
    ibv_get_device_guid => device::guid,
    ibv_get_device_list => device::list,
    ibv_get_device_name => device::name,
    ibv_ack_async_event => events::acknowledge,
    ibv_get_async_event => events::get,
    ibv_alloc_pd => memory::alloc_domain,
    ibv_dealloc_pd => memory::dealloc_domain,
    ibv_dereg_mr => memory::deregister,
    ibv_dofork_range => memory::prepare_for_fork,
    ibv_dontfork_range => memory::prepare_for_fork,
    ibv_fork_init => memory::prepare_for_fork,
    ibv_reg_mr => memory::register,
    ibv_event_type_str => names::event_type,
    ibv_node_type_str => names::node_type,
    ibv_port_state_str => names::port_state,
    ibv_wc_status_str => names::completion_status,
    ibv_create_qp => qp::create,
    ibv_destroy_qp => qp::destroy,
    ibv_modify_qp => qp::modify,
    ibv_query_qp => qp::query,
    ibv_query_device => query::device,
    ibv_query_gid => query::gid,
    ibv_query_pkey => query::pkey,
    ibv_query_port => query::port_as_of_old,
    ibv_rate_to_mbps => rates::to_mbps,
    mbps_to_ibv_rate => rates::from_mbps,
    ibv_attach_mcast => multicast::attach,
    ibv_copy_ah_attr_from_kern => marshal::path_from_kernel,
    ibv_create_srq => srq::create,
    ibv_destroy_srq => srq::destroy,
    ibv_detach_mcast => multicast::detach,
    ibv_modify_srq => srq::modify,
    ibv_query_srq => srq::query,
    ibv_rereg_mr => memory::reregister,
    ibv_resize_cq => cq::resize,
    ibv_resolve_eth_l2_from_gid => unsupported::minus_errno,
);
export!("@@IBVERBS_1.5": ibv_get_pkey_index => query::pkey_index);
export!("@@IBVERBS_1.6": ibv_qp_to_qp_ex => qp_ex::from_basic);
export!("@@IBVERBS_1.7": ibv_reg_mr_iova => memory::register_at);
export!("@@IBVERBS_1.8": ibv_reg_mr_iova2 => memory::register_at);
export!("@@IBVERBS_1.9": ibv_get_device_index => device::kernel_index);
export!("@@IBVERBS_1.10":
    ibv_import_device => unsupported::null,
    ibv_import_mr => unsupported::null,
    ibv_import_pd => unsupported::null,
    ibv_query_ece => unsupported::errno,
    ibv_set_ece => unsupported::errno,
    ibv_unimport_mr => unsupported::nothing,
    ibv_unimport_pd => unsupported::nothing,
);
export!("@@IBVERBS_1.11":
    _ibv_query_gid_ex => query::gid_entry,
    _ibv_query_gid_table => query::gid_table,
);
export!("@@IBVERBS_1.12": ibv_reg_dmabuf_mr => unsupported::null);
export!("@@IBVERBS_1.13":
    ibv_is_fork_initialized => memory::fork_status,
    ibv_import_dm => unsupported::null,
    ibv_unimport_dm => unsupported::nothing,
);
export!("@@IBVERBS_1.14": ibv_query_qp_data_in_order => qp::data_in_order);
export!("@@IBVERBS_1.15":
    ibv_alloc_dmah => unsupported::null,
    ibv_dealloc_dmah => unsupported::errno,
    ibv_reg_mr_ex => unsupported::null,
);
export!("@@IBVERBS_1.16":
    ibv_dm_export_dmabuf_fd => unsupported::minus_one,
    ibv_query_port_speed => unsupported::errno,
);
export!("@@IBVERBS_1.17":
    ibv_alloc_buf => unsupported::null,
    ibv_free_buf => unsupported::nothing,
    ibv_reg_buf_mr => unsupported::null,
);
export!("@@IBVERBS_1.18":
    _ibv_query_comp_cntr_caps => unsupported::errno,
    ibv_create_comp_cntr => unsupported::null,
    ibv_destroy_comp_cntr => unsupported::errno,
    ibv_export_buf_dmabuf_fd => unsupported::minus_one,
    ibv_inc_comp_cntr => unsupported::errno,
    ibv_inc_err_comp_cntr => unsupported::errno,
    ibv_qp_attach_comp_cntr => unsupported::errno,
    ibv_read_comp_cntr => unsupported::errno,
    ibv_read_err_comp_cntr => unsupported::errno,
    ibv_set_comp_cntr => unsupported::errno,
    ibv_set_err_comp_cntr => unsupported::errno,
);

// Programs linked before libibverbs 1.1 expect structs of other layouts, so they are shown no device.
export!("@IBVERBS_1.0":
    ibv_ack_async_event => unsupported::nothing,
    ibv_ack_cq_events => unsupported::nothing,
    ibv_alloc_pd => unsupported::null,
    ibv_attach_mcast => unsupported::errno,
    ibv_close_device => unsupported::minus_one,
    ibv_create_ah => unsupported::null,
    ibv_create_cq => unsupported::null,
    ibv_create_qp => unsupported::null,
    ibv_create_srq => unsupported::null,
    ibv_dealloc_pd => unsupported::errno,
    ibv_dereg_mr => unsupported::errno,
    ibv_destroy_ah => unsupported::errno,
    ibv_destroy_cq => unsupported::errno,
    ibv_destroy_qp => unsupported::errno,
    ibv_destroy_srq => unsupported::errno,
    ibv_detach_mcast => unsupported::errno,
    ibv_free_device_list => unsupported::nothing,
    ibv_get_async_event => unsupported::minus_one,
    ibv_get_cq_event => unsupported::minus_one,
    ibv_get_device_guid => unsupported::null,
    ibv_get_device_list => unsupported::no_list,
    ibv_get_device_name => unsupported::null,
    ibv_modify_qp => unsupported::errno,
    ibv_modify_srq => unsupported::errno,
    ibv_open_device => unsupported::null,
    ibv_query_device => unsupported::errno,
    ibv_query_gid => unsupported::minus_one,
    ibv_query_pkey => unsupported::minus_one,
    ibv_query_port => unsupported::errno,
    ibv_query_qp => unsupported::errno,
    ibv_query_srq => unsupported::errno,
    ibv_reg_mr => unsupported::null,
    ibv_resize_cq => unsupported::errno,
);
export!("@IBVERBS_1.1": ibv_register_driver => unsupported::nothing);
