//! Asynchronous events.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};

use ghostnic_verbs::EventKind;

use super::context::OpenContext;
use super::{qp, wait};
use crate::c::{ibv_async_event, ibv_context, ibv_cq, ibv_qp, ibv_srq};
use crate::departed::unless_gone;
use crate::{cast, guard};

pub unsafe extern "C-unwind" fn get(context: *mut ibv_context, out: *mut ibv_async_event) -> c_int {
    // SAFETY: by the call's contract.
    let verbs = || unsafe { OpenContext::at(context) }.map(|open| &open.verbs);
    let handle = cast::extended(context);
    wait::for_event(
        "ibv_get_async_event",
        || unless_gone(handle, || Ok(verbs()?.as_fd().as_raw_fd())),
        || {
            let Some(event) = unless_gone(handle, || Ok(verbs()?.event_after_read()))? else {
                return Ok(false);
            };
            let event = ibv_async_event { element: event.tag as usize, event_type: event.kind as u32 };
            // SAFETY: by the call's contract.
            unsafe { cast::output(out, event) }.map(|()| true)
        },
    )
}

pub unsafe extern "C" fn acknowledge(event: *const ibv_async_event) {
    guard::or("ibv_ack_async_event", (), || {
        // SAFETY: by the call's contract.
        let &ibv_async_event { element, event_type } = unsafe { cast::input(event) }?;
        match EventKind::from_code(event_type) {
            Some(EventKind::CompletionQueueError) => {
                // SAFETY: `get` gave this kind of event a queue, which lives until the event is acknowledged.
                unsafe { cast::hidden(element as *mut ibv_cq) }?.acknowledge_async_event();
            }
            Some(
                EventKind::QueuePairFatal
                | EventKind::InvalidRequest
                | EventKind::AccessViolation
                | EventKind::CommunicationEstablished
                | EventKind::SendQueueDrained
                | EventKind::PathMigrated
                | EventKind::LastReceiveReached,
            ) => {
                // SAFETY: `get` gave these kinds a queue pair, which lives until the event is acknowledged.
                unsafe { qp::pair(element as *mut ibv_qp) }?.verbs.acknowledge_async_event();
            }
            Some(EventKind::SharedQueueLimit) => {
                // SAFETY: `get` gave this kind a shared queue, which lives until the event is acknowledged.
                unsafe { cast::hidden(element as *mut ibv_srq) }?.queue().acknowledge_async_event();
            }
            Some(EventKind::DeviceFatal | EventKind::PortActive | EventKind::PortError) | None => {}
        }
        Ok(())
    });
}
