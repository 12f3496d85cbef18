//! One of our channels to a peer, which all queue pairs on its track share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use ghostnic_host::lock::Lock;
use ghostnic_host::mapping::Shared;
use ghostnic_host::ring::{Header, Producer};
use ghostnic_verbs::Cause;

use super::packet::{Bundle, Channel, FRAGMENT, REQUEST_SLOTS};

/// One run of a queue pair's transmissions. Whatever is heard about an earlier run is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub queue_pair: u32,
    pub generation: u32,
}

/// What we remember of a record until the peer has consumed it.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub attempt: Attempt,
    /// The low bits of its request's index.
    pub request: u32,
    /// Whether its consumption completes the request.
    pub completes: bool,
    /// How long a polling peer may take over it, in microseconds, before we suspect that it stopped polling.
    pub patience: u16,
}

/// Why a record was not sent.
pub enum Unsent {
    /// The queue pair is resumed once there is room.
    Full,
    Closed,
    Local(Cause),
}

#[derive(Default)]
struct Sender {
    producer: Producer<REQUEST_SLOTS>,
    waiting: VecDeque<Attempt>,
    closed: bool,
}

pub struct Outbound {
    pub bundle: Arc<Shared<Bundle>>,
    place: usize,
    pub salt: u32,
    sender: Lock<Sender>,
    tickets: Box<[[AtomicU64; 2]; REQUEST_SLOTS]>,
    produced: AtomicU32,
    /// The tickets before this have been dealt with, so their slots are free.
    settled: AtomicU32,
    has_waiters: AtomicBool,
    /// One more than the value of `settled` at which the peer was found to be stuck; see [`Outbound::is_stuck`].
    stuck_at: AtomicU64,
}

impl Outbound {
    pub fn new(bundle: Arc<Shared<Bundle>>, place: usize) -> Self {
        // Far from 0, which is the receipt of a peer that has consumed nothing.
        let salt = ghostnic_host::random() as u32 >> 1 | 1 << 30;
        bundle.channel(place).salt.store(salt, Relaxed);
        bundle.opened.fetch_or(1 << place, SeqCst);
        Self {
            bundle,
            place,
            salt,
            sender: Lock::new(Sender { waiting: VecDeque::with_capacity(64), ..Sender::default() }),
            tickets: Box::new([const { [AtomicU64::new(0), AtomicU64::new(0)] }; _]),
            produced: AtomicU32::new(0),
            settled: AtomicU32::new(0),
            has_waiters: AtomicBool::new(false),
            stuck_at: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    pub fn channel(&self) -> &Channel {
        self.bundle.channel(self.place)
    }

    /// Sends a record whose payload of `length` bytes `fill` writes.
    #[inline(always)]
    pub fn send(
        &self,
        ticket: Ticket,
        header: Header,
        length: usize,
        fill: impl FnOnce(&[AtomicU64]) -> Result<(), Cause>,
    ) -> Result<(), Unsent> {
        let (sender, requests) = (&mut *self.sender.lock(), &self.channel().requests);
        if sender.closed || sender.producer.release(self.settled.load(Acquire)).is_err() {
            return Err(Unsent::Closed);
        }
        let payload = sender.producer.reserve(requests, length).ok_or(Unsent::Full)?;
        let position = sender.producer.position();
        let Ticket { attempt, request, completes, patience } = ticket;
        let [who, what] = &self.tickets[position as usize % REQUEST_SLOTS];
        who.store(u64::from(attempt.queue_pair) | u64::from(attempt.generation) << 32, Relaxed);
        what.store(u64::from(request) | u64::from(patience) << 32 | u64::from(completes) << 48, Relaxed);
        // Last of all: between the stores to the slot, the polling peer could take its line back.
        fill(payload).map_err(Unsent::Local)?;
        self.produced.store(position.wrapping_add(1), Release);
        sender.producer.publish(requests, header, length);
        Ok(())
    }

    /// The ticket of a record that was produced and is not settled.
    #[inline]
    pub fn ticket(&self, position: u32) -> Ticket {
        let [who, what] =
            self.tickets[position as usize % REQUEST_SLOTS].each_ref().map(|word| word.load(Relaxed));
        let attempt = Attempt { queue_pair: who as u32, generation: (who >> 32) as u32 };
        Ticket { attempt, request: what as u32, patience: (what >> 32) as u16, completes: what >> 48 != 0 }
    }

    #[inline]
    pub fn produced(&self) -> u32 {
        self.produced.load(Acquire)
    }

    #[inline]
    pub fn settled(&self) -> u32 {
        self.settled.load(Relaxed)
    }

    #[inline]
    pub fn settle(&self, position: u32) {
        self.settled.store(position, Release);
    }

    /// Joins the queue for room. Returns false if the channel has closed.
    pub fn wait_for_room(&self, attempt: Attempt) -> bool {
        let mut sender = self.sender.lock();
        if !sender.closed {
            sender.waiting.push_back(attempt);
            self.has_waiters.store(true, Relaxed);
        }
        !sender.closed
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.has_waiters.load(Relaxed)
    }

    /// The next in the queue for room, if any record would fit now.
    pub fn next_waiter(&self) -> Option<Attempt> {
        let sender = &mut *self.sender.lock();
        sender.producer.release(self.settled.load(Acquire)).ok()?;
        sender.producer.reserve(&self.channel().requests, FRAGMENT)?;
        let next = sender.waiting.pop_front();
        self.has_waiters.store(!sender.waiting.is_empty(), Relaxed);
        next
    }

    /// Declares that the peer takes nothing, which holds until it does.
    pub fn mark_stuck(&self) {
        self.stuck_at.store(u64::from(self.settled()) + 1, Relaxed);
    }

    pub fn is_stuck(&self) -> bool {
        self.stuck_at.load(Relaxed) == u64::from(self.settled()) + 1
    }

    /// Refuses all further records, and returns everyone who is still waiting for something.
    pub fn close(&self) -> Vec<Attempt> {
        let mut sender = self.sender.lock();
        sender.closed = true;
        let (settled, produced) = (self.settled(), self.produced());
        let unsettled =
            (0..produced.wrapping_sub(settled)).map(|ahead| self.ticket(settled.wrapping_add(ahead)).attempt);
        unsettled.chain(sender.waiting.drain(..)).collect()
    }
}
