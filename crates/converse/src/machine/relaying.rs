//! Broadcasts on their way down the tree, and the bound on what the processors in its middle hold.
//!
//! Those tell their parents how much of a root's broadcasts their whole branch has passed on, and only the root
//! waits for that. If they held back credits instead, the trees of different roots could wait for each other.

use super::Machine;
use super::peer::Work;
use super::receiving::garbled;
use super::sending::MOST_HELD_BYTES;
use crate::Result;
use crate::frame::{Detail, Kind};

/// How many units a root may be ahead of the slowest branch. Each that is passed on is reported.
const WINDOW: u64 = 4;
const UNIT: u64 = MOST_HELD_BYTES as u64 / WINDOW;
/// A shorter broadcast counts as this long, which bounds their number too.
const LEAST_WEIGHT: usize = MOST_HELD_BYTES / 256;

/// This processor's part in the broadcasts of one root.
pub(super) struct Relay {
    /// The weight of those that it has passed on, or as the root has begun.
    weight: u64,
    /// The children that have children, each with the units that it has reported.
    branches: Vec<(usize, u64)>,
    reported: u64,
}

impl Relay {
    fn units_passed(&self) -> u64 {
        self.branches.iter().map(|&(_, units)| units).fold(self.weight / UNIT, u64::min)
    }

    fn add(&mut self, size: usize) {
        self.weight += size.max(LEAST_WEIGHT) as u64;
    }
}

impl Machine {
    fn relay(&mut self, root: usize) -> &mut Relay {
        self.relays.entry(root).or_insert_with(|| {
            let children = self.clusters.children(root, self.rank);
            let branches = children.filter(|&child| self.clusters.passes_on(root, child));
            Relay { weight: 0, branches: branches.map(|child| (child, 0)).collect(), reported: 0 }
        })
    }

    /// Waits until the tree has room for another of our own broadcasts.
    pub(super) fn admit_broadcast(&mut self, size: usize) -> Result<()> {
        let root = self.rank;
        self.wait_until(|machine| {
            machine.relays.get(&root).is_none_or(|relay| relay.weight / UNIT < relay.units_passed() + WINDOW)
        })?;
        self.relay(root).add(size);
        Ok(())
    }

    /// All our children have a broadcast.
    pub(super) fn note_passed_on(&mut self, root: usize, size: usize) -> Result<()> {
        if root == self.rank || !self.clusters.passes_on(root, self.rank) {
            return Ok(());
        }
        self.relay(root).add(size);
        self.report(root)
    }

    pub(super) fn take_report(&mut self, rank: usize, root: usize, units: usize) -> Result<()> {
        let branches = &mut self.relay(self.check_rank(root)?).branches;
        branches.iter_mut().find(|(child, _)| *child == rank).ok_or_else(|| garbled(rank))?.1 += units as u64;
        self.report(root)
    }

    fn report(&mut self, root: usize) -> Result<()> {
        let (parent, relay) = (self.clusters.parent(root, self.rank), self.relay(root));
        let units = relay.units_passed() - relay.reported;
        relay.reported += units;
        match parent.filter(|_| units > 0) {
            Some(parent) => {
                self.enqueue(parent, Work::Frame(Kind::PassedOn, Detail::new(root, units as usize)))
            }
            None => Ok(()),
        }
    }
}
