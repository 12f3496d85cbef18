//! Completion channels and their events.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};

use ghostnic_verbs::CompletionChannel;

use super::context::OpenContext;
use super::wait;
use crate::c::{ibv_comp_channel, ibv_context, ibv_cq};
use crate::cast::{self, Handle};
use crate::departed::unless_gone;
use crate::guard;

impl Handle for ibv_comp_channel {
    type Hidden = CompletionChannel;
    const IS_WAITED_ON: bool = true;
}

pub unsafe extern "C" fn create(context: *mut ibv_context) -> *mut ibv_comp_channel {
    guard::or_null("ibv_create_comp_channel", || {
        // SAFETY: by the call's contract.
        let open = unsafe { OpenContext::at(context) }?;
        let channel = open.verbs.create_channel()?;
        open.create(|_| {
            Ok((ibv_comp_channel { context, fd: channel.as_fd().as_raw_fd(), refcnt: 0 }, channel))
        })
    })
}

pub unsafe extern "C" fn destroy(channel: *mut ibv_comp_channel) -> c_int {
    // SAFETY: by the call's contract.
    guard::or_errno("ibv_destroy_comp_channel", || unsafe {
        cast::destroy(channel, |channel| Ok(channel.retire()?))
    })
}

pub unsafe extern "C-unwind" fn get_event(
    channel: *mut ibv_comp_channel,
    out_cq: *mut *mut ibv_cq,
    out_context: *mut *mut c_void,
) -> c_int {
    // SAFETY: by the call's contract.
    let hidden = || unsafe { cast::hidden(channel) };
    wait::for_event(
        "ibv_get_cq_event",
        || unless_gone(channel, || Ok(hidden()?.prepare_to_wait().as_raw_fd())),
        || {
            let Some(tag) = unless_gone(channel, || Ok(hidden()?.event_after_read()))? else {
                return Ok(false);
            };
            let cq = tag as *mut ibv_cq;
            // SAFETY: by the call's contract, and the queue lives until this event is acknowledged.
            unsafe { cast::output(out_cq, cq).and(cast::output(out_context, (*cq).cq_context)) }?;
            Ok(true)
        },
    )
}

pub unsafe extern "C" fn acknowledge(cq: *mut ibv_cq, events: u32) {
    guard::or("ibv_ack_cq_events", (), || {
        // SAFETY: by the call's contract.
        unsafe { cast::hidden(cq) }.map(|queue| queue.acknowledge_events(events))
    });
}
