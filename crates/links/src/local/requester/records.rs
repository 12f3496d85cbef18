//! Turns a request into records in the ring: copies of its bytes, or references to them.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ghostnic_host::mapping::span_of;
use ghostnic_verbs::link::{Request, Work};
use ghostnic_verbs::{Cause, Opcode, SendFlags, Transport};

use crate::local::endpoint::LocalEndpoint;
use crate::local::outbound::{Outbound, Ticket, Unsent};
use crate::local::packet::{FRAGMENT, LARGE, Marks, Packet, Reference, STRIDE, put_words};

/// Microseconds that a polling peer gets before its thread is kicked. The target of a one-sided request has no
/// reason to go on polling, whereas a receiver has.
const ONE_SIDED_PATIENCE: u16 = 3;
const TWO_SIDED_PATIENCE: u16 = 50;

impl LocalEndpoint {
    /// The header of a request on a plain connection, from its start.
    #[inline(always)]
    pub(super) fn whole_packet(&self, work: &Work, request: &Request<'_>, receipt: u32) -> Packet {
        let (attributes, operation) = (work.attributes(), request.operation);
        let mut packet = Packet {
            destination: attributes.peer_queue_pair,
            source: work.number(),
            opcode: operation.opcode,
            transport: work.transport(),
            mtu: attributes.path_mtu,
            marks: if request.flags.contains(SendFlags::SOLICITED) {
                Marks::SOLICITED
            } else {
                Marks::empty()
            },
            service_level: attributes.path.service_level,
            pkey_index: attributes.pkey_index as u8,
            psn: self.requester.next_psn,
            length: request.length,
            offset: 0,
            immediate: operation.immediate,
            key: operation.remote_key,
            address: operation.remote_address,
            receipt,
        };
        if packet.opcode == Opcode::Send {
            // Programs leave anything in the fields that a send does not use, and zeros take no room in the ring.
            (packet.immediate, packet.key, packet.address) = (0, 0, 0);
        }
        packet.marks.set(Marks::MIGRATED, self.announces_migration);
        packet
    }

    /// The header of a request's next record.
    #[inline(always)]
    pub fn packet(&self, work: &Work, request: &Request<'_>) -> Packet {
        let (attributes, operation) = (work.attributes(), request.operation);
        let receipt = self.route.as_ref().map_or(0, |route| route.track.receipt.load(Acquire));
        let mut packet =
            Packet { offset: self.requester.offset, ..self.whole_packet(work, request, receipt) };
        if packet.transport == Transport::XrcSend {
            (packet.destination, packet.source) = (operation.shared_queue, attributes.peer_queue_pair);
        } else if let Some(datagram) = request.datagram {
            (packet.destination, packet.key) = (datagram.queue_pair, datagram.qkey);
            (packet.mtu, packet.service_level) =
                (self.core.adapter.description.port.mtu, datagram.path.service_level);
            packet.marks.set(Marks::GLOBAL, datagram.path.global.is_some());
            packet.address = datagram.path.global.as_ref().map_or(0, Packet::route);
        }
        packet
    }

    /// Sends one record. Returns how much of the message it stands for, and whether it is a reference.
    #[inline]
    pub(super) fn send_fragment(
        &self,
        work: &Work,
        request: &Request<'_>,
        outbound: &Outbound,
        packet: &Packet,
    ) -> Result<(u32, bool), Unsent> {
        let (opcode, offset, rest) =
            (packet.opcode, packet.offset as usize, (packet.length - packet.offset) as usize);
        let ticket = |length| self.ticket(work, packet, length);
        if opcode.fetches() {
            outbound.send(ticket(rest), packet.emit(), 16, |payload| {
                put_words(payload, [request.operation.compare_add, request.operation.swap]);
                if self.core.captures {
                    self.show_request(work, request, packet, 0);
                }
                Ok(())
            })?;
            return Ok((packet.length, false));
        }
        if rest >= LARGE
            && let Some(reference) = self.reference(request, outbound, offset).map_err(Unsent::Local)?
        {
            let header = Packet { marks: packet.marks | Marks::REFERENCE, ..*packet }.emit();
            outbound.send(ticket(reference.length as usize), header, 24, |payload| {
                put_words(payload, reference.emit());
                Ok(())
            })?;
            return Ok((reference.length, true));
        }
        let length = rest.min(FRAGMENT);
        let show = || {
            if self.core.captures {
                self.show_request(work, request, packet, length);
            }
        };
        self.send_copy(work, request, outbound, packet, length, show).map(|()| (length as u32, false))
    }

    #[inline(always)]
    pub(super) fn send_copy(
        &self,
        work: &Work,
        request: &Request<'_>,
        outbound: &Outbound,
        packet: &Packet,
        length: usize,
        show: impl FnOnce(),
    ) -> Result<(), Unsent> {
        outbound.send(
            self.ticket(work, packet, length),
            packet.emit(),
            length,
            #[inline(always)]
            |payload| {
                show();
                request.buffers.gather(packet.offset as usize, span_of(payload).take(length))
            },
        )
    }

    /// For a record that stands for `length` bytes.
    #[inline(always)]
    fn ticket(&self, work: &Work, packet: &Packet, length: usize) -> Ticket {
        let is_last = packet.offset as usize + length == packet.length as usize;
        Ticket {
            attempt: self.attempt(work),
            request: self.requester.next as u32,
            // A read that is consumed without its data must fail, or nothing would ever end it.
            completes: is_last && packet.transport != Transport::Datagram,
            // A microsecond for each kibibyte is slower than any tier.
            patience: (length.min(STRIDE) / 1024) as u16
                + if packet.opcode.takes_receive() { TWO_SIDED_PATIENCE } else { ONE_SIDED_PATIENCE },
        }
    }

    /// A reference to the bytes at `offset`, if they are many and the responder can reach them.
    fn reference(
        &self,
        request: &Request<'_>,
        outbound: &Outbound,
        offset: usize,
    ) -> Result<Option<Reference>, Cause> {
        let piece = request.buffers.piece_at(offset)?;
        let (address, mut length) = (piece.span.address() as u64, piece.span.len().min(STRIDE));
        let region = piece.key.and_then(|key| self.core.page.shared.region(key).read(key));
        let Some(region) =
            region.filter(|_| length >= LARGE && self.requester.by_copy != Some(self.requester.next))
        else {
            return Ok(None);
        };
        let maps = outbound.bundle.responder_maps.load(Relaxed) != 0;
        if outbound.bundle.responder_pulls.load(Relaxed) == 0 {
            let window = region.window_at(address).filter(|_| maps);
            length = length.min(window.map_or(0, |(index, within)| region.windows[index].length - within));
        }
        if maps {
            self.core.regions.note_large_send(&region, length.max(FRAGMENT));
        }
        let (key, card, generation) = (region.key, self.index as u32, self.requester.generation);
        Ok((length != 0).then_some(Reference { address, length: length as u32, key, card, generation }))
    }
}
