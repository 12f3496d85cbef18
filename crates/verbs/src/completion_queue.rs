//! Completion queues, as programs hold them.

use std::sync::Arc;

use crate::device::check_unused;
use crate::event::EventSource;
use crate::observer::Life;
use crate::quota::Claim;
use crate::work::CompletionStore;
use crate::{
    Attached, Completion, CompletionChannel, Context, Device, Error, Features, Observation, ProtectionDomain,
    Result,
};

/// What an extended completion queue can be asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CompletionOptions {
    pub timestamps: bool,
    /// When full, it drops its oldest completion rather than break.
    pub ignore_overrun: bool,
}

struct Queue {
    store: Arc<CompletionStore>,
    _channel: Option<CompletionChannel>,
    _claim: Claim,
    life: Life,
    _parent: Option<ProtectionDomain>,
    context: Context,
}

/// Where finished requests are reported. Every clone counts as a user.
#[derive(Clone)]
pub struct CompletionQueue(Arc<Queue>);

impl Context {
    /// Makes a queue that holds exactly `capacity` completions. `tag` comes back in its events.
    pub fn create_completion_queue(
        &self,
        capacity: u32,
        channel: Option<&CompletionChannel>,
        vector: u32,
        tag: u64,
    ) -> Result<CompletionQueue> {
        self.create_completion_queue_in(None, capacity, channel, vector, tag)
    }

    /// Makes a queue that counts as a user of the `parent` domain, if that is given.
    pub fn create_completion_queue_in(
        &self,
        parent: Option<&ProtectionDomain>,
        capacity: u32,
        channel: Option<&CompletionChannel>,
        vector: u32,
        tag: u64,
    ) -> Result<CompletionQueue> {
        self.device().permit("ibv_create_cq")?;
        if let Some(parent) = parent {
            parent.check_is_parent().and(self.check_owns("parent domain", parent.context()))?;
        }
        let adapter = self.device().adapter();
        let limits = &adapter.description.limits;
        Error::check_range("cqe", capacity, 1, limits.completions_per_queue)?;
        Error::check_range("comp_vector", vector, 0, limits.completion_vectors - 1)?;
        if let Some(channel) = channel {
            self.check_owns("completion channel", &channel.0.context)?;
        }
        let claim = adapter.completion_queues.claim()?;
        let notifications = channel.map(|channel| EventSource::new(channel.0.events.clone(), tag));
        let errors = EventSource::new(self.events.clone(), tag);
        let store = Arc::new(CompletionStore::new(capacity, adapter.clone(), notifications, errors)?);
        Ok(CompletionQueue(Arc::new(Queue {
            store,
            _channel: channel.cloned(),
            _claim: claim,
            life: self.begin_life("a completion queue"),
            _parent: parent.cloned(),
            context: self.clone(),
        })))
    }
}

impl CompletionQueue {
    #[inline(always)]
    pub fn device(&self) -> &Device {
        self.0.context.device()
    }

    pub fn capacity(&self) -> u32 {
        self.0.store.capacity()
    }

    /// Fails if more completions wait than the queue would then hold.
    pub fn resize(&self, capacity: u32) -> Result<()> {
        self.device().permit("ibv_resize_cq")?;
        self.0.store.resize(capacity)
    }

    /// Whether a completion found it full, after which it takes no more.
    pub fn has_overrun(&self) -> bool {
        self.0.store.has_overrun()
    }

    pub fn set_options(&self, options: CompletionOptions) -> Result<()> {
        if options.timestamps {
            self.0.context.device().description().limits.require(Features::TIMESTAMPS)?;
        }
        self.0.store.set_options(options);
        Ok(())
    }

    /// Hands up to `most` completions to `each`, with their position, and returns how many there were.
    /// `each` must not call the device.
    #[inline(always)]
    pub fn poll(&self, most: usize, mut each: impl FnMut(usize, &Completion)) -> usize {
        let store = &*self.0.store;
        let found = if store.adapter.is_hooked() {
            self.poll_through_hooks(most, each)
        } else {
            self.make_progress(most);
            store.take(most, |position, completion, _| each(position, completion))
        };
        if found != 0 && store.adapter.owes_acknowledgements() {
            self.await_acknowledgements();
        }
        found
    }

    /// The program may tell its peer of a message by another way, and the peer then flush what is unacknowledged.
    #[cold]
    #[inline(never)]
    fn await_acknowledgements(&self) {
        if !self.device().is_inherited() {
            self.device().link().await_acknowledgements();
        }
    }

    /// Fails if a fault is set for polls.
    #[inline(always)]
    pub fn permit_poll(&self) -> Result<()> {
        self.0.store.adapter.permit("ibv_poll_cq")
    }

    #[inline(always)]
    fn make_progress(&self, wanted: usize) {
        let waiting = self.0.store.len();
        if waiting < wanted {
            self.device().link().progress(self.0.store.lane.get(), waiting == 0);
        }
    }

    #[cold]
    #[inline(never)]
    fn poll_through_hooks(&self, most: usize, mut each: impl FnMut(usize, &Completion)) -> usize {
        let store = &*self.0.store;
        if store.len() < most {
            self.device().run_due_tasks();
        }
        self.make_progress(most);
        store.take(most, |position, &completion, retires| {
            if let Some(observer) = &store.adapter.observer {
                observer.observe(completion.queue_pair, Observation::Polled { completion, retires });
            }
            each(position, &completion);
        })
    }

    /// Asks for one event on the channel, at the next completion, or at the next solicited or failed one.
    /// If the last poll found nothing, completions that have come since then count too.
    pub fn arm(&self, solicited_only: bool) {
        if self.0.store.arm(solicited_only) {
            self.0.context.device().link().arm();
        }
    }

    /// Acknowledges events taken from the channel.
    pub fn acknowledge_events(&self, events: u32) {
        if let Some(notifications) = &self.0.store.notifications {
            notifications.acknowledge(events);
        }
    }

    pub fn acknowledge_async_event(&self) {
        self.0.store.errors.acknowledge(1);
    }

    /// Fails while a queue pair uses the queue. Otherwise it waits until every event that was taken has been
    /// acknowledged, after which a drop frees the queue. A drop alone does not wait.
    pub fn retire(&self) -> Result<()> {
        self.device().permit("ibv_destroy_cq")?;
        check_unused("completion queue", &self.0)?;
        if !self.0.context.device().is_inherited() {
            self.0.store.notifications.iter().for_each(EventSource::settle);
            self.0.store.errors.settle();
        }
        Ok(())
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn as_attached(&self) -> Attached {
        Attached { object: self.0.life.id(), size: self.capacity() }
    }

    pub(crate) fn store(&self) -> &Arc<CompletionStore> {
        &self.0.store
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !self.context.device().is_inherited() {
            self.store.close();
        }
    }
}
