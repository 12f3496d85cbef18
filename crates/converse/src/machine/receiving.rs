//! Completions, and the frames that they bring.

use ghostnic::{Completion, Status};
use zerocopy::{IntoBytes, TryFromBytes};

use super::Machine;
use super::connecting::lost;
use super::peer::{self, Sequel, Work};
use crate::frame::{Detail, Envelope, Kind, Purpose, Tag};
use crate::handles::{Disposition, Handle};
use crate::heap::HEADER_BYTES;
use crate::{Error, Message, Result};

const BATCH: usize = 16;

pub(super) fn garbled(rank: usize) -> Error {
    format!("processor {rank} sent something that is not Converse's").into()
}

impl Machine {
    /// Tells whether there were any.
    #[inline]
    pub(super) fn take_completions(&mut self) -> Result<bool> {
        if self.queue.poll_many(&mut self.batch, BATCH) == 0 {
            return Ok(false);
        }
        let mut batch = std::mem::take(&mut self.batch);
        batch.drain(..).try_for_each(|completion| self.complete(&completion))?;
        self.batch = batch;
        Ok(true)
    }

    fn complete(&mut self, completion: &Completion) -> Result<()> {
        let (rank, receive) = peer::identify(completion.id());
        if receive.is_some() && completion.status() == Status::Flushed {
            // The handshake or an event will tell why.
            return Ok(());
        }
        completion.check().map_err(|error| lost(rank, error))?;
        match receive {
            Some(index) => self.receive(rank, index, completion.bytes())?,
            None => match self.peer(rank).posted.pop_front() {
                Some((_, Sequel::Release { handle })) => self.release(handle)?,
                Some((Some(message), Sequel::Deliver { theirs, tag })) => {
                    self.enqueue(rank, Work::Frame(Kind::Taken, Detail::new(theirs, 0)))?;
                    self.arrive(rank, message, tag)?;
                }
                _ => {}
            },
        }
        self.flush(rank)
    }

    fn receive(&mut self, rank: usize, index: usize, bytes: usize) -> Result<()> {
        if !self.peer(rank).is_open {
            self.hear_first_word(rank)?;
        }
        let (mut tail, mut detail) = ([0; size_of::<Envelope>()], Detail::default());
        let size = bytes.checked_sub(tail.len()).ok_or_else(|| garbled(rank))?;
        self.peer(rank).read_received(index, size, &mut tail);
        let Envelope { kind, credits, slots, tag } =
            Envelope::try_read_from_bytes(&tail).map_err(|_| garbled(rank))?;
        let mut message = (kind == Kind::Message).then(|| self.heap.allocate(size)).transpose()?;

        let peer = self.peer(rank);
        peer.read_received(index, 0, message.as_mut().map_or(detail.as_mut_bytes(), Message::bytes_mut));
        peer.post_receive(index)?;
        peer.owed_credits += usize::from(kind != Kind::Credit);
        peer.credits += usize::from(credits);
        peer.outbound.regain(slots);
        match message {
            Some(message) => self.arrive(rank, message, tag),
            None => self.obey(rank, kind, tag, detail),
        }
    }

    fn obey(&mut self, rank: usize, kind: Kind, tag: Tag, detail: Detail) -> Result<()> {
        let (handle, number, memory) = detail.parts()?;
        match kind {
            Kind::Message | Kind::Credit | Kind::SlotsFreed => Ok(()),
            Kind::Offer => self.enqueue(rank, Work::Get { theirs: handle, from: memory, tag }),
            Kind::Taken => self.release(handle),
            Kind::Announce => {
                let message = self.heap.allocate(number)?;
                let room = message.slice().remote();
                let ours = self.handles.open(message.span(), tag, Disposition::Receive(message));
                self.enqueue(rank, Work::Frame(Kind::Room, Detail::new(handle, ours).at(room)))
            }
            Kind::Room => {
                let announced = &mut self.peer(rank).announced;
                *announced = announced.checked_sub(1).ok_or_else(|| garbled(rank))?;
                self.enqueue(rank, Work::Put { handle, theirs: number, to: memory })
            }
            Kind::Written => match self.handles.release(handle)? {
                Some(Handle { disposition: Disposition::Receive(message), tag, .. }) => {
                    self.arrive(rank, message, tag)
                }
                _ => Err(garbled(rank)),
            },
            Kind::Persist => self.grant(rank, number),
            Kind::Slots => {
                self.peer(rank).outbound.adopt_ring(memory, handle, number).ok_or_else(|| garbled(rank))
            }
            Kind::Publish => {
                self.peer(rank).outbound.add_buffer(handle, memory);
                Ok(())
            }
            Kind::Filled => self.take_filled(rank, handle, number),
            Kind::PassedOn => self.take_report(rank, handle, number),
        }
    }

    fn arrive(&mut self, rank: usize, message: Message, tag: Tag) -> Result<()> {
        if tag.is_of_program() && message.size() < HEADER_BYTES {
            return Err(garbled(rank));
        }
        match tag.purpose {
            Purpose::Plain => {
                self.consider_promoting(rank, message.size())?;
                self.inbox.push_back(message);
            }
            Purpose::Contribution => self.contributions.push_back((tag.argument(), message)),
            Purpose::Broadcast => {
                let root = self.check_rank(tag.argument() as usize)?;
                if self.clusters.parent(root, self.rank) != Some(rank) {
                    return Err(garbled(rank));
                }
                self.pass_on(root, message.span(), Disposition::Enqueue(message))?;
            }
            purpose => self.take_part(rank, purpose, message.bytes())?,
        }
        Ok(())
    }
}
