//! What all links do alike for a program that is made of software too: when to rely on its polls, and to wait for it.

use std::time::Duration;

/// How often the progress thread looks while the program polls; also the longest that a missed wake-up can cost.
pub const DOZE: Duration = Duration::from_millis(1);
/// A program that has lately made fewer polls is not relied on.
pub const POLLS_THAT_COUNT: u32 = 16;
/// A program that armed a queue usually polls a few times, then sleeps.
pub const POLLS_AFTER_ARMING: u32 = 256;
/// In a stream, the next message comes sooner than a wake-up takes.
pub const LINGER: Duration = Duration::from_micros(30);

/// A receiver with this many unpolled completions has fallen behind, rather than run out of receives.
///
/// A card's receiver rarely does, since it has a core of its own. Ours can lose its core to the sender, so an
/// unreliable message then waits a while, as it would in a congested switch.
pub const FALLEN_BEHIND: usize = 32;
pub const LONGEST_HOLD: Duration = Duration::from_millis(250);

/// Counts a poll, after `before` fruitless ones in a row, and returns the new count. A poller that has found nothing
/// `patience` times may be keeping its peer off the core, so it yields.
#[inline(always)]
pub fn count_poll(before: u32, is_fruitless: bool, patience: u32) -> u32 {
    let fruitless = if is_fruitless { before + 1 } else { 0 };
    if fruitless == patience {
        std::thread::yield_now();
    }
    fruitless % patience
}
