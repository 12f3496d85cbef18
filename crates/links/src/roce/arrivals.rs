//! What a queue pair does with a packet that is addressed to it.

use std::time::Instant;

use ghostnic_host::foreign::Span;
use ghostnic_proto::transport::{Disposition, Part, Response, Violation};
use ghostnic_verbs::link::{Arrival, Endpoint, Origin, Work};
use ghostnic_verbs::{Migration, Refusal};
use ghostnic_wire::roce::{Envelope, Header, Service};

use super::endpoint::RoceEndpoint;
use crate::translation;

/// A long read is answered this many packets at a time, so that others get their turn.
const RESPONSES_PER_TURN: usize = 64;

/// A packet whose ICRC is right.
pub struct Packet<'a> {
    pub envelope: Envelope,
    pub header: Header,
    pub payload: &'a [u8],
}

/// Moves the bytes of one part of a message. Returns what an atomic found.
#[inline]
fn execute(work: &mut Work, arrival: &Arrival<'_>, offset: u32, payload: &[u8]) -> Result<u64, Refusal> {
    work.prepare(arrival);
    let target = work.target(arrival)?;
    if !arrival.operation.opcode.is_atomic() {
        let place = |bytes: Span| {
            target.walk(offset as usize, bytes.len(), |span, done| span.copy_from(bytes.skip(done)))
        };
        return Span::reading(payload, place).map(|()| 0);
    }
    let mut original = None;
    target.walk(0, 8, |span, _| original = span.with_word(|word| arrival.operation.apply_atomic(word)))?;
    // A region's address and its iova are aligned alike, unless it is zero-based.
    original.ok_or(Refusal::Misaligned)
}

impl RoceEndpoint {
    /// A connection's packets do not name their sender, so only its address can be checked.
    #[inline]
    fn arrival(&self, work: &Work, header: &Header, part: &Part) -> Arrival<'static> {
        let service = header.opcode.service;
        let origin = Origin {
            transport: translation::transport(service),
            queue_pair: if service == Service::Datagram {
                header.source
            } else {
                work.attributes().peer_queue_pair
            },
            lid: 0,
            service_level: 0,
            pkey_index: work.attributes().pkey_index,
        };
        Arrival {
            operation: translation::operation(header, part),
            length: part.length,
            solicited: header.solicited,
            origin,
            qkey: header.qkey,
            routing_header: None,
        }
    }

    #[inline]
    fn check_sender(&self, work: &Work, Packet { envelope, header, .. }: &Packet<'_>) -> Result<(), Refusal> {
        let expected = (self.route.way.peer.ip(), self.core.interface.addresses[self.route.source]);
        if (envelope.source, envelope.destination) == expected {
            work.check_pkey(header.pkey)
        } else {
            Err(Refusal::OtherPeer)
        }
    }

    /// The peer says that it has moved to its alternate path.
    #[cold]
    fn follow_migration(&mut self, work: &mut Work, packet: &Packet<'_>) {
        let alternate = work.attributes().alternate.path.global.map(|global| self.core.route(&global));
        if alternate.is_some_and(|route| route.way.peer.ip() == packet.envelope.source) && work.migrate() {
            self.follow(work);
            self.addressing.migrated = false;
        }
    }

    #[inline]
    pub fn on_response(&mut self, work: &mut Work, packet: &Packet<'_>, now: Instant) {
        let Packet { header, payload, .. } = packet;
        if !work.state().sends() {
            return;
        }
        if header.opcode.service != translation::service(work.transport()) {
            return work.refuse(Refusal::OtherTransport);
        }
        if let Err(refusal) = self.check_sender(work, packet) {
            return work.refuse(refusal);
        }
        self.errno = None;
        self.drive(work, now, |requester, queue| requester.handle_response(queue, header, payload, now));
    }

    /// With `acknowledges_first`, the acknowledgement has left by the time that the program sees a completion, upon
    /// which it may exit.
    #[inline]
    pub fn on_request(
        &mut self,
        work: &mut Work,
        packet: &Packet<'_>,
        acknowledges_first: bool,
        now: Instant,
    ) {
        let Packet { header, payload, .. } = packet;
        if header.migrated && work.attributes().migration == Migration::Armed {
            self.follow_migration(work, packet);
        }
        let mut arrival = self.arrival(work, header, &Part::default());
        if let Err(refusal) = work.admit(&arrival).and(self.check_sender(work, packet)) {
            // A message counts once, however many packets it has.
            if header.opcode.place.starts() {
                work.refuse(refusal);
            }
            return;
        }
        let part = match self.responder.handle_request(header, payload.len()) {
            Disposition::Execute(part) => part,
            Disposition::Invalid(Violation::Mtu) => return self.refuse(work, Refusal::OtherMtu),
            Disposition::Invalid(_) => return self.refuse(work, Refusal::Malformed),
            Disposition::OutOfSequence { is_news: true } => {
                return work.refuse(Refusal::Sequence { expected: self.responder.expected().get() });
            }
            Disposition::Duplicate | Disposition::OutOfSequence { .. } | Disposition::Busy => return,
        };
        (arrival.operation.remote_address, arrival.operation.remote_key) = (part.address, part.key);
        arrival.length = part.length;
        match execute(work, &arrival, part.offset, payload) {
            Ok(original) => self.responder.accept(header, part, original),
            Err(refusal) => return self.refuse(work, refusal),
        }
        self.share_progress();
        if !header.opcode.place.ends() {
            return;
        }
        if arrival.operation.opcode.takes_receive() {
            self.habit.note_receive(now);
            if acknowledges_first {
                self.respond(work);
            }
        }
        work.accept(&arrival);
        self.follow_if_broken(work);
    }

    pub fn on_datagram(&mut self, work: &mut Work, packet: &Packet<'_>) {
        let Packet { envelope, header, payload } = packet;
        let routing_header = envelope.routing_header(header.packet_length(payload.len()));
        let part = Part { length: payload.len() as u32, ..Part::default() };
        let mut arrival =
            Arrival { routing_header: Some(&routing_header), ..self.arrival(work, header, &part) };
        // RoCE has no service levels. Cards give the version of IP in their place, and UCX 1.13 depends on that.
        arrival.origin.service_level =
            if envelope.source.is_ipv4() && envelope.destination.is_ipv4() { 2 } else { 1 };
        let fits = part.length <= self.core.adapter.description.port.mtu.bytes();
        let admitted = work
            .admit(&arrival)
            .and(work.check_pkey(header.pkey))
            .and(fits.then_some(()).ok_or(Refusal::OtherMtu));
        match admitted.and_then(|()| execute(work, &arrival, 0, payload)) {
            Ok(_) => work.accept(&arrival),
            Err(refusal) => work.refuse(refusal),
        }
        self.follow_if_broken(work);
    }

    /// The answer goes first, since the program may exit as soon as it sees the consequences.
    #[cold]
    fn refuse(&mut self, work: &mut Work, refusal: Refusal) {
        self.responder.refuse(translation::syndrome(refusal));
        self.respond(work);
        work.refuse(refusal);
        self.follow_if_broken(work);
    }

    #[inline]
    fn follow_if_broken(&mut self, work: &mut Work) {
        if !work.state().receives() {
            self.share_error();
            self.follow(work);
        }
    }

    #[inline]
    fn addressed(&self, header: Header) -> Header {
        Header { pkey: self.addressing.pkey, destination: self.addressing.destination, ..header }
    }

    /// The acknowledgement that is owed, if nothing else is.
    #[inline]
    pub fn take_acknowledgement(&mut self) -> Option<Header> {
        let response = if self.responder.is_urgent() { None } else { self.responder.poll_response() };
        response.map(|response| self.addressed(response.header))
    }

    /// Sends what the responder owes.
    #[inline]
    pub fn respond(&mut self, work: &mut Work) {
        if self.responder.owes_response() {
            self.send_responses(work);
        }
    }

    fn send_responses(&mut self, work: &mut Work) {
        let (mut batch, mut refused) = (self.core.batch(work.number(), self.route), None);
        for _ in 0..RESPONSES_PER_TURN {
            let Some(response @ Response { header, data, is_repeat }) = self.responder.poll_response() else {
                break;
            };
            let header = self.addressed(header);
            let Some((read, size)) = data else {
                batch.push_bare(&header);
                continue;
            };
            let fill = |room: Span| {
                let target = work.target(&self.arrival(work, &header, &read))?;
                target.walk(read.offset as usize, room.len(), |span, _| room.copy_from(span))
            };
            if let Err(refusal) = batch.push(&header, size as usize, fill) {
                batch.push_bare(&self.addressed(response.refusal(translation::syndrome(refusal))));
                // The requester may have had its data long ago, and have said that the region can go. Then it
                // ignores the refusal.
                if is_repeat {
                    self.responder.abandon_rest(&response);
                    continue;
                }
                refused = Some(refusal);
                break;
            }
        }
        drop(batch);
        if let Some(refusal) = refused {
            self.responder.abandon_answers();
            self.responder.poll_response();
            work.refuse(refusal);
            self.follow_if_broken(work);
        } else if self.responder.owes_response() {
            self.wake_by(work, Instant::now());
        }
    }
}
