//! libibumad's symbols.

use super::export;
use crate::unsupported;

export!("@@IBUMAD_1.0":
    umad_addr_dump => unsupported::nothing,
    umad_attribute_str => unsupported::null,
    umad_class_str => unsupported::null,
    umad_close_port => unsupported::minus_errno,
    umad_common_mad_status_str => unsupported::null,
    umad_debug => unsupported::minus_errno,
    umad_done => unsupported::minus_one,
    umad_dump => unsupported::nothing,
    umad_get_ca => unsupported::minus_errno,
    umad_get_ca_portguids => unsupported::minus_errno,
    umad_get_cas_names => unsupported::minus_one,
    umad_get_fd => unsupported::minus_errno,
    umad_get_issm_path => unsupported::minus_errno,
    umad_get_mad => unsupported::null,
    umad_get_mad_addr => unsupported::null,
    umad_get_pkey => unsupported::minus_errno,
    umad_get_port => unsupported::minus_errno,
    umad_init => unsupported::minus_one,
    umad_method_str => unsupported::null,
    umad_open_port => unsupported::minus_errno,
    umad_poll => unsupported::minus_errno,
    umad_recv => unsupported::minus_errno,
    umad_register => unsupported::minus_errno,
    umad_register2 => unsupported::errno,
    umad_register_oui => unsupported::minus_errno,
    umad_release_ca => unsupported::minus_errno,
    umad_release_port => unsupported::minus_errno,
    umad_sa_mad_status_str => unsupported::null,
    umad_send => unsupported::minus_errno,
    umad_set_addr => unsupported::minus_errno,
    umad_set_addr_net => unsupported::minus_errno,
    umad_set_grh => unsupported::minus_errno,
    umad_set_pkey => unsupported::minus_errno,
    umad_size => unsupported::null,
    umad_status => unsupported::minus_errno,
    umad_unregister => unsupported::minus_errno,
);
export!("@@IBUMAD_1.1":
    umad_free_ca_device_list => unsupported::nothing,
    umad_get_ca_device_list => unsupported::null,
);
export!("@@IBUMAD_1.2": umad_sort_ca_device_list => unsupported::errno);
export!("@@IBUMAD_1.3": umad_open_smi_port => unsupported::minus_errno);
export!("@@IBUMAD_1.4":
    umad_get_smi_gsi_pair_by_ca_name => unsupported::minus_errno,
    umad_get_smi_gsi_pairs => unsupported::minus_errno,
);
