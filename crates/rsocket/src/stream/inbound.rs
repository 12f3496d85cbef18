//! The accounts of a stream's receiving half: a ring whose halves are offered to the peer in turn, and credits.

use std::collections::VecDeque;

/// What to tell the peer.
#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub limit: u16,
    /// The offset of a half that it may fill.
    pub half: Option<u32>,
}

pub struct Inbound {
    half: u32,
    credits: u16,
    /// The unread length of each message.
    messages: VecDeque<u32>,
    start: u32,
    unread: u32,
    /// Bytes that the peer was offered and has not sent.
    offered: u32,
    /// Messages that were read whole, now and at the last grant.
    finished: u16,
    finished_at_grant: u16,
}

impl Inbound {
    /// The peer starts with the first half and `credits` messages.
    pub fn new(half: u32, credits: u16) -> Self {
        let messages = VecDeque::new();
        Self {
            half,
            credits,
            messages,
            start: 0,
            unread: 0,
            offered: half,
            finished: 0,
            finished_at_grant: 0,
        }
    }

    pub fn half(&self) -> u32 {
        self.half
    }

    pub fn unread(&self) -> u32 {
        self.unread
    }

    /// Notes a message of data. `None` if the peer had no right to send it.
    pub fn arrive(&mut self, length: u32) -> Option<()> {
        self.offered = self.offered.checked_sub(length)?;
        self.unread += length;
        match length {
            0 => self.finish_message(),
            _ => self.messages.push_back(length),
        }
        Some(())
    }

    /// Frees the credit of a message.
    pub fn finish_message(&mut self) {
        self.finished = self.finished.wrapping_add(1);
    }

    /// The offset and length of the unread bytes, before the ring's end and after it.
    pub fn pieces(&self) -> [(u32, u32); 2] {
        let first = self.unread.min(2 * self.half - self.start);
        [(self.start, first), (0, self.unread - first)]
    }

    pub fn consume(&mut self, mut count: u32) {
        self.start = (self.start + count) % (2 * self.half);
        self.unread -= count;
        while let Some(first) = self.messages.front_mut() {
            if *first > count {
                *first -= count;
                break;
            }
            count -= *first;
            self.messages.pop_front();
            self.finish_message();
        }
    }

    /// A grant, once half of the ring or half of the credits are free. The caller must send it.
    pub fn take_grant(&mut self) -> Option<Grant> {
        let taken = self.unread + self.offered;
        let half = (taken <= self.half).then(|| (self.start + taken) % (2 * self.half));
        if half.is_none() && self.finished.wrapping_sub(self.finished_at_grant) < self.credits / 2 {
            return None;
        }
        self.offered += half.map_or(0, |_| self.half);
        self.finished_at_grant = self.finished;
        Some(Grant { limit: self.finished.wrapping_add(self.credits), half })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_half_is_offered_again_once_it_is_read() {
        let mut inbound = Inbound::new(100, 16);
        assert_eq!(inbound.take_grant(), Some(Grant { limit: 16, half: Some(100) }));
        inbound.arrive(100).unwrap();
        inbound.arrive(100).unwrap();
        assert_eq!(inbound.arrive(1), None);
        inbound.consume(99);
        assert_eq!(inbound.take_grant(), None);
        inbound.consume(51);
        assert_eq!(inbound.take_grant(), Some(Grant { limit: 17, half: Some(0) }));
        inbound.arrive(30).unwrap();
        assert_eq!(inbound.pieces(), [(150, 50), (0, 30)]);
    }

    #[test]
    fn credits_return_by_halves_across_the_wrap() {
        let mut inbound = Inbound::new(1 << 20, 16);
        inbound.take_grant().unwrap();
        for read in 1..=70_000u32 {
            inbound.arrive(1).unwrap();
            inbound.consume(1);
            let expected = (read % 8 == 0).then_some(Grant { limit: (read + 16) as u16, half: None });
            assert_eq!(inbound.take_grant(), expected);
        }
    }
}
