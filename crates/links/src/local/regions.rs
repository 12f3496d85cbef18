//! Our regions, as peers see them, and when their pages are adopted.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ghostnic_host::adoption::{self, Adoption, Arena};
use ghostnic_host::cancellation::Postponed;
use ghostnic_host::foreign::Span;
use ghostnic_host::lock::Lock;
use ghostnic_verbs::Access;
use ghostnic_verbs::link::Grant;

use super::page::{OwnPage, Published, WINDOWS};

/// Adopting a byte and giving it back costs about as much as this many slower copies of it lose.
const REUSE_THAT_PAYS: u64 = 16;
/// In place of a count of bytes sent: adoption was tried.
const TRIED: u64 = u64::MAX;

struct Region {
    grant: Grant,
    memory: Span,
    adoption: Option<Arc<Adoption>>,
}

pub struct Regions {
    page: Arc<OwnPage>,
    pub arena: Option<Arena>,
    by_key: Lock<HashMap<u32, Region>>,
    /// Keeps a deregistration from overtaking an adoption. The progress thread never takes it.
    adopting: Mutex<()>,
    /// A key whose region has been sent from often enough, or 0.
    wanted: AtomicU32,
}

impl Regions {
    pub fn new(page: Arc<OwnPage>, arena: Option<Arena>) -> Self {
        Self { page, arena, by_key: Lock::default(), adopting: Mutex::new(()), wanted: AtomicU32::new(0) }
    }

    fn exclude_adoption(&self) -> MutexGuard<'_, ()> {
        self.adopting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn register(&self, key: u32, grant: &Grant, memory: Span) {
        self.page.shared.region(key).bytes_sent.store(if self.arena.is_some() { 0 } else { TRIED }, Relaxed);
        self.page.publish(key, grant, &[]);
        let mut by_key = self.by_key.lock();
        // The table can be too large for the reserve. A region that it lacks is never adopted.
        if by_key.try_reserve(1).is_ok() {
            by_key.insert(key, Region { grant: *grant, memory, adoption: None });
        }
        drop(by_key);
        if grant.access.intersects(Access::REMOTE) || adoption::is_ours(memory) {
            self.adopt(key);
        }
    }

    /// Any refusal just leaves the region to the slower tiers.
    fn adopt(&self, key: u32) {
        let Some(arena) = &self.arena else { return };
        let (_cancellation, _alone) = (Postponed::begin(), self.exclude_adoption());
        let unadopted = |region: &Region| region.adoption.is_none().then_some((region.grant, region.memory));
        let Some((grant, memory)) = self.by_key.lock().get(&key).and_then(unadopted) else { return };
        self.page.shared.region(key).bytes_sent.store(TRIED, Relaxed);

        let windows_allowed = Arc::new(Lock::new(true));
        let (page, allowed) = (self.page.clone(), windows_allowed.clone());
        let withdraw = Box::new(move || {
            let mut allowed = allowed.lock();
            *allowed = false;
            if page.shared.region(key).read(key).is_some() {
                page.publish(key, &grant, &[]);
            }
            drop(allowed);
            page.drain(key)
        });
        let Ok(adoption) = arena.adopt(memory, withdraw) else { return };
        let mut largest = adoption.windows().to_vec();
        largest.sort_unstable_by_key(|window| std::cmp::Reverse(window.length));
        largest.truncate(WINDOWS);
        let allowed = windows_allowed.lock();
        if *allowed {
            self.page.publish(key, &grant, &largest);
        }
        drop(allowed);
        if let Some(region) = self.by_key.lock().get_mut(&key) {
            region.adoption = Some(Arc::new(adoption));
        }
    }

    pub fn deregister(&self, key: u32) {
        let region = {
            let _alone = self.exclude_adoption();
            self.by_key.lock().remove(&key)
        };
        self.page.unpublish(key);
        // Peers only ever read what is not adopted, and they check the key again afterwards.
        if let Some(adoption) = region.and_then(|region| region.adoption) {
            if !self.page.drain(key) {
                adoption.revoke();
            }
            drop(adoption);
            // A withdrawal on another thread may have published the region again, without its windows.
            self.page.unpublish(key);
        }
    }

    /// Takes a region's pages away from under a peer that is stuck in the middle of a copy.
    pub fn revoke(&self, key: u32) {
        let adoption = self.by_key.lock().get(&key).and_then(|region| region.adoption.clone());
        adoption.inspect(|adoption| adoption.revoke());
    }

    /// Counts a large send from a region, so that one that is reused gets adopted.
    pub fn note_large_send(&self, region: &Published, bytes: usize) {
        let sent = &self.page.shared.region(region.key).bytes_sent;
        let before = sent.load(Relaxed);
        if before != TRIED {
            let after = before.saturating_add(bytes as u64);
            sent.store(after, Relaxed);
            if after / REUSE_THAT_PAYS >= region.grant.length {
                self.wanted.store(region.key, Relaxed);
            }
        }
    }

    /// For a thread of the program that holds none of our locks.
    #[inline]
    pub fn adopt_wanted(&self) {
        if self.wanted.load(Relaxed) != 0 {
            self.adopt(self.wanted.swap(0, Relaxed));
        }
    }
}
