//! One pass over all channels, by whichever thread holds the pump: a poller or the progress thread.

use std::collections::HashMap;
use std::sync::Arc;

use ghostnic_host::lock::Lock;
use ghostnic_host::ring::Corrupt;
use ghostnic_verbs::link::{Halves, Pair, Work};

use super::collect::Collector;
use super::endpoint::LocalEndpoint;
use super::outbound::Attempt;
use super::packet::REQUEST_SLOTS;
use super::peer::{Peer, Roster};
use super::responder::Responder;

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

    pub fn remove(&mut self, number: u32) -> Option<LocalPair> {
        self.cache[number as usize % CACHED_PAIRS] = None;
        self.directory.lock().remove(&number)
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

/// Our place in both channels of one peer.
struct Session {
    peer: Arc<Peer>,
    responder: Responder,
    collector: Collector,
    corrupt: bool,
}

impl Session {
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
        let peer = &*self.peer;
        let receipt = self.responder.waiting(peer);
        // As on a card, what the peer accepted completes before what it sent afterwards.
        if let Some(outbound) = peer.outbound.get() {
            self.collector.collect(peer, outbound, receipt, pairs, effort)?;
        }
        if receipt.is_some() {
            self.responder.serve(peer, pairs, effort)?;
        }
        Ok(())
    }
}

pub struct Pump {
    sessions: Vec<Session>,
    roster_seen: u64,
    pub pairs: Pairs,
}

impl Pump {
    pub fn new(directory: Arc<Directory>) -> Self {
        let pairs = Pairs { directory, cache: Box::new([const { None }; _]) };
        Self { sessions: Vec::new(), roster_seen: 0, pairs }
    }

    #[inline(always)]
    pub fn pass(&mut self, roster: &Roster, mut effort: Effort) -> Effort {
        if self.roster_seen != roster.changes() {
            self.add_sessions(roster);
        }
        for session in &mut self.sessions {
            session.visit(&mut self.pairs, &mut effort);
        }
        effort
    }

    /// Takes all that is in the channels now. What keeps coming does not keep it going.
    pub fn drain(&mut self, roster: &Roster) {
        if self.roster_seen != roster.changes() {
            self.add_sessions(roster);
        }
        self.sessions.iter_mut().for_each(|session| session.drain(&mut self.pairs));
    }

    #[cold]
    fn add_sessions(&mut self, roster: &Roster) {
        self.roster_seen = roster.changes();
        let known = self.sessions.len();
        for peer in roster.all() {
            if self.sessions[..known].binary_search_by_key(&peer.id, |session| session.peer.id).is_err() {
                let (responder, collector, corrupt) = Default::default();
                self.sessions.push(Session { peer, responder, collector, corrupt });
            }
        }
        self.sessions.sort_by_key(|session| session.peer.id);
    }

    /// Takes what a peer that has hung up left behind, then gives up on the requests that it did not take.
    pub fn retire(&mut self, roster: &Roster, peer: &Peer) {
        peer.hang_up();
        self.add_sessions(roster);
        roster.remove(peer.id);
        if let Ok(place) = self.sessions.binary_search_by_key(&peer.id, |session| session.peer.id) {
            self.sessions.remove(place).drain(&mut self.pairs);
        }
        for attempt in peer.outbound.get().map(|outbound| outbound.close()).unwrap_or_default() {
            self.pairs.with(attempt, |endpoint, work| endpoint.on_closed(work));
        }
    }
}
