//! librdmacm's symbols.

use super::export;
use crate::cm::{
    addresses, addrinfo, connections, devices, endpoints, events, ids, multicast, options, queues,
};
use crate::{names, unsupported};

export!("@@RDMACM_1.0":
    rdma_event_str => names::connection_event,
    raccept => unsupported::minus_one,
    rbind => unsupported::minus_one,
    rclose => unsupported::minus_one,
    rconnect => unsupported::minus_one,
    rdma_accept => connections::accept,
    rdma_ack_cm_event => events::acknowledge,
    rdma_bind_addr => addresses::bind,
    rdma_connect => connections::connect,
    rdma_create_ep => endpoints::create,
    rdma_create_event_channel => events::create_channel,
    rdma_create_id => ids::create,
    rdma_create_qp => queues::create_qp,
    rdma_create_qp_ex => queues::create_qp_extended,
    rdma_create_srq => queues::create_srq,
    rdma_create_srq_ex => queues::create_srq_extended,
    rdma_destroy_ep => endpoints::destroy,
    rdma_destroy_event_channel => events::destroy_channel,
    rdma_destroy_id => ids::destroy,
    rdma_destroy_qp => queues::destroy_qp,
    rdma_destroy_srq => queues::destroy_srq,
    rdma_disconnect => connections::disconnect,
    rdma_free_devices => devices::free_list,
    rdma_freeaddrinfo => addrinfo::free,
    rdma_get_cm_event => events::get,
    rdma_get_devices => devices::list,
    rdma_get_dst_port => addresses::destination_port,
    rdma_get_request => endpoints::get_request,
    rdma_get_src_port => addresses::source_port,
    rdma_getaddrinfo => addrinfo::get,
    rdma_join_multicast => multicast::join,
    rdma_leave_multicast => multicast::leave,
    rdma_listen => addresses::listen,
    rdma_migrate_id => ids::migrate,
    rdma_notify => connections::notify,
    rdma_reject => connections::reject,
    rdma_resolve_addr => addresses::resolve,
    rdma_resolve_route => addresses::resolve_route,
    rdma_set_option => options::set,
    rfcntl => unsupported::minus_one,
    rgetpeername => unsupported::minus_one,
    rgetsockname => unsupported::minus_one,
    rgetsockopt => unsupported::minus_one,
    riomap => unsupported::minus_one,
    riounmap => unsupported::minus_one,
    riowrite => unsupported::minus_one,
    rlisten => unsupported::minus_one,
    rpoll => unsupported::minus_one,
    rread => unsupported::minus_one,
    rreadv => unsupported::minus_one,
    rrecv => unsupported::minus_one,
    rrecvfrom => unsupported::minus_one,
    rrecvmsg => unsupported::minus_one,
    rselect => unsupported::minus_one,
    rsend => unsupported::minus_one,
    rsendmsg => unsupported::minus_one,
    rsendto => unsupported::minus_one,
    rsetsockopt => unsupported::minus_one,
    rshutdown => unsupported::minus_one,
    rsocket => unsupported::minus_one,
    rwrite => unsupported::minus_one,
    rwritev => unsupported::minus_one,
);
export!("@@RDMACM_1.1": rdma_join_multicast_ex => multicast::join_extended);
export!("@@RDMACM_1.2":
    rdma_establish => connections::establish,
    rdma_init_qp_attr => queues::attributes,
);
export!("@@RDMACM_1.3":
    rdma_get_remote_ece => connections::remote_ece,
    rdma_reject_ece => connections::reject_ece,
    rdma_set_local_ece => connections::set_local_ece,
);
export!("@@RDMACM_1.4":
    rdma_query_addrinfo => addrinfo::query,
    rdma_resolve_addrinfo => addrinfo::resolve,
    rdma_write_cm_event => events::write,
);
export!("@@RDMACM_1.5":
    repoll_create => unsupported::minus_one,
    repoll_ctl => unsupported::minus_one,
    repoll_wait => unsupported::minus_one,
);
