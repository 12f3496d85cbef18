//! Multicast: the fabric lists who is in each group, and the sender sends each a copy.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ghostnic_host::fabric::{MemberId, Opening, Thing};
use ghostnic_host::shareable;
use ghostnic_verbs::{Gid, Limits};

use super::Core;

const MEMBERSHIPS: usize = Limits::MOST_MEMBERSHIPS as usize;

shareable! {
    struct Entry {
        gid: [AtomicU64; 2],
        /// A member's id above its queue pair's number; 0 while the entry is free.
        who: AtomicU64,
    }
}

shareable! {
    pub struct Groups {
        /// No entry beyond this many was ever used.
        in_use: AtomicU64,
        entries: [Entry; MEMBERSHIPS],
    }
}

impl Groups {
    /// The group and the queue pair of an entry that is not free.
    pub fn entry(&self, place: usize) -> Option<(Gid, MemberId, u32)> {
        let entry = self.entries.get(place)?;
        let who = entry.who.load(Acquire);
        let [high, low] = entry.gid.each_ref().map(|word| u128::from(word.load(Relaxed)));
        (who != 0)
            .then(|| (Gid((high << 64 | low).to_be_bytes()), MemberId(who >> 24), who as u32 & 0xff_ffff))
    }

    /// The first entry from `place` on that is in `group`.
    pub fn next_in(&self, group: Gid, place: usize) -> Option<(usize, MemberId, u32)> {
        (place..(self.in_use.load(Acquire) as usize).min(MEMBERSHIPS)).find_map(|place| {
            self.entry(place)
                .filter(|&(gid, ..)| gid == group)
                .map(|(_, member, number)| (place, member, number))
        })
    }
}

/// One queue pair's place in one group.
pub struct Membership {
    core: Arc<Core>,
    place: usize,
}

impl Core {
    pub(super) fn groups(&self) -> io::Result<&Groups> {
        self.groups.get_or_map(&self.member, "groups")
    }

    pub(super) fn join_group(self: &Arc<Self>, number: u32, group: Gid) -> io::Result<Membership> {
        let (groups, gid) = (self.groups()?, u128::from_be_bytes(group.0));
        for (place, entry) in groups.entries.iter().enumerate() {
            let fill = || {
                // A dead member's entry is still filled in.
                entry.who.store(0, Release);
                entry.gid[0].store((gid >> 64) as u64, Release);
                entry.gid[1].store(gid as u64, Release);
                entry.who.store(self.member.id.0 << 24 | u64::from(number), Release);
                groups.in_use.fetch_max(place as u64 + 1, Release);
            };
            match self.member.hold(Thing::Membership(place as u32), Opening::New, fill) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                held => return held.map(|()| Membership { core: self.clone(), place }),
            }
        }
        Err(io::Error::from_raw_os_error(libc::ENOMEM))
    }

    /// Frees an entry if its member has died, so that senders stop calling it.
    pub(super) fn forget_dead_membership(self: &Arc<Self>, place: usize) {
        if self.member.hold(Thing::Membership(place as u32), Opening::New, || ()).is_ok() {
            drop(Membership { core: self.clone(), place });
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if !self.core.birth.is_inherited() {
            if let Ok(groups) = self.core.groups() {
                groups.entries[self.place].who.store(0, Release);
            }
            self.core.member.let_go(Thing::Membership(self.place as u32), || ());
        }
    }
}
