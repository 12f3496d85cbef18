//! Callers that have given up on a request which is not known here, and may still be on its way.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ghostnic_verbs::management::Station;

const MOST: usize = 1024;
/// A later caller may draw the same id.
const LIFE: Duration = Duration::from_secs(10);

/// The caller's station, its transaction and its id.
type Caller = (Station, u64, u32);

/// Each with the time when it was heard, oldest first.
#[derive(Default)]
pub(crate) struct Withdrawals(VecDeque<(Caller, Instant)>);

impl Withdrawals {
    pub fn remember(&mut self, caller: Caller, now: Instant) {
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back((caller, now));
    }

    /// Whether `caller` has withdrawn, which it then has no longer.
    pub fn take(&mut self, caller: Caller, now: Instant) -> bool {
        while self.0.pop_front_if(|(_, heard)| *heard + LIFE < now).is_some() {}
        self.0.iter().position(|(each, _)| *each == caller).and_then(|place| self.0.remove(place)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller(id: usize) -> Caller {
        (Station(1, 0), 7, id as u32)
    }

    #[test]
    fn a_withdrawal_meets_one_request_within_its_life() {
        let (mut withdrawals, start) = (Withdrawals::default(), Instant::now());
        (1..=2).for_each(|id| withdrawals.remember(caller(id), start));
        withdrawals.remember(caller(3), start + LIFE);
        assert!(!withdrawals.take(caller(4), start));
        assert!(withdrawals.take(caller(2), start + LIFE));
        assert!(!withdrawals.take(caller(2), start + LIFE));
        assert!(!withdrawals.take(caller(1), start + 2 * LIFE));
        assert!(withdrawals.take(caller(3), start + 2 * LIFE));
    }

    #[test]
    fn one_too_many_displaces_the_oldest() {
        let (mut withdrawals, now) = (Withdrawals::default(), Instant::now());
        (0..=MOST).for_each(|id| withdrawals.remember(caller(id), now));
        assert!(!withdrawals.take(caller(0), now));
        assert!((1..=MOST).all(|id| withdrawals.take(caller(id), now)));
    }
}
