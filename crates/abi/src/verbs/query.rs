//! What a device and its port say about themselves.

use std::ffi::c_int;
use std::mem::offset_of;

use ghostnic_verbs::{Description, Port};

use super::context::description;
use crate::c::{
    self, ibv_context, ibv_device_attr, ibv_device_attr_ex, ibv_gid, ibv_gid_entry, ibv_port_attr,
};
use crate::cast;
use crate::guard::{self, Errno, Result};

pub const PORT_CAPABILITIES: u32 = c::IBV_PORT_SYS_IMAGE_GUID_SUP | c::IBV_PORT_EXTENDED_SPEEDS_SUP;

// The codes of InfiniBand's PortInfo, for a link of 100 Gb/s that is up.
const WIDTH_4X: u8 = 2;
const SPEED_EDR: u8 = 32;
const LINK_UP: u8 = 5;
const ONE_VIRTUAL_LANE: u8 = 1;
/// As exponents: a time is 4.096 microseconds doubled so often.
const SUBNET_TIMEOUT: u8 = 18;
const ACK_DELAY: u8 = 15;

/// How sysfs, and so `ibv_query_gid_type`, numbers the type of an InfiniBand GID.
const SYSFS_GID_TYPE_IB: u32 = 0;

fn device_attributes(device: &Description) -> Result<ibv_device_attr> {
    let limits = &device.limits;
    let most = |limit: u32| c_int::try_from(limit).unwrap_or(c_int::MAX);
    let reads = c_int::from(limits.outstanding_reads);
    Ok(ibv_device_attr {
        fw_ver: cast::text_field(device.firmware_version.as_bytes())?,
        node_guid: device.node_guid.to_be(),
        sys_image_guid: device.node_guid.to_be(),
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        vendor_id: device.vendor_id,
        vendor_part_id: device.part_id,
        max_qp: most(limits.queue_pairs),
        max_qp_wr: most(limits.requests_per_queue),
        device_cap_flags: c::IBV_DEVICE_CURR_QP_STATE_MOD
            | c::IBV_DEVICE_SYS_IMAGE_GUID
            | c::IBV_DEVICE_RC_RNR_NAK_GEN,
        max_sge: most(limits.sges),
        max_sge_rd: most(limits.sges),
        max_cq: most(limits.completion_queues),
        max_cqe: most(limits.completions_per_queue),
        max_mr: most(limits.regions),
        max_pd: most(limits.domains),
        max_qp_rd_atom: reads,
        max_res_rd_atom: reads.saturating_mul(most(limits.queue_pairs)),
        max_qp_init_rd_atom: reads,
        atomic_cap: c::IBV_ATOMIC_HCA,
        max_ah: most(limits.address_handles),
        max_pkeys: cast::number(device.port.pkeys.len())?,
        local_ca_ack_delay: ACK_DELAY,
        phys_port_cnt: 1,
        ..ibv_device_attr::default()
    })
}

fn port_attributes(device: &Description, number: u8) -> Result<ibv_port_attr> {
    let port = device.numbered_port(number.into())?;
    Ok(ibv_port_attr {
        state: c::IBV_PORT_ACTIVE,
        max_mtu: port.mtu as u32,
        active_mtu: port.mtu as u32,
        gid_tbl_len: cast::number(port.gids.len())?,
        port_cap_flags: PORT_CAPABILITIES,
        max_msg_sz: device.limits.message_bytes,
        pkey_tbl_len: cast::number(port.pkeys.len())?,
        lid: port.lid,
        sm_lid: port.manager_lid,
        max_vl_num: ONE_VIRTUAL_LANE,
        subnet_timeout: SUBNET_TIMEOUT,
        active_width: WIDTH_4X,
        active_speed: SPEED_EDR,
        phys_state: LINK_UP,
        link_layer: port.link_layer as u8,
        ..ibv_port_attr::default()
    })
}

fn entry(device: &Description, port_num: u32, gid_index: u32) -> Result<ibv_gid_entry> {
    let gid = ibv_gid { raw: device.numbered_port(port_num)?.gid(gid_index)?.0 };
    Ok(ibv_gid_entry { gid, gid_index, port_num, gid_type: c::IBV_GID_TYPE_IB, ndev_ifindex: 0 })
}

/// The calls that give whole GID entries define no flags yet.
fn check_entry_request(flags: u32, entry_size: usize) -> Result<()> {
    if flags == 0 && entry_size >= size_of::<ibv_gid_entry>() { Ok(()) } else { Err(Errno::INVALID) }
}

pub unsafe extern "C" fn device(context: *mut ibv_context, out: *mut ibv_device_attr) -> c_int {
    // SAFETY: by the call's contract.
    guard::or_errno(|| unsafe { cast::output(out, device_attributes(description(context)?)?) })
}

pub unsafe extern "C" fn device_extended(
    context: *mut ibv_context,
    input_mask: *const u32,
    out: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    guard::or_errno(|| {
        // SAFETY: by the call's contract.
        let (device, input_mask) = unsafe { (description(context)?, cast::input(input_mask)) };
        if input_mask.is_ok_and(|&mask| mask != 0) || size < size_of::<ibv_device_attr>() {
            return Err(Errno::INVALID);
        }
        let orig_attr = device_attributes(device)?;
        let attributes = ibv_device_attr_ex {
            orig_attr,
            device_cap_flags_ex: orig_attr.device_cap_flags.into(),
            phys_port_cnt_ex: orig_attr.phys_port_cnt.into(),
            ..ibv_device_attr_ex::default()
        };
        // SAFETY: by the call's contract.
        unsafe { cast::output_sized(out, size, &attributes) }
    })
}

pub unsafe extern "C" fn port(
    context: *mut ibv_context,
    number: u8,
    out: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    // SAFETY: by the call's contract.
    guard::or_errno(|| unsafe {
        cast::output_sized(out, size, &port_attributes(description(context)?, number)?)
    })
}

/// The exported symbol, whose callers may have room only for the struct as it first was.
pub unsafe extern "C" fn port_as_of_old(
    context: *mut ibv_context,
    number: u8,
    out: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: by the call's contract.
    unsafe { port(context, number, out, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

pub unsafe extern "C" fn gid(context: *mut ibv_context, port: u8, index: c_int, out: *mut ibv_gid) -> c_int {
    guard::or_minus_one(|| {
        // SAFETY: by the call's contract.
        unsafe { cast::output(out, entry(description(context)?, port.into(), cast::number(index)?)?.gid) }
    })
}

pub unsafe extern "C" fn gid_type(context: *mut ibv_context, port: u8, index: u32, out: *mut u32) -> c_int {
    // SAFETY: by the call's contract.
    guard::or_minus_one(|| unsafe {
        entry(description(context)?, port.into(), index)?;
        cast::output(out, SYSFS_GID_TYPE_IB)
    })
}

pub unsafe extern "C" fn gid_entry(
    context: *mut ibv_context,
    port: u32,
    index: u32,
    out: *mut ibv_gid_entry,
    flags: u32,
    entry_size: usize,
) -> c_int {
    guard::or_errno(|| {
        check_entry_request(flags, entry_size)?;
        // SAFETY: by the call's contract.
        unsafe { cast::output_sized(out, entry_size, &entry(description(context)?, port, index)?) }
    })
}

/// Returns the number of entries, or the negated number of an error.
pub unsafe extern "C" fn gid_table(
    context: *mut ibv_context,
    out: *mut ibv_gid_entry,
    room: usize,
    flags: u32,
    entry_size: usize,
) -> isize {
    let fill = || {
        check_entry_request(flags, entry_size)?;
        // SAFETY: by the call's contract.
        let device = unsafe { description(context) }?;
        let entries = device.port.gids.len();
        if entries > room {
            return Err(Errno::INVALID);
        }
        for index in 0..entries {
            let entry = entry(device, Port::NUMBER.into(), cast::number(index)?)?;
            // SAFETY: by the call's contract there are `room` entries of this size, and the index is below that.
            unsafe { cast::output_sized(out.wrapping_byte_add(index * entry_size), entry_size, &entry) }?;
        }
        cast::number(entries)
    };
    guard::or_else(|errno| -errno as isize, fill)
}

pub unsafe extern "C" fn pkey(context: *mut ibv_context, port: u8, index: c_int, out: *mut u16) -> c_int {
    // SAFETY: by the call's contract.
    guard::or_minus_one(|| unsafe {
        let pkey = description(context)?.numbered_port(port.into())?.pkey(cast::number(index)?)?;
        cast::output(out, pkey.to_be())
    })
}

pub unsafe extern "C" fn pkey_index(context: *mut ibv_context, port: u8, pkey: u16) -> c_int {
    guard::or(-1, || {
        // SAFETY: by the call's contract.
        let pkeys = &unsafe { description(context) }?.numbered_port(port.into())?.pkeys;
        cast::number(pkeys.iter().position(|each| each.to_be() == pkey).ok_or(Errno(libc::ENOENT))?)
    })
}
