//! Turns the descriptors of a send queue into messages and one-sided requests.

use ghostnic::RemoteBuffer;

use crate::attributes::ViAttributes;
use crate::channel::{Channel, FRAGMENT};
use crate::codes::{Flaw, Operation};
use crate::descriptor::{Descriptor, Order, Outcome};
use crate::memory::View;
use crate::nic::Resources;
use crate::packet::{LONGEST, Packet, Rdma, put_is_message};
use crate::queues::Side;
use crate::sender::{Ending, Flight, Job, Stage};
use crate::vi::{Connection, Queues};

fn send_header(channel: &mut Channel, packet: Packet) {
    let mut message = [0; LONGEST];
    let length = packet.emit(&mut message);
    channel.send_bytes(&message[..length]);
}

impl Connection {
    /// Completes the transfers that are over, and posts what can be.
    #[inline(always)]
    pub fn advance(&mut self, vi: &mut Queues, nic: &mut Resources) {
        self.complete_landed(vi, nic);
        if self.has_more_to_post(vi) {
            self.post_all(vi, nic);
        }
    }

    #[inline(always)]
    fn complete_landed(&mut self, vi: &mut Queues, nic: &mut Resources) {
        let finished = self.channel.finished;
        while let Some(outcome) = self.sender.land(|flight| flight.requests <= finished) {
            vi.complete(Side::Send, outcome, nic);
        }
    }

    #[inline(always)]
    fn has_more_to_post(&self, vi: &Queues) -> bool {
        vi.sends.unfinished.len() != self.sender.flights.len() || self.sender.has_duties()
    }

    /// The short way for the newest descriptor, if it is plain, takes one request and has nothing to wait for.
    #[inline(always)]
    pub fn post_at_once(&mut self, descriptor: Descriptor, vi: &Queues, nic: &Resources) -> Option<()> {
        let (Self { channel, sender, .. }, ViAttributes { level, most_bytes, tag, .. }) =
            (self, vi.attributes);
        if vi.sends.unfinished.len() != sender.flights.len() + 1 || sender.has_duties() || !channel.has_room()
        {
            return None;
        }
        let (data, remote) = descriptor.read_plain(nic.memory.view(tag))?;
        let length = Some(data.length as u32).filter(|&length| length <= most_bytes)?;
        if let Some(remote) = remote {
            let key = sender.standing_key(Operation::Write, remote, length);
            let key = key.filter(|_| !put_is_message(level, length, None) && !sender.needs_proof(level))?;
            channel.access(
                Operation::Write,
                data.slice(),
                RemoteBuffer::new(remote.address, data.length, key),
            );
            sender.launch(Operation::Write, length, Ending::OneSided, level, channel.posted);
        } else {
            let mut message = [0; LONGEST];
            let header = Packet::Send { length, immediate: None }.emit(&mut message);
            let message = message.get_mut(..header + data.length)?;
            data.read(&mut message[header..]);
            channel.send_bytes(message);
            sender.launch(Operation::Send, length, Ending::Refusable, level, channel.posted);
        }
        Some(())
    }

    #[inline(never)]
    pub fn post_all(&mut self, vi: &mut Queues, nic: &mut Resources) {
        while self.channel.has_room() && self.post_next(vi, nic) {
            // A read of no bytes is over at once.
            self.complete_landed(vi, nic);
            if !self.has_more_to_post(vi) {
                return;
            }
        }
        let Self { channel, sender, .. } = self;
        if sender.has_refused && sender.owed_answer.is_none() && channel.posted == channel.finished {
            channel.fail(Flaw::Flushed);
        }
    }

    /// The peer has refused a transfer. Those before it are over, whatever the queue pair has yet to say.
    pub fn take_refusal(&mut self, flaw: Flaw, vi: &mut Queues, nic: &mut Resources) {
        // So that the memory of the descriptors is no longer used. It can only fail if it has failed already.
        let _ = self.channel.pair.disconnect();
        let finished = self.channel.finished;
        let has_data = |flight: &Flight| flight.operation != Operation::Read || flight.requests <= finished;
        loop {
            let cut_short = |_| Outcome::failed(Operation::Read, Flaw::Flushed);
            let landed = self.sender.land(has_data).or_else(|| self.sender.land(|_| true).map(cut_short));
            let Some(outcome) = landed else { break };
            vi.complete(Side::Send, outcome, nic);
        }
        self.channel.failure = Some(flaw);
    }

    /// Posts at most one request, and tells whether there may be more to do.
    #[inline]
    fn post_next(&mut self, vi: &mut Queues, nic: &mut Resources) -> bool {
        let Self { channel, sender, .. } = self;
        if sender.has_duties() && sender.job.as_ref().is_none_or(|job| job.stage != Stage::Data) {
            let count = std::mem::take(&mut sender.owed_acknowledgements);
            let acknowledgement = (count != 0).then_some(Packet::Acknowledgement(count));
            let packet = acknowledgement.or_else(|| sender.owed_answer.take());
            return packet.map(|packet| send_header(channel, packet)).is_some();
        }
        let Some(&descriptor) = vi.sends.unfinished.get(sender.flights.len()) else { return false };
        let (memory, has_begun) = (nic.memory.view(vi.attributes.tag), sender.job.is_some());
        match if has_begun { self.resume(vi, memory) } else { self.begin(descriptor, vi, memory) } {
            Ok(has_moved) => has_moved,
            Err(flaw) => self.fail_in_turn(flaw, has_begun, vi, nic),
        }
    }

    /// A faulty descriptor fails after those before it. One that `has_begun`, whose memory has gone since, leaves the
    /// target in mid-transfer.
    #[cold]
    fn fail_in_turn(&mut self, flaw: Flaw, has_begun: bool, vi: &mut Queues, nic: &mut Resources) -> bool {
        let is_oldest = self.sender.flights.is_empty();
        if has_begun || (is_oldest && vi.is_reliable()) {
            self.channel.fail(if is_oldest { flaw } else { Flaw::Flushed });
            return false;
        }
        is_oldest && vi.fail(Side::Send, flaw, nic)
    }

    /// Posts a transfer's first request, which is usually its only one, unless it has to wait.
    #[inline]
    fn begin(&mut self, descriptor: Descriptor, vi: &Queues, memory: View<'_>) -> Result<bool, Flaw> {
        let order @ Order { operation, immediate, remote, .. } = descriptor.read(memory)?;
        if order.length > vi.attributes.most_bytes.into() {
            return Err(Flaw::Length);
        } else if operation == Operation::Read && !vi.is_reliable() {
            return Err(Flaw::Format);
        } else if order.is_fenced
            && self.sender.flights.iter().any(|flight| flight.operation == Operation::Read)
        {
            return Ok(false);
        }
        let (length, target) = (order.length as u32, self.channel.peer);
        let rdma = Rdma { length, address: remote.address, memory: remote.memory, target, origin: vi.end };
        if operation == Operation::Send {
            self.send_message(Packet::Send { length, immediate }, order, vi, memory)?;
        } else if operation == Operation::Write && put_is_message(vi.attributes.level, length, immediate) {
            self.send_message(Packet::Put(rdma, immediate), order, vi, memory)?;
        } else if let Some(key) =
            self.sender.standing_key(operation, remote, length).filter(|_| immediate.is_none())
        {
            self.step(Job::new(order, Stage::OneSided { key }), vi, memory)?;
        } else {
            let is_read = operation == Operation::Read;
            send_header(
                &mut self.channel,
                if is_read { Packet::Get(rdma) } else { Packet::Put(rdma, immediate) },
            );
            self.sender.job = Some(Job::new(order, Stage::AwaitingGrant));
        }
        Ok(true)
    }

    #[inline]
    fn send_message(
        &mut self,
        packet: Packet,
        mut order: Order,
        vi: &Queues,
        memory: View<'_>,
    ) -> Result<(), Flaw> {
        let mut message = [0; LONGEST];
        let mut filled = packet.emit(&mut message);
        let end = filled + order.length as usize;
        if end > LONGEST {
            self.channel.send_bytes(&message[..filled]);
            self.sender.job = Some(Job::new(order, Stage::Data));
            return Ok(());
        }
        while filled < end {
            let range = order.data.take(memory, end - filled)?;
            range.read(&mut message[filled..]);
            filled += range.length;
        }
        self.channel.send_bytes(&message[..end]);
        self.sender.launch(
            order.operation,
            order.length as u32,
            Ending::of_message(&order),
            vi.attributes.level,
            self.channel.posted,
        );
        Ok(())
    }

    fn resume(&mut self, vi: &Queues, memory: View<'_>) -> Result<bool, Flaw> {
        let job = self.sender.job.take_if(|job| job.stage != Stage::AwaitingGrant);
        job.map_or(Ok(false), |job| self.step(job, vi, memory).map(|()| true))
    }

    /// Posts a job's next request, and keeps the job if it has more.
    #[inline]
    fn step(&mut self, mut job: Job, vi: &Queues, memory: View<'_>) -> Result<(), Flaw> {
        let (Order { operation, immediate, remote, length, .. }, level) = (job.order, vi.attributes.level);
        let is_posted = match job.stage {
            Stage::AwaitingGrant => false,
            Stage::Data => {
                let range = job.order.data.take(memory, job.left().min(FRAGMENT))?;
                self.channel.send(range.slice());
                job.moved += range.length as u32;
                job.left() == 0
            }
            Stage::OneSided { key } => {
                if job.left() != 0 {
                    let range = job.order.data.take(memory, job.left())?;
                    let place =
                        RemoteBuffer::new(remote.address.wrapping_add(job.moved.into()), range.length, key);
                    self.channel.access(operation, range.slice(), place);
                    job.moved += range.length as u32;
                }
                let needs_proof = self.sender.needs_proof(level);
                if job.left() == 0 && operation == Operation::Write && (immediate.is_some() || needs_proof) {
                    job.stage = Stage::Done;
                }
                job.left() == 0 && job.stage != Stage::Done
            }
            Stage::Done => {
                send_header(&mut self.channel, Packet::PutDone { length: length as u32, immediate });
                true
            }
        };
        if is_posted {
            let is_one_sided = matches!(job.stage, Stage::OneSided { .. });
            let ending = if is_one_sided { Ending::OneSided } else { Ending::of_message(&job.order) };
            self.sender.launch(operation, length as u32, ending, level, self.channel.posted);
        } else {
            self.sender.job = Some(job);
        }
        Ok(())
    }
}
