//! The state of a queue pair under its lock, and the rules that change it.

mod acting;
mod census;
mod completions;
mod fifo;
mod holding;
mod path;
mod posting;
mod queue;
mod receiving;
mod room;
mod sending;
mod stream;
mod witness;

use std::collections::HashMap;
use std::sync::Arc;

use ghostnic_host::counters::{Counter, Tally, Totals};

pub(crate) use self::completions::CompletionStore;
use self::completions::{Overrun, Reporter};
use self::holding::Holding;
pub(crate) use self::holding::Identity;
use self::queue::Queue;
pub(crate) use self::queue::Slots;
pub use self::receiving::{Arrival, Origin, Target};
pub use self::room::{Allocation, Allocator};
use self::sending::Posted;
pub use self::sending::{Datagram, Request};
pub use self::stream::Termination;
use self::witness::Testimony;
pub use self::witness::{Declined, Message, Mishap, Witness};
use crate::access::Rights;
use crate::adapter::Adapter;
use crate::buffers::{Keys, Recent};
use crate::event::EventSource;
use crate::shared_queue::SharedStore;
use crate::{
    AttributeMask, Attributes, Capacity, Cause, EventKind, Migration, Observation, Opcode, ProtectionDomain,
    QueuePairSpec, Result, Sge, State, Transport, transition,
};

/// A queue pair that still lacks what its link gives it.
pub struct Blueprint {
    /// The lane of its completion queues.
    pub lane: usize,
    transport: Transport,
    domain: u32,
    capacity: Capacity,
    signal_all: bool,
    sends: Queue<Posted>,
    /// Of a datagram queue pair's sends, by their place. Its room is reserved.
    destinations: Vec<Datagram>,
    /// Each receive is its id. With a shared queue, it holds just the one that a message is going to.
    receives: Queue<u64>,
    shared: Option<Arc<SharedStore>>,
    /// The domain of the receives' keys.
    receive_domain: u32,
    xrc_domain: u64,
    adapter: Arc<Adapter>,
    events: Arc<EventSource<EventKind>>,
}

impl Blueprint {
    pub(crate) fn new(
        domain: &ProtectionDomain,
        spec: &QueuePairSpec<'_>,
        capacity: Capacity,
        (shared, xrc_domain): (Option<Arc<SharedStore>>, u64),
        events: Arc<EventSource<EventKind>>,
    ) -> Result<Self> {
        // Inline data is kept behind one SGE that points at it.
        let inline_stride =
            1 + (capacity.inline_limit(Opcode::AtomicWrite) as usize).div_ceil(size_of::<Sge>());
        let send_stride = inline_stride.max(capacity.send_sges as usize);
        let (depth, receive_sges) = shared
            .as_ref()
            .map_or((capacity.receive_requests, capacity.receive_sges), |shared| (1, shared.sges));
        let shared_slots = shared.as_ref().map(|shared| shared.slots_in_use.clone());
        let adapter = domain.context().device().adapter().clone();
        Ok(Self {
            lane: adapter.lanes.choose(&spec.send_queue.store().lane, &spec.receive_queue.store().lane),
            transport: spec.transport,
            domain: domain.number(),
            capacity,
            signal_all: spec.signal_all,
            destinations: Vec::with_capacity(if spec.transport == Transport::Datagram {
                capacity.send_requests as usize
            } else {
                0
            }),
            sends: Queue::new(
                capacity.send_requests,
                send_stride,
                Reporter::new(spec.send_queue.store(), None),
                domain.allocator(),
            )?,
            receives: Queue::new(
                depth,
                receive_sges as usize,
                Reporter::new(spec.receive_queue.store(), shared_slots),
                domain.allocator(),
            )?,
            receive_domain: shared.as_ref().map_or(domain.number(), |shared| shared.domain),
            shared,
            xrc_domain,
            adapter,
            events,
        })
    }

    /// `cut_off` must end peers' direct access to what the state that it is given no longer serves. It runs
    /// before anything is flushed, since a flush tells the program that its buffers are its own again.
    pub fn build(self, number: u32, tally: Tally, cut_off: Box<dyn Fn(State) + Send>) -> Work {
        let work = Work {
            fixed: self,
            number,
            counted_before: Box::new(tally.totals()),
            tally,
            cut_off,
            attributes: Attributes::default(),
            established: false,
            has_succeeded: false,
            short_cuts: 0,
            recent_source: Recent::default(),
            recent_target: Recent::default(),
            reported_number: number,
            set_aside: HashMap::new(),
            drain_end: 0,
            is_closed: false,
            termination: None,
            holding: Holding::default(),
            identity: None,
            testimony: Testimony::default(),
        };
        work.note_peer();
        work
    }
}

/// A queue pair's attributes and queues. Links call it to take requests and to report what became of them.
pub struct Work {
    fixed: Blueprint,
    number: u32,
    tally: Tally,
    counted_before: Box<Totals>,
    cut_off: Box<dyn Fn(State) + Send>,
    attributes: Attributes,
    established: bool,
    /// Whether any request has.
    has_succeeded: bool,
    /// See [`Work::find_short_cuts`].
    short_cuts: u16,
    /// Of the sends' and the receives' buffers.
    recent_source: Recent,
    recent_target: Recent,
    /// The number in its completions, which for an XRC queue is that of a target.
    reported_number: u32,
    /// The receives of other XRC targets' unfinished messages.
    set_aside: HashMap<u32, (u64, Vec<Sge>)>,
    /// In SQD, the index of the first request that must wait.
    drain_end: u64,
    is_closed: bool,
    termination: Option<Termination>,
    holding: Holding,
    pub(crate) identity: Option<Identity>,
    testimony: Testimony,
}

impl Work {
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    #[inline]
    pub fn transport(&self) -> Transport {
        self.fixed.transport
    }

    #[inline]
    pub fn state(&self) -> State {
        self.attributes.state
    }

    #[inline]
    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    #[inline]
    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// Whether a message has been accepted since the last reset.
    #[inline]
    pub fn is_established(&self) -> bool {
        self.established
    }

    #[inline]
    pub fn rights(&self) -> Rights {
        let Attributes { access, incoming_reads, .. } = self.attributes;
        Rights { domain: self.fixed.domain, access, answers_reads: incoming_reads != 0 }
    }

    #[inline]
    fn keys(&self) -> Keys<'_> {
        Keys { adapter: &self.fixed.adapter, domain: self.fixed.domain, queue_pair: self.number }
    }

    /// Whether it has been destroyed.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// An XRC target belongs to no one process, so none gets its events.
    fn raise(&self, event: EventKind) {
        if self.transport() != Transport::XrcReceive {
            self.fixed.events.raise(event);
        }
    }

    #[inline(always)]
    pub(crate) fn observe<'a>(&self, observation: impl FnOnce() -> Observation<'a>) {
        if let Some(observer) = &self.fixed.adapter.observer {
            observer.observe(self.number, observation());
        }
    }

    /// The attributes that a change would lead to, if it is allowed.
    pub(crate) fn plan(&self, new: &Attributes, mask: AttributeMask) -> Result<Attributes> {
        transition::plan(self.transport(), &self.attributes, new, mask, &self.fixed.adapter.description)
    }

    /// Takes on planned attributes.
    pub(crate) fn apply(&mut self, planned: Attributes) {
        let migrates =
            self.attributes.migration == Migration::Armed && planned.migration == Migration::Migrated;
        let migration = if migrates { Migration::Armed } else { planned.migration };
        self.attributes = Attributes { state: self.state(), migration, ..planned };
        if migrates {
            self.migrate();
        }
        self.note_peer();
        self.testimony.follow(self.state(), planned.state);
        self.enter(planned.state);
    }

    pub(crate) fn enter(&mut self, to: State) {
        let from = self.state();
        (self.attributes.state, self.attributes.current_state) = (to, to);
        self.short_cuts = self.find_short_cuts();
        if from != to {
            if matches!(to, State::Reset | State::SendQueueError | State::Error) {
                (self.cut_off)(to);
            }
            self.observe(|| Observation::StateChanged { from, to });
        }
        if to != State::SendQueueDrained {
            (self.attributes.draining, self.attributes.notify_drained) = (false, false);
        }
        match to {
            State::SendQueueDrained if from != to => {
                (self.drain_end, self.attributes.draining) = (self.next_request(), true);
                self.check_drained();
            }
            State::Reset => {
                self.fixed.sends.reset();
                self.fixed.receives.reset();
                (self.attributes, self.established, self.holding) = Default::default();
            }
            State::SendQueueError => self.flush_sends(),
            State::Error => {
                self.flush_sends();
                self.flush_receives();
                self.release_reports(None);
                if from != to && self.fixed.shared.is_some() {
                    self.raise(EventKind::LastReceiveReached);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn close(&mut self) {
        self.enter(State::Reset);
        if !std::mem::replace(&mut self.is_closed, true) {
            self.observe(|| Observation::Destroyed);
        }
        self.fixed.sends.close();
        self.fixed.receives.close();
    }

    /// Counts a finished request.
    #[inline(always)]
    fn account(&self, cause: Option<Cause>, length: u32, requests: Counter, bytes: Counter) {
        match cause {
            None => {
                self.tally.add(requests, 1);
                self.tally.add(bytes, length.into());
            }
            Some(Cause::Flushed) => {}
            Some(_) => self.tally.add(Counter::Errors, 1),
        }
    }

    /// A queue pair that cannot report a completion is broken.
    #[inline(always)]
    fn survive(&mut self, reported: Result<(), Overrun>) {
        if let Err(Overrun { capacity }) = reported
            && self.state() != State::Error
        {
            self.tell_failure(Mishap::Overrun { capacity });
            self.break_with(EventKind::QueuePairFatal);
        }
    }

    #[cold]
    fn break_with(&mut self, event: EventKind) {
        self.raise(event);
        self.enter(State::Error);
    }
}
