//! One pass over a lane's channels, by whichever thread holds its pump: a poller or the progress thread.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use ghostnic_host::fabric::MemberId;
use ghostnic_host::lock::Lock;
use ghostnic_host::ring::Corrupt;
use ghostnic_verbs::link::{Halves, Pair, Work};

use super::Core;
use super::collect::Collector;
use super::endpoint::LocalEndpoint;
use super::outbound::Attempt;
use super::packet::REQUEST_SLOTS;
use super::peer::Peer;
use super::responder::Responder;
use super::track::Track;

type LocalPair = Arc<Pair<LocalEndpoint>>;

const CACHED_PAIRS: usize = 256;

/// What a pass did.
#[derive(Default)]
pub struct Effort {
    /// Whether the pass is made by a thread of the program.
    pub by_poller: bool,
    /// Whether another pass is sure to follow soon, so that this one may leave an acknowledgement for later.
    pub recurs: bool,
    pub records: u32,
    pub bytes: usize,
    pub one_sided: bool,
    /// A record waits for the program to catch up, so another pass is due soon.
    pub holding: bool,
}

/// All of a member's queue pairs, by number.
pub type Directory = Lock<HashMap<u32, LocalPair>>;

/// Finds queue pairs, usually without the directory's lock.
pub struct Pairs {
    directory: Arc<Directory>,
    cache: Box<[Option<(u32, LocalPair)>; CACHED_PAIRS]>,
}

impl Pairs {
    #[inline(always)]
    pub fn get(&mut self, number: u32) -> Option<&Pair<LocalEndpoint>> {
        let place = number as usize % CACHED_PAIRS;
        if self.cache[place].as_ref().is_none_or(|(cached, _)| *cached != number) {
            self.refill(place, number);
        }
        self.cache[place].as_ref().map(|(_, pair)| &**pair)
    }

    #[cold]
    fn refill(&mut self, place: usize, number: u32) {
        let pair = self.directory.lock().get(&number).cloned();
        self.cache[place] = pair.map(|pair| (number, pair));
    }

    /// For a queue pair that has left the directory.
    pub fn forget(&mut self, number: u32) {
        self.cache[number as usize % CACHED_PAIRS] = None;
    }

    /// Runs `news` on a queue pair, unless it has moved on from `attempt`.
    #[inline(always)]
    pub fn with(&mut self, attempt: Attempt, news: impl FnOnce(&mut LocalEndpoint, &mut Work)) {
        if let Some(pair) = self.get(attempt.queue_pair) {
            let Halves { work, endpoint } = &mut *pair.lock();
            if endpoint.requester.generation == attempt.generation {
                news(endpoint, work);
            }
        }
    }
}

/// Our place in both channels of one track.
#[repr(align(128))]
struct Session {
    peer: Arc<Peer>,
    track: Arc<Track>,
    responder: Responder,
    collector: Collector,
    corrupt: bool,
}

impl Session {
    fn key(&self) -> (MemberId, usize) {
        (self.peer.id, self.track.their_lane)
    }

    fn drain(&mut self, pairs: &mut Pairs) {
        let (start, mut visits) = (self.responder.position(), 0);
        while (self.responder.position().wrapping_sub(start) as usize).max(visits) < REQUEST_SLOTS {
            let mut effort = Effort::default();
            self.visit(pairs, &mut effort);
            if effort.records == 0 {
                break;
            }
            visits += 1;
        }
    }

    #[inline(always)]
    fn visit(&mut self, pairs: &mut Pairs, effort: &mut Effort) {
        if !self.corrupt && self.try_visit(pairs, effort).is_err() {
            self.corrupt = true;
            self.peer.hang_up();
        }
    }

    #[inline(always)]
    fn try_visit(&mut self, pairs: &mut Pairs, effort: &mut Effort) -> Result<(), Corrupt> {
        let (peer, track) = (&*self.peer, &*self.track);
        let receipt = self.responder.waiting(peer, track);
        // As on a card, what the peer accepted completes before what it sent afterwards.
        if let Some(outbound) = track.outbound.get() {
            self.collector.collect(peer, outbound, receipt, pairs, effort)?;
        }
        if receipt.is_some() {
            self.responder.serve(peer, track, pairs, effort)?;
        }
        Ok(())
    }
}

pub struct Pump {
    lane: usize,
    sessions: Vec<Session>,
    changes_seen: u64,
    pub pairs: Pairs,
}

impl Pump {
    pub fn new(lane: usize, directory: Arc<Directory>) -> Self {
        let pairs = Pairs { directory, cache: Box::new([const { None }; _]) };
        Self { lane, sessions: Vec::new(), changes_seen: 0, pairs }
    }

    #[inline(always)]
    pub fn pass(&mut self, core: &Core, effort: &mut Effort) {
        self.follow_changes(core);
        for session in &mut self.sessions {
            session.visit(&mut self.pairs, effort);
        }
    }

    /// Takes all that is in the channels now. What keeps coming does not keep it going.
    pub fn drain(&mut self, core: &Core) {
        self.follow_changes(core);
        self.sessions.iter_mut().for_each(|session| session.drain(&mut self.pairs));
    }

    #[inline(always)]
    fn follow_changes(&mut self, core: &Core) {
        let changes = core.roster.changes().wrapping_add(core.page.shared.announced_tracks.load(Acquire));
        if self.changes_seen != changes {
            self.changes_seen = changes;
            self.add_sessions(core);
        }
    }

    /// Also brings into use the other lanes that have tracks.
    #[cold]
    pub fn add_sessions(&mut self, core: &Core) {
        let known = self.sessions.len();
        for peer in core.roster.all() {
            peer.each_track(|track| {
                core.lanes.bring_into_use(track.our_lane);
                if track.our_lane == self.lane
                    && self.sessions[..known]
                        .binary_search_by_key(&(peer.id, track.their_lane), Session::key)
                        .is_err()
                {
                    let (peer, track) = (peer.clone(), track.clone());
                    let (responder, collector, corrupt) = Default::default();
                    self.sessions.push(Session { peer, track, responder, collector, corrupt });
                }
            });
        }
        self.sessions.sort_by_key(Session::key);
    }

    /// Takes what a peer that has left the roster left behind, then gives up on the requests that it did not take.
    pub fn retire(&mut self, peer: &Peer) {
        for mut session in self.sessions.extract_if(.., |session| std::ptr::eq(&*session.peer, peer)) {
            session.drain(&mut self.pairs);
            for attempt in session.track.outbound.get().map(|outbound| outbound.close()).unwrap_or_default() {
                self.pairs.with(attempt, |endpoint, work| endpoint.on_closed(work));
            }
        }
    }
}
