//! What is true of every port, for both `ibv_query_port` and sysfs: it is an active link of 100 Gb/s.

use crate::c;

/// A value of InfiniBand's PortInfo, and Linux's name for it.
pub struct Named<T> {
    pub code: T,
    pub name: &'static str,
}

pub const STATE: Named<u32> = Named { code: c::IBV_PORT_ACTIVE, name: "ACTIVE" };
pub const PHYSICAL_STATE: Named<u8> = Named { code: 5, name: "LinkUp" };
pub const WIDTH: Named<u8> = Named { code: 2, name: "4X" };
pub const SPEED: Named<u8> = Named { code: 32, name: "EDR" };
/// What that width and speed come to.
pub const GIGABITS: u32 = 100;
pub const CAPABILITIES: u32 =
    c::IBV_PORT_AUTO_MIGR_SUP | c::IBV_PORT_SYS_IMAGE_GUID_SUP | c::IBV_PORT_EXTENDED_SPEEDS_SUP;
pub const LID_MASK_COUNT: u8 = 0;
pub const MANAGER_SERVICE_LEVEL: u8 = 0;
