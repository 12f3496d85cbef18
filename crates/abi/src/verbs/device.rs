//! The list of devices.

use std::ffi::{c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use ghostnic_engine::Settings;
use ghostnic_verbs::{Device, WeakDevice};

use crate::c::{IBV_NODE_CA, IBV_TRANSPORT_IB, ibv_device};
use crate::guard::{self, Errno, Result};
use crate::per_process::PerProcess;
use crate::{cast, files};

pub const CHARACTER_DEVICE: &str = "uverbs0";

/// A device as it is listed. It lives for ever, since contexts point to it after the list is freed.
#[repr(C)]
pub struct Listed {
    visible: ibv_device,
    /// Where rdma-core keeps a device's driver and its state. Vendor libraries look here to see if it is theirs.
    no_driver: [usize; 8],
    guid: u64,
    settings: Settings,
    engine: PerProcess<Mutex<WeakDevice>>,
}

static DEVICE: OnceLock<Listed> = OnceLock::new();

/// The device and the null that ends the list.
type List = [*mut ibv_device; 2];

impl Listed {
    fn from_environment() -> Result<Self> {
        let settings = Settings::from_env()?;
        let description = ghostnic_engine::describe(&settings)?;
        let path =
            |class, name| cast::text_field(files::sysfs_root().join(class).join(name).as_os_str().as_bytes());
        let visible = ibv_device {
            node_type: IBV_NODE_CA,
            transport_type: IBV_TRANSPORT_IB,
            name: cast::text_field(description.name.as_bytes())?,
            dev_name: cast::text_field(CHARACTER_DEVICE.as_bytes())?,
            dev_path: path("class/infiniband_verbs", CHARACTER_DEVICE)?,
            ibdev_path: path("class/infiniband", &description.name)?,
            ..ibv_device::default()
        };
        Ok(Self {
            visible,
            no_driver: [0; 8],
            guid: description.node_guid,
            settings,
            engine: PerProcess::new(),
        })
    }

    /// The listed device at this address.
    pub fn at(device: *mut ibv_device) -> Result<&'static Self> {
        DEVICE.get().filter(|listed| ptr::eq(&listed.visible, device)).ok_or(Errno::INVALID)
    }

    /// The engine that this process's contexts share, which starts with the first and stops with the last.
    pub fn engine(&self) -> Result<Device> {
        let mut engine = self.engine.get().lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = engine.upgrade() {
            return Ok(device);
        }
        let device = ghostnic_engine::open(&self.settings)?;
        *engine = device.downgrade();
        Ok(device)
    }
}

pub unsafe extern "C" fn list(count: *mut c_int) -> *mut *mut ibv_device {
    // SAFETY: by the call's contract. The count is optional, so a null pointer is no error.
    let set_count = |devices| _ = unsafe { cast::output(count, devices) };
    guard::or_null(|| {
        set_count(0);
        if DEVICE.get().is_none() {
            // If another thread was first, its device is as good.
            let _ = DEVICE.set(Listed::from_environment()?);
        }
        let list: List = [ptr::from_ref(&DEVICE.wait().visible).cast_mut(), ptr::null_mut()];
        set_count(1);
        Ok(Box::into_raw(Box::new(list)).cast())
    })
}

pub unsafe extern "C" fn free_list(list: *mut *mut ibv_device) {
    if !list.is_null() {
        // SAFETY: by the call's contract, this is a box that `list` made.
        drop(unsafe { Box::from_raw(list.cast::<List>()) });
    }
}

pub extern "C" fn name(device: *mut ibv_device) -> *const c_char {
    guard::or(ptr::null(), || Ok(Listed::at(device)?.visible.name.as_ptr().cast()))
}

pub extern "C" fn guid(device: *mut ibv_device) -> u64 {
    guard::or(0, || Ok(Listed::at(device)?.guid.to_be()))
}

/// The kernel does not know the device, which this call reports as -1.
pub extern "C" fn kernel_index(_: *mut ibv_device) -> c_int {
    -1
}
