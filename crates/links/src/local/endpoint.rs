//! The local link's half of a queue pair, and its connection.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ghostnic_host::fabric::{MemberId, Owner};
use ghostnic_proto::Reassembly;
use ghostnic_verbs::link::{Endpoint, Request, Work};
use ghostnic_verbs::{Attributes, Cause, Error, Gid, Migration, Path, Refusal, Result, State, Transport};
use ghostnic_wire::Psn;

use super::capture::Histories;
use super::outbound::Outbound;
use super::page::{PairCard, Terms};
use super::peer::Peer;
use super::reach::Remote;
use super::requester::Requester;
use super::targets::Extended;
use super::track::Track;
use super::{Core, Tiers};

/// The way to another queue pair.
pub struct Route {
    pub peer: Arc<Peer>,
    /// It has an outbound channel.
    pub track: Arc<Track>,
    /// The other queue pair's card in the peer's page.
    pub card: usize,
    /// The peer's region that was last used directly.
    pub remote: Option<Remote>,
}

impl Route {
    #[inline]
    pub fn channel(&self) -> Option<(&Peer, &Outbound)> {
        Some((&self.peer, self.track.outbound.get()?))
    }

    /// Whether its channel is the one for that queue pair too.
    pub fn serves(&self, owner: &Owner) -> bool {
        (self.peer.id, self.track.their_lane) == (owner.member, owner.lane) && !self.peer.is_gone()
    }
}

/// Aligned, so that a queue pair shares no cache line with another thread's.
#[repr(align(64))]
pub struct LocalEndpoint {
    pub core: Arc<Core>,
    /// Of our card.
    pub index: usize,
    lane: usize,
    /// To the connected peer, or to where the last datagram went.
    pub route: Option<Route>,
    /// The last one that was found to have gone for good, so that datagrams to it cost no system call.
    dead_member: Option<MemberId>,
    pub needed_terms: Terms,
    pub requester: Requester,
    pub reassembly: Reassembly,
    /// Messages that find no receive are dropped at once, until one finds a receive again.
    pub gave_up_holding: bool,
    /// The path and the migration state that `route` was found for.
    routed_by: (Path, Migration),
    /// The next message tells the peer that we have moved to the alternate path.
    pub announces_migration: bool,
    /// Whether the peer has accepted any request.
    pub has_completed: bool,
    pub extended: Extended,
    pub histories: Histories,
}

impl LocalEndpoint {
    pub fn new(core: Arc<Core>, index: usize, lane: usize) -> Self {
        let (requester, reassembly) = Default::default();
        Self {
            core,
            index,
            lane,
            route: None,
            dead_member: None,
            needed_terms: Terms(0),
            requester,
            reassembly,
            gave_up_holding: false,
            routed_by: Default::default(),
            announces_migration: false,
            has_completed: false,
            extended: Extended::default(),
            histories: Histories::default(),
        }
    }

    /// What [`Work`] runs before it flushes.
    pub fn cut_off(core: Arc<Core>, index: usize) -> Box<dyn Fn(State) + Send> {
        Box::new(move |state| {
            let card = &core.page.shared.pairs[index];
            card.set_generation(0);
            if !state.receives() {
                Self::replace_terms(&core, card, 0);
            }
        })
    }

    /// Returns once no direct copy under other terms is left.
    fn replace_terms(core: &Core, card: &PairCard, terms: u64) {
        if ![0, terms].contains(&card.terms.swap(terms, SeqCst))
            && let Some(key) = card.wait_for_copy(|_| true)
        {
            core.regions.revoke(key);
        }
    }

    #[inline]
    pub fn card(&self) -> &PairCard {
        &self.core.page.shared.pairs[self.index]
    }

    /// An XRC queue takes on its targets' states, but never sends.
    #[inline]
    pub fn sends(&self, work: &Work) -> bool {
        work.state().sends() && work.transport() != Transport::XrcReceive
    }

    #[inline]
    pub fn expected_psn(&self) -> Psn {
        Psn::new(self.card().expected_psn.load(Relaxed))
    }

    #[inline]
    pub fn set_expected_psn(&self, psn: Psn) {
        self.card().expected_psn.store(psn.get(), Relaxed);
        if let Some(target) = self.acted_target() {
            target.expected_psn.store(psn.get(), Relaxed);
        }
    }

    /// Points `route` at the connected peer, or at nothing.
    pub fn find_peer(&mut self, attributes: &Attributes) -> Result<(), Cause> {
        self.routed_by = (attributes.path, attributes.migration);
        self.find_route(&attributes.path, attributes.peer_queue_pair).inspect_err(|_| self.route = None)
    }

    /// Points `route` at the queue pair `number` behind `path`.
    pub fn find_route(&mut self, path: &Path, number: u32) -> Result<(), Cause> {
        let fabric = &self.core.member.fabric;
        let has_gid =
            |lid| path.global.is_none_or(|global| global.destination == Gid::link_local(fabric.guid(lid)));
        let owner = fabric.owner(number).filter(|owner| owner.lid == path.lid && has_gid(owner.lid));
        let owner = owner.ok_or(Cause::Refused(Refusal::NoSuchQueuePair))?;
        self.core.check_ports(path.lid)?;
        match &mut self.route {
            Some(route) if route.serves(&owner) => route.card = owner.index,
            _ if self.dead_member == Some(owner.member) => {
                self.route = None;
                return Err(Cause::PeerGone);
            }
            route => {
                *route = None;
                let peer = self.core.call(owner.member).map_err(|error| match error.raw_os_error() {
                    Some(libc::ENOENT | libc::ECONNREFUSED) => {
                        self.dead_member = Some(owner.member);
                        Cause::PeerGone
                    }
                    Some(libc::ECONNRESET | libc::EPIPE) => Cause::PeerGone,
                    errno => Cause::Unreachable { errno: errno.unwrap_or(libc::EIO) },
                })?;
                let track = self.core.open_track(&peer, self.lane, owner.lane).ok_or(Cause::PeerGone)?;
                *route = Some(Route { peer, track, card: owner.index, remote: None });
            }
        }
        Ok(())
    }

    /// The first message always comes through the ring, so that the responder learns of its peer.
    pub fn publish_terms(&self, work: &Work) {
        let open = work.state().receives()
            && work.is_established()
            && !self.core.adapter.is_port_down()
            && work.transport().is_plainly_connected()
            // Every sender may talk to a full member of the partition, so direct access needs no check of that.
            && work.attributes().pkey_index == 0
            && self.core.tiers != Tiers::RING;
        self.card().domain.store(work.rights().domain, Relaxed);
        Self::replace_terms(&self.core, self.card(), if open { Terms::offered_by(work).0 } else { 0 });
    }
}

impl Endpoint for LocalEndpoint {
    fn connect(&mut self, work: &Work, next: &Attributes) -> Result<()> {
        match (work.state(), next.state) {
            (State::Init, State::ReadyToReceive) if work.transport().is_plainly_connected() => {
                // A peer that is not there shows at the first request, as on a card. Our own limits show now.
                if let Err(Cause::Unreachable { errno }) = self.find_peer(next) {
                    return Err(Error::system("connect to the peer")(io::Error::from_raw_os_error(errno)));
                }
                self.card().expected_psn.store(next.receive_psn, Relaxed);
            }
            (State::ReadyToReceive, State::ReadyToSend) => self.requester.start_at(Psn::new(next.send_psn)),
            _ => {}
        }
        Ok(())
    }

    fn follow(&mut self, work: &mut Work) {
        self.publish_terms(work);
        self.needed_terms = Terms::needed_by(work, self.core.member.lid);
        let attributes = work.attributes();
        if attributes.state.receives()
            && work.transport().is_plainly_connected()
            && self.routed_by != (attributes.path, attributes.migration)
        {
            self.announces_migration =
                (self.routed_by.1, attributes.migration) == (Migration::Armed, Migration::Migrated);
            // A path that leads nowhere shows at the next request.
            let _ = self.find_peer(attributes);
        }
        if work.transport().is_plainly_connected() && self.core.check_ports(attributes.path.lid).is_err() {
            // That closes the short ways, and each retry looks for the peer again.
            self.route = None;
        }
        if let Some(target) = self.acted_target().filter(|_| work.state() == State::Error) {
            target.set_state(State::Error);
        }
        if self.sends(work) != self.requester.is_running() {
            self.rewind(work);
        }
        if !work.state().receives() {
            self.route = None;
            self.reassembly.end();
        }
        if work.state() == State::Reset {
            self.requester.start_at(Psn::default());
            self.card().expected_psn.store(0, Relaxed);
            (self.announces_migration, self.has_completed, self.histories) = Default::default();
        }
        if self.sends(work) {
            self.send_queued(work);
        }
    }

    #[inline]
    fn transmit(&mut self, work: &mut Work) {
        self.send_queued(work);
    }

    #[inline]
    fn try_transmit(&mut self, work: &Work, request: &Request<'_>) -> bool {
        self.send_at_once(work, request)
    }

    #[inline]
    fn try_direct(&mut self, work: &Work, request: &Request<'_>) -> Option<Result<(), Cause>> {
        self.go_direct(work, request)
    }

    fn next_psns(&mut self) -> (u32, u32) {
        (self.requester.next_psn.get(), self.expected_psn().get())
    }
}
