//! Memory regions.

use ghostnic_host::address_space;
use ghostnic_host::foreign::Span;

use crate::access::Grant;
use crate::{Access, Error, ProtectionDomain, Result};

const PAGE: u64 = 4096;

/// Registered memory. Once it is dropped, no request touches that memory.
pub struct MemoryRegion {
    key: u32,
    domain: ProtectionDomain,
}

fn check_access(access: Access) -> Result<()> {
    let unknown = access.bits() & !Access::all().bits();
    if unknown != 0 {
        Err(Error::UnknownAccess(unknown))
    } else if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
        && !access.contains(Access::LOCAL_WRITE)
    {
        Err(Error::NeedsLocalWrite(access))
    } else if access.contains(Access::ON_DEMAND) {
        Err(Error::Unsupported("on-demand paging"))
    } else {
        Ok(())
    }
}

impl ProtectionDomain {
    /// Registers `length` bytes at `address`, which requests then name from `iova` on.
    ///
    /// # Safety
    /// Until the region is dropped, the memory stays mapped whenever a request names it, and the device and
    /// its peers may read and write it as `access` allows.
    pub unsafe fn register(
        &self,
        address: usize,
        length: usize,
        iova: u64,
        access: Access,
    ) -> Result<MemoryRegion> {
        check_access(access)?;
        for start in [address as u64, iova] {
            if length == 0 || start.checked_add(length as u64).is_none() {
                return Err(Error::BadRange { address: start, length });
            }
        }
        if iova % PAGE != address as u64 % PAGE {
            return Err(Error::IovaOffset { iova, address });
        }
        address_space::check(address, length, access.intersects(Access::LOCAL_WRITE | Access::BIND_WINDOW))?;
        let iova = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
        let grant =
            Grant { domain: self.number(), access, iova, length: length as u64, address: address as u64 };
        let device = self.context().device();
        let key = device.adapter().keys.insert(&grant)?;
        // SAFETY: by the caller's promise, and the link forgets the span when the region is dropped.
        device.link().register(key, &grant, unsafe { Span::new(address, length) });
        Ok(MemoryRegion { key, domain: self.clone() })
    }
}

impl MemoryRegion {
    /// The local and the remote key, which are the same.
    pub fn key(&self) -> u32 {
        self.key
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        let device = self.domain.context().device();
        if !device.is_inherited() {
            // The link goes first: once the key's slot is free, another region may take it.
            device.link().deregister(self.key);
            device.remove_key(self.key);
        }
    }
}
