//! Serves the requests on one of a peer's channels to us.

mod transfer;

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::fence;
use std::time::Instant;

use ghostnic_host::counters::Counter;
use ghostnic_host::foreign::Span;
use ghostnic_host::mapping::span_of;
use ghostnic_host::ring::{Consumer, Corrupt, Producer, Record};
use ghostnic_verbs::link::{Arrival, Endpoint, Halves, Work};
use ghostnic_verbs::{Gid, Refusal, State, Transport};

use super::answer::Answer;
use super::endpoint::LocalEndpoint;
use super::packet::{ANSWER_SLOTS, Bundle, Channel, Marks, Packet, REQUEST_SLOTS, get_words};
use super::peer::Peer;
use super::pump::{Effort, Pairs};
use super::reach::{Remote, View};
use super::track::Track;
use crate::policy::{FALLEN_BEHIND, LONGEST_HOLD};

/// One visit ends after this much, so that a poller gets to post new receives and other peers get their turn.
const RECORDS_PER_VISIT: u32 = 16;
const BYTES_PER_VISIT: usize = 256 * 1024;

/// Why a record was not accepted.
enum Stop {
    Refused(Refusal),
    /// Its reference leads nowhere.
    Resend,
    /// It stays in the ring for now.
    Later,
    Corrupt,
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Corrupt> for Stop {
    fn from(_: Corrupt) -> Self {
        Self::Corrupt
    }
}

#[derive(Default)]
pub struct Responder {
    requests: Consumer,
    answers: Producer<ANSWER_SLOTS>,
    /// How much of the first record, if it is a read, has been answered.
    answered: u32,
    /// Whether the first record has been shown to the tap.
    is_shown: bool,
    was_idle: bool,
    sent_at_last_visit: u32,
    held_since: Option<Instant>,
    /// The peer's region that a reference last led to.
    remote: Option<Remote>,
}

/// One record, with the channel that it is in.
struct Visit<'a> {
    track: &'a Track,
    view: &'a View,
    bundle: &'a Bundle,
    channel: &'a Channel,
    record: &'a Record<'a>,
    packet: Packet,
}

impl Responder {
    pub fn position(&self) -> u32 {
        self.requests.position()
    }

    /// The [`Packet::receipt`] of the first record that waits, if any does.
    #[inline(always)]
    pub fn waiting(&mut self, peer: &Peer, track: &Track) -> Option<u32> {
        let channel = peer.inbound.get()?.bundle.channel(track.inbound_place);
        let receipt = self.requests.glimpse(&channel.requests).map(Packet::receipt_in);
        self.was_idle |= receipt.is_none();
        receipt
    }

    /// Out of line, so that an idle poll stays a few instructions.
    #[inline(never)]
    pub fn serve(
        &mut self,
        peer: &Peer,
        track: &Track,
        pairs: &mut Pairs,
        effort: &mut Effort,
    ) -> Result<(), Corrupt> {
        let (Some(inbound), Some(view)) = (peer.inbound.get(), peer.view.get()) else { return Ok(()) };
        let channel = inbound.bundle.channel(track.inbound_place);
        let (start, first_answer, bytes_before) =
            (self.requests.position(), self.answers.position(), effort.bytes);
        let sent = track.outbound.get().map_or(0, |outbound| outbound.produced());
        let is_reply = std::mem::replace(&mut self.sent_at_last_visit, sent) != sent;
        // A reply that ends a silence rarely has company, and looking for some would cost a cache miss.
        let is_alone = std::mem::take(&mut self.was_idle) && is_reply && effort.recurs;
        self.requests.prepare_to_confirm(&channel.requests);
        let mut first_receipt = None;
        while self.requests.position().wrapping_sub(start) < RECORDS_PER_VISIT
            && effort.bytes - bytes_before < BYTES_PER_VISIT
            && let Some(record) = self.requests.peek(&channel.requests)?
        {
            let receipt = Packet::receipt_in([record.header[0], record.header[1]]);
            // A new receipt is collected first, so that a send completes before the reply to it.
            if *first_receipt.get_or_insert(receipt) != receipt {
                break;
            }
            if self.take_plain(track, view, channel, &record, pairs, effort).is_none()
                && !self.take_any(track, view, &inbound.bundle, pairs, effort)?
            {
                break;
            }
            effort.records += 1;
            if is_alone {
                break;
            }
        }
        if self.requests.position() != start {
            self.confirm(track, channel);
        }
        if self.answers.position() != first_answer {
            effort.records += 1;
            view.bell.ring(&view.page.attention);
        } else if self.requests.position() != start {
            view.bell.acknowledge(&view.page.attention);
        }
        Ok(())
    }

    /// The short cut for the usual message. The long way deals with anything else, and with every failure.
    #[inline(always)]
    fn take_plain(
        &mut self,
        track: &Track,
        view: &View,
        channel: &Channel,
        record: &Record<'_>,
        pairs: &mut Pairs,
        effort: &mut Effort,
    ) -> Option<()> {
        let packet = Packet::parse_plain(record.header, record.length)?;
        let Halves { work, endpoint } = &mut *pairs.get(packet.destination)?.lock();
        if !work.is_established() || endpoint.core.captures || endpoint.check(&packet, work).is_err() {
            return None;
        }
        let arrival = packet.arrival(packet.source, view.lid);
        work.plain_target(&arrival)?.copy_from(record.bytes());
        work.tally().add(Counter::RingBytes, packet.length.into());
        effort.bytes += record.length;
        self.requests.advance(record);
        self.conclude(track, channel, &packet, endpoint, effort);
        work.accept(&arrival);
        if work.state() == State::Error {
            endpoint.follow(work);
        }
        Some(())
    }

    /// Deals with the first record. Returns whether that has left the ring.
    #[inline(never)]
    fn take_any(
        &mut self,
        track: &Track,
        view: &View,
        bundle: &Bundle,
        pairs: &mut Pairs,
        effort: &mut Effort,
    ) -> Result<bool, Corrupt> {
        let channel = bundle.channel(track.inbound_place);
        let record = self.requests.peek(&channel.requests)?.ok_or(Corrupt)?;
        if self.answers.reserve(&channel.answers, 8).is_none() && !self.has_room(channel, 8)? {
            return Ok(false);
        }
        let visit =
            Visit { track, view, bundle, channel, record: &record, packet: Packet::parse(record.header)? };
        let outcome = match pairs.get(visit.packet.destination) {
            Some(pair) => {
                let Halves { work, endpoint } = &mut *pair.lock();
                self.deliver(&visit, endpoint, work, effort)
            }
            None if visit.packet.transport == Transport::XrcSend => {
                Err(Stop::Refused(Refusal::NoSuchSharedQueue))
            }
            None => Err(Stop::Refused(Refusal::NoSuchQueuePair)),
        };
        match outcome {
            Ok(()) => {}
            Err(Stop::Later) => return Ok(false),
            Err(Stop::Corrupt) => return Err(Corrupt),
            Err(Stop::Resend) => self.turn_down(&visit, Some(Answer::Resend)),
            Err(Stop::Refused(refusal)) => self.refuse(&visit, refusal),
        }
        Ok(true)
    }

    /// All of a message has been taken from the ring, and is about to be accepted.
    #[inline(always)]
    fn conclude(
        &self,
        track: &Track,
        channel: &Channel,
        packet: &Packet,
        endpoint: &mut LocalEndpoint,
        effort: &Effort,
    ) {
        endpoint.reassembly.end();
        endpoint.gave_up_holding = false;
        endpoint.set_expected_psn(packet.psn.after(packet.mtu.packets(packet.length)));
        if !effort.by_poller || endpoint.core.adapter.has_armed_queues() {
            // The program may exit as soon as it sees the completion, and the acknowledgement must not be lost.
            self.confirm(track, channel);
        }
    }

    /// Tells the peer how far we have come: in the ring, and in the receipt of whatever we send next.
    #[inline(always)]
    fn confirm(&self, track: &Track, channel: &Channel) {
        self.requests.confirm(&channel.requests);
        track.receipt.store(self.requests.position().wrapping_add(channel.salt.load(Relaxed)), Release);
    }

    /// Whether an answer of `length` bytes fits. If not, the peer rings once it has made room.
    #[inline(never)]
    fn has_room(&mut self, channel: &Channel, length: usize) -> Result<bool, Corrupt> {
        for last_try in [false, true] {
            if self.answers.reserve(&channel.answers, length).is_some() {
                return Ok(true);
            }
            if last_try {
                channel.responder_waits.store(1, SeqCst);
                fence(SeqCst);
            }
            self.answers.release(channel.answers.consumed())?;
        }
        Ok(self.answers.reserve(&channel.answers, length).is_some())
    }

    /// Sends an answer to the first record, for which there is room.
    #[inline(never)]
    fn answer(&mut self, channel: &Channel, answer: Answer, data: Span) {
        if let Some(payload) = self.answers.reserve(&channel.answers, data.len()) {
            span_of(payload).copy_from(data);
            self.answers.publish(&channel.answers, answer.emit(self.requests.position()), data.len());
        }
    }

    #[inline]
    fn consume(&mut self, visit: &Visit<'_>) {
        self.requests.advance(visit.record);
        (self.answered, self.is_shown, self.held_since) = (0, false, None);
    }

    #[cold]
    fn turn_down(&mut self, visit: &Visit<'_>, answer: Option<Answer>) {
        if let Some(answer) = answer {
            self.answer(visit.channel, answer, Span::EMPTY);
        }
        self.consume(visit);
    }

    fn refuse(&mut self, visit: &Visit<'_>, refusal: Refusal) {
        self.turn_down(visit, visit.packet.transport.is_reliable().then_some(Answer::Refused(refusal)));
    }

    #[inline]
    fn deliver(
        &mut self,
        visit: &Visit<'_>,
        endpoint: &mut LocalEndpoint,
        work: &mut Work,
        effort: &mut Effort,
    ) -> Result<(), Stop> {
        let packet = &visit.packet;
        let [compare_add, swap] =
            if packet.opcode.is_atomic() { get_words(visit.record.payload)? } else { [0; 2] };
        let routing_header =
            packet.marks.contains(Marks::GLOBAL).then(|| routing_header(visit, endpoint)).transpose()?;
        let Packet { opcode, transport, .. } = *packet;
        let source = match (transport, work.transport()) {
            (Transport::XrcSend, _) => endpoint.act_as(work, packet.source)?,
            (_, Transport::XrcReceive) => return Err(Refusal::OtherTransport.into()),
            _ => packet.source,
        };
        let mut arrival =
            Arrival { routing_header: routing_header.as_ref(), ..packet.arrival(source, visit.view.lid) };
        (arrival.operation.compare_add, arrival.operation.swap) = (compare_add, swap);
        if endpoint.core.captures && !std::mem::replace(&mut self.is_shown, true) {
            endpoint.show_arrival(packet, &arrival, visit.record.bytes());
        }
        if packet.marks.contains(Marks::MIGRATED) && work.follow_migration(&arrival.origin) {
            endpoint.follow(work);
            endpoint.announces_migration = false;
        }
        let end = match self.transfer(visit, &arrival, endpoint, work, effort) {
            Ok(end) => end,
            Err(Stop::Refused(refusal)) => {
                return self.hold_or_refuse(visit, refusal, endpoint, work, effort);
            }
            Err(stop) => return Err(stop),
        };
        self.consume(visit);
        effort.one_sided |= !opcode.takes_receive();
        if end != packet.length {
            endpoint.reassembly.continue_at(packet.psn, end);
            return Ok(());
        }
        if endpoint.core.captures && !opcode.fetches() {
            endpoint.show_response(work, packet, None, Span::EMPTY, true);
        }
        self.conclude(visit.track, visit.channel, packet, endpoint, effort);
        let was_established = work.is_established();
        work.accept(&arrival);
        if !was_established || work.state() == State::Error {
            endpoint.follow(work);
        }
        Ok(())
    }

    fn reliable_record_waits(&self, channel: &Channel) -> bool {
        let mut ahead = self.requests.clone();
        let records = std::iter::from_fn(|| {
            ahead.peek(&channel.requests).ok()?.inspect(|record| ahead.advance(record))
        });
        records
            .take(REQUEST_SLOTS)
            .any(|record| Packet::parse(record.header).is_ok_and(|packet| packet.transport.is_reliable()))
    }

    #[cold]
    fn hold_or_refuse(
        &mut self,
        visit: &Visit<'_>,
        refusal: Refusal,
        endpoint: &mut LocalEndpoint,
        work: &mut Work,
        effort: &mut Effort,
    ) -> Result<(), Stop> {
        if matches!(refusal, Refusal::NoReceive { .. })
            && !work.transport().is_reliable()
            && work.unpolled_receives() >= FALLEN_BEHIND
            && !endpoint.gave_up_holding
            && !self.reliable_record_waits(visit.channel)
        {
            endpoint.gave_up_holding =
                self.held_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_HOLD;
            if !endpoint.gave_up_holding {
                effort.holding = true;
                return Err(Stop::Later);
            }
        }
        if endpoint.core.captures {
            endpoint.show_response(work, &visit.packet, Some(Answer::Refused(refusal)), Span::EMPTY, true);
        }
        // The answer goes first, since the program may exit as soon as it sees the consequences.
        self.refuse(visit, refusal);
        work.refuse(refusal);
        if work.state() == State::Error {
            endpoint.follow(work);
        }
        Ok(())
    }
}

#[inline(never)]
fn routing_header(visit: &Visit<'_>, endpoint: &LocalEndpoint) -> Result<[u8; 40], Stop> {
    let (packet, member) = (&visit.packet, &endpoint.core.member);
    if packet.transport != Transport::Datagram || packet.length > packet.mtu.bytes() {
        return Err(Stop::Corrupt);
    }
    let [source, mut destination] =
        [visit.view.lid, member.lid].map(|lid| Gid::link_local(member.fabric.guid(lid)).0);
    if let Some(place) = packet.membership() {
        // The queue pair may have left the group since.
        let entry = endpoint.core.groups().ok().and_then(|groups| groups.entry(place));
        let ours = entry.filter(|&(_, id, number)| (id, number) == (member.id, packet.destination));
        destination = ours.ok_or(Refusal::NoSuchQueuePair)?.0;
    }
    Ok(packet
        .routing_header(source, destination)
        .emit_for_datagram(packet.length as u16, packet.opcode.has_immediate()))
}
