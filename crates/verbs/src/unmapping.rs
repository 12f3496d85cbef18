//! Ends the keys of regions whose memory is unmapped.
//!
//! A card goes on using the pages that it pinned. We know only their addresses, where a request would find a hole or
//! the program's next mapping. A region that keeps some of its pages keeps its key too: registration caches rely on that.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use ghostnic_host::lock::Lock;
use ghostnic_host::per_process::PerProcess;
use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, intrusive_adapter};

use crate::adapter::Adapter;

/// A region's address, its key, and the address of its device.
type Place = (usize, u32, usize);

struct Region {
    link: RBTreeLink,
    memory: Range<usize>,
    key: u32,
    adapter: Arc<Adapter>,
    serial: u64,
}

intrusive_adapter!(ByPlace = Box<Region>: Region { link => RBTreeLink });

impl KeyAdapter<'_> for ByPlace {
    type Key = Place;

    fn get_key(&self, region: &Region) -> Place {
        (region.memory.start, region.key, Arc::as_ptr(&region.adapter).addr())
    }
}

/// The tree is intrusive so that no holder of its lock calls the allocator, which may itself be waiting for the lock.
static REGIONS: PerProcess<Lock<RBTree<ByPlace>>> = PerProcess::new();
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

pub(crate) fn watch(adapter: &Arc<Adapter>, key: u32, memory: Range<usize>) {
    let (adapter, serial) = (adapter.clone(), NEXT_SERIAL.fetch_add(1, SeqCst));
    let region = Box::new(Region { link: RBTreeLink::new(), memory, key, adapter, serial });
    REGIONS.get().lock().insert(region);
}

pub(crate) fn forget(adapter: &Arc<Adapter>, key: u32, address: usize) {
    let region = REGIONS.get().lock().find_mut(&(address, key, Arc::as_ptr(adapter).addr())).remove();
    // Not before the lock is free.
    drop(region);
}

/// A call that takes pages away. It spares later regions: another thread may map and register those addresses at once.
#[derive(Clone, Copy)]
pub struct Unmapping {
    next_serial: u64,
}

impl Unmapping {
    pub fn begin() -> Self {
        Self { next_serial: NEXT_SERIAL.load(SeqCst) }
    }

    /// Later requests that name a region inside `pages` fail. The caller may be inside an allocator or the library, so
    /// this allocates nothing and does not wait for a copy that is under way.
    pub fn lose(self, pages: Range<usize>) {
        let Some(regions) = REGIONS.existing().map(Lock::lock) else { return };
        let (first, end) = ((pages.start, 0, 0), (pages.end, 0, 0));
        for region in regions.range(Bound::Included(&first), Bound::Excluded(&end)) {
            if region.memory.end <= pages.end && region.serial < self.next_serial {
                region.adapter.keys.kill(region.key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_unmapping_waits_for_a_registration_that_is_under_way() {
        let (regions, (report, reports)) = (REGIONS.get().lock(), mpsc::channel());
        thread::spawn(move || {
            Unmapping::begin().lose(0..1);
            report.send(())
        });
        assert!(reports.recv_timeout(Duration::from_millis(100)).is_err());
        drop(regions);
        reports.recv_timeout(Duration::from_secs(60)).unwrap();
    }
}
