//! A member's lanes, and which threads serve each.
//!
//! A poller serves its completion queue's lane. It may be waiting for work in any other, so now and then it serves
//! those too, except the ones that another thread *keeps* by polling them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use ghostnic_host::fabric::LANES;
use ghostnic_host::lock::{Guard, Lock};

use super::Core;
use super::peer::Peer;
use super::pump::{Directory, Effort, Pump};
use crate::policy::POLLS_AFTER_ARMING;

/// One poll in this many serves the other lanes too.
const POLLS_PER_ROUND: u32 = 4;
const NOBODY: usize = 0;

#[repr(align(128))]
struct Lane {
    pump: Lock<Pump>,
    /// Approximate, so that polling needs no locked instruction.
    polls: AtomicU32,
    polls_at_release: AtomicU32,
}

pub struct Lanes {
    lanes: [Lane; LANES],
    /// A bit for the first lane, and for each that ever had a track.
    in_use: AtomicU32,
    keepers: [AtomicUsize; LANES],
}

impl Lanes {
    pub fn new(directory: &Arc<Directory>) -> Self {
        let lane = |index| Lane {
            pump: Lock::new(Pump::new(index, directory.clone())),
            polls: AtomicU32::new(0),
            polls_at_release: AtomicU32::new(0),
        };
        Self { lanes: std::array::from_fn(lane), in_use: AtomicU32::new(1), keepers: Default::default() }
    }

    pub fn bring_into_use(&self, lane: usize) {
        if !self.is_in_use(lane) {
            self.in_use.fetch_or(1 << lane, Release);
        }
    }

    fn is_in_use(&self, lane: usize) -> bool {
        self.in_use.load(Acquire) & 1 << lane != 0
    }

    /// A pass of one may bring later ones into use, and those are not missed.
    fn in_use(&self) -> impl Iterator<Item = usize> {
        (0..LANES).filter(|&lane| self.is_in_use(lane))
    }

    pub fn first_pump(&self) -> Guard<'_, Pump> {
        self.lanes[0].pump.lock()
    }

    /// Locks the pumps in use, in turn.
    pub fn each_pump(&self, mut each: impl FnMut(&mut Pump)) {
        self.in_use().for_each(|lane| each(&mut self.lanes[lane].pump.lock()));
    }

    /// The polls of each lane so far. The counts wrap.
    pub fn polls(&self) -> [u32; LANES] {
        self.lanes.each_ref().map(|lane| lane.polls.load(Relaxed))
    }

    /// Leaves a lane to all pollers, until one has polled it for a while.
    pub fn release(&self, lane: usize) {
        self.lanes[lane].polls_at_release.store(self.lanes[lane].polls.load(Relaxed), Relaxed);
        if self.keepers[lane].load(Relaxed) != NOBODY {
            self.keepers[lane].store(NOBODY, Relaxed);
        }
    }

    pub fn release_all(&self) {
        self.in_use().for_each(|lane| self.release(lane));
    }
}

impl Core {
    /// A poller that holds the pump is doing the work already.
    #[inline(always)]
    fn try_pass(&self, lane: usize, effort: &mut Effort) {
        if let Some(mut pump) = self.lanes.lanes[lane].pump.try_lock() {
            pump.pass(self, effort);
        }
    }

    /// One poll of a lane. `thread` tells the caller from other threads, and is not 0.
    #[inline(always)]
    pub(super) fn poll_lane(&self, lane: usize, thread: usize, effort: &mut Effort) {
        let lane = lane % LANES;
        self.try_pass(lane, effort);
        let polls = &self.lanes.lanes[lane].polls;
        let before = polls.load(Relaxed);
        // A long copy counts like the polls that would have fitted in its time.
        let after = |effort: &Effort| before.wrapping_add(1 + (effort.bytes / 4096) as u32);
        if after(effort) / POLLS_PER_ROUND != before / POLLS_PER_ROUND
            && self.lanes.in_use.load(Relaxed) != 1 << lane
        {
            self.serve_other_lanes(lane, thread, effort);
        }
        polls.store(after(effort), Relaxed);
    }

    #[inline(never)]
    fn serve_other_lanes(&self, own: usize, thread: usize, effort: &mut Effort) {
        let keepers = &self.lanes.keepers;
        let Lane { polls, polls_at_release, .. } = &self.lanes.lanes[own];
        if keepers[own].load(Relaxed) == NOBODY
            && polls.load(Relaxed).wrapping_sub(polls_at_release.load(Relaxed)) >= POLLS_AFTER_ARMING
        {
            keepers[own].store(thread, Relaxed);
        }
        for lane in self.lanes.in_use() {
            // Only while passes recur does the progress thread notice a keeper that has stopped.
            let is_kept = effort.recurs && ![NOBODY, thread].contains(&keepers[lane].load(Relaxed));
            if lane != own && !is_kept {
                self.try_pass(lane, effort);
            }
        }
    }

    pub(super) fn pass(&self) -> Effort {
        let mut effort = Effort::default();
        self.lanes.each_pump(|pump| pump.pass(self, &mut effort));
        effort
    }

    pub(super) fn pass_unless_polled(&self) -> Effort {
        let mut effort = Effort::default();
        self.lanes.in_use().for_each(|lane| self.try_pass(lane, &mut effort));
        effort
    }

    pub(super) fn catch_up(&self) {
        self.lanes.each_pump(|pump| pump.drain(self));
    }

    pub(super) fn retire(&self, peer: &Peer) {
        peer.hang_up();
        self.lanes.each_pump(|pump| pump.add_sessions(self));
        self.roster.remove(peer.id);
        self.lanes.each_pump(|pump| pump.retire(peer));
        // A successor with the same id was passed over while the old sessions were there.
        self.roster.note_change();
    }
}
