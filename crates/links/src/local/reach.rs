//! A peer's memory, as far as we can reach it without its help.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use ghostnic_host::counters::{Counter, Tally};
use ghostnic_host::doorbell::Doorbell;
use ghostnic_host::foreign::Span;
use ghostnic_host::fork::PrivateFd;
use ghostnic_host::lock::Lock;
use ghostnic_host::mapping::{Mapping, Shared};

use super::page::{Page, Published, WINDOWS};

/// Regions of all peers that one member keeps mapped. The program needs most of `vm.max_map_count` itself.
const MOST_MAPPED: usize = 4096;

/// A longer window takes a slower tier. Garbage in its length must not use up our address space.
const LONGEST_WINDOW: usize = 64 << 30;

/// The windows of one publication of a peer's region.
struct Mapped {
    stamp: u64,
    mappings: [Option<Mapping>; WINDOWS],
    count: Arc<AtomicUsize>,
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

#[derive(Default)]
struct Cache {
    by_key: HashMap<u32, Arc<Mapped>>,
    /// Misses until stale entries are next looked for. Growing with the cache, it keeps the cost of each constant.
    misses_left: usize,
}

/// What a peer handed over when we met.
pub struct View {
    pub page: Shared<Page>,
    pub bell: Doorbell,
    pub lid: u16,
    arena: Option<PrivateFd>,
    process: i32,
    pulling_works: AtomicBool,
    cache: Lock<Cache>,
    mapped_regions: Arc<AtomicUsize>,
}

/// A peer's region. It is the truth for as long as [`View::is_current`] says so.
pub struct Remote {
    pub published: Published,
    /// One for each window; empty where it is not mapped.
    spans: [Span; WINDOWS],
    _mapped: Option<Arc<Mapped>>,
}

impl Remote {
    /// The mapped bytes from `address` to the end of their window.
    #[inline(always)]
    pub fn mapped_from(&self, address: u64) -> Span {
        match self.published.window_at(address) {
            Some((index, within)) => self.spans[index].skip(within),
            None => Span::EMPTY,
        }
    }

    /// How far it is from `address` to the next window.
    fn gap_from(&self, address: u64) -> usize {
        let ahead =
            self.published.windows.iter().filter_map(|window| window.address.checked_sub(address as usize));
        ahead.filter(|&gap| gap != 0).min().unwrap_or(usize::MAX)
    }
}

impl View {
    /// `process` is given if cross-memory attach works, and `arena` if its pages may be mapped.
    pub fn new(
        page: Shared<Page>,
        bell: Doorbell,
        lid: u16,
        process: Option<i32>,
        arena: Option<PrivateFd>,
        mapped_regions: Arc<AtomicUsize>,
    ) -> Self {
        let pulling_works = AtomicBool::new(process.is_some());
        Self {
            page,
            bell,
            lid,
            arena,
            process: process.unwrap_or(0),
            pulling_works,
            cache: Lock::default(),
            mapped_regions,
        }
    }

    #[inline]
    pub fn can_pull(&self) -> bool {
        self.pulling_works.load(Relaxed)
    }

    pub fn can_map(&self) -> bool {
        self.arena.is_some()
    }

    #[inline]
    pub fn is_current(&self, remote: &Remote) -> bool {
        self.page.region(remote.published.key).stamp() == remote.published.stamp
    }

    /// The region with this key. `last` keeps it for the next call.
    #[inline(always)]
    pub fn region<'r>(&self, key: u32, last: &'r mut Option<Remote>) -> Option<&'r Remote> {
        if !last.as_ref().is_some_and(|last| last.published.key == key && self.is_current(last)) {
            *last = self.look_up(key);
        }
        last.as_ref()
    }

    #[inline(never)]
    fn look_up(&self, key: u32) -> Option<Remote> {
        let published = self.page.region(key).read(key)?;
        let mapped = self.map(&published);
        let spans = std::array::from_fn(|index| {
            mapped
                .as_ref()
                .and_then(|mapped| mapped.mappings[index].as_ref())
                .map_or(Span::EMPTY, Mapping::span)
        });
        Some(Remote { published, spans, _mapped: mapped })
    }

    fn map(&self, published: &Published) -> Option<Arc<Mapped>> {
        let arena = self.arena.as_ref().filter(|_| published.windows[0].length != 0)?;
        let cache = &mut *self.cache.lock();
        if let Some(mapped) =
            cache.by_key.get(&published.key).filter(|mapped| mapped.stamp == published.stamp)
        {
            return Some(mapped.clone());
        }
        if cache.misses_left == 0 {
            cache.by_key.retain(|&key, mapped| self.page.region(key).stamp() == mapped.stamp);
            cache.misses_left = cache.by_key.len() / 2 + 1;
        }
        cache.misses_left -= 1;
        self.mapped_regions
            .fetch_update(Relaxed, Relaxed, |count| (count < MOST_MAPPED).then_some(count + 1))
            .ok()?;
        let mappings = published.windows.map(|window| {
            (1..=LONGEST_WINDOW)
                .contains(&window.length)
                .then(|| Mapping::of_sealed(arena, window.offset, window.length).ok())
                .flatten()
        });
        let mapped =
            Arc::new(Mapped { stamp: published.stamp, mappings, count: self.mapped_regions.clone() });
        cache.by_key.insert(published.key, mapped.clone());
        Some(mapped)
    }

    /// Fills `target` from `address` in `remote`, each part by the best tier. Returns whether it could.
    /// The bytes count only if the region is still current afterwards.
    #[inline(always)]
    pub fn read(&self, remote: &Remote, mut address: u64, mut target: Span, tally: &Tally) -> bool {
        while !target.is_empty() {
            let mapped = remote.mapped_from(address).take(target.len());
            let moved = if mapped.is_empty() {
                let part = target.take(remote.gap_from(address));
                if !self.pull(address, part) {
                    return false;
                }
                tally.add(Counter::AttachBytes, part.len() as u64);
                part.len()
            } else {
                target.copy_from(mapped);
                tally.add(Counter::MapBytes, mapped.len() as u64);
                mapped.len()
            };
            (address, target) = (address.wrapping_add(moved as u64), target.skip(moved));
        }
        true
    }

    fn pull(&self, address: u64, target: Span) -> bool {
        self.can_pull()
            && target
                .pull_from(self.process, address)
                .inspect_err(|error| {
                    // A fault concerns only this range. Anything else, such as a new seccomp filter, will last.
                    if error.raw_os_error() != Some(libc::EFAULT) {
                        self.pulling_works.store(false, Relaxed);
                    }
                })
                .is_ok()
    }
}
