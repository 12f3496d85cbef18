//! What a connection remembers of its outgoing transfers, and of what the peer has granted.

use std::collections::VecDeque;

use crate::attributes::Level;
use crate::channel::COMPLETIONS;
use crate::codes::{Flaw, Operation};
use crate::descriptor::{Order, Outcome, Segment};
use crate::handles::Key;
use crate::packet::{Grant, Packet};

const GRANTS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    AwaitingGrant,
    /// Bare messages follow the header, and nothing may come between them.
    Data,
    OneSided {
        key: u32,
    },
    /// The target is told that the one-sided writes are over.
    Done,
}

/// A transfer that takes several requests, while it is being posted.
#[derive(Clone, Copy)]
pub struct Job {
    pub order: Order,
    pub stage: Stage,
    pub moved: u32,
}

/// A transfer that has been posted whole.
#[derive(Clone, Copy)]
pub struct Flight {
    pub operation: Operation,
    length: u32,
    /// It is over once the channel has finished so many requests, and the target has acknowledged so many transfers.
    pub requests: u64,
    acknowledgements: u64,
}

/// What the target's library sees of a transfer's end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    OneSided,
    /// A message whose refusal cannot end the connection: the write was granted, or is unreliable.
    Notice,
    /// A message that it may yet refuse.
    Refusable,
}

pub struct Sender {
    pub job: Option<Job>,
    pub flights: VecDeque<Flight>,
    grants: [Option<Grant>; GRANTS],
    expected: u64,
    acknowledged: u64,
    /// A one-sided request would overtake what the target's library has yet to handle, until so many transfers are
    /// acknowledged or a grant has come.
    barrier: u64,
    /// What the receiver owes the peer.
    pub owed_acknowledgements: u32,
    pub owed_answer: Option<Packet>,
    pub has_refused: bool,
    /// On iWARP a write completes before it is placed.
    writes_complete_early: bool,
}

impl Job {
    pub fn new(order: Order, stage: Stage) -> Self {
        Self { order, stage, moved: 0 }
    }

    pub fn left(&self) -> usize {
        (self.order.length - u64::from(self.moved)) as usize
    }
}

impl Ending {
    pub fn of_message(order: &Order) -> Self {
        let is_plain_write =
            order.operation == Operation::Write && order.immediate.is_none() && order.length != 0;
        if is_plain_write { Self::Notice } else { Self::Refusable }
    }
}

impl Sender {
    pub fn new(writes_complete_early: bool) -> Self {
        Self {
            job: None,
            flights: VecDeque::with_capacity(COMPLETIONS as usize),
            grants: [None; _],
            expected: 0,
            acknowledged: 0,
            barrier: 0,
            owed_acknowledgements: 0,
            owed_answer: None,
            has_refused: false,
            writes_complete_early,
        }
    }

    pub fn is_closing(&self) -> bool {
        self.has_refused
    }

    /// Of the last transfer that was posted, while it lasts.
    #[inline(always)]
    pub fn newest_length(&self) -> u32 {
        self.flights.back().map_or(0, |flight| flight.length)
    }

    /// Whether it has anything to do on the receiver's behalf.
    #[inline(always)]
    pub fn has_duties(&self) -> bool {
        self.owed_acknowledgements != 0 || self.owed_answer.is_some() || self.has_refused
    }

    /// Tells the peer that its transfer ends with `flaw`, and then ends the connection.
    pub fn refuse(&mut self, flaw: Flaw) {
        (self.owed_answer, self.has_refused) = (Some(Packet::Refusal(flaw)), true);
    }

    /// Whether a refused write of ours could show as nothing but an event.
    pub fn has_unconfirmed_write(&self) -> bool {
        self.writes_complete_early
            && self.flights.front().is_some_and(|first| first.operation == Operation::Write)
    }

    pub fn acknowledge(&mut self, count: u32) -> Option<()> {
        self.acknowledged =
            Some(self.acknowledged + u64::from(count)).filter(|&total| total <= self.expected)?;
        Some(())
    }

    pub fn take_grant(&mut self, grant: Grant) -> Option<()> {
        self.job.as_mut().filter(|job| job.stage == Stage::AwaitingGrant)?.stage =
            Stage::OneSided { key: grant.key };
        self.grants[Key(grant.memory).index() % GRANTS] = Some(grant);
        self.barrier = 0;
        Some(())
    }

    /// The key, if the request needs nothing of the target's library.
    #[inline(always)]
    pub fn standing_key(&self, operation: Operation, remote: Segment, length: u32) -> Option<u32> {
        let grant = self.grants[Key(remote.memory).index() % GRANTS].as_ref()?;
        let has_right = if operation == Operation::Read { grant.rights.read } else { grant.rights.write };
        let end = remote.address.checked_sub(grant.start)?.checked_add(length.into())?;
        let is_granted = grant.memory == remote.memory && has_right && end <= grant.bytes;
        (is_granted && self.acknowledged >= self.barrier).then_some(grant.key)
    }

    /// Whether the target must say that a write is in its memory.
    #[inline(always)]
    pub fn needs_proof(&self, level: Level) -> bool {
        self.writes_complete_early && level == Level::Reception
    }

    /// A transfer has been posted whole, and the channel's first `requests` include all of it.
    #[inline(always)]
    pub fn launch(&mut self, operation: Operation, length: u32, ending: Ending, level: Level, requests: u64) {
        let is_acknowledged = ending != Ending::OneSided && level == Level::Reception;
        self.expected += u64::from(is_acknowledged);
        if is_acknowledged && ending == Ending::Refusable {
            // Nothing later may land if it is refused.
            self.barrier = self.expected;
        } else if ending != Ending::OneSided && !is_acknowledged {
            self.barrier = u64::MAX;
        }
        let acknowledgements = if is_acknowledged { self.expected } else { 0 };
        self.flights.push_back(Flight { operation, length, requests, acknowledgements });
    }

    /// The oldest transfer, if `is_over`.
    #[inline(always)]
    pub fn land(&mut self, is_over: impl Fn(&Flight) -> bool) -> Option<Outcome> {
        let acknowledged = self.acknowledged;
        let Flight { operation, length, .. } =
            self.flights.pop_front_if(|flight| flight.acknowledgements <= acknowledged && is_over(flight))?;
        Some(Outcome { operation, length, immediate: None, flaw: None })
    }
}
