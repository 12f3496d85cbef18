//! Queue pairs, as programs hold them.

use std::sync::Arc;

use ghostnic_host::counters::Counter;
use ghostnic_host::lock::Lock;

use crate::event::EventSource;
use crate::link::{AnyPair, Blueprint, Halves, Hold};
use crate::observer::Life;
use crate::quota::Claim;
use crate::{
    AttributeMask, Attributes, Capacity, CompletionQueue, Device, Error, EventKind, Gid, Observation, Opcode,
    ProtectionDomain, Result, SendRequest, Sge, SharedReceiveQueue, State, Termination, Transport,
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
    events: Arc<EventSource<EventKind>>,
    _claim: Claim,
    _life: Life,
    _queues: [CompletionQueue; 2],
    _shared: Option<SharedReceiveQueue>,
    groups: Lock<Vec<(Gid, u16, Hold)>>,
    domain: ProtectionDomain,
}

impl ProtectionDomain {
    pub fn create_queue_pair(&self, spec: &QueuePairSpec<'_>) -> Result<QueuePair> {
        self.create_queue_pair_with(spec, None)
    }

    /// Makes a queue pair that takes its receives from `shared`, if that is given.
    pub fn create_queue_pair_with(
        &self,
        spec: &QueuePairSpec<'_>,
        shared: Option<&SharedReceiveQueue>,
    ) -> Result<QueuePair> {
        self.context().device().permit("ibv_create_qp")?;
        match (spec.transport, shared) {
            (Transport::XrcReceive, _) => Err(Error::WrongQueuePair("a protection domain")),
            (Transport::XrcSend, Some(_)) => Err(Error::WrongQueuePair("a shared receive queue")),
            _ => self.assemble_queue_pair(spec, shared, 0),
        }
    }

    pub(crate) fn assemble_queue_pair(
        &self,
        spec: &QueuePairSpec<'_>,
        shared: Option<&SharedReceiveQueue>,
        xrc_domain: u64,
    ) -> Result<QueuePair> {
        let (context, device) = (self.context(), self.context().device());
        let queues = [spec.send_queue.clone(), spec.receive_queue.clone()];
        queues.iter().try_for_each(|queue| context.check_owns("completion queue", queue.context()))?;
        shared
            .map(|shared| context.check_owns("shared receive queue", shared.domain().context()))
            .transpose()?;
        device.description().limits.check_transport(spec.transport)?;
        let has_receives = shared.is_none() && spec.transport != Transport::XrcSend;
        let capacity = spec.capacity.grant(&device.description().limits, has_receives)?;
        let source = (shared.map(|shared| shared.store().clone()), xrc_domain);
        let claim = device.adapter().queue_pairs.claim()?;
        let events = Arc::new(EventSource::new(context.events.clone(), spec.tag));
        let pair = device.link().attach(Blueprint::new(self, spec, capacity, source, events.clone())?)?;
        let number = pair.lock().work.number();
        if let Some(observer) = &device.adapter().observer {
            let completions = queues.each_ref().map(CompletionQueue::as_attached);
            let shared = shared.map(SharedReceiveQueue::as_attached);
            observer.observe(number, Observation::Created { capacity, completions, shared });
        }
        device.enlist(number, pair.clone());
        Ok(QueuePair {
            pair,
            number,
            capacity,
            events,
            _claim: claim,
            _life: context.begin_life("a queue pair"),
            _queues: queues,
            _shared: shared.cloned(),
            groups: Lock::default(),
            domain: self.clone(),
        })
    }
}

impl QueuePair {
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The sizes that were granted.
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// Whether both its transport and its device have an operation.
    pub fn has_opcode(&self, opcode: Opcode) -> bool {
        opcode.exists_on(self.pair.lock().work.transport())
            && self.device().description().limits.has_opcode(opcode)
    }

    pub fn attributes(&self) -> Attributes {
        let Halves { work, endpoint } = &mut *self.pair.lock();
        let (send_psn, receive_psn) = endpoint.next_psns();
        Attributes { send_psn, receive_psn, ..*work.attributes() }
    }

    /// On iWARP, the Terminate message that ended its last connection, if one did.
    pub fn termination(&self) -> Option<Termination> {
        self.pair.lock().work.termination()
    }

    /// The peer's request whose refusal failed it, if one did.
    pub fn refused_opcode(&self) -> Option<Opcode> {
        self.pair.lock().work.refused_opcode()
    }

    /// What this queue pair has counted since it was made.
    pub fn count(&self, counter: Counter) -> u64 {
        self.pair.lock().work.count(counter)
    }

    /// Sets the attributes that `mask` names: all of them, or on an error none.
    pub fn modify(&self, new: &Attributes, mask: AttributeMask) -> Result<()> {
        match self.device().permit("ibv_modify_qp") {
            // As with a card's driver, a program can still tear its connections down.
            Err(Error::DeviceFailed)
                if matches!(new.state, State::Error | State::Reset)
                    && mask.contains(AttributeMask::STATE) => {}
            permitted => permitted?,
        }
        if mask.contains(AttributeMask::STATE)
            && matches!(
                new.state,
                State::Error | State::Reset | State::ReadyToReceive | State::SendQueueDrained
            )
        {
            self.device().link().catch_up();
        }
        let Halves { work, endpoint } = &mut *self.pair.lock();
        work.plan(new, mask).and_then(|planned| {
            endpoint.connect(work, &planned)?;
            work.apply(planned);
            endpoint.follow(work);
            Ok(())
        })
    }

    /// # Safety
    /// If the request is inline, its SGEs name readable memory. Other requests are checked against their keys.
    #[inline(always)]
    pub unsafe fn post_send(&self, request: &SendRequest<'_>) -> Result<()> {
        let Halves { work, endpoint } = &mut *self.pair.lock();
        work.permit("ibv_post_send")?;
        // SAFETY: by the caller's promise.
        unsafe { work.post_send(request, endpoint) }
    }

    /// Posts all of the requests, or on an error none.
    ///
    /// # Safety
    /// As for [`QueuePair::post_send`].
    pub unsafe fn post_sends<'a>(
        &self,
        requests: impl Iterator<Item = SendRequest<'a>> + Clone,
    ) -> Result<()> {
        let Halves { work, endpoint } = &mut *self.pair.lock();
        work.permit("ibv_post_send")?;
        let checked = requests
            .clone()
            .zip(0..)
            .try_for_each(|(request, ahead)| work.check_post(&request, ahead).map(drop));
        // SAFETY: by the caller's promise.
        let post = |request| unsafe { work.post_send(&request, endpoint) };
        checked.and_then(|()| requests.into_iter().try_for_each(post))
    }

    /// Joins a multicast group. Joining it again changes nothing.
    pub fn attach(&self, group: Gid, lid: u16) -> Result<()> {
        self.device().permit("ibv_attach_mcast")?;
        if self.pair.lock().work.transport() != Transport::Datagram {
            return Err(Error::WrongQueuePair("multicast"));
        }
        if !self.device().description().port.is_group(group, lid) {
            return Err(Error::NotMulticast);
        }
        let mut groups = self.groups.lock();
        if groups.iter().all(|&(gid, ..)| gid != group) {
            let seat = self.device().adapter().groups.claim(group, &self.device().description().limits)?;
            let hold = self
                .device()
                .link()
                .join_group(self.number, group)
                .map_err(Error::system("join a multicast group"))?;
            groups.push((group, lid, Box::new((seat, hold))));
        }
        Ok(())
    }

    pub fn detach(&self, group: Gid, lid: u16) -> Result<()> {
        self.device().permit("ibv_detach_mcast")?;
        let mut groups = self.groups.lock();
        let place = groups
            .iter()
            .position(|&(gid, joined, _)| (gid, joined) == (group, lid))
            .ok_or(Error::NotAttached)?;
        drop(groups.swap_remove(place));
        Ok(())
    }

    /// Fails while the queue pair is in a multicast group, as destroying it then does on a card.
    pub fn check_detached(&self) -> Result<()> {
        self.device().permit("ibv_destroy_qp")?;
        match if self.device().is_inherited() { 0 } else { self.groups.lock().len() } {
            0 => Ok(()),
            users => Err(Error::Busy { what: "queue pair, as a member of multicast groups,", users }),
        }
    }

    #[inline(always)]
    pub fn post_receive(&self, id: u64, sges: &[Sge]) -> Result<()> {
        let work = &mut self.pair.lock().work;
        work.permit("ibv_post_recv")?;
        work.post_receive(id, sges)
    }

    /// On a link without RNR, lets a message that finds no receive wait rather than end the connection, which no
    /// card does. From then on, call it after each receive that is posted.
    pub fn hold_back_sender(&self) {
        let Halves { work, endpoint } = &mut *self.pair.lock();
        endpoint.hold_back_sender(work);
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

    pub fn device(&self) -> &Device {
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
        self.groups.lock().clear();
        self.events.withdraw();
        device.delist(self.number);
        device.link().detach(self.number);
    }
}
