//! Shows the tap the InfiniBand packets that records would have been. Their CRCs are 0.

use std::cell::Cell;

use ghostnic_host::fabric::Groups;
use ghostnic_host::foreign::Span;
use ghostnic_verbs::link::{Arrival, Request, Work};
use ghostnic_verbs::management::Datagram;
use ghostnic_verbs::{Mtu, Operation, Refusal, Status, Transport};
use ghostnic_wire::Psn;
use ghostnic_wire::infiniband::Lrh;
use ghostnic_wire::roce::{Header, Kind, MULTICAST, Nak, Opcode, Place, Service, Syndrome};

use super::Core;
use super::answer::Answer;
use super::endpoint::LocalEndpoint;
use super::packet::{FRAGMENT, Marks, Packet};
use super::peer::Peer;
use crate::translation;

const MANAGEMENT_QUEUE_PAIR: u32 = 1;
const MANAGEMENT_QKEY: u32 = 0x8001_0000;

/// What a responder's packets say beyond its answers.
#[derive(Clone, Copy, Default)]
struct History {
    messages: u32,
    /// After one NAK, a card drops the rest in silence.
    has_refused: bool,
}

/// Of our responses, and of the peer's.
#[derive(Default)]
pub struct Histories([Cell<History>; 2]);

/// The packets of one message, in one direction.
struct Train<'a> {
    route: Lrh,
    global: Option<&'a [u8; 40]>,
    is_leaving: bool,
    /// With the message's kind and its first sequence number.
    header: Header,
    mtu: Mtu,
    length: u32,
}

impl Core {
    /// Shows the packets for `bytes` at `offset` in a message.
    fn show(&self, train: &Train<'_>, offset: u32, bytes: &[u8]) {
        let Some(tap) = self.adapter.tap().filter(|_| !self.adapter.is_port_down()) else { return };
        let (mtu, Opcode { service, kind, .. }) = (train.mtu.bytes(), train.header.opcode);
        let payloads = bytes.chunks(mtu as usize).chain(bytes.is_empty().then_some(bytes));
        for (payload, start) in payloads.zip((offset..).step_by(mtu as usize)) {
            let ends = train.length.saturating_sub(start) as usize <= payload.len();
            let header = Header {
                opcode: Opcode::new(service, kind, Place::new(start == 0, ends)),
                psn: train.header.psn.after(start / mtu),
                solicited: train.header.solicited && ends,
                wants_ack: train.header.wants_ack && ends,
                ..train.header
            };
            let mut packet = vec![0; header.packet_length(payload.len())];
            header.emit(payload.len(), &mut packet).copy_from_slice(payload);
            tap.infiniband(&train.route.wrap(train.global, &packet), train.is_leaving);
        }
    }

    fn route(&self, peer: u16, service_level: u8, is_leaving: bool) -> Lrh {
        let (source, destination) =
            if is_leaving { (self.member.lid, peer) } else { (peer, self.member.lid) };
        Lrh { virtual_lane: 0, service_level, destination, source }
    }

    fn pkey(&self, index: u8) -> u16 {
        self.adapter.description.port.pkey(index.into()).unwrap_or_default()
    }

    fn request_train(
        &self,
        packet: &Packet,
        operation: &Operation,
        peer: u16,
        is_leaving: bool,
    ) -> Train<'_> {
        let (service, kind) = (translation::service(packet.transport), translation::kind(packet.opcode));
        let is_extended = packet.transport == Transport::XrcSend;
        let header = Header {
            opcode: Opcode { service, kind: kind.unwrap_or_default(), place: Place::Only },
            solicited: packet.marks.contains(Marks::SOLICITED),
            migrated: packet.marks.contains(Marks::MIGRATED),
            wants_ack: service.is_reliable(),
            pkey: self.pkey(packet.pkey_index),
            destination: if is_extended { packet.source } else { packet.destination },
            psn: packet.psn,
            qkey: packet.key,
            source: packet.source,
            length: packet.length,
            ..Header::default()
        };
        Train {
            route: self.route(peer, packet.service_level, is_leaving),
            global: None,
            is_leaving,
            header: Header {
                shared_queue: packet.destination,
                ..translation::with_operation(header, operation)
            },
            mtu: packet.mtu,
            length: if packet.opcode.fetches() { 0 } else { packet.length },
        }
    }

    /// A datagram of the connection manager's, to or from `peer`.
    pub(super) fn show_management(&self, peer: &Peer, datagram: &Datagram, is_leaving: bool) {
        if !self.captures {
            return;
        }
        let peer = peer.view.get().map_or(self.member.lid, |view| view.lid);
        let header = Header {
            opcode: Opcode::new(Service::Datagram, Kind::Send, Place::Only),
            pkey: self.pkey(0),
            destination: MANAGEMENT_QUEUE_PAIR,
            source: MANAGEMENT_QUEUE_PAIR,
            qkey: MANAGEMENT_QKEY,
            ..Header::default()
        };
        let (route, length) = (self.route(peer, 0, is_leaving), datagram.len() as u32);
        self.show(
            &Train { route, global: None, is_leaving, header, mtu: Mtu::Bytes256, length },
            0,
            datagram,
        );
    }
}

impl LocalEndpoint {
    /// Shows the part of our request that `packet` starts, which has `length` bytes.
    #[cold]
    pub fn show_request(&self, work: &Work, request: &Request<'_>, packet: &Packet, length: usize) {
        let mut bytes = vec![0; if packet.opcode.fetches() { 0 } else { length }];
        if Span::writing(&mut bytes, |bytes| request.buffers.gather(packet.offset as usize, bytes)).is_err() {
            return;
        }
        let path = request.datagram.map_or(&work.attributes().path, |datagram| &datagram.path);
        let global = path.global.filter(|_| request.datagram.is_some()).map(|global| {
            let header =
                packet.routing_header(self.core.adapter.description.port.gids[0].0, global.destination.0);
            header.emit_for_datagram(packet.length as u16, packet.opcode.has_immediate())
        });
        let train = self.core.request_train(packet, request.operation, path.lid, true);
        self.core.show(&Train { global: global.as_ref(), ..train }, packet.offset, &bytes);
    }

    /// Shows all that is left of a request that goes to nobody, or to a group.
    #[cold]
    pub fn show_whole_request(&self, work: &Work, request: &Request<'_>) {
        let mut packet = self.packet(work, request);
        loop {
            let length = (packet.length - packet.offset).min(FRAGMENT as u32);
            self.show_request(work, request, &packet, length as usize);
            packet.offset += length;
            if packet.offset == packet.length || packet.opcode.fetches() {
                return;
            }
        }
    }

    /// Shows a part of the peer's request.
    #[cold]
    pub fn show_arrival(&self, packet: &Packet, arrival: &Arrival<'_>, payload: Span) {
        let mut train = self.core.request_train(packet, &arrival.operation, arrival.origin.lid, false);
        if arrival.routing_header.is_some() && packet.membership().is_some() {
            (train.route.destination, train.header.destination) = (Groups::FIRST_LID, MULTICAST);
        }
        let bytes = if packet.opcode.fetches() { Vec::new() } else { payload.to_vec() };
        self.core.show(&Train { global: arrival.routing_header, ..train }, packet.offset, &bytes);
    }

    /// Shows the peer's response to our oldest request. Without an `answer`, it is an acknowledgement.
    #[cold]
    pub fn show_peers_response(&self, work: &Work, answer: Option<Answer>, payload: Span) {
        if let Some(request) = work.request(work.oldest_request()) {
            let packet = Packet { psn: self.requester.oldest_psn, offset: 0, ..self.packet(work, &request) };
            self.show_response(work, &packet, answer, payload, false);
        }
    }

    /// Shows the response to `request`, which is ours if it `is_leaving`.
    #[cold]
    pub fn show_response(
        &self,
        work: &Work,
        request: &Packet,
        answer: Option<Answer>,
        data: Span,
        is_leaving: bool,
    ) {
        let (service, history) =
            (translation::service(request.transport), &self.histories.0[usize::from(is_leaving)]);
        let History { messages, has_refused } = history.get();
        let (mut header, mut bytes, mut offset, mut length) =
            (Header { psn: request.psn, ..Header::default() }, Vec::new(), 0, 0);
        let kind = match answer {
            _ if !service.is_reliable() => return,
            Some(Answer::Resend) => return,
            Some(Answer::Refused(refusal)) => {
                let Some(nak) = nak(refusal, request, has_refused) else { return };
                (header.syndrome, header.psn) = nak;
                Kind::Acknowledge
            }
            Some(Answer::Data { .. }) if request.opcode.is_atomic() => {
                header.original = data.to_vec().try_into().map_or(0, u64::from_ne_bytes);
                Kind::AtomicAcknowledge
            }
            Some(Answer::Data { offset: start }) => {
                (bytes, offset, length) = (data.to_vec(), start, request.length);
                Kind::ReadResponse
            }
            None if request.opcode.is_one_word() => Kind::ReadResponse,
            None => {
                header.psn = request.psn.after(request.mtu.packets(request.length) - 1);
                Kind::Acknowledge
            }
        };
        let has_refused = matches!(answer, Some(Answer::Refused(_)));
        let msn = messages.wrapping_add((!has_refused && offset == 0).into());
        history.set(History { messages: msn, has_refused });
        let attributes = work.attributes();
        let header = Header {
            opcode: Opcode { service, kind, place: Place::Only },
            pkey: self.core.pkey(request.pkey_index),
            destination: if is_leaving { attributes.peer_queue_pair } else { work.number() },
            msn,
            ..header
        };
        let route = self.core.route(attributes.path.lid, request.service_level, is_leaving);
        self.core.show(
            &Train { route, global: None, is_leaving, header, mtu: request.mtu, length },
            offset,
            &bytes,
        );
    }
}

/// What a card would have answered, and with which sequence number, unless it would have been silent.
fn nak(refusal: Refusal, request: &Packet, has_refused: bool) -> Option<(Syndrome, Psn)> {
    match refusal {
        Refusal::Sequence { expected } if !has_refused => {
            Some((Syndrome::Nak(Nak::Sequence), Psn::new(expected)))
        }
        _ if refusal.requester_status() == Status::RetryExceeded => None,
        _ => Some((translation::syndrome(refusal), request.psn.after(request.offset / request.mtu.bytes()))),
    }
}
