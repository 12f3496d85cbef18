//! Posting work requests.

use std::ffi::c_int;

use ghostnic_verbs::{Destination, Opcode, Operation, SendFlags, SendRequest, Transport};

use crate::c::{self, ibv_qp, ibv_recv_wr, ibv_send_wr};
use crate::cast;
use crate::guard::{self, Errno, Result};

/// Posts each request of a chain with `post`, which returns the next. The first that fails is put in `bad`.
///
/// # Safety
/// The chain's requests are valid, and `bad` is null or writable.
#[inline(always)]
unsafe fn post_chain<R>(first: *mut R, bad: *mut *mut R, post: impl Fn(&R) -> Result<*mut R>) -> c_int {
    let mut current = first;
    let errno = guard::or_errno(|| {
        // SAFETY: by the caller's promise.
        while let Some(request) = unsafe { current.as_ref() } {
            current = post(request)?;
        }
        Ok(())
    });
    if errno != 0 {
        // SAFETY: by the caller's promise. Without `bad`, the caller learns only the error.
        let _ = unsafe { cast::output(bad, current) };
    }
    errno
}

#[cold]
fn unknown_opcode(code: u32) -> Errno {
    if (c::IBV_WR_LOCAL_INV..=c::IBV_WR_ATOMIC_WRITE).contains(&code) {
        Errno::UNSUPPORTED
    } else {
        Errno::INVALID
    }
}

/// # Safety
/// The request's SGEs, and its address handle if it is a datagram, are null or valid during `'a`.
#[inline(always)]
unsafe fn send_request<'a>(wr: &ibv_send_wr, transport: Transport) -> Result<SendRequest<'a>> {
    let opcode = Opcode::from_code(wr.opcode)
        .filter(|_| wr.opcode < c::IBV_WR_LOCAL_INV)
        .ok_or_else(|| unknown_opcode(wr.opcode))?;
    // SAFETY: the union holds only integers and a raw pointer, so it can be read as any of its members.
    let (rdma, atomic, ud) = unsafe { (wr.wr.rdma, wr.wr.atomic, wr.wr.ud) };
    let operation = Operation {
        opcode,
        immediate: wr.imm_data,
        shared_queue: 0,
        remote_key: if opcode.is_atomic() { atomic.rkey } else { rdma.rkey },
        remote_address: rdma.remote_addr,
        compare_add: atomic.compare_add,
        swap: atomic.swap,
    };
    let destination = if transport == Transport::Datagram && opcode.is_send() {
        // SAFETY: by the caller's promise.
        let address = unsafe { cast::hidden(ud.ah) }?;
        Some(Destination { address, queue_pair: ud.remote_qpn, qkey: ud.remote_qkey })
    } else {
        None
    };
    Ok(SendRequest {
        id: wr.wr_id,
        operation,
        flags: SendFlags::from_bits_truncate(wr.send_flags),
        // SAFETY: by the caller's promise.
        sges: unsafe { cast::slice(wr.sg_list, cast::number(wr.num_sge)?) }?,
        destination,
    })
}

pub unsafe extern "C" fn send(qp: *mut ibv_qp, first: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr) -> c_int {
    // SAFETY: by the call's contract, which also makes the data of an inline request readable.
    unsafe {
        post_chain(first, bad, |wr| {
            let pair = cast::hidden(qp)?;
            pair.verbs.post_send(&send_request(wr, pair.transport)?)?;
            Ok(wr.next)
        })
    }
}

pub unsafe extern "C" fn receive(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: by the call's contract.
    unsafe {
        post_chain(first, bad, |wr| {
            cast::hidden(qp)?
                .verbs
                .post_receive(wr.wr_id, cast::slice(wr.sg_list, cast::number(wr.num_sge)?)?)?;
            Ok(wr.next)
        })
    }
}
