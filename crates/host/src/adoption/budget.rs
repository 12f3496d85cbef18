//! Keeps adoption from using up the program's mappings (`vm.max_map_count`), which would fail its `malloc`.

use std::time::{Duration, Instant};

use super::{Arena, Refusal};
use crate::address_space::maps::Backing;

/// The most adoptions, and the most mappings of arenas, that a process has at once.
pub const BUDGET: usize = 4096;

/// Copying takes about a second at this size, during which the progress threads stand still.
pub const MAX_LENGTH: usize = 1 << 30;

const RECOUNT_INTERVAL: Duration = Duration::from_millis(250);

/// An upper bound on the mappings of arenas. Pages that were given back count until the program unmaps them,
/// because they never merge with their neighbours again.
pub struct MappingCount {
    at_most: usize,
    /// When counting last found no room.
    found_full: Option<Instant>,
}

impl MappingCount {
    pub const fn new() -> Self {
        Self { at_most: 0, found_full: None }
    }

    pub fn charge(&mut self, arena: &Arena, mappings: usize) -> Result<(), Refusal> {
        if mappings > 0 && self.at_most + mappings > BUDGET {
            if self.found_full.is_some_and(|then| then.elapsed() < RECOUNT_INTERVAL) {
                return Err(Refusal::Budget);
            }
            self.at_most = arena.mappings(0).try_fold(0, |count, mapping| {
                mapping.map(|mapping| count + usize::from(mapping.backing == Backing::Arena))
            })?;
            self.found_full = (self.at_most + mappings > BUDGET).then(Instant::now);
            if self.found_full.is_some() {
                return Err(Refusal::Budget);
            }
        }
        self.at_most += mappings;
        Ok(())
    }
}
