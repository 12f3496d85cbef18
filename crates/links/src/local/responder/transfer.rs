//! Checks one record and moves its bytes: from the ring, from the requester's region, or into answers.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use ghostnic_host::counters::Counter;
use ghostnic_host::foreign::Span;
use ghostnic_host::ring::Corrupt;
use ghostnic_verbs::link::{Arrival, Target, Work};
use ghostnic_verbs::{Operation, Refusal, Transport};

use super::{BYTES_PER_VISIT, Responder, Stop, Visit};
use crate::local::answer::Answer;
use crate::local::endpoint::LocalEndpoint;
use crate::local::packet::{FRAGMENT, Marks, Packet, Reference};
use crate::local::pump::Effort;

impl LocalEndpoint {
    /// The link's own checks of a record.
    #[inline(always)]
    pub(in crate::local::responder) fn check(&self, packet: &Packet, work: &Work) -> Result<(), Stop> {
        let expected = self.expected_psn();
        let reliable = packet.transport.is_reliable();
        if !self.reassembly.accepts(packet.psn, packet.offset, reliable.then_some(expected)) {
            return Err(Refusal::Sequence { expected: expected.get() }.into());
        }
        // Only a message that fits in one packet of either size looks the same to both sides.
        let mtu = work.attributes().path_mtu;
        if packet.mtu != mtu
            && packet.transport != Transport::Datagram
            && packet.length > packet.mtu.min(mtu).bytes()
        {
            return Err(Refusal::OtherMtu.into());
        }
        if packet.length > self.core.adapter.description.limits.message_bytes {
            return Err(Stop::Corrupt);
        }
        Ok(())
    }
}

impl Responder {
    /// Checks a record and moves its bytes. Returns where in the message it ends.
    #[inline]
    pub(super) fn transfer(
        &mut self,
        visit: &Visit<'_>,
        arrival: &Arrival<'_>,
        endpoint: &LocalEndpoint,
        work: &mut Work,
        effort: &mut Effort,
    ) -> Result<u32, Stop> {
        let packet = &visit.packet;
        work.admit(arrival)?;
        endpoint.check(packet, work)?;
        work.prepare(arrival);
        let target = work.target(arrival)?;
        if packet.opcode.fetches() {
            let show = |answer, data| {
                if endpoint.core.captures {
                    endpoint.show_response(work, packet, Some(answer), data, true);
                }
            };
            return self
                .answer_fetch(visit, &arrival.operation, &target, effort, show)
                .map(|()| packet.length);
        }
        let reference = packet
            .marks
            .contains(Marks::REFERENCE)
            .then(|| Reference::parse(visit.record.payload))
            .transpose()?;
        let length = reference.map_or(visit.record.length as u32, |reference| reference.length);
        let end = packet.offset.checked_add(length).filter(|&end| end <= packet.length).ok_or(Corrupt)?;
        match reference {
            Some(reference) => self.follow_reference(visit, &reference, &target, work)?,
            None => {
                let bytes = visit.record.bytes();
                target.walk(packet.offset as usize, bytes.len(), |span, done| {
                    span.copy_from(bytes.skip(done))
                })?;
                work.tally().add(Counter::RingBytes, length.into());
            }
        }
        effort.bytes += length as usize;
        Ok(end)
    }

    #[inline(never)]
    fn answer_fetch(
        &mut self,
        visit: &Visit<'_>,
        operation: &Operation,
        target: &Target<'_>,
        effort: &mut Effort,
        show: impl Fn(Answer, Span),
    ) -> Result<(), Stop> {
        let part = |at: u32, length| {
            let mut part = Span::EMPTY;
            target.walk(at as usize, length, |span, _| part = span).map(|()| part)
        };
        if operation.opcode.is_atomic() {
            // A region's address and its iova are aligned alike, unless it is zero-based.
            let before =
                part(0, 8)?.with_word(|word| operation.apply_atomic(word)).ok_or(Refusal::Misaligned)?;
            Span::reading(&before.to_ne_bytes(), |before| {
                show(Answer::Data { offset: 0 }, before);
                self.answer(visit.channel, Answer::Data { offset: 0 }, before)
            });
            return Ok(());
        }
        for _ in 0..BYTES_PER_VISIT / FRAGMENT {
            // First, since a refusal needs room too.
            let left = visit.packet.length.checked_sub(self.answered).ok_or(Corrupt)?;
            if !self.has_room(visit.channel, FRAGMENT.min(left as usize))? {
                break;
            }
            let part = part(self.answered, FRAGMENT)?;
            show(Answer::Data { offset: self.answered }, part);
            self.answer(visit.channel, Answer::Data { offset: self.answered }, part);
            self.answered += part.len() as u32;
            effort.bytes += part.len();
            if self.answered >= visit.packet.length {
                return Ok(());
            }
        }
        Err(Stop::Later)
    }

    /// Copies from the requester's region, which must stay registered and posted throughout.
    #[inline(never)]
    fn follow_reference(
        &mut self,
        visit: &Visit<'_>,
        reference: &Reference,
        target: &Target<'_>,
        work: &Work,
    ) -> Result<(), Stop> {
        let view = visit.view;
        let card = view.page.pairs.get(reference.card as usize).ok_or(Corrupt)?;
        let remote = view.region(reference.key, &mut self.remote).ok_or(Stop::Resend)?;
        let stands = || {
            card.generation.load(SeqCst) == reference.generation
                && view.is_current(remote)
                && view.page.pulse.is_alive()
        };
        let (offset, length) = (visit.packet.offset as usize, reference.length as usize);
        // A program may act on a write as soon as its end lands, so that must wait until no resend can follow.
        let ends_write = !visit.packet.opcode.is_send() && offset + length == visit.packet.length as usize;
        let mut end = [0; 8];
        let end = &mut end[..if ends_write { length.min(8) } else { 0 }];
        let body = length - end.len();
        let read = |at: usize, span| {
            view.read(remote, reference.address.wrapping_add(at as u64), span, work.tally())
        };
        let mut copied = stands();
        target.walk(offset, body, |span, done| copied = copied && read(done, span))?;
        copied = copied && Span::writing(end, |end| read(body, end));
        fence(Acquire);
        if copied && stands() {
            let place = |end: Span| target.walk(offset + body, end.len(), |span, _| span.copy_from(end));
            return Ok(Span::reading(end, place)?);
        }
        visit.bundle.responder_pulls.store(view.can_pull().into(), Relaxed);
        Err(Stop::Resend)
    }
}
