//! What all objects of a device, and its link, share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Once, OnceLock};

use ghostnic_host::lock::Lock;

use crate::interference::Interference;
use crate::key_table::{KeyTable, STRIPES};
use crate::lane::Lanes;
use crate::link::{AnyPair, Endpoint, Halves, Tap, Witness};
use crate::port::LivePort;
use crate::quota::{Groups, LockedMemory, Quota};
use crate::window::WindowTable;
use crate::{Description, Observer};

/// The state of a device that is not its link's.
pub struct Adapter {
    pub description: Description,
    pub(crate) keys: KeyTable,
    pub(crate) observer: Option<Arc<dyn Observer>>,
    pub(crate) interference: OnceLock<Arc<dyn Interference>>,
    /// Whether there is an observer or an interference: the data path's one test for both.
    pub(crate) hooked: AtomicBool,
    pub(crate) witness: OnceLock<Box<dyn Witness>>,
    pub(crate) tap: OnceLock<Arc<dyn Tap>>,
    pub(crate) windows: WindowTable,
    pub(crate) port: LivePort,
    /// Every queue pair, by its number.
    pub(crate) stripes: [Lock<HashMap<u32, Arc<AnyPair>>>; STRIPES],
    pub(crate) shared_queues: Quota,
    pub(crate) device_memory: Quota,
    pub(crate) domains: Quota,
    pub(crate) regions: Quota,
    pub(crate) window_quota: Quota,
    pub(crate) locked_memory: LockedMemory,
    pub(crate) groups: Groups,
    pub(crate) address_handles: Quota,
    pub(crate) completion_queues: Quota,
    pub(crate) queue_pairs: Quota,
    pub(crate) lanes: Lanes,
    pub(crate) armed_queues: AtomicUsize,
    owes_acknowledgements: AtomicBool,
    first_traffic: Once,
    on_first_traffic: Box<dyn Fn() + Send + Sync>,
}

impl Adapter {
    /// `on_first_traffic` runs once, when the first request succeeds or the first of a peer's lands.
    pub fn new(
        description: Description,
        observer: Option<Arc<dyn Observer>>,
        on_first_traffic: Box<dyn Fn() + Send + Sync>,
    ) -> Arc<Self> {
        let limits = description.limits;
        Arc::new(Self {
            port: LivePort::new(&description.port),
            description,
            keys: KeyTable::new(),
            hooked: AtomicBool::new(observer.is_some()),
            observer,
            interference: OnceLock::new(),
            witness: OnceLock::new(),
            tap: OnceLock::new(),
            windows: WindowTable::default(),
            stripes: std::array::from_fn(|_| Lock::default()),
            shared_queues: Quota::new("shared receive queues", limits.shared_queues),
            device_memory: Quota::new("bytes of device memory", limits.device_memory_bytes),
            regions: Quota::new("memory regions", limits.regions),
            window_quota: Quota::new("memory windows", limits.windows),
            locked_memory: LockedMemory::new(&limits),
            groups: Groups::default(),
            domains: Quota::new("protection domains", limits.domains),
            address_handles: Quota::new("address handles", limits.address_handles),
            completion_queues: Quota::new("completion queues", limits.completion_queues),
            queue_pairs: Quota::new("queue pairs", limits.queue_pairs),
            lanes: Lanes::new(),
            armed_queues: AtomicUsize::new(0),
            owes_acknowledgements: AtomicBool::new(false),
            first_traffic: Once::new(),
            on_first_traffic,
        })
    }

    /// Whether links must leave out their direct copies.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.observer.is_some()
    }

    #[inline(always)]
    pub(crate) fn is_hooked(&self) -> bool {
        self.hooked.load(Ordering::Relaxed)
    }

    /// Whether the program may be asleep, waiting for a completion event.
    #[inline]
    pub fn has_armed_queues(&self) -> bool {
        self.armed_queues.load(Ordering::SeqCst) != 0
    }

    /// For a link that acknowledges messages after it has completed their receives: set before the one, and
    /// cleared after the other. Meanwhile, a poll that finds completions ends in `Link::await_acknowledgements`.
    #[inline]
    pub fn set_owes_acknowledgements(&self, owes: bool) {
        // One pass runs at a time, and an idle one must not take the cache line from other pollers.
        if self.owes_acknowledgements.load(Ordering::Relaxed) != owes {
            self.owes_acknowledgements.store(owes, Ordering::Release);
        }
    }

    #[inline(always)]
    pub(crate) fn owes_acknowledgements(&self) -> bool {
        self.owes_acknowledgements.load(Ordering::Acquire)
    }

    /// Visits every queue pair, with it locked.
    pub(crate) fn each_pair(&self, mut each: impl FnMut(&mut Halves<dyn Endpoint>)) {
        for stripe in &self.stripes {
            let pairs: Vec<_> = stripe.lock().values().cloned().collect();
            pairs.iter().for_each(|pair| each(&mut pair.lock()));
        }
    }

    #[cold]
    pub(crate) fn note_traffic(&self) {
        self.first_traffic.call_once(&self.on_first_traffic);
    }
}
