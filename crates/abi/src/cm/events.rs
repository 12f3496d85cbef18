//! Event channels and their events.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::sync::Arc;

use ghostnic_cm::{Channel, Detail, Event, EventKind, Id, Receipt, Target, explain_event};
use ghostnic_diagnose::explain::failed_connection;

use super::devices::Shared;
use super::ids;
use super::queues::Lent;
use crate::c::{rdma_cm_event, rdma_cm_id, rdma_conn_param, rdma_event_channel, rdma_ud_param};
use crate::cast::{self, Handle};
use crate::departed::unless_gone;
use crate::guard::{self, Errno, Result};
use crate::verbs::wait;

impl Handle for rdma_event_channel {
    /// Shared with the threads that wait on it, since programs destroy it under them.
    type Hidden = Arc<Channel>;
    const IS_WAITED_ON: bool = true;
}

impl Handle for rdma_cm_event {
    /// The detail holds the private data.
    type Hidden = (Detail, Receipt);
}

pub extern "C" fn create_channel() -> *mut rdma_event_channel {
    guard::or_null("rdma_create_event_channel", || {
        let channel = Shared::get()?.manager.create_channel()?;
        cast::create(None, |_| {
            Ok((rdma_event_channel { fd: channel.as_fd().as_raw_fd() }, Arc::new(channel)))
        })
    })
}

pub unsafe extern "C" fn destroy_channel(channel: *mut rdma_event_channel) {
    let close_ids = |channel: &Arc<Channel>| {
        channel.close_ids();
        Ok(())
    };
    // SAFETY: by the call's contract.
    guard::or("rdma_destroy_event_channel", (), || unsafe { cast::destroy(channel, close_ids) });
}

/// # Safety
/// The channel is alive, has no ids, and is not used again.
pub(super) unsafe fn free_channel(channel: *mut rdma_event_channel) {
    // SAFETY: by the caller's promise, which also rules out a failure.
    let _ = unsafe { cast::destroy(channel, |_| Ok(())) };
}

fn datagram_parameters(target: &Target, private_data: *const c_void, length: usize) -> rdma_ud_param {
    rdma_ud_param {
        private_data,
        private_data_len: length as u8,
        ah_attr: target.path.into(),
        qp_num: target.queue_pair,
        qkey: target.qkey,
    }
}

/// The struct points into the detail's private data.
fn to_c(event: &Event, id: *mut rdma_cm_id, listen_id: *mut rdma_cm_id) -> rdma_cm_event {
    let mut visible =
        rdma_cm_event { id, listen_id, event: event.kind as u32, status: event.status, ..Default::default() };
    match &event.detail {
        Detail::None => {}
        Detail::Peer(peer) => {
            visible.param.conn = rdma_conn_param {
                private_data: peer.private_data.as_ptr().cast(),
                private_data_len: peer.private_data.len() as u8,
                responder_resources: peer.responder_resources,
                initiator_depth: peer.initiator_depth,
                flow_control: peer.flow_control.into(),
                retry_count: peer.retry_count,
                rnr_retry_count: peer.rnr_retry,
                srq: peer.shared_receive_queue.into(),
                qp_num: peer.queue_pair,
            };
        }
        Detail::Service { target, private_data } => {
            visible.param.ud = datagram_parameters(target, private_data.as_ptr().cast(), private_data.len());
        }
        Detail::Group { target, tag, .. } => {
            visible.param.ud = datagram_parameters(target, *tag as *const c_void, 0)
        }
        Detail::User(argument) => visible.param.arg = *argument,
    }
    visible
}

/// Gives a struct to the new id of a request.
///
/// # Safety
/// The listener is alive, and so is the channel that the request came through.
unsafe fn welcome(
    newcomer: Id,
    listener: *mut rdma_cm_id,
    channel: *mut rdma_event_channel,
) -> Result<*mut rdma_cm_id> {
    // SAFETY: by the caller's promise.
    unsafe {
        let is_synchronous = cast::hidden(listener)?.is_synchronous();
        let channel = if is_synchronous { ptr::null_mut() } else { channel };
        let like =
            rdma_cm_id { channel, context: (*listener).context, ps: (*listener).ps, ..Default::default() };
        let id = ids::wrap(like, |channel, tag| {
            newcomer.set_tag(tag)?;
            newcomer.migrate(channel)?;
            Ok(newcomer)
        })?;
        ids::refresh(id).map(|()| id).inspect_err(|_| _ = ids::destroy(id))
    }
}

/// The next event, once the descriptor has been read. `None` means read again.
///
/// # Safety
/// `channel` is, or was, the struct of `events`. It is alive for as long as any id reports there.
unsafe fn take(events: &Channel, channel: *mut rdma_event_channel) -> Result<Option<*mut rdma_cm_event>> {
    let Some(mut event) = events.event_after_read() else { return Ok(None) };
    let (mut id, mut listener) = (event.tag as *mut rdma_cm_id, ptr::null_mut());
    // SAFETY: an id lives until its events are acknowledged.
    unsafe {
        if let Some(newcomer) = event.newcomer.take() {
            // A request that cannot be given an id has been rejected, and is none of the program's business.
            let Ok(new) = welcome(newcomer, id, channel) else { return Ok(None) };
            (id, listener) = (new, id);
        } else if matches!(event.kind, EventKind::AddressResolved | EventKind::RouteResolved) {
            // It fails only if another thread is destroying the id, and waits for this event.
            if ids::refresh(id).is_err() {
                return Ok(None);
            }
        } else if let Some(pair) = Lent::by(id) {
            cast::hidden(id)?.cm.follow(&mut event, &pair);
        }
    }
    if event.status != 0 && event.kind != EventKind::User && guard::explains() {
        // SAFETY: every event has a name, which is a constant.
        let name = unsafe { cast::string(crate::names::connection_event(event.kind as _)) }?;
        failed_connection(&name.to_string_lossy(), event.status, explain_event(event.kind, event.status));
    }
    let visible = to_c(&event, id, listener);
    Ok(Some(cast::create_briefly(visible, (event.detail, event.receipt))))
}

pub unsafe extern "C-unwind" fn get(channel: *mut rdma_event_channel, out: *mut *mut rdma_cm_event) -> c_int {
    // SAFETY: by the call's contract.
    let hold =
        || unless_gone(channel, || unsafe { cast::hidden(channel) }.map(|events| Some(events.clone())));
    // A cancellation must meet no destructor, so it leaks this hold.
    let Some(events) = guard::or("rdma_get_cm_event", None, hold).map(ManuallyDrop::new) else {
        return wait::failure();
    };
    let outcome = wait::for_event(
        "rdma_get_cm_event",
        || {
            if out.is_null() {
                Err(Errno::invalid("the pointer for the event is null"))
            } else {
                events.expect_event();
                Ok(events.as_fd().as_raw_fd())
            }
        },
        // SAFETY: by the call's contract.
        || unsafe {
            take(&events, channel)?.map_or(Ok(false), |event| cast::output(out, event).map(|()| true))
        },
    );
    drop(ManuallyDrop::into_inner(events));
    outcome
}

pub unsafe extern "C" fn acknowledge(event: *mut rdma_cm_event) -> c_int {
    // SAFETY: by the call's contract.
    guard::or_minus_one("rdma_ack_cm_event", || unsafe { cast::destroy(event, |_| Ok(())) })
}

/// Acknowledges the event that a synchronous id holds.
///
/// # Safety
/// `id` is alive.
pub(super) unsafe fn release_held(id: *mut rdma_cm_id) {
    // SAFETY: by the caller's promise, and the event is the id's own. It fails only if there is none.
    let _ = unsafe { cast::destroy(ptr::replace(&raw mut (*id).event, ptr::null_mut()), |_| Ok(())) };
}

/// What an event's status means as the outcome of a call. The event itself has been explained.
pub(super) fn outcome(event: &rdma_cm_event) -> Result<()> {
    match event.status {
        0 => Ok(()),
        _ if event.event == EventKind::Rejected as u32 => Err(Errno::passed_on(libc::ECONNREFUSED)),
        status => Err(Errno::passed_on(status.saturating_abs())),
    }
}

/// Runs `start`. A synchronous id then waits for its next event, holds it, and fails if that does.
///
/// # Safety
/// `id` is null or alive.
pub(super) unsafe fn complete(
    call: &str,
    id: *mut rdma_cm_id,
    start: impl FnOnce(&ids::Identifier) -> Result<()>,
) -> c_int {
    // SAFETY: by the caller's promise. The id is not null once `hidden` has accepted it.
    unsafe {
        let started = || {
            let identifier = cast::hidden(id)?;
            // Afterwards another thread may have taken the event and destroyed the id.
            let is_synchronous = identifier.is_synchronous();
            start(identifier).map(|()| Some(is_synchronous))
        };
        match guard::or(call, None, started) {
            None => return -1,
            Some(false) => return 0,
            Some(true) => release_held(id),
        }
        if get((*id).channel, &raw mut (*id).event) != 0 {
            return -1;
        }
        guard::or_minus_one(call, || outcome(cast::input((*id).event)?))
    }
}

pub unsafe extern "C" fn write(id: *mut rdma_cm_id, kind: u32, status: c_int, argument: u64) -> c_int {
    guard::or_minus_one("rdma_write_cm_event", || {
        if kind != EventKind::User as u32 {
            return Err(Errno::invalid(format_args!(
                "only RDMA_CM_EVENT_USER can be written, not event {kind}"
            )));
        }
        // SAFETY: by the call's contract.
        Ok(unsafe { cast::hidden(id) }?.cm.post_event(EventKind::User, status, Detail::User(argument))?)
    })
}
