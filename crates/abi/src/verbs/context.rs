//! Opening and closing a device.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};

use ghostnic_verbs::{Context, Description, Device};

use super::device::Listed;
use super::{cq, cq_ex, device_memory, memory, parent, post, qp, query, srq, window, xrc};
use crate::c::{ibv_context, ibv_context_ops, ibv_device, verbs_context};
use crate::cast::{self, Children, Handle};
use crate::guard::{self, Result};

pub struct OpenContext {
    pub verbs: Context,
    children: Children,
    /// What the device node stands for. It takes no commands, but programs expect to have it open.
    _node: File,
}

impl Handle for verbs_context {
    type Hidden = OpenContext;
    const IS_WAITED_ON: bool = true;
}

impl OpenContext {
    /// # Safety
    /// `context` is null, or stays open during `'a`.
    pub unsafe fn at<'a>(context: *mut ibv_context) -> Result<&'a Self> {
        // SAFETY: by the caller's promise.
        unsafe { cast::hidden(cast::extended(context)) }
    }

    /// Makes an object that lasts no longer than this context. `make` is given the tag for its events.
    pub fn create<H: Handle>(&self, make: impl FnOnce(u64) -> Result<(H, H::Hidden)>) -> Result<*mut H> {
        cast::create(Some(&self.children), make)
    }
}

/// # Safety
/// `context` is null, or stays open during `'a`.
pub unsafe fn device<'a>(context: *mut ibv_context) -> Result<&'a Device> {
    // SAFETY: by the caller's promise.
    Ok(unsafe { cast::hidden_even_if_inherited(cast::extended(context)) }?.verbs.device())
}

/// # Safety
/// As for [`device`].
pub unsafe fn description<'a>(context: *mut ibv_context) -> Result<&'a Description> {
    // SAFETY: by the caller's promise.
    unsafe { device(context) }.map(Device::description)
}

fn visible(device: *mut ibv_device, verbs: &Context, node: &File) -> Result<verbs_context> {
    let ops = ibv_context_ops {
        _compat_query_device: Some(query::device),
        _compat_query_port: Some(query::port_as_of_old),
        alloc_mw: Some(window::alloc),
        bind_mw: Some(window::bind),
        dealloc_mw: Some(window::dealloc),
        post_srq_recv: Some(post::receive_shared),
        poll_cq: Some(cq::poll),
        req_notify_cq: Some(cq::arm),
        post_send: Some(post::send),
        post_recv: Some(post::receive),
        ..ibv_context_ops::default()
    };
    let context = ibv_context {
        device,
        ops,
        cmd_fd: node.as_raw_fd(),
        async_fd: verbs.as_fd().as_raw_fd(),
        num_comp_vectors: cast::number(verbs.device().description().limits.completion_vectors)?,
        // All ones says that a `verbs_context` lies in front.
        abi_compat: std::ptr::without_provenance_mut(usize::MAX),
        ..ibv_context::default()
    };
    Ok(verbs_context {
        query_port: Some(query::port),
        query_device_ex: Some(query::device_extended),
        advise_mr: Some(memory::advise),
        alloc_dm: Some(device_memory::alloc),
        free_dm: Some(device_memory::free),
        reg_dm_mr: Some(device_memory::register),
        create_qp_ex: Some(qp::create_extended),
        create_srq_ex: Some(srq::create_extended),
        get_srq_num: Some(srq::number),
        open_xrcd: Some(xrc::open_domain),
        close_xrcd: Some(xrc::close_domain),
        open_qp: Some(xrc::open_target),
        create_cq_ex: Some(cq_ex::create),
        query_rt_values: Some(cq_ex::query_clock),
        alloc_td: Some(parent::alloc_thread_domain),
        dealloc_td: Some(parent::dealloc_thread_domain),
        alloc_parent_domain: Some(parent::alloc),
        sz: size_of::<verbs_context>(),
        context,
        ..verbs_context::default()
    })
}

pub extern "C" fn open(device: *mut ibv_device) -> *mut ibv_context {
    guard::or_null("ibv_open_device", || {
        let verbs = Listed::at(device)?.engine()?.open_context()?;
        let node = File::open(crate::sysfs::NODE)?;
        let visible = visible(device, &verbs, &node)?;
        cast::create(None, |_| {
            Ok((visible, OpenContext { verbs, children: Children::default(), _node: node }))
        })
        .map(cast::basic)
    })
}

pub unsafe extern "C" fn close(context: *mut ibv_context) -> c_int {
    let end_children = |open: &OpenContext| {
        if !open.verbs.device().is_inherited() {
            open.verbs.announce_closing();
            // SAFETY: by the call's contract, the program has finished with the context's objects.
            unsafe { open.children.end_all() };
        }
        Ok(())
    };
    // SAFETY: by the call's contract.
    guard::or_minus_one("ibv_close_device", || unsafe {
        cast::destroy(cast::extended(context), end_children)
    })
}
