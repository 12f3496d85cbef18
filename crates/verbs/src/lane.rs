//! Spreads queue pairs over lanes, which a link may serve side by side.
//!
//! Queue pairs that share a completion queue share a lane, since one thread usually has them all.

use std::sync::{Arc, OnceLock};

use ghostnic_host::fabric::LANES;

/// The lane that a completion queue's pollers serve first. It gets one with its first queue pair.
#[derive(Default)]
pub(crate) struct HomeLane(OnceLock<Arc<usize>>);

impl HomeLane {
    #[inline(always)]
    pub fn get(&self) -> usize {
        self.0.get().map_or(0, |lane| **lane)
    }
}

/// Each lane's index, with a reference for each completion queue that is at home there.
pub(crate) struct Lanes([Arc<usize>; LANES]);

impl Lanes {
    pub fn new() -> Self {
        Self(std::array::from_fn(Arc::new))
    }

    /// The lane for a new queue pair with these completion queues.
    pub fn choose(&self, sends: &HomeLane, receives: &HomeLane) -> usize {
        // The first of the emptiest, so that a program with few queues at a time stays in few lanes.
        let emptiest = || self.0.iter().min_by_key(|lane| Arc::strong_count(lane)).unwrap_or(&self.0[0]);
        let lane = receives.0.get_or_init(|| sends.0.get().unwrap_or_else(emptiest).clone());
        sends.0.get_or_init(|| lane.clone());
        **lane
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queue_pairs_share_a_lane_only_if_they_share_a_queue() {
        let (lanes, [a, b, c, d, e]) = (Lanes::new(), <[HomeLane; 5]>::default());
        assert_eq!([lanes.choose(&a, &b), lanes.choose(&c, &c), lanes.choose(&c, &d)], [0, 1, 1]);
        assert_eq!([&a, &b, &c, &d].map(HomeLane::get), [0, 0, 1, 1]);
        drop((a, b));
        assert_eq!(lanes.choose(&e, &e), 0);
    }
}
