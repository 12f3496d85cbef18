//! A processor: its handlers and its scheduler.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use ghostnic::Device;

use crate::frame::{Purpose, Tag};
use crate::heap::{HEADER_BYTES, Heap};
use crate::machine::{Idleness, Machine, To};
use crate::reductions::{Merge, Reductions};
use crate::{Counter, Error, Message, Result};

type Function = Rc<dyn Fn(&Processor, Message) -> Result<()>>;
type Hook = (Condition, Rc<dyn Fn()>);

/// Names a function on every processor, provided that all [register](Processor::register) theirs in one order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handler(pub(crate) i32);

impl Message {
    /// What the receiver calls with it.
    #[inline]
    pub fn handler(&self) -> Handler {
        Handler(self.bytes().first_chunk().map_or(0, |bytes| i32::from_ne_bytes(*bytes)))
    }

    /// Chooses what the receiver calls with it.
    #[inline]
    pub fn set_handler(&mut self, handler: Handler) {
        self.bytes_mut()[..size_of::<i32>()].copy_from_slice(&handler.0.to_ne_bytes());
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Resumes,
    BeginsIdling,
    StillIdles,
}

/// This process's part in a job. It belongs to one thread.
///
/// Sends may wait for the receiver to poll. Meanwhile they take in messages, but run no handler.
pub struct Processor {
    machine: RefCell<Machine>,
    handlers: RefCell<Vec<Function>>,
    hooks: RefCell<Vec<Hook>>,
    enqueued: RefCell<VecDeque<Message>>,
    reductions: RefCell<Reductions>,
    is_stopping: Cell<bool>,
    pub(crate) heap: Rc<Heap>,
}

impl Processor {
    /// Joins the launcher's job, or without one makes a job of one processor. The `CMI_VMI_*` variables tune it.
    pub fn start(device: &Device) -> Result<Self> {
        let machine = Machine::new(device)?;
        Ok(Self {
            heap: machine.heap.clone(),
            machine: RefCell::new(machine),
            handlers: RefCell::default(),
            hooks: RefCell::default(),
            enqueued: RefCell::default(),
            reductions: RefCell::default(),
            is_stopping: Cell::new(false),
        })
    }

    /// Waits until every processor has called this. Ending without it fails the job.
    pub fn finish(self) -> Result<()> {
        self.leave()
    }

    /// Finishes our sends, and serves the others until they have finished theirs.
    pub(crate) fn leave(&self) -> Result<()> {
        self.merge_until(Machine::is_all_sent)?;
        self.machine().begin_leaving()?;
        let waited = self.merge_until(|machine| machine.may_leave);
        self.machine().leave(waited)
    }

    #[inline]
    pub(crate) fn machine(&self) -> RefMut<'_, Machine> {
        self.machine.borrow_mut()
    }

    /// Its number, from 0.
    pub fn rank(&self) -> usize {
        self.machine().roster.rank
    }

    /// How many processors the job has.
    pub fn count(&self) -> usize {
        self.machine().roster.cards.len()
    }

    /// Adds a handler. If it fails, so does the scheduler.
    pub fn register(&self, function: impl Fn(&Self, Message) -> Result<()> + 'static) -> Handler {
        let mut handlers = self.handlers.borrow_mut();
        handlers.push(Rc::new(function));
        // From 1, so that a message whose handler was never set is noticed.
        Handler(handlers.len() as i32)
    }

    /// Makes a message with a copy of `contents`.
    pub fn message(&self, handler: Handler, contents: &[u8]) -> Result<Message> {
        let mut message = self.allocate(handler, contents.len())?;
        message.copy_from_slice(contents);
        Ok(message)
    }

    /// Makes a message of `bytes` to be filled in. They may hold parts of earlier messages.
    pub fn allocate(&self, handler: Handler, bytes: usize) -> Result<Message> {
        let mut message = self.heap.allocate(bytes.saturating_add(HEADER_BYTES))?;
        message.set_handler(handler);
        Ok(message)
    }

    /// Sends to one processor, which may be this one. Messages can overtake each other.
    pub fn send(&self, rank: usize, message: Message) -> Result<()> {
        self.machine().send(To::One(rank), message)
    }

    /// Sends to every other processor.
    pub fn broadcast(&self, message: Message) -> Result<()> {
        self.machine().send(To::Others, message)
    }

    /// Sends to every processor, this one included.
    pub fn broadcast_all(&self, message: Message) -> Result<()> {
        self.machine().send(To::All, message)
    }

    /// Leaves a message for when nothing that was sent is waiting.
    pub fn enqueue(&self, message: Message) {
        self.enqueued.borrow_mut().push_back(message);
    }

    /// Asks `rank` to set memory aside for our messages with up to `bytes` of contents.
    pub fn persist(&self, rank: usize, bytes: usize) -> Result<()> {
        self.machine().persist(rank, bytes.saturating_add(HEADER_BYTES))
    }

    /// Waits until every processor has called this. It merges reductions meanwhile, but runs no handler.
    pub fn barrier(&self) -> Result<()> {
        self.machine().enter_barrier()?;
        self.merge_until(Machine::have_all_entered)?;
        self.machine().leave_barrier()
    }

    /// Contributes to a reduction, as every processor must in one order. `merge` gets this processor's message and
    /// those of some others. What remains in the end goes to its handler on processor 0.
    pub fn reduce(
        &self,
        message: Message,
        merge: impl FnOnce(Message, Vec<Message>) -> Result<Message> + 'static,
    ) -> Result<()> {
        let merge: Merge = Box::new(merge);
        let number = self.reductions.borrow_mut().contribute(message, merge);
        self.advance_reduction(number)?;
        self.merge_contributions()
    }

    fn advance_reduction(&self, number: u32) -> Result<()> {
        let (rank, clusters) = (self.rank(), self.machine().clusters.clone());
        let whole = self.reductions.borrow_mut().take_whole(number, clusters.children(0, rank).count());
        let Some(merged) = whole.map(|merge| merge()).transpose()? else { return Ok(()) };
        match clusters.parent(0, rank) {
            Some(parent) => {
                let mut machine = self.machine();
                machine.send_tagged(parent, merged, Tag::new(Purpose::Contribution, number))?;
                machine.see_off([parent])
            }
            None => self.send(rank, merged),
        }
    }

    /// The machine is not borrowed meanwhile, since merging is the program's code.
    #[cold]
    fn merge_contributions(&self) -> Result<()> {
        std::iter::from_fn(|| self.machine().contributions.pop_front()).try_for_each(|(number, message)| {
            self.reductions.borrow_mut().add_child(number, message);
            self.advance_reduction(number)
        })
    }

    /// Waits for something that takes all processors, one of which may first be waiting for a reduction.
    fn merge_until(&self, is_done: impl Fn(&Machine) -> bool) -> Result<()> {
        loop {
            self.machine().wait_until(|machine| is_done(machine) || !machine.contributions.is_empty())?;
            self.merge_contributions()?;
            if is_done(&self.machine()) {
                return Ok(());
            }
        }
    }

    /// Has every processor measure its latencies, for [`latency`](Self::latency) here.
    pub fn probe_latencies(&self) -> Result<()> {
        self.machine().probe_latencies()
    }

    /// The one-way latency between two processors, if this one has probed.
    pub fn latency(&self, from: usize, to: usize) -> Option<Duration> {
        self.machine().latency(from, to)
    }

    /// A processor's cluster, if the job has mapped them.
    pub fn cluster(&self, rank: usize) -> Option<usize> {
        let machine = self.machine();
        machine.clusters.name(machine.check_rank(rank).ok()?)
    }

    /// The value of one of its counters.
    pub fn counter(&self, counter: Counter) -> u64 {
        self.machine().counter(counter)
    }

    /// Calls handlers until one [stops](Self::stop) it.
    pub fn run(&self) -> Result<()> {
        self.schedule(usize::MAX, true).map(drop)
    }

    /// Calls handlers until no message waits, or one [stops](Self::stop) it.
    pub fn poll(&self) -> Result<()> {
        self.schedule(usize::MAX, false).map(drop)
    }

    /// Ends this processor's innermost scheduler once the handler has returned, or else its next one.
    pub fn stop(&self) {
        self.is_stopping.set(true);
    }

    pub(crate) fn add_hook(&self, condition: Condition, hook: impl Fn() + 'static) {
        self.hooks.borrow_mut().push((condition, Rc::new(hook)));
    }

    /// Tells whether there were hooks for it.
    #[inline(always)]
    fn raise(&self, condition: Condition) -> bool {
        !self.hooks.borrow().is_empty() && self.call_hooks(condition)
    }

    #[inline(never)]
    fn call_hooks(&self, condition: Condition) -> bool {
        let (count, mut has_called) = (self.hooks.borrow().len(), false);
        for index in 0..count {
            let (wanted, hook) = self.hooks.borrow()[index].clone();
            if wanted == condition {
                hook();
                has_called = true;
            }
        }
        has_called
    }

    /// The network is left alone while messages wait, so that a sender cannot get far ahead of the handlers.
    #[inline]
    pub(crate) fn next_from_network(&self, polls: bool) -> Result<Option<Message>> {
        let mut machine = self.machine();
        if polls && machine.inbox.is_empty() {
            machine.progress()?;
        }
        if !machine.contributions.is_empty() {
            drop(machine);
            self.merge_contributions()?;
            machine = self.machine();
        }
        Ok(machine.inbox.pop_front())
    }

    #[inline]
    fn next(&self, polls: bool) -> Result<Option<Message>> {
        let sent = self.next_from_network(polls)?.or_else(|| self.machine().sent_to_self.pop_front());
        Ok(sent.or_else(|| self.enqueued.borrow_mut().pop_front()))
    }

    /// Gives nothing if the scheduler is stopped meanwhile.
    #[inline(always)]
    fn wait_for_next(&self) -> Result<Option<Message>> {
        self.raise(Condition::BeginsIdling);
        let (mut idleness, mut is_watched) = (Idleness::default(), true);
        let message = loop {
            match self.next(false)? {
                None if !self.is_stopping.get() => {}
                message => break message,
            }
            let mut machine = self.machine();
            if let Some(message) = machine.watch_slots()? {
                break Some(message);
            }
            machine.idle(&mut idleness, is_watched)?;
            drop(machine);
            is_watched = self.raise(Condition::StillIdles);
        };
        self.raise(Condition::Resumes);
        Ok(message)
    }

    /// Handles up to `most` messages, and returns how many fewer it were.
    pub(crate) fn schedule(&self, mut most: usize, waits: bool) -> Result<usize> {
        while !self.is_stopping.take() && most > 0 {
            let message = match self.next(true)? {
                None if waits => self.wait_for_next()?,
                None => break,
                message => message,
            };
            if let Some(message) = message {
                self.handle(message)?;
                most -= 1;
            }
        }
        Ok(most)
    }

    #[inline(always)]
    pub(crate) fn handle(&self, message: Message) -> Result<()> {
        let (Handler(number), handlers) = (message.handler(), self.handlers.borrow());
        let Some(function) = handlers.get((number as usize).wrapping_sub(1)).cloned() else {
            return Err(no_such_handler(message.size(), number, handlers.len()));
        };
        drop(handlers);
        function(self, message)
    }
}

#[cold]
fn no_such_handler(size: usize, number: i32, count: usize) -> Error {
    format!("a message of {size} bytes names handler {number}, which is not one of the {count} that are registered").into()
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Processor({} of {})", self.rank(), self.count())
    }
}
