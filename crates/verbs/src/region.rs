//! Memory regions.

use ghostnic_host::address_space;
use ghostnic_host::foreign::Span;

use crate::access::Grant;
use crate::buffers::{Buffers, Keys};
use crate::observer::Life;
use crate::quota::{Claim, LockedMemory};
use crate::{Access, Change, Device, DeviceMemory, Error, ProtectionDomain, Result, Sge, unmapping};

pub(crate) const PAGE: u64 = 4096;

/// Registered memory. Once it is dropped, no request touches that memory.
pub struct MemoryRegion {
    key: u32,
    grant: Grant,
    locked_bytes: u64,
    _claim: Claim,
    life: Life,
    pub(crate) device_memory: Option<DeviceMemory>,
    domain: ProtectionDomain,
}

pub(crate) fn check_access(access: Access) -> Result<()> {
    let unknown = access.bits() & !Access::all().bits();
    if unknown != 0 {
        Err(Error::UnknownAccess(unknown))
    } else if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
        && !access.contains(Access::LOCAL_WRITE)
    {
        Err(Error::NeedsLocalWrite(access))
    } else {
        Ok(())
    }
}

impl ProtectionDomain {
    fn grant(&self, address: usize, length: usize, iova: u64, access: Access) -> Result<Grant> {
        check_access(access)?;
        let iova = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
        for start in [address as u64, iova] {
            if length == 0 || start.checked_add(length as u64).is_none() {
                return Err(Error::BadRange { address: start, length });
            }
        }
        self.context().device().description().limits.check_region(address, length, access)?;
        if iova % PAGE != address as u64 % PAGE && !access.contains(Access::ZERO_BASED) {
            return Err(Error::IovaOffset { iova, address });
        }
        if !access.contains(Access::ON_DEMAND) {
            address_space::check(
                address,
                length,
                access.intersects(Access::LOCAL_WRITE | Access::BIND_WINDOW),
            )?;
        }
        Ok(Grant { domain: self.number(), access, iova, length: length as u64, address: address as u64 })
    }

    /// Registers `length` bytes at `address`, which requests then name from `iova` on.
    /// With `ON_DEMAND` they need not be mapped, and may be the whole address space.
    ///
    /// # Safety
    /// Until the region is dropped, the memory is not unmapped while a request names it, and the device and
    /// its peers may read and write it as `access` allows.
    pub unsafe fn register(
        &self,
        address: usize,
        length: usize,
        iova: u64,
        access: Access,
    ) -> Result<MemoryRegion> {
        let grant = self.grant(address, length, iova, access)?;
        // SAFETY: by the caller's promise.
        unsafe { self.register_grant(grant, LockedMemory::bytes_for(&grant)) }
    }

    /// # Safety
    /// As for [`ProtectionDomain::register`].
    pub(crate) unsafe fn register_grant(&self, grant: Grant, locked_bytes: u64) -> Result<MemoryRegion> {
        self.context().device().permit("ibv_reg_mr")?;
        let adapter = self.context().device().adapter();
        let _claim = adapter.regions.claim()?;
        adapter.locked_memory.exchange(0, locked_bytes)?;
        let key = adapter.keys.reserve().inspect_err(|_| adapter.locked_memory.release(locked_bytes))?;
        let life = self.context().begin_life("a memory region");
        let region = MemoryRegion {
            key,
            grant,
            locked_bytes,
            _claim,
            life,
            device_memory: None,
            domain: self.clone(),
        };
        region.open();
        Ok(region)
    }

    /// Brings in the pages of on-demand regions before requests need them. Unless `fault`, it only checks keys.
    pub fn prefetch(&self, sges: &[Sge], for_writing: bool, fault: bool) -> Result<()> {
        let keys = Keys { adapter: self.context().device().adapter(), domain: self.number(), queue_pair: 0 };
        for sge in sges.iter().filter(|sge| sge.length != 0) {
            let buffers = Buffers::keyed(std::slice::from_ref(sge), keys, for_writing);
            if !buffers.piece_at(0).map_err(Error::Prefetch)?.is_on_demand {
                return Err(Error::NotOnDemand);
            }
            if fault {
                buffers.check(sge.length as usize).map_err(Error::Prefetch)?;
            }
        }
        Ok(())
    }
}

impl MemoryRegion {
    /// The local and the remote key, which are the same.
    pub fn key(&self) -> u32 {
        self.key
    }

    /// Fails while a window is bound to the region. Otherwise a drop deregisters it.
    pub fn retire(&self) -> Result<()> {
        self.device().permit("ibv_dereg_mr")?;
        self.check_unbound()
    }

    fn check_unbound(&self) -> Result<()> {
        match if self.device().is_inherited() {
            0
        } else {
            self.device().adapter().windows.bound_to(self.key)
        } {
            0 => Ok(()),
            users => Err(Error::Busy { what: "memory region", users }),
        }
    }

    /// Changes what is given, and keeps the key. On an error the region stays as it was.
    /// `memory` is an address, which is also its iova, and a length.
    ///
    /// # Safety
    /// As for [`ProtectionDomain::register`].
    pub unsafe fn reregister(
        &mut self,
        domain: Option<&ProtectionDomain>,
        memory: Option<(usize, usize)>,
        access: Option<Access>,
    ) -> Result<()> {
        self.device().permit("ibv_rereg_mr")?;
        let (domain, old) = (domain.unwrap_or(&self.domain).clone(), self.grant);
        self.domain.context().check_owns("protection domain", domain.context())?;
        if self.device_memory.is_some() {
            return Err(Error::Unsupported("registering device memory again"));
        }
        self.check_unbound()?;
        let (address, length) = memory.unwrap_or((old.address as usize, old.length as usize));
        let iova = if memory.is_some() || old.access.contains(Access::ZERO_BASED) {
            address as u64
        } else {
            old.iova
        };
        let grant = domain.grant(address, length, iova, access.unwrap_or(old.access))?;
        let locked_bytes = LockedMemory::bytes_for(&grant);
        self.device().adapter().locked_memory.exchange(self.locked_bytes, locked_bytes)?;
        self.close();
        (self.grant, self.locked_bytes, self.domain) = (grant, locked_bytes, domain);
        self.open();
        Ok(())
    }

    fn device(&self) -> &Device {
        self.domain.context().device()
    }

    fn open(&self) {
        let Self { key, ref grant, .. } = *self;
        self.life.tell(|| Change::Registered { key });
        self.device().adapter().keys.insert(key, grant);
        // Only the owner can bring pages in on demand, so peers never learn of such a region.
        if !grant.access.contains(Access::ON_DEMAND) && grant.length != 0 {
            // SAFETY: by the promise of `register`, and the link forgets the span when the region closes.
            let memory = unsafe { Span::new(grant.address as usize, grant.length as usize) };
            self.device().link().register(key, grant, memory);
            // An observer needs the key in order to say what a request named.
            if !self.device().adapter().is_observed() {
                unmapping::watch(
                    self.device().adapter(),
                    key,
                    memory.address()..memory.address() + memory.len(),
                );
            }
        }
    }

    fn close(&self) {
        self.life.tell(|| {
            // A card would know by now which requests have finished.
            self.device().link().catch_up();
            let start = self.grant.address as usize;
            Change::Deregistering { key: self.key, memory: start..start + self.grant.length as usize }
        });
        unmapping::forget(self.device().adapter(), self.key, self.grant.address as usize);
        self.device().link().deregister(self.key);
        self.device().adapter().keys.kill(self.key);
        self.device().wait_for_users(self.key);
        self.device().adapter().windows.unbind_from(self.key);
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        if !self.device().is_inherited() {
            self.close();
            self.device().adapter().keys.release(self.key);
            self.device().adapter().locked_memory.release(self.locked_bytes);
        }
    }
}
