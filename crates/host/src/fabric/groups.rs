//! Which queue pairs are attached to each multicast group.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::MemberId;

crate::shareable! {
    struct Entry {
        gid: [AtomicU64; 2],
        /// A member's id above its queue pair's number; 0 while the entry is free.
        who: AtomicU64,
    }
}

crate::shareable! {
    /// An entry is its member's while that holds the [`super::Thing::Membership`] of its place.
    pub struct Groups {
        /// No entry beyond this many was ever used.
        in_use: AtomicU64,
        entries: [Entry; Groups::PLACES],
    }
}

impl Groups {
    pub const FILE: &str = "groups";
    pub const PLACES: usize = 8192;
    pub const FIRST_LID: u16 = 0xc000;
    pub const LAST_LID: u16 = 0xfffe;

    /// A group's LID, which every process derives alike. Groups may share one, since their GIDs tell them apart.
    pub fn lid(gid: [u8; 16]) -> u16 {
        Self::FIRST_LID + (u128::from_be_bytes(gid) % u128::from(Self::LAST_LID - Self::FIRST_LID + 1)) as u16
    }

    /// The group and the queue pair of an entry that is not free.
    pub fn entry(&self, place: usize) -> Option<([u8; 16], MemberId, u32)> {
        let entry = self.entries.get(place)?;
        let who = entry.who.load(Acquire);
        let [high, low] = entry.gid.each_ref().map(|word| u128::from(word.load(Relaxed)));
        (who != 0).then(|| ((high << 64 | low).to_be_bytes(), MemberId(who >> 24), who as u32 & 0xff_ffff))
    }

    /// One more than the last place that was ever used.
    pub fn end(&self) -> usize {
        (self.in_use.load(Acquire) as usize).min(Self::PLACES)
    }

    /// The first entry from `place` on that is in `group`.
    pub fn next_in(&self, group: [u8; 16], place: usize) -> Option<(usize, MemberId, u32)> {
        (place..self.end()).find_map(|place| {
            self.entry(place)
                .filter(|&(gid, ..)| gid == group)
                .map(|(_, member, number)| (place, member, number))
        })
    }

    pub fn fill(&self, place: usize, group: [u8; 16], member: MemberId, number: u32) {
        let (entry, gid) = (&self.entries[place], u128::from_be_bytes(group));
        // A dead member's entry is still filled in.
        self.clear(place);
        entry.gid[0].store((gid >> 64) as u64, Release);
        entry.gid[1].store(gid as u64, Release);
        entry.who.store(member.0 << 24 | u64::from(number), Release);
        self.in_use.fetch_max(place as u64 + 1, Release);
    }

    pub fn clear(&self, place: usize) {
        self.entries[place].who.store(0, Release);
    }
}
