//! Where packets enter: one pass over the sockets, by a poller or by the progress thread.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use ghostnic_host::udp::{Inbox, MOST_RUNS, Run, Way};
use ghostnic_verbs::Dropped;
use ghostnic_verbs::link::{Halves, Pair, UdpPacket, Work};
use ghostnic_wire::roce::{Envelope, Header, Kind, Service, UDP_PORT};

use super::Core;
use super::arrivals::Packet;
use super::endpoint::RoceEndpoint;
use super::services::{GroupPacket, MANAGEMENT_QUEUE_PAIR};
use crate::driver::{Caller, Effort};
use crate::policy::{FALLEN_BEHIND, LONGEST_HOLD};

/// A poller reads the socket that last had something, and this often one of the others too.
const POLLS_PER_ROTATION: usize = 8;
/// Enough to empty the largest socket buffer.
const MOST_PASSES_TO_DRAIN: usize = 4096;

type RocePair = Arc<Pair<RoceEndpoint>>;

/// A place in the inbox.
#[derive(Clone, Copy, Default)]
struct Place {
    socket: usize,
    run: usize,
    segment: usize,
}

/// One pass.
struct Visit<'a> {
    core: &'a Core,
    now: Instant,
    /// Whether the program cannot see a completion before the pass ends.
    is_unwatched: bool,
    may_hold: bool,
    /// A packet that ends a silence rarely has company.
    expects_one: bool,
    effort: Effort,
}

/// The queue pairs, and what packets have left to do for them.
#[derive(Default)]
pub struct Pairs {
    by_number: BTreeMap<u32, RocePair>,
    reliable: usize,
    /// Those that may have something to send at the end of the pass.
    listed: Vec<RocePair>,
}

#[derive(Default)]
pub struct Pump {
    pub pairs: Pairs,
    inbox: Inbox,
    /// The packet that waits for a receive, and holds up all behind it.
    held: Option<Place>,
    busy_socket: usize,
    polls: usize,
    was_idle: bool,
}

impl Pump {
    #[inline]
    pub fn pass(&mut self, core: &Core, caller: Caller, now: Instant) -> Effort {
        let is_unwatched = caller == Caller::Poller && !core.adapter.has_armed_queues();
        let may_hold = self.pairs.reliable == 0;
        let expects_one = caller == Caller::Poller && self.was_idle;
        let mut visit = Visit { core, now, is_unwatched, may_hold, expects_one, effort: Effort::default() };
        let sockets = core.sockets().len();
        if caller == Caller::Thread {
            (0..sockets).for_each(|socket| _ = self.read(&mut visit, socket));
        } else {
            self.read(&mut visit, self.busy_socket);
            self.polls = self.polls.wrapping_add(1);
            if sockets > 1 && self.polls.is_multiple_of(POLLS_PER_ROTATION) {
                self.read(&mut visit, self.polls / POLLS_PER_ROTATION % sockets);
            }
        }
        self.was_idle = visit.effort.packets == 0;
        self.pairs.settle(&visit);
        Effort { is_held_up: self.held.is_some(), ..visit.effort }
    }

    /// Takes all that has arrived. What keeps coming does not keep it going.
    pub fn drain(&mut self, core: &Core) {
        let now = Instant::now();
        let mut visit = Visit {
            core,
            now,
            is_unwatched: false,
            may_hold: false,
            expects_one: false,
            effort: Effort::default(),
        };
        for socket in 0..core.sockets().len() {
            for _ in 0..MOST_PASSES_TO_DRAIN {
                if self.read(&mut visit, socket) < MOST_RUNS {
                    break;
                }
            }
        }
        self.pairs.settle(&visit);
    }

    /// Takes one batch from a socket, and returns its number of runs.
    #[inline]
    fn read(&mut self, visit: &mut Visit<'_>, socket: usize) -> usize {
        if let Some(place) = self.held {
            self.held = self.take_from(visit, place);
            if self.held.is_some() {
                return 0;
            }
        }
        let fd = visit.core.sockets()[socket].as_fd();
        let runs =
            if visit.expects_one { self.inbox.receive::<1>(fd) } else { self.inbox.receive::<MOST_RUNS>(fd) };
        if runs != 0 {
            self.busy_socket = socket;
            self.held = self.take_from(visit, Place { socket, run: 0, segment: 0 });
        }
        runs
    }

    /// Takes the inbox's packets from `place` on. Returns the place of one that must wait.
    fn take_from(&mut self, visit: &mut Visit<'_>, mut place: Place) -> Option<Place> {
        let ours = visit.core.interface.addresses[place.socket];
        while let Some((run, way)) = self.inbox.get(place.run) {
            let count = run.bytes.len().div_ceil(run.segment).max(1);
            let is_reversed = count == 2 && ends_with_acknowledgement(run);
            // A completion for the last packet of a stream is the one after which a program exits.
            let is_continued = self
                .inbox
                .get(place.run + 1)
                .is_some_and(|(next, _)| next.bytes.get(5..8) == run.bytes.get(5..8));
            for turn in place.segment..count {
                let segment = if is_reversed { 1 - turn } else { turn };
                let bytes = run.bytes.chunks(run.segment).nth(segment).unwrap_or_default();
                let envelope = Envelope { id: segment as u16, ..envelope(&way, ours) };
                let is_last = turn + 1 == count && !is_continued;
                if let Some(packet) =
                    check(visit.core, envelope, bytes, self.held.is_some() && turn == place.segment)
                    && !self.pairs.dispatch(visit, place.socket, &packet, is_last)
                {
                    return Some(Place { segment: turn, ..place });
                }
                self.held = None;
                visit.effort.packets += 1;
            }
            place = Place { run: place.run + 1, segment: 0, ..place };
        }
        None
    }

    /// Gives a group's packet to each of our queue pairs in the group.
    pub fn take_multicast(&self, core: &Core, group: &GroupPacket<'_>) {
        let way = Way { peer: group.source, traffic_class: 0, hop_limit: 0 };
        let Some(mut packet) = check(core, envelope(&way, group.destination), group.bytes, true) else {
            return;
        };
        packet.envelope.destination = group.group.address();
        for pair in group.queue_pairs.iter().filter_map(|number| self.pairs.by_number.get(number)) {
            let Halves { work, endpoint } = &mut *pair.lock();
            endpoint.on_datagram(work, &packet);
        }
    }
}

#[inline]
fn envelope(way: &Way, destination: std::net::IpAddr) -> Envelope {
    let Way { peer, traffic_class, hop_limit } = *way;
    Envelope { source_port: peer.port(), traffic_class, hop_limit, ..Envelope::new(peer.ip(), destination) }
}

/// A reply may carry the acknowledgement of its request behind it. Taking that first completes the request before
/// the reply, as on a card.
#[inline]
fn ends_with_acknowledgement(run: Run<'_>) -> bool {
    let opcode = |at: usize| ghostnic_wire::roce::Opcode::from_code(run.bytes[at]).map(|opcode| opcode.kind);
    opcode(run.segment) == Some(Kind::Acknowledge) && opcode(0).is_some_and(|kind| !kind.is_response())
}

/// The packet in a datagram, unless that must be dropped.
#[inline]
fn check<'a>(core: &Core, envelope: Envelope, bytes: &'a [u8], was_seen: bool) -> Option<Packet<'a>> {
    if let Some(tap) = core.adapter.tap().filter(|_| !was_seen) {
        let (from, to) = (
            SocketAddr::new(envelope.source, envelope.source_port),
            SocketAddr::new(envelope.destination, UDP_PORT),
        );
        tap.received(UdpPacket { from, to, bytes });
    }
    if core.adapter.is_port_down() {
        return None;
    }
    let checked = envelope.verify(bytes).ok_or(Dropped::Corrupt).and_then(|envelope| {
        let (header, payload) = Header::parse(bytes).map_err(|_| Dropped::Malformed)?;
        Ok(Packet { envelope, header, payload })
    });
    checked.inspect_err(|&why| core.adapter.count_dropped(why)).ok()
}

impl Pairs {
    /// Returns how many there are now.
    pub fn insert(&mut self, number: u32, pair: RocePair) -> usize {
        self.reliable += usize::from(pair.lock().work.transport().is_reliable());
        self.by_number.insert(number, pair);
        self.listed.reserve(self.by_number.len());
        self.by_number.len()
    }

    pub fn remove(&mut self, number: u32) -> Option<RocePair> {
        let pair = self.by_number.remove(&number)?;
        self.listed.retain(|listed| !Arc::ptr_eq(listed, &pair));
        self.reliable -= usize::from(pair.lock().work.transport().is_reliable());
        Some(pair)
    }

    pub fn get(&self, number: u32) -> Option<&Pair<RoceEndpoint>> {
        self.by_number.get(&number).map(|pair| &**pair)
    }

    /// Hands a packet to its queue pair. Returns whether it was taken, rather than held.
    #[inline]
    fn dispatch(&mut self, visit: &mut Visit<'_>, socket: usize, packet: &Packet<'_>, is_last: bool) -> bool {
        let Header { opcode, destination, shared_queue, .. } = packet.header;
        let is_for_queue = opcode.service == Service::Extended && !opcode.kind.is_response();
        let Some(pair) = self.by_number.get(if is_for_queue { &shared_queue } else { &destination }) else {
            if is_for_queue {
                visit.core.refuse_without_queue(packet);
            } else if destination == MANAGEMENT_QUEUE_PAIR && opcode.service == Service::Datagram {
                visit.core.services.hand_over(socket, packet.envelope.source, &packet.header, packet.payload);
            } else {
                visit.core.adapter.count_dropped(Dropped::Stray);
            }
            return true;
        };
        let Halves { work, endpoint } = &mut *pair.lock();
        if is_for_queue && !endpoint.act_as(work, destination) {
            visit.core.refuse_without_queue(packet);
            return true;
        }
        if !opcode.service.is_reliable()
            && must_wait(work, endpoint, &packet.header, visit.now)
            && visit.may_hold
        {
            return false;
        }
        if opcode.service == Service::Datagram {
            endpoint.on_datagram(work, packet);
            return true;
        }
        if opcode.kind.is_response() {
            endpoint.on_response(work, packet, visit.now);
        } else {
            let takes_receive = opcode.kind.plain() == Kind::Send || opcode.kind == Kind::WriteWithImmediate;
            let acknowledges_first = is_last && !visit.is_unwatched;
            visit.effort.one_sided |= !takes_receive;
            if takes_receive && opcode.place.ends() && opcode.service.is_reliable() && !acknowledges_first {
                visit.core.adapter.set_owes_acknowledgements(true);
            }
            endpoint.on_request(work, packet, acknowledges_first, visit.now);
            if endpoint.responder.is_urgent() {
                endpoint.respond(work);
            }
        }
        if !std::mem::replace(&mut endpoint.is_listed, true) {
            self.listed.push(pair.clone());
        }
        true
    }

    /// Sends the acknowledgements that wait, without waiting for a lock. Returns whether that was all of them.
    pub fn try_acknowledge(&self) -> bool {
        self.listed.iter().all(|pair| {
            pair.try_lock().is_some_and(|mut pair| {
                let Halves { work, endpoint } = &mut *pair;
                let is_free = endpoint.core.outbox(work.number()).try_lock().is_some();
                is_free.then(|| endpoint.respond(work)).is_some()
            })
        })
    }

    /// Sends what the packets of a pass have made due.
    #[inline]
    fn settle(&mut self, visit: &Visit<'_>) {
        let may_wait = visit.is_unwatched && visit.core.driver.passes_recur();
        self.listed.retain(|pair| {
            let Halves { work, endpoint } = &mut *pair.lock();
            endpoint.is_listed = !endpoint.settle(work, may_wait, visit.now);
            endpoint.is_listed
        });
        visit.core.adapter.set_owes_acknowledgements(false);
    }
}

/// Whether a packet would find no receive only because the program has fallen behind, and not for long yet.
#[inline]
fn must_wait(work: &Work, endpoint: &mut RoceEndpoint, header: &Header, now: Instant) -> bool {
    let (kind, place) = (header.opcode.kind, header.opcode.place);
    if work.has_receive() {
        endpoint.starved_since = None;
        return false;
    }
    (kind.plain() == Kind::Send && place.starts() || kind == Kind::WriteWithImmediate)
        && work.unpolled_receives() >= FALLEN_BEHIND
        && work.state().receives()
        && now < *endpoint.starved_since.get_or_insert(now) + LONGEST_HOLD
}
