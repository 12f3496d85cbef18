//! What only datagrams need: a copy for each member of a group, and an end to waiting for a stuck peer.

use std::time::Duration;

use ghostnic_verbs::link::{Request, Work};
use ghostnic_verbs::{Gid, Path};

use super::{Pause, Step};
use crate::local::endpoint::{LocalEndpoint, Route};

/// How long datagrams wait for a peer that takes nothing, like a switch's head-of-queue lifetime.
pub const DATAGRAM_LIFETIME: Duration = Duration::from_secs(1);

impl LocalEndpoint {
    /// Sends a copy of a datagram to each member of its group that has none yet.
    #[inline(never)]
    pub(super) fn multicast(&mut self, work: &Work, request: &Request<'_>, group: Option<Gid>) -> Step {
        if let Err(cause) = request.buffers.check(request.length as usize) {
            return Step::Failed(cause);
        }
        let core = self.core.clone();
        let group = group.filter(|_| !core.adapter.is_port_down());
        if core.captures && self.requester.next_membership == 0 {
            self.show_whole_request(work, request);
        }
        while let Some((place, member, number)) =
            group.and_then(|group| core.groups().ok()?.next_in(group.0, self.requester.next_membership))
        {
            let owner = core.member.fabric.owner(number).filter(|owner| owner.member == member);
            if owner.is_some_and(|owner| core.member.fabric.is_down(owner.lid)) {
                // Its copy is lost.
            } else if owner.is_none_or(|owner| {
                self.find_route(&Path { lid: owner.lid, ..Path::default() }, number).is_err()
            }) {
                core.forget_dead_membership(place);
            } else if let Some((peer, outbound)) = self.channel() {
                let packet = self.packet(work, request).for_membership(place, number);
                match self.send_copy(work, request, outbound, &packet, request.length as usize, || ()) {
                    Ok(()) => {
                        peer.ring();
                        owner.inspect(|owner| {
                            core.count_multicast(owner.lid, |port| &port.multicast_received)
                        });
                    }
                    Err(unsent) => {
                        if let pause @ Step::Pause(_) = self.after_unsent(work, unsent) {
                            return pause;
                        }
                    }
                }
            }
            self.requester.next_membership = place + 1;
        }
        core.count_multicast(core.member.lid, |port| &port.multicast_sent);
        self.requester.next_membership = 0;
        self.requester.next_psn = self.requester.next_psn.after(1);
        Step::Done
    }

    /// The timer for waiting datagrams has run out.
    pub fn check_waiting_datagrams(&mut self, work: &mut Work) {
        let before = self.requester.settled_at_timer.take();
        let Some((_, outbound)) = self.route.as_ref().and_then(Route::channel) else { return };
        if self.requester.pause != Pause::ForRoom {
            return;
        }
        if before == Some(outbound.settled()) {
            outbound.mark_stuck();
            self.rewind(work);
            self.send_queued(work);
        } else {
            self.requester.settled_at_timer = Some(outbound.settled());
            self.core.timers.set(DATAGRAM_LIFETIME, self.attempt(work));
        }
    }
}
