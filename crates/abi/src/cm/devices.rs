//! The context that all ids share.

use std::ffi::c_int;
use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use ghostnic_cm::Manager;

use super::made;
use crate::c::{ibv_context, ibv_pd, ibv_xrcd};
use crate::cast;
use crate::guard::{self, Result};
use crate::per_process::PerProcess;
use crate::verbs::context::{self, OpenContext};
use crate::verbs::{device, memory};

/// Made at the first need and kept until the process ends, as in rdma-core: programs use the context after they
/// have destroyed the id that gave it to them.
pub struct Shared {
    pub manager: Manager,
    pub context: *mut ibv_context,
    /// For programs that give none.
    pub domain: *mut ibv_pd,
    /// Likewise, and null until it is needed.
    pub xrc_domain: Mutex<*mut ibv_xrcd>,
}

// SAFETY: the pointers are handles of the verbs, which any thread may use.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

impl Shared {
    pub fn get() -> Result<&'static Self> {
        static SHARED: PerProcess<(OnceLock<Shared>, Mutex<()>)> = PerProcess::new();
        let (shared, opening) = SHARED.get();
        if shared.get().is_none() {
            let _opening = opening.lock().unwrap_or_else(PoisonError::into_inner);
            if shared.get().is_none() {
                let opened = Self::open()?;
                shared.get_or_init(|| opened);
            }
        }
        Ok(shared.wait())
    }

    fn open() -> Result<Self> {
        // SAFETY: each call gets what the one before it made, and the list has a first device.
        unsafe {
            let list = made(device::list(ptr::null_mut()))?;
            let context = made(context::open(*list));
            device::free_list(list);
            let context = context?;
            let furnish = || {
                let domain = made(memory::alloc_domain(context))?;
                let manager = Manager::new(OpenContext::at(context)?.verbs.device())?;
                Ok(Self { manager, context, domain, xrc_domain: Mutex::default() })
            };
            furnish().inspect_err(|_| _ = context::close(context))
        }
    }
}

/// The context and the null that ends the list.
type List = [*mut ibv_context; 2];

pub unsafe extern "C" fn list(count: *mut c_int) -> *mut *mut ibv_context {
    // SAFETY: by the call's contract. The count is optional, so a null pointer is no error.
    let set_count = |devices| _ = unsafe { cast::output(count, devices) };
    guard::or_null(|| {
        set_count(0);
        let list: List = [Shared::get()?.context, ptr::null_mut()];
        set_count(1);
        Ok(Box::into_raw(Box::new(list)).cast())
    })
}

pub unsafe extern "C" fn free_list(list: *mut *mut ibv_context) {
    if !list.is_null() {
        // SAFETY: by the call's contract, this is a box that `list` made.
        drop(unsafe { Box::from_raw(list.cast::<List>()) });
    }
}
