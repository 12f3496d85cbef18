//! Shared receive queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ghostnic_host::cache::prefetch;
use ghostnic_host::lock::Lock;

use crate::buffers::{Buffers, Keys};
use crate::device::check_unused;
use crate::event::EventSource;
use crate::observer::Life;
use crate::quota::Claim;
use crate::work::Slots;
use crate::{Attached, Change, Error, EventKind, Features, ProtectionDomain, Result, Sge};

/// `ibv_srq_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SharedAttributes {
    pub requests: u32,
    pub sges: u32,
    /// An event comes when fewer receives than this are left, and sets it to 0.
    pub limit: u32,
}

struct Contents {
    /// Each receive is its id.
    receives: Slots<u64>,
    attributes: SharedAttributes,
}

/// What the queue pairs of a shared queue hold of it.
pub(crate) struct SharedStore {
    contents: Lock<Contents>,
    /// Receives that were posted and whose completion has not been polled.
    pub slots_in_use: Arc<AtomicU32>,
    pub domain: u32,
    pub sges: u32,
    events: EventSource<EventKind>,
}

impl SharedStore {
    /// How many receives wait for a message, and how many the queue holds.
    pub fn occupancy(&self) -> (u32, u32) {
        let contents = self.contents.lock();
        (contents.receives.len() as u32, contents.attributes.requests)
    }

    /// Hands the oldest receive to `take`, if there is one.
    #[inline]
    pub fn take(&self, take: impl FnOnce(u64, &[Sge])) {
        let Contents { receives, attributes } = &mut *self.contents.lock();
        let Some((&id, sges)) = receives.front() else { return };
        take(id, sges);
        receives.drop_front();
        // A shared queue cycles through so many buffers that the next one has left the cache.
        if let Some((_, [first, ..])) = receives.front() {
            prefetch(first.address as *const u8, true);
        }
        if receives.len() < attributes.limit as usize {
            attributes.limit = 0;
            self.events.raise(EventKind::SharedQueueLimit);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.contents.lock().receives.len() == 0
    }
}

struct Queue {
    store: Arc<SharedStore>,
    _claim: Claim,
    life: Life,
    domain: ProtectionDomain,
}

/// Receives for many queue pairs. Every clone counts as a user.
#[derive(Clone)]
pub struct SharedReceiveQueue(Arc<Queue>);

impl ProtectionDomain {
    /// The limit starts unarmed. `tag` comes back in the queue's events.
    pub fn create_shared_queue(&self, requests: u32, sges: u32, tag: u64) -> Result<SharedReceiveQueue> {
        self.context().device().permit("ibv_create_srq")?;
        let adapter = self.context().device().adapter();
        let limits = &adapter.description.limits;
        let claim = adapter.shared_queues.claim()?;
        Error::check_range("max_wr", requests, 1, limits.requests_per_shared_queue)?;
        Error::check_range("max_sge", sges, 0, limits.shared_queue_sges)?;
        let attributes = SharedAttributes { requests, sges: sges.max(1), limit: 0 };
        let store = SharedStore {
            contents: Lock::new(Contents {
                receives: Slots::new(requests, attributes.sges as usize)?,
                attributes,
            }),
            slots_in_use: Arc::default(),
            domain: self.number(),
            sges: attributes.sges,
            events: EventSource::new(self.context().events.clone(), tag),
        };
        Ok(SharedReceiveQueue(Arc::new(Queue {
            store: Arc::new(store),
            _claim: claim,
            life: self.context().begin_life("a shared receive queue"),
            domain: self.clone(),
        })))
    }
}

impl SharedReceiveQueue {
    pub fn attributes(&self) -> SharedAttributes {
        self.0.store.contents.lock().attributes
    }

    /// Resizes the queue and arms its limit: both, or on an error neither.
    pub fn modify(&self, requests: Option<u32>, limit: Option<u32>) -> Result<()> {
        self.domain().context().device().permit("ibv_modify_srq")?;
        let store = &*self.0.store;
        let contents = &mut *store.contents.lock();
        let old = contents.attributes;
        let new = SharedAttributes {
            requests: requests.unwrap_or(old.requests),
            limit: limit.unwrap_or(old.limit),
            ..old
        };
        let limits = &self.0.domain.context().device().description().limits;
        if requests.is_some() {
            limits.require(Features::SRQ_RESIZE)?;
        }
        let most = limits.requests_per_shared_queue;
        Error::check_range("max_wr", new.requests, store.slots_in_use.load(Ordering::Relaxed).max(1), most)?;
        Error::check_range("srq_limit", new.limit, 0, new.requests)?;
        if new.requests != old.requests {
            let mut receives = Slots::new(new.requests, new.sges as usize)?;
            for (&id, sges) in (0..).map_while(|ahead| contents.receives.get(ahead)) {
                receives.push_with(id, sges);
            }
            contents.receives = receives;
        }
        contents.attributes = new;
        Ok(())
    }

    #[inline]
    pub fn post(&self, id: u64, sges: &[Sge]) -> Result<()> {
        self.domain().context().device().permit("ibv_post_srq_recv")?;
        let store = &*self.0.store;
        Error::check_range("num_sge", sges.len() as u64, 0, store.sges)?;
        let mut contents = store.contents.lock();
        let depth = contents.attributes.requests;
        if store.slots_in_use.load(Ordering::Relaxed) >= depth {
            return Err(Error::ReceiveQueueFull { depth });
        }
        store.slots_in_use.fetch_add(1, Ordering::Relaxed);
        self.0.life.tell(|| {
            let keys = Keys {
                adapter: self.domain().context().device().adapter(),
                domain: store.domain,
                queue_pair: 0,
            };
            Change::SharedReceivePosted { id, buffers: Buffers::keyed(sges, keys, true) }
        });
        contents.receives.push_with(id, sges);
        Ok(())
    }

    pub fn acknowledge_async_event(&self) {
        self.0.store.events.acknowledge(1);
    }

    /// Fails while a queue pair uses the queue. Otherwise it waits until every event that was taken has been
    /// acknowledged, after which a drop frees the queue. A drop alone does not wait.
    pub fn retire(&self) -> Result<()> {
        self.domain().context().device().permit("ibv_destroy_srq")?;
        check_unused("shared receive queue", &self.0)?;
        self.settle();
        Ok(())
    }

    pub(crate) fn settle(&self) {
        if !self.domain().context().device().is_inherited() {
            self.0.store.events.settle();
        }
    }

    pub(crate) fn domain(&self) -> &ProtectionDomain {
        &self.0.domain
    }

    pub(crate) fn as_attached(&self) -> Attached {
        Attached { object: self.0.life.id(), size: self.attributes().requests }
    }

    pub(crate) fn store(&self) -> &Arc<SharedStore> {
        &self.0.store
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !self.domain.context().device().is_inherited() {
            self.store.events.withdraw();
        }
    }
}
