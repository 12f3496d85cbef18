//! The connection to one processor, and the credits that bound what is under way on it.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use ghostnic::{Access, CompletionQueue, Domain, QueuePair, Region, Reliable, RemoteBuffer, Slice};
use zerocopy::IntoBytes;

use super::eager::{Inbound, Outbound};
use crate::frame::{Detail, Envelope, Kind, Tag};
use crate::heap::{Heap, Span};
use crate::{Message, Result};

const CREDITS: usize = 24;
/// A frame of credits returns at least half of them, so no more than two such frames are ever on their way.
const RECEIVES: usize = CREDITS + 2;
const SENDS: usize = 32;
pub(super) const COMPLETIONS: u32 = (SENDS + RECEIVES) as u32;
const INLINE_BYTES: usize = 64;
/// The most requests that one piece of [`Work`] posts.
const REQUESTS_OF_WORK: usize = 2;
/// A crowded host can keep a peer from its core for long.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);

/// What waits for the connection, for a credit or for room in the send queue.
pub(super) enum Work {
    Transfer { handle: usize },
    Frame(Kind, Detail),
    Get { theirs: usize, from: RemoteBuffer, tag: Tag },
    Put { handle: usize, theirs: usize, to: RemoteBuffer },
}

/// What follows a request's completion.
pub(super) enum Sequel {
    Nothing,
    Release { handle: usize },
    Deliver { theirs: usize, tag: Tag },
}

/// The message in a request.
#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    Copied(&'a [u8]),
    Registered { span: &'a Span, handle: usize },
}

impl Body<'_> {
    pub fn len(self) -> usize {
        match self {
            Self::Copied(bytes) => bytes.len(),
            Self::Registered { span, .. } => span.len(),
        }
    }
}

pub(super) struct Peer {
    pair: QueuePair<Reliable>,
    rank: usize,
    pub is_open: bool,
    /// Something came before it was open.
    pub has_spoken: bool,
    /// Whether a request can have two segments.
    pub gathers: bool,
    inline_bytes: usize,
    pub backlog: VecDeque<Work>,
    /// How many puts wait for it to make room.
    pub announced: usize,
    /// It has outlasted a send's patience, and still [holds some up](Self::holds_up_sends).
    pub is_tardy: bool,
    /// The send queue, with the memory that each request was given.
    pub posted: VecDeque<(Option<Message>, Sequel)>,
    pub credits: usize,
    pub owed_credits: usize,
    pub inbound: Inbound,
    pub outbound: Outbound,
    receives: Region,
    heap: Rc<Heap>,
}

/// The rank in a completion's id, and which receive it is, if it is one.
pub(super) fn identify(id: u64) -> (usize, Option<usize>) {
    ((id >> 8) as usize, Some(id as u8 as usize).filter(|&index| index < RECEIVES))
}

#[inline(always)]
fn join(whole: &mut [u8], first: &[u8], last: &[u8]) {
    let size = whole.len();
    whole[..first.len()].copy_from_slice(first);
    whole[size - last.len()..].copy_from_slice(last);
}

impl Peer {
    pub fn new(
        domain: &Domain,
        queue: &CompletionQueue,
        heap: &Rc<Heap>,
        rank: usize,
        longest: usize,
    ) -> Result<Self> {
        let segments = domain.device().attributes().max_segments.min(2);
        let pair = domain.queue_pair(Reliable, queue).sends(SENDS as u32).receives(RECEIVES as u32);
        let stride = (size_of::<Envelope>() + longest).next_multiple_of(64);
        let pair = pair.segments(segments).ack_timeout(ACK_TIMEOUT).build()?;
        let peer = Self {
            inline_bytes: INLINE_BYTES.min(pair.capacity().inline_bytes as usize),
            pair,
            rank,
            is_open: false,
            has_spoken: false,
            gathers: segments == 2,
            backlog: VecDeque::new(),
            announced: 0,
            is_tardy: false,
            posted: VecDeque::with_capacity(SENDS),
            credits: CREDITS,
            owed_credits: 0,
            inbound: Inbound::default(),
            outbound: Outbound::default(),
            receives: domain.create_region(RECEIVES * stride, Access::LOCAL)?,
            heap: heap.clone(),
        };
        (0..RECEIVES).try_for_each(|index| peer.post_receive(index))?;
        Ok(peer)
    }

    pub fn pair(&self) -> &QueuePair<Reliable> {
        &self.pair
    }

    fn id(&self, low: usize) -> u64 {
        (self.rank as u64) << 8 | low as u64
    }

    fn stride(&self) -> usize {
        self.receives.len() / RECEIVES
    }

    pub fn post_receive(&self, index: usize) -> Result<()> {
        let start = index * self.stride();
        Ok(self.pair.post_receive(self.receives.slice(start..start + self.stride()), self.id(index))?)
    }

    pub fn read_received(&self, index: usize, offset: usize, into: &mut [u8]) {
        self.receives.read_at(index * self.stride() + offset, into);
    }

    #[inline]
    pub fn can_work(&self) -> bool {
        self.is_open && self.credits > 0 && self.posted.len() + REQUESTS_OF_WORK <= SENDS
    }

    /// Whether something would not reach it unless we poll again.
    pub fn holds_up_sends(&self) -> bool {
        !self.backlog.is_empty() || self.announced > 0
    }

    /// Returns credits and slots by a frame of their own, if too many have found nothing to ride on.
    pub fn settle_debts(&mut self) -> Result<()> {
        if self.inbound.owes_much() && self.can_work() {
            self.frame(Kind::SlotsFreed, Tag::PLAIN, Detail::default())
        } else if self.owed_credits >= CREDITS / 2 && self.is_open && self.posted.len() < SENDS {
            self.frame(Kind::Credit, Tag::PLAIN, Detail::default())
        } else {
            Ok(())
        }
    }

    pub fn frame(&mut self, kind: Kind, tag: Tag, detail: Detail) -> Result<()> {
        self.stream(kind, tag, Body::Copied(detail.as_bytes()))
    }

    pub fn stream(&mut self, kind: Kind, tag: Tag, body: Body<'_>) -> Result<()> {
        self.credits -= usize::from(kind != Kind::Credit);
        let credits = std::mem::take(&mut self.owed_credits) as u8;
        let envelope = Envelope { kind, credits, slots: self.inbound.take_owed(), tag };
        let (envelope, id) = (envelope.as_bytes(), self.id(RECEIVES));
        match body {
            Body::Copied(bytes) => {
                let staged = self.stage(bytes, envelope, envelope.len() + bytes.len())?;
                self.pair.send(staged.slice()).post(id)?;
                self.posted.push_back((Some(staged), Sequel::Nothing));
            }
            Body::Registered { span, handle } => {
                let staged = self.heap.copy_of(envelope)?;
                self.pair.send(&[span.slice(), staged.slice()]).post(id)?;
                self.posted.push_back((Some(staged), Sequel::Release { handle }));
            }
        }
        Ok(())
    }

    /// Fills `to` with `body` at its start and `footer` at its end.
    #[inline(always)]
    pub fn write_framed(&mut self, body: Body<'_>, footer: &[u8], to: RemoteBuffer) -> Result<()> {
        let id = self.id(RECEIVES);
        match body {
            Body::Copied(bytes) if to.len() <= self.inline_bytes => {
                let slot = &mut [0; INLINE_BYTES][..to.len()];
                join(slot, bytes, footer);
                self.pair.write(&*slot, to).post(id)?;
                self.posted.push_back((None, Sequel::Nothing));
            }
            Body::Copied(bytes) => {
                let staged = self.stage(bytes, footer, to.len())?;
                self.pair.write(staged.slice(), to).post(id)?;
                self.posted.push_back((Some(staged), Sequel::Nothing));
            }
            Body::Registered { span, handle } => {
                let staged = self.stage(&[], footer, to.len() - span.len())?;
                self.pair.write(&[span.slice(), staged.slice()], to).post(id)?;
                self.posted.push_back((Some(staged), Sequel::Release { handle }));
            }
        }
        Ok(())
    }

    #[inline]
    fn stage(&self, first: &[u8], last: &[u8], size: usize) -> Result<Message> {
        let mut staged = self.heap.allocate(size)?;
        join(staged.bytes_mut(), first, last);
        Ok(staged)
    }

    pub fn write(&mut self, from: Slice<'_>, handle: usize, to: RemoteBuffer) -> Result<()> {
        self.pair.write(from, to).post(self.id(RECEIVES))?;
        self.posted.push_back((None, Sequel::Release { handle }));
        Ok(())
    }

    pub fn get(&mut self, from: RemoteBuffer, theirs: usize, tag: Tag) -> Result<()> {
        let message = self.heap.allocate(from.len())?;
        self.pair.read(message.slice(), from).post(self.id(RECEIVES))?;
        self.posted.push_back((Some(message), Sequel::Deliver { theirs, tag }));
        Ok(())
    }
}
