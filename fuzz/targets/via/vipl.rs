//! The part of `vipl.h` that the target uses.

use std::ffi::{c_char, c_int, c_ulong};

// The symbols come from this crate.
use ghostnic_via as _;

pub type Handle = usize;

pub const NO_MATCH: c_int = 14;
pub const SEND: u16 = 0;
pub const WRITE: u16 = 1;
pub const READ: u16 = 2;
pub const OPERATION: u16 = 3;
pub const IMMEDIATE: u16 = 4;
pub const FENCE: u16 = 8;
pub const DONE: u32 = 1;
pub const DONE_OR_ERROR: u32 = 0x1ff;
pub const UNRELIABLE: u16 = 1;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Segment {
    pub address: u64,
    pub memory: u32,
    pub length: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Descriptor {
    pub next: [u32; 3],
    pub count: u16,
    pub control: u16,
    pub reserved: u32,
    pub immediate: u32,
    pub length: u32,
    pub status: u32,
    pub segments: [Segment; 3],
}

#[derive(Default)]
#[repr(C)]
pub struct Rights {
    pub tag: Handle,
    pub write: c_int,
    pub read: c_int,
}

#[derive(Default)]
#[repr(C)]
pub struct ViAttributes {
    pub level: u16,
    pub most_bytes: c_ulong,
    pub quality: usize,
    pub rights: Rights,
}

/// Two lengths, the host and the discriminator.
pub type Address = [u16; 13];

// The calls that are not `safe` keep a pointer, or follow it for an unknown length.
unsafe extern "C" {
    pub fn VipOpenNic(name: *const c_char, nic: &mut Handle) -> c_int;
    pub safe fn VipCloseNic(nic: Handle) -> c_int;
    pub safe fn VipCreatePtag(nic: Handle, tag: &mut Handle) -> c_int;
    pub fn VipRegisterMem(
        nic: Handle,
        start: u64,
        length: c_ulong,
        rights: &Rights,
        memory: &mut u32,
    ) -> c_int;
    pub safe fn VipCreateVi(
        nic: Handle,
        ours: &ViAttributes,
        sends: Handle,
        receives: Handle,
        vi: &mut Handle,
    ) -> c_int;
    pub safe fn VipNSInit(nic: Handle, settings: usize) -> c_int;
    pub fn VipNSGetHostByName(
        nic: Handle,
        name: *const c_char,
        address: &mut Address,
        index: c_ulong,
    ) -> c_int;
    pub safe fn VipConnectWait(
        nic: Handle,
        local: &Address,
        timeout: c_ulong,
        remote: &mut Address,
        theirs: &mut ViAttributes,
        request: &mut Handle,
    ) -> c_int;
    pub safe fn VipConnectAccept(request: Handle, vi: Handle) -> c_int;
    pub safe fn VipConnectRequest(
        vi: Handle,
        local: &Address,
        remote: &Address,
        timeout: c_ulong,
        theirs: &mut ViAttributes,
    ) -> c_int;
    pub safe fn VipDisconnect(vi: Handle) -> c_int;
    pub fn VipPostSend(vi: Handle, descriptor: *mut Descriptor, memory: u32) -> c_int;
    pub fn VipPostRecv(vi: Handle, descriptor: *mut Descriptor, memory: u32) -> c_int;
    pub safe fn VipSendWait(vi: Handle, timeout: c_ulong, descriptor: &mut *mut Descriptor) -> c_int;
    pub safe fn VipRecvWait(vi: Handle, timeout: c_ulong, descriptor: &mut *mut Descriptor) -> c_int;
}
