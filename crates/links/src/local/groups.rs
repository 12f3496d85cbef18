//! Multicast: the fabric lists who is in each group, and the sender sends each a copy.

use std::io;
use std::sync::Arc;

use ghostnic_host::fabric::{Groups, Opening, Thing};
use ghostnic_verbs::Gid;

use super::Core;

/// Dead members' entries among the first so many are used again at once, which keeps a small table small.
const OFTEN_CHECKED: usize = 64;

/// One queue pair's place in one group.
pub struct Membership {
    core: Arc<Core>,
    place: usize,
}

impl Core {
    pub(super) fn groups(&self) -> io::Result<&Groups> {
        self.groups.get_or_map(&self.member, Groups::FILE)
    }

    pub(super) fn join_group(self: &Arc<Self>, number: u32, group: Gid) -> io::Result<Membership> {
        let groups = self.groups()?;
        // Only the kernel knows whether an entry's member has died, so most of those in use are asked about last.
        let likely =
            (0..Groups::PLACES).filter(|&place| place < OFTEN_CHECKED || groups.entry(place).is_none());
        for place in likely.chain(OFTEN_CHECKED..Groups::PLACES) {
            let fill = || groups.fill(place, group.0, self.member.id, number);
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
                groups.clear(self.place);
            }
            self.core.member.let_go(Thing::Membership(self.place as u32), || ());
        }
    }
}
