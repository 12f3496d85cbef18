//! Sends a queue pair's requests, each by the best tier.

mod datagrams;
mod records;

use std::sync::atomic::Ordering::Acquire;

use ghostnic_proto::Retries;
use ghostnic_verbs::link::{Endpoint, Request, Work};
use ghostnic_verbs::{Cause, Refusal, Transport};
use ghostnic_wire::Psn;

use self::datagrams::DATAGRAM_LIFETIME;
use super::endpoint::{LocalEndpoint, Route};
use super::outbound::{Attempt, Outbound, Unsent};
use super::packet::{LARGE, Packet};
use super::peer::Peer;

/// Why nothing is being sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pause {
    #[default]
    None,
    /// The next request needs earlier ones to finish.
    ForEarlier,
    ForRoom,
    /// Until the timer, if there is one.
    BeforeRetry,
    BeforeFailing(Cause),
}

#[derive(Default)]
pub struct Requester {
    /// Of the current [`Attempt`]; 0 unless the queue pair is ready to send.
    pub generation: u32,
    /// The index of the request to be sent next, and how much of it has gone.
    pub next: u64,
    offset: u32,
    pub next_psn: Psn,
    /// Of the oldest unfinished request.
    pub oldest_psn: Psn,
    /// Unfinished reads and atomics, and how much the oldest has fetched.
    pub fetching: u32,
    pub fetched: u32,
    /// One more than the index of the last request that takes a receive.
    after_two_sided: u64,
    /// The request whose references the responder could not follow.
    pub by_copy: Option<u64>,
    /// The unreliable request that must finish before another starts, since it may have to be sent again.
    referring: Option<u64>,
    /// Where in the multicast groups the next copy of a datagram is looked for.
    next_membership: usize,
    pub retries: Retries,
    pub pause: Pause,
    /// What the channel had settled when the timer for waiting datagrams was set.
    pub settled_at_timer: Option<u32>,
}

impl Requester {
    #[inline]
    pub fn start_at(&mut self, psn: Psn) {
        (self.next_psn, self.oldest_psn) = (psn, psn);
    }

    /// All of the next request has gone.
    #[inline(always)]
    fn note_sent(&mut self, packet: &Packet) {
        self.offset = 0;
        self.next_psn = self.next_psn.after(packet.mtu.packets(packet.length));
        self.fetching += u32::from(packet.opcode.fetches());
        if packet.opcode.takes_receive() {
            self.after_two_sided = self.next + 1;
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.generation != 0
    }
}

/// What became of one try at a request.
enum Step {
    /// All of it is in the ring.
    Sent,
    /// It needs no acknowledgement.
    Done,
    Pause(Pause),
    Failed(Cause),
    /// Nobody is there.
    Lost(Cause),
}

impl LocalEndpoint {
    #[inline]
    fn attempt(&self, work: &Work) -> Attempt {
        Attempt { queue_pair: work.number(), generation: self.requester.generation }
    }

    /// Starts a new attempt at the oldest unfinished request, or none if the queue pair is not ready to send.
    pub fn rewind(&mut self, work: &Work) {
        self.set_pause(Pause::None);
        let running = self.sends(work);
        let Requester { oldest_psn, retries, next_membership, .. } = self.requester;
        self.requester = Requester {
            generation: if running { self.core.next_generation() } else { 0 },
            next: work.oldest_request(),
            retries: if running { retries } else { Retries::default() },
            next_membership: if running { next_membership } else { 0 },
            ..Requester::default()
        };
        self.requester.start_at(oldest_psn);
        self.card().set_generation(self.requester.generation);
    }

    #[inline]
    pub fn set_pause(&mut self, pause: Pause) {
        let needs_acknowledgements = |pause| matches!(pause, Pause::ForEarlier | Pause::ForRoom);
        let before = std::mem::replace(&mut self.requester.pause, pause);
        match (needs_acknowledgements(before), needs_acknowledgements(pause)) {
            (false, true) => self.core.begin_stall(),
            (true, false) => self.core.end_stall(),
            _ => {}
        }
    }

    /// The short way for a message of one record with nothing to wait for. The long way deals with any failure.
    #[inline(always)]
    pub fn send_at_once(&mut self, work: &Work, request: &Request<'_>) -> bool {
        let (requester, length) = (&mut self.requester, request.length as usize);
        if requester.pause != Pause::None
            || requester.fetching != 0
            || requester.referring.is_some()
            || length >= LARGE
            || self.core.captures
        {
            return false;
        }
        requester.next = work.next_request();
        let Some(Route { peer, track, .. }) = &self.route else { return false };
        let Some(outbound) = track.outbound.get() else { return false };
        let packet = self.whole_packet(work, request, track.receipt.load(Acquire));
        if self.send_copy(work, request, outbound, &packet, length, || ()).is_err() {
            return false;
        }
        peer.ring();
        self.requester.note_sent(&packet);
        self.announces_migration = false;
        self.requester.next += 1;
        true
    }

    #[inline]
    fn channel(&self) -> Option<(&Peer, &Outbound)> {
        self.route.as_ref()?.channel()
    }

    #[inline]
    pub fn send_queued(&mut self, work: &mut Work) {
        if !matches!(self.requester.pause, Pause::None | Pause::ForEarlier) {
            return;
        }
        let pause = loop {
            // Requests that went directly never entered the queue.
            let index = self.requester.next.max(work.oldest_request());
            self.requester.next = index;
            let Some(request) = work.request(index).filter(|_| !work.is_held_back(index)) else {
                // A program waits for the end of a drain without polling.
                break if work.attributes().draining { Pause::ForEarlier } else { Pause::None };
            };
            let is_oldest = index == work.oldest_request();
            let step = self.step(work, &request, is_oldest);
            if matches!(step, Step::Lost(_)) && is_oldest && self.core.captures {
                self.show_whole_request(work, &request);
            }
            match step {
                Step::Sent => self.requester.next += 1,
                Step::Pause(pause) => break pause,
                _ if !is_oldest => break Pause::ForEarlier,
                Step::Lost(cause) if work.transport().is_reliable() => {
                    return self.after_silence(work, cause);
                }
                Step::Done | Step::Lost(_) => {
                    self.requester.offset = 0;
                    self.requester.oldest_psn = self.requester.next_psn;
                    work.complete_request();
                }
                Step::Failed(cause) => work.fail_request(cause),
            }
        };
        self.set_pause(pause);
        if !work.state().sends() {
            self.follow(work);
        }
    }

    #[inline]
    fn step(&mut self, work: &Work, request: &Request<'_>, is_oldest: bool) -> Step {
        if self.requester.offset == 0
            && let Some(step) = self.begin(work, request, is_oldest)
        {
            return step;
        }
        let mut packet = self.packet(work, request);
        let Some((peer, outbound)) = self.channel() else {
            return Step::Lost(Cause::PeerGone);
        };
        let mut referred = false;
        let outcome = loop {
            match self.send_fragment(work, request, outbound, &packet) {
                Ok((length, by_reference)) => {
                    referred |= by_reference;
                    packet.offset += length;
                    peer.ring();
                    if packet.offset == request.length {
                        break Ok(());
                    }
                }
                Err(unsent) => break Err(unsent),
            }
        };
        let requester = &mut self.requester;
        if referred && work.transport() == Transport::Unreliable {
            requester.referring = Some(requester.next);
        }
        if let Err(unsent) = outcome {
            requester.offset = packet.offset;
            return self.after_unsent(work, unsent);
        }
        requester.note_sent(&packet);
        self.announces_migration = false;
        if work.transport() == Transport::Datagram { Step::Done } else { Step::Sent }
    }

    /// Decides about a request of which nothing has gone yet. `None` sends it through the ring.
    #[inline]
    fn begin(&mut self, work: &Work, request: &Request<'_>, is_oldest: bool) -> Option<Step> {
        let oldest = work.oldest_request();
        match work.may_start(request, self.requester.fetching) {
            Err(cause) => return Some(Step::Failed(cause)),
            Ok(true) if self.requester.referring.is_none_or(|index| index < oldest) => {
                self.requester.referring = None
            }
            Ok(_) => return Some(Step::Pause(Pause::ForEarlier)),
        }
        if request.operation.opcode.is_local() {
            let run = || work.run_local(request.operation).map_or_else(Step::Failed, |()| Step::Done);
            return Some(if is_oldest { run() } else { Step::Pause(Pause::ForEarlier) });
        }
        if work.transport() == Transport::XrcSend {
            return self.begin_extended(work, request, is_oldest);
        }
        let found = match request.datagram {
            Some(datagram) if datagram.queue_pair == ghostnic_wire::roce::MULTICAST => {
                return Some(self.multicast(work, request, datagram.path.group()));
            }
            Some(datagram) => self.find_route(&datagram.path, datagram.queue_pair),
            // What is in flight belongs to the old channel, so only the oldest request may look for a new one.
            None if is_oldest && self.route.as_ref().is_none_or(|route| route.peer.is_gone()) => {
                self.find_peer(work.attributes())
            }
            None => Ok(()),
        };
        if let Err(cause) = found {
            return Some(
                request
                    .buffers
                    .check(request.length as usize)
                    .map_or_else(Step::Failed, |()| Step::Lost(cause)),
            );
        }
        if request.operation.opcode.takes_receive() {
            return None;
        }
        if is_oldest {
            return self
                .go_direct(work, request)
                .map(|outcome| outcome.map_or_else(Step::Failed, |()| Step::Done));
        }
        if request.length as usize >= LARGE && !self.has_completed {
            // The responder opens direct access only once it has taken a first message.
            return Some(Step::Pause(Pause::ForEarlier));
        }
        // Waiting lets a stream return to direct copies. Behind a send, the ring is sooner for a small request.
        let worth_waiting = self.requester.after_two_sided <= oldest || request.length as usize >= LARGE;
        (worth_waiting && self.route.as_mut()?.plan(self.needed_terms, request).is_some())
            .then_some(Step::Pause(Pause::ForEarlier))
    }

    /// Finds the member that has an XRC request's shared queue.
    #[inline(never)]
    fn begin_extended(&mut self, work: &Work, request: &Request<'_>, is_oldest: bool) -> Option<Step> {
        if let Err(cause) = self.check_target(work) {
            return Some(Step::Lost(cause));
        }
        let number = request.operation.shared_queue;
        let owner = self.core.member.fabric.owner(number);
        // Only one channel keeps requests in order.
        if !is_oldest && self.route.as_ref().zip(owner).is_none_or(|(route, owner)| !route.serves(&owner)) {
            return Some(Step::Pause(Pause::ForEarlier));
        }
        match self.find_route(&work.attributes().path, number) {
            Ok(()) => None,
            Err(cause @ Cause::Unreachable { .. }) => Some(Step::Lost(cause)),
            Err(_) => Some(Step::Failed(Cause::Refused(Refusal::NoSuchSharedQueue))),
        }
    }

    #[cold]
    fn after_unsent(&mut self, work: &Work, unsent: Unsent) -> Step {
        let attempt = self.attempt(work);
        let (outbound, is_datagram) = (
            self.route.as_ref().and_then(Route::channel).map(|(_, outbound)| outbound),
            work.transport() == Transport::Datagram,
        );
        match (unsent, outbound) {
            (Unsent::Local(cause), _) => Step::Failed(cause),
            (Unsent::Full, Some(outbound)) if is_datagram && outbound.is_stuck() => Step::Done,
            (Unsent::Full, Some(outbound)) if outbound.wait_for_room(attempt) => {
                if is_datagram && self.requester.settled_at_timer.is_none() {
                    self.requester.settled_at_timer = Some(outbound.settled());
                    self.core.timers.set(DATAGRAM_LIFETIME, attempt);
                }
                Step::Pause(Pause::ForRoom)
            }
            _ => Step::Lost(Cause::PeerGone),
        }
    }
}
