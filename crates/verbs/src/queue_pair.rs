//! Queue pairs, as programs hold them.

use std::sync::Arc;

use ghostnic_host::counters::{Counter, Totals};

use crate::adapter::Claim;
use crate::event::EventSource;
use crate::link::{AnyPair, Blueprint, Halves, Work};
use crate::{
    AttributeMask, Attributes, Capacity, CompletionQueue, Device, EventKind, Observation, ProtectionDomain,
    Result, SendRequest, Sge, Transport,
};

/// What a new queue pair is to be: `ibv_qp_init_attr`.
#[derive(Clone, Copy)]
pub struct QueuePairSpec<'a> {
    pub transport: Transport,
    pub send_queue: &'a CompletionQueue,
    pub receive_queue: &'a CompletionQueue,
    pub capacity: Capacity,
    pub signal_all: bool,
    /// Comes back in its events.
    pub tag: u64,
}

/// A send queue and a receive queue. Dropping it also removes its unpolled completions.
pub struct QueuePair {
    pair: Arc<AnyPair>,
    number: u32,
    capacity: Capacity,
    counted_before: Totals,
    events: Arc<EventSource<EventKind>>,
    _claim: Claim,
    _queues: [CompletionQueue; 2],
    domain: ProtectionDomain,
}

impl ProtectionDomain {
    pub fn create_queue_pair(&self, spec: &QueuePairSpec<'_>) -> Result<QueuePair> {
        let (context, device) = (self.context(), self.context().device());
        let queues = [spec.send_queue.clone(), spec.receive_queue.clone()];
        queues.iter().try_for_each(|queue| context.check_owns("completion queue", queue.context()))?;
        let capacity = spec.capacity.grant(&device.description().limits)?;
        let claim = device.adapter().queue_pairs.claim()?;
        let events = Arc::new(EventSource::new(context.events.clone(), spec.tag));
        let pair = device.link().attach(Blueprint::new(self, spec, capacity, events.clone())?)?;
        let (number, counted_before) = {
            let work = &pair.lock().work;
            (work.number(), work.tally().totals())
        };
        device.enlist(number, pair.clone());
        Ok(QueuePair {
            pair,
            number,
            capacity,
            counted_before,
            events,
            _claim: claim,
            _queues: queues,
            domain: self.clone(),
        })
    }
}

#[inline]
fn observed(work: &Work, result: Result<()>) -> Result<()> {
    result.inspect_err(|error| work.observe(|| Observation::CallFailed(error)))
}

impl QueuePair {
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The sizes that were granted.
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    pub fn attributes(&self) -> Attributes {
        let Halves { work, endpoint } = &mut *self.pair.lock();
        let (send_psn, receive_psn) = endpoint.next_psns();
        Attributes { send_psn, receive_psn, ..*work.attributes() }
    }

    /// What this queue pair has counted since it was made.
    pub fn count(&self, counter: Counter) -> u64 {
        self.pair.lock().work.tally().totals().since(&self.counted_before, counter)
    }

    /// Sets the attributes that `mask` names: all of them, or on an error none.
    pub fn modify(&self, new: &Attributes, mask: AttributeMask) -> Result<()> {
        let Halves { work, endpoint } = &mut *self.pair.lock();
        let result = work.plan(new, mask).and_then(|planned| {
            endpoint.connect(work, &planned)?;
            work.apply(planned);
            endpoint.follow(work);
            Ok(())
        });
        observed(work, result)
    }

    /// # Safety
    /// If the request is inline, its SGEs name readable memory. Other requests are checked against their keys.
    #[inline(always)]
    pub unsafe fn post_send(&self, request: &SendRequest<'_>) -> Result<()> {
        let Halves { work, endpoint } = &mut *self.pair.lock();
        // SAFETY: by the caller's promise.
        let result = unsafe { work.post_send(request, endpoint) };
        observed(work, result)
    }

    #[inline(always)]
    pub fn post_receive(&self, id: u64, sges: &[Sge]) -> Result<()> {
        let work = &mut self.pair.lock().work;
        let result = work.post_receive(id, sges);
        observed(work, result)
    }

    pub fn acknowledge_async_event(&self) {
        self.events.acknowledge(1);
    }

    /// Stops the queue pair for good, and waits until every event that was taken has been acknowledged.
    /// A drop alone does not wait.
    pub fn retire(&self) {
        if !self.device().is_inherited() {
            self.stop();
            self.events.settle();
        }
    }

    fn device(&self) -> &Device {
        self.domain.context().device()
    }

    fn stop(&self) {
        let Halves { work, endpoint } = &mut *self.pair.lock();
        work.close();
        endpoint.follow(work);
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let device = self.device();
        if device.is_inherited() {
            return;
        }
        self.stop();
        self.events.withdraw();
        device.delist(self.number);
        device.link().detach(self.number);
    }
}
