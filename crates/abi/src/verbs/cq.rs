//! Completion queues.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use ghostnic_verbs::{Completion, CompletionQueue};

use super::context::OpenContext;
use crate::c::{ibv_comp_channel, ibv_context, ibv_cq, ibv_wc};
use crate::cast::{self, Handle};
use crate::guard;

impl Handle for ibv_cq {
    type Hidden = CompletionQueue;
}

impl From<&Completion> for ibv_wc {
    #[inline(always)]
    fn from(completion: &Completion) -> Self {
        Self {
            wr_id: completion.id,
            status: completion.status() as u32,
            opcode: completion.opcode as u32,
            vendor_err: 0,
            byte_len: completion.length,
            imm_data: completion.immediate,
            qp_num: completion.queue_pair,
            src_qp: completion.source_queue_pair,
            wc_flags: completion.flags.bits().into(),
            pkey_index: 0,
            slid: completion.source_lid,
            sl: completion.service_level,
            dlid_path_bits: 0,
        }
    }
}

pub unsafe extern "C" fn create(
    context: *mut ibv_context,
    capacity: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    guard::or_null("ibv_create_cq", || {
        // SAFETY: by the call's contract.
        let open = unsafe { OpenContext::at(context) }?;
        // SAFETY: by the call's contract.
        let events = (!channel.is_null()).then(|| unsafe { cast::hidden(channel) }).transpose()?;
        open.create(|tag| {
            let queue = open.verbs.create_completion_queue(
                cast::number(capacity)?,
                events,
                cast::number(vector)?,
                tag,
            )?;
            let cqe = cast::number(queue.capacity())?;
            Ok((ibv_cq { context, channel, cq_context, cqe, ..ibv_cq::default() }, queue))
        })
    })
}

pub unsafe extern "C" fn resize(cq: *mut ibv_cq, capacity: c_int) -> c_int {
    // SAFETY: by the call's contract.
    guard::or_errno("ibv_resize_cq", || unsafe {
        let queue = cast::hidden(cq)?;
        queue.resize(cast::number(capacity)?)?;
        (*cq).cqe = cast::number(queue.capacity())?;
        Ok(())
    })
}

pub unsafe extern "C" fn destroy(cq: *mut ibv_cq) -> c_int {
    // SAFETY: by the call's contract.
    guard::or_errno("ibv_destroy_cq", || unsafe { cast::destroy(cq, |queue| Ok(queue.retire()?)) })
}

/// Returns the number of completions, or the negated number of an error.
pub unsafe extern "C" fn poll(cq: *mut ibv_cq, most: c_int, out: *mut ibv_wc) -> c_int {
    let poll = || {
        // SAFETY: by the call's contract.
        let (queue, out) = unsafe {
            (cast::hidden(cq)?, cast::slice_mut(out.cast::<MaybeUninit<ibv_wc>>(), cast::number(most)?)?)
        };
        queue.permit_poll()?;
        Ok(queue.poll(out.len(), move |index, completion| _ = out[index].write(completion.into())) as c_int)
    };
    guard::or_else("ibv_poll_cq", |errno| -errno, poll)
}

pub unsafe extern "C" fn arm(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    guard::or_errno("ibv_req_notify_cq", || {
        // SAFETY: by the call's contract.
        let queue = unsafe { cast::hidden(cq) }?;
        queue.device().permit("ibv_req_notify_cq")?;
        queue.arm(solicited_only != 0);
        Ok(())
    })
}
