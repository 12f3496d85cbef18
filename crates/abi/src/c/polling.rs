//! Extended completion queues, and the device's clock.

use std::ffi::{c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t, timespec};

use super::{ibv_comp_channel, ibv_context, ibv_pd, structs};

type Reader<T> = Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> T>;

structs! {
    struct ibv_cq_init_attr_ex {
        cqe: u32,
        cq_context: *mut c_void,
        channel: *mut ibv_comp_channel,
        comp_vector: u32,
        wc_flags: u64,
        comp_mask: u32,
        flags: u32,
        parent_domain: *mut ibv_pd,
    }

    struct ibv_poll_cq_attr {
        comp_mask: u32,
    }

    /// It starts as an `ibv_cq` does.
    struct ibv_cq_ex {
        context: *mut ibv_context,
        channel: *mut ibv_comp_channel,
        cq_context: *mut c_void,
        handle: u32,
        cqe: c_int,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        comp_events_completed: u32,
        async_events_completed: u32,
        comp_mask: u32,
        status: u32,
        wr_id: u64,
        start_poll: Option<unsafe extern "C" fn(*mut ibv_cq_ex, *const ibv_poll_cq_attr) -> c_int>,
        next_poll: Reader<c_int>,
        end_poll: Reader<()>,
        read_opcode: Reader<u32>,
        read_vendor_err: Reader<u32>,
        read_byte_len: Reader<u32>,
        read_imm_data: Reader<u32>,
        read_qp_num: Reader<u32>,
        read_src_qp: Reader<u32>,
        read_wc_flags: Reader<u32>,
        read_slid: Reader<u32>,
        read_sl: Reader<u8>,
        read_dlid_path_bits: Reader<u8>,
        read_completion_ts: Reader<u64>,
        read_cvlan: usize,
        read_flow_tag: usize,
        read_tm_info: usize,
        read_completion_wallclock_ns: Reader<u64>,
    }

    struct ibv_values_ex {
        comp_mask: u32,
        raw_clock: timespec,
    }
}
