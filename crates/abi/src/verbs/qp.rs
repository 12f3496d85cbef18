//! Queue pairs.

use std::ffi::c_int;

use ghostnic_verbs::{AttributeMask, ProtectionDomain, QueuePair, QueuePairSpec, State, Transport};

use super::memory::create_in;
use super::qp_attributes;
use crate::c::{self, ibv_pd, ibv_qp, ibv_qp_attr, ibv_qp_init_attr};
use crate::cast::{self, Handle};
use crate::guard::{self, Errno, Result};

pub struct Pair {
    pub verbs: QueuePair,
    pub transport: Transport,
    signal_all: bool,
}

impl Handle for ibv_qp {
    type Hidden = Pair;
}

fn transport(code: u32) -> Result<Transport> {
    Transport::from_code(code).ok_or(match code {
        c::IBV_QPT_RAW_PACKET | c::IBV_QPT_XRC_SEND | c::IBV_QPT_XRC_RECV | c::IBV_QPT_DRIVER => {
            Errno::UNSUPPORTED
        }
        _ => Errno::INVALID,
    })
}

pub unsafe extern "C" fn create(pd: *mut ibv_pd, init: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    let make = |domain: &ProtectionDomain, context, tag| {
        // SAFETY: by the call's contract.
        let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } =
            *unsafe { cast::input(init) }?;
        let (transport, signal_all) = (transport(qp_type)?, sq_sig_all != 0);
        if !srq.is_null() {
            return Err(Errno::UNSUPPORTED);
        }
        // SAFETY: by the call's contract.
        let (send_queue, receive_queue) = unsafe { (cast::hidden(send_cq)?, cast::hidden(recv_cq)?) };
        let spec =
            QueuePairSpec { transport, send_queue, receive_queue, capacity: cap.into(), signal_all, tag };
        let verbs = domain.create_queue_pair(&spec)?;
        // SAFETY: `init` was just read, and the call's contract is to report there what was granted.
        unsafe { (*init).cap = verbs.capacity().into() };
        let visible = ibv_qp {
            context,
            qp_context,
            pd,
            send_cq,
            recv_cq,
            handle: verbs.number(),
            qp_num: verbs.number(),
            state: State::Reset as u32,
            qp_type,
            ..ibv_qp::default()
        };
        Ok((visible, Pair { verbs, transport, signal_all }))
    };
    // SAFETY: by the call's contract.
    guard::or_null(|| unsafe { create_in(pd, make) })
}

pub unsafe extern "C" fn destroy(qp: *mut ibv_qp) -> c_int {
    let retire = |pair: &Pair| {
        pair.verbs.retire();
        Ok(())
    };
    // SAFETY: by the call's contract.
    guard::or_errno(|| unsafe { cast::destroy(qp, retire) })
}

pub unsafe extern "C" fn modify(qp: *mut ibv_qp, attr: *const ibv_qp_attr, mask: u32) -> c_int {
    guard::or_errno(|| {
        let mask = AttributeMask::from_bits_retain(mask);
        // SAFETY: by the call's contract.
        let (pair, attr) = unsafe { (cast::hidden(qp)?, cast::input(attr)?) };
        pair.verbs.modify(&qp_attributes::from_c(attr, mask)?, mask)?;
        if mask.contains(AttributeMask::STATE) {
            // SAFETY: `hidden` has accepted the handle.
            unsafe { (*qp).state = attr.qp_state };
        }
        Ok(())
    })
}

/// Gives every attribute, as the call may, whatever the mask asks for.
pub unsafe extern "C" fn query(
    qp: *mut ibv_qp,
    out: *mut ibv_qp_attr,
    mask: u32,
    out_init: *mut ibv_qp_init_attr,
) -> c_int {
    guard::or_errno(|| {
        // SAFETY: by the call's contract.
        let (pair, ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. }) =
            unsafe { (cast::hidden(qp)?, *qp) };
        let attr = qp_attributes::to_c(&pair.verbs.attributes(), pair.verbs.capacity());
        let sq_sig_all = pair.signal_all.into();
        let init = ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap: attr.cap, qp_type, sq_sig_all };
        // SAFETY: by the call's contract.
        unsafe {
            if AttributeMask::from_bits_retain(mask).contains(AttributeMask::STATE) {
                (*qp).state = attr.qp_state;
            }
            cast::output(out, attr).and(cast::output(out_init, init))
        }
    })
}

/// No: the last byte of a message lands last, but the others land in any order.
pub extern "C" fn data_in_order(_: *mut ibv_qp, _opcode: u32, _flags: u32) -> c_int {
    0
}
