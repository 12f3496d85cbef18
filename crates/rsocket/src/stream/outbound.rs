//! The accounts of a stream's sending half: a staging ring, send slots, and the peer's windows and credits.

use std::collections::VecDeque;

use crate::wire::Window;

/// Like TCP's low-water mark, it keeps a nearly full ring from being refilled in crumbs.
pub const LEAST_ROOM: u32 = 2048;

pub struct Outbound {
    size: u32,
    next: u32,
    in_flight: u32,
    free_slots: u32,
    sent: u16,
    limit: u16,
    windows: VecDeque<Window>,
}

impl Outbound {
    pub fn new(size: u32, slots: u32) -> Self {
        Self { size, next: 0, in_flight: 0, free_slots: slots, sent: 0, limit: 0, windows: VecDeque::new() }
    }

    pub fn grant(&mut self, limit: u16, window: Option<Window>) {
        self.limit = limit;
        self.windows.extend(window.filter(|window| window.length != 0));
    }

    /// Whether a write can be staged.
    pub fn has_room(&self) -> bool {
        self.free_slots != 0 && self.size - self.in_flight >= LEAST_ROOM
    }

    /// Whether a write with a message can be sent.
    pub fn has_credit(&self) -> bool {
        self.has_room() && self.sent != self.limit
    }

    /// Where data goes, if any can be sent.
    pub fn window(&self) -> Option<Window> {
        self.windows.front().copied().filter(|_| self.has_credit())
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    /// Takes a slot and up to `wanted` adjacent bytes of the ring, and returns their offset and length.
    pub fn stage(&mut self, wanted: u32) -> (u32, u32) {
        let (offset, length) = (self.next, wanted.min(self.size - self.in_flight).min(self.size - self.next));
        self.next = (offset + length) % self.size;
        self.in_flight += length;
        self.free_slots -= 1;
        (offset, length)
    }

    /// Gives back what the oldest `stage` took.
    pub fn release(&mut self, length: u32) {
        self.in_flight -= length;
        self.free_slots += 1;
    }

    /// Uses a credit, and `length` bytes of the current window.
    pub fn spend(&mut self, length: u32) {
        self.sent = self.sent.wrapping_add(1);
        if let Some(window) = self.windows.pop_front().filter(|window| window.length > length) {
            self.windows.push_front(window.skip(length));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_needs_a_credit_and_a_window() {
        let window = Window { address: 1000, key: 7, length: 10 };
        let mut outbound = Outbound::new(4096, 8);
        outbound.grant(1, Some(window));
        outbound.spend(4);
        assert_eq!(outbound.window(), None);
        outbound.grant(9, None);
        assert_eq!(outbound.window(), Some(Window { address: 1004, key: 7, length: 6 }));
        outbound.spend(6);
        assert_eq!((outbound.window(), outbound.has_credit()), (None, true));
    }

    #[test]
    fn staging_stops_at_the_end_of_the_ring_and_at_bytes_in_flight() {
        let mut outbound = Outbound::new(8192, 8);
        assert_eq!(outbound.stage(5000), (0, 5000));
        assert_eq!(outbound.stage(5000), (5000, 3192));
        assert!(!outbound.has_room());
        outbound.release(5000);
        assert_eq!(outbound.stage(6000), (0, 5000));
    }
}
