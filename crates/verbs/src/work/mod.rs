//! The state of a queue pair under its lock, and the rules that change it.

mod completions;
mod fifo;
mod queue;
mod receiving;
mod sending;

use std::sync::Arc;

use ghostnic_host::counters::{Counter, Tally};

pub(crate) use self::completions::CompletionStore;
use self::completions::{Overrun, Reporter};
use self::queue::Queue;
pub use self::receiving::{Arrival, Origin, Target};
use self::sending::Posted;
pub use self::sending::{Datagram, Request};
use crate::access::Rights;
use crate::adapter::Adapter;
use crate::buffers::Keys;
use crate::event::EventSource;
use crate::{
    AttributeMask, Attributes, Capacity, Cause, Completion, Error, EventKind, Observation, ProtectionDomain,
    QueuePairSpec, Result, Sge, State, Transport, transition,
};

/// A queue pair that still lacks what its link gives it.
pub struct Blueprint {
    transport: Transport,
    domain: u32,
    capacity: Capacity,
    signal_all: bool,
    sends: Queue<Posted>,
    /// Each receive is its id.
    receives: Queue<u64>,
    adapter: Arc<Adapter>,
    events: Arc<EventSource<EventKind>>,
}

impl Blueprint {
    pub(crate) fn new(
        domain: &ProtectionDomain,
        spec: &QueuePairSpec<'_>,
        capacity: Capacity,
        events: Arc<EventSource<EventKind>>,
    ) -> Result<Self> {
        // Inline data is kept behind one SGE that points at it.
        let inline_stride = 1 + (capacity.inline_bytes as usize).div_ceil(size_of::<Sge>());
        let send_stride = inline_stride.max(capacity.send_sges as usize);
        let receive_stride = capacity.receive_sges as usize;
        Ok(Self {
            transport: spec.transport,
            domain: domain.number(),
            capacity,
            signal_all: spec.signal_all,
            sends: Queue::new(capacity.send_requests, send_stride, Reporter::new(spec.send_queue.store()))?,
            receives: Queue::new(
                capacity.receive_requests,
                receive_stride,
                Reporter::new(spec.receive_queue.store()),
            )?,
            adapter: domain.context().device().adapter().clone(),
            events,
        })
    }

    /// `cut_off` must end peers' direct access to what the state that it is given no longer serves. It runs
    /// before anything is flushed, since a flush tells the program that its buffers are its own again.
    pub fn build(self, number: u32, tally: Tally, cut_off: Box<dyn Fn(State) + Send>) -> Work {
        Work { fixed: self, number, tally, cut_off, attributes: Attributes::default(), established: false }
    }
}

/// A queue pair's attributes and queues. Links call it to take requests and to report what became of them.
pub struct Work {
    fixed: Blueprint,
    number: u32,
    tally: Tally,
    cut_off: Box<dyn Fn(State) + Send>,
    attributes: Attributes,
    established: bool,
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
        Keys { table: &self.fixed.adapter.keys, domain: self.fixed.domain, queue_pair: self.number }
    }

    #[inline(always)]
    pub(crate) fn observe<'a>(&self, observation: impl FnOnce() -> Observation<'a>) {
        if let Some(observer) = &self.fixed.adapter.observer {
            observer.observe(self.number, observation());
        }
    }

    /// The attributes that a change would lead to, if it is allowed.
    pub(crate) fn plan(&self, new: &Attributes, mask: AttributeMask) -> Result<Attributes> {
        let from = self.state();
        let to = if mask.contains(AttributeMask::STATE) { new.state } else { from };
        transition::check(self.transport(), from, to, mask)?;
        if mask.contains(AttributeMask::CUR_STATE) && new.current_state != from {
            return Err(Error::WrongCurrentState { assumed: new.current_state, actual: from });
        }
        self.attributes.merged(new, mask, &self.fixed.adapter.description)
    }

    /// Takes on planned attributes.
    pub(crate) fn apply(&mut self, planned: Attributes) {
        self.attributes = Attributes { state: self.state(), ..planned };
        self.enter(planned.state);
    }

    fn enter(&mut self, to: State) {
        let from = self.state();
        (self.attributes.state, self.attributes.current_state) = (to, to);
        if from != to {
            if matches!(to, State::Reset | State::SendQueueError | State::Error) {
                (self.cut_off)(to);
            }
            self.observe(|| Observation::StateChanged { from, to });
        }
        match to {
            State::Reset => {
                self.fixed.sends.reset();
                self.fixed.receives.reset();
                (self.attributes, self.established) = Default::default();
            }
            State::SendQueueError => self.flush_sends(),
            State::Error => {
                self.flush_sends();
                self.flush_receives();
            }
            _ => {}
        }
    }

    pub(crate) fn close(&mut self) {
        self.enter(State::Reset);
        self.fixed.sends.close();
        self.fixed.receives.close();
    }

    /// Counts a finished request and shows it to the observer.
    #[inline(always)]
    fn account(&self, completion: Completion, requests: Counter, bytes: Counter) {
        match completion.cause {
            None => {
                self.tally.add(requests, 1);
                self.tally.add(bytes, completion.length.into());
                self.fixed.adapter.note_traffic();
            }
            Some(Cause::Flushed) => {}
            Some(_) => self.tally.add(Counter::Errors, 1),
        }
        self.observe(|| Observation::Completed(completion));
    }

    /// A queue pair that cannot report a completion is broken.
    #[inline(always)]
    fn survive(&mut self, reported: Result<(), Overrun>) {
        if reported.is_err() && self.state() != State::Error {
            self.break_with(EventKind::QueuePairFatal);
        }
    }

    #[cold]
    fn break_with(&mut self, event: EventKind) {
        self.fixed.events.raise(event);
        self.enter(State::Error);
    }
}
