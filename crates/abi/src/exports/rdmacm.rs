//! librdmacm's symbols.

use super::export;
use crate::cm::{
    addresses, addrinfo, connections, devices, endpoints, events, ids, multicast, options, queues,
};
use crate::rsocket::{control, poll, transfer};
use crate::{names, unsupported};

export!("@@RDMACM_1.0":
    rdma_event_str => names::connection_event,
    raccept => control::accept,
    rbind => control::bind,
    rclose => control::close,
    rconnect => control::connect,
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
    rfcntl => control::fcntl,
    rgetpeername => control::peer_name,
    rgetsockname => control::local_name,
    rgetsockopt => control::option,
    riomap => transfer::map,
    riounmap => transfer::unmap,
    riowrite => transfer::write_mapped,
    rlisten => control::listen,
    rpoll => poll::poll,
    rread => transfer::read,
    rreadv => transfer::read_vectors,
    rrecv => transfer::receive,
    rrecvfrom => transfer::receive_from,
    rrecvmsg => transfer::receive_message,
    rselect => poll::select,
    rsend => transfer::send,
    rsendmsg => transfer::send_message,
    rsendto => transfer::send_to,
    rsetsockopt => control::set_option,
    rshutdown => control::shutdown,
    rsocket => control::socket,
    rwrite => transfer::write,
    rwritev => transfer::write_vectors,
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
