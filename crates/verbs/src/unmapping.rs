//! Ends the keys of regions whose memory is unmapped.
//!
//! A card goes on using the pages that it pinned. We know only their addresses, where a request would find a hole or
//! the program's next mapping. A region that keeps some of its pages keeps its key too: registration caches rely on that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ghostnic_host::lock::Lock;
use ghostnic_host::per_process::PerProcess;

use crate::adapter::Adapter;

/// A region's address, its key, and the address of its device.
type Place = (usize, u32, usize);
/// Each with its end.
type Regions = BTreeMap<Place, (usize, Arc<Adapter>)>;

static REGIONS: PerProcess<Lock<Regions>> = PerProcess::new();

pub(crate) fn watch(adapter: &Arc<Adapter>, key: u32, memory: Range<usize>) {
    REGIONS
        .get()
        .lock()
        .insert((memory.start, key, Arc::as_ptr(adapter).addr()), (memory.end, adapter.clone()));
}

pub(crate) fn forget(adapter: &Arc<Adapter>, key: u32, address: usize) {
    REGIONS.get().lock().remove(&(address, key, Arc::as_ptr(adapter).addr()));
}

/// Later requests that name a region inside `pages` fail. The caller may be inside an allocator or the library, so
/// this allocates nothing and does not wait for a copy that is under way.
pub fn lose_pages(pages: Range<usize>) {
    let Some(regions) = REGIONS.existing().and_then(Lock::lock_briefly) else { return };
    for (&(_, key, _), (end, adapter)) in regions.range((pages.start, 0, 0)..(pages.end, 0, 0)) {
        if *end <= pages.end {
            adapter.keys.kill(key);
        }
    }
}
