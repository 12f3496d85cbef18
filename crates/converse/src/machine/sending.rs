//! Sends and broadcasts, and the choice of their protocol.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::peer::{Body, Work};
use super::{Counter, Idleness, Machine};
use crate::frame::{Detail, Kind, Purpose, Tag};
use crate::handles::{Disposition, Handle};
use crate::heap::Span;
use crate::{Message, Result};

/// A sender waits while the layer holds more than this for it, unless it is all one message.
pub(super) const MOST_HELD_BYTES: usize = 64 << 20;
/// How long a send that cannot leave waits for its receiver.
const PATIENCE: Duration = Duration::from_millis(100);
/// With this many messages waiting for handlers, a send polls only if it must.
const FULL_INBOX: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum To {
    One(usize),
    Others,
    All,
}

impl Machine {
    /// Sends a message and frees it.
    #[inline(always)]
    pub fn send(&mut self, to: To, message: Message) -> Result<()> {
        if self.try_copying(to, message.bytes(), self.settings.small_boundary)? {
            return self.keep_moving();
        }
        self.send_by_handle(to, message)
    }

    #[inline(never)]
    fn send_by_handle(&mut self, to: To, message: Message) -> Result<()> {
        match to {
            To::One(rank) if rank == self.rank => {
                self.sent_to_self.push_back(message);
                return Ok(());
            }
            To::One(rank) => {
                self.send_tagged(rank, message, Tag::PLAIN)?;
                self.see_off([rank])?;
            }
            To::Others | To::All => {
                let keep = if to == To::All { Disposition::Enqueue } else { Disposition::Free };
                self.pass_on(self.rank, message.span(), keep(message))?;
                self.see_off(self.clusters.clone().children(self.rank, self.rank))?;
            }
        }
        self.wait_until(|Self { handles, settings, .. }| {
            handles.owned <= settings.most_handles
                && (handles.owned_bytes <= MOST_HELD_BYTES || handles.owned == 1)
        })
    }

    /// Waits a while for what we have sent to leave, since the program may not poll again for long.
    /// A receiver that is busy for longer is not waited for again until it has caught up.
    pub fn see_off(&mut self, ranks: impl IntoIterator<Item = usize>) -> Result<()> {
        let (mut since, mut idleness) = (None, Idleness::default());
        for rank in ranks {
            while self.peer(rank).holds_up_sends() && !self.peer(rank).is_tardy && self.has_room() {
                if since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                    self.idle(&mut idleness, true)?;
                } else {
                    self.peer(rank).is_tardy = true;
                }
            }
        }
        self.keep_moving()
    }

    /// Each send advances the earlier ones.
    #[inline]
    fn keep_moving(&mut self) -> Result<()> {
        if self.handles.live() > 0 && self.has_room() {
            self.progress()?;
        }
        Ok(())
    }

    /// A poll takes in messages, so a handler that sends would otherwise let its own senders run ahead.
    fn has_room(&self) -> bool {
        self.inbox.len() < FULL_INBOX && self.inbox.iter().map(Message::size).sum::<usize>() < MOST_HELD_BYTES
    }

    /// Returns once `bytes` are no longer needed.
    pub fn send_borrowed(&mut self, to: To, bytes: &[u8]) -> Result<()> {
        self.begin(to, bytes, self.settings.medium_boundary)?.map_or(Ok(()), |handle| self.finish(handle))
    }

    /// Waits for the transfers of a handle that we have opened, and releases it.
    pub(super) fn finish(&mut self, handle: usize) -> Result<()> {
        self.handles.get(handle)?.is_held = true;
        self.wait_until(|machine| !machine.handles.is_busy(handle))?;
        self.let_go(handle)
    }

    /// If it gives a handle, `bytes` must stay as they are until that [is sent](Self::is_sent).
    pub fn begin_sending(&mut self, to: To, bytes: &[u8]) -> Result<Option<usize>> {
        let Some(handle) = self.begin(to, bytes, self.settings.small_boundary)? else { return Ok(None) };
        self.handles.get(handle)?.is_held = true;
        self.keep_moving().map(|()| Some(handle))
    }

    /// Memory from elsewhere is always copied: a registration that outlived it would name the wrong pages.
    fn begin(&mut self, to: To, bytes: &[u8], copied_below: usize) -> Result<Option<usize>> {
        if self.try_copying(to, bytes, copied_below)? {
            return self.keep_moving().map(|()| None);
        }
        let is_to_self = to == To::One(self.rank);
        let Some(span) = self.heap.locate(bytes).filter(|_| bytes.len() >= copied_below && !is_to_self)
        else {
            return self.send_by_handle(to, self.heap.copy_of(bytes)?).map(|()| None);
        };
        let handle = match to {
            To::One(rank) => self.start([rank], span, Tag::PLAIN, Disposition::Leave)?,
            To::Others | To::All => self.start_broadcast(self.rank, span, Disposition::Leave)?,
        };
        if to == To::All {
            self.sent_to_self.push_back(self.heap.copy_of(bytes)?);
        }
        Ok(Some(handle))
    }

    fn held(&mut self, handle: usize) -> Result<&mut Handle> {
        let held = self.handles.get(handle).ok().filter(|handle| handle.is_held);
        Ok(held.ok_or("the communication handle is not from a send, or has been released")?)
    }

    pub fn is_sent(&mut self, handle: usize) -> Result<bool> {
        self.progress()?;
        Ok(!self.held(handle)?.is_busy())
    }

    pub fn is_all_sent(&self) -> bool {
        !self.handles.any_busy()
    }

    pub fn let_go(&mut self, handle: usize) -> Result<()> {
        self.held(handle)?.is_held = false;
        self.release(handle)
    }

    /// Never waits.
    pub fn send_tagged(&mut self, rank: usize, message: Message, tag: Tag) -> Result<()> {
        let handle = self.start([rank], message.span(), tag, Disposition::Free(message))?;
        self.release(handle)
    }

    /// Sends a broadcast down its tree. One that is enqueued here is so only afterwards, since a handler may change it.
    pub(super) fn pass_on(&mut self, root: usize, span: Span, disposition: Disposition) -> Result<()> {
        let handle = self.start_broadcast(root, span, disposition)?;
        self.release(handle)
    }

    fn start_broadcast(&mut self, root: usize, span: Span, disposition: Disposition) -> Result<usize> {
        if root == self.rank {
            self.admit_broadcast(span.len())?;
        }
        let (clusters, tag) = (self.clusters.clone(), Tag::new(Purpose::Broadcast, root as u32));
        self.start(clusters.children(root, self.rank), span, tag, disposition)
    }

    pub(super) fn start(
        &mut self,
        ranks: impl IntoIterator<Item = usize>,
        span: Span,
        tag: Tag,
        disposition: Disposition,
    ) -> Result<usize> {
        let handle = self.handles.open(span, tag, disposition);
        for rank in ranks {
            self.handles.retain(handle)?;
            let backlog = self.backlog(rank)?;
            // Neither a barrier nor a measurement waits for the program's messages.
            let place = if tag.is_of_program() { backlog.len() } else { 0 };
            backlog.insert(place, Work::Transfer { handle });
            self.flush(rank)?;
        }
        Ok(handle)
    }

    pub(super) fn release(&mut self, handle: usize) -> Result<()> {
        if let Some(Handle { disposition: Disposition::Enqueue(message), tag, .. }) =
            self.handles.release(handle)?
        {
            self.note_passed_on(tag.argument() as usize, message.size())?;
            self.inbox.push_back(message);
        }
        Ok(())
    }

    /// The way without a handle, for a message that is short enough and can leave at once.
    #[inline(always)]
    fn try_copying(&mut self, to: To, bytes: &[u8], below: usize) -> Result<bool> {
        let To::One(rank) = to else { return Ok(false) };
        self.check_rank(rank)?;
        let is_free =
            self.peers[rank].as_ref().is_some_and(|peer| peer.backlog.is_empty() && peer.can_work());
        if is_free && bytes.len() < below {
            self.send_short(rank, Tag::PLAIN, Body::Copied(bytes))?;
            return Ok(true);
        }
        Ok(false)
    }

    #[inline(always)]
    fn send_short(&mut self, rank: usize, tag: Tag, body: Body<'_>) -> Result<()> {
        let peer = self.peer(rank);
        let protocol = if tag.purpose == Purpose::Plain && peer.outbound.has_slot_for(body.len()) {
            peer.fill_slot(body)?;
            Counter::EagerShort
        } else {
            peer.stream(Kind::Message, tag, body)?;
            if matches!(body, Body::Copied(_)) { Counter::InlineStream } else { Counter::RegisteredStream }
        };
        self.count(rank, tag, protocol);
        Ok(())
    }

    fn backlog(&mut self, rank: usize) -> Result<&mut VecDeque<Work>> {
        if self.peers[rank].is_none() {
            self.call(rank, Instant::now())?;
        }
        Ok(&mut self.peer(rank).backlog)
    }

    pub(super) fn enqueue(&mut self, rank: usize, work: Work) -> Result<()> {
        self.backlog(rank)?.push_back(work);
        self.flush(rank)
    }

    /// Posts as much of a peer's backlog as may go.
    pub(super) fn flush(&mut self, rank: usize) -> Result<()> {
        while self.peer(rank).can_work()
            && let Some(work) = self.peer(rank).backlog.pop_front()
        {
            match work {
                Work::Transfer { handle } => self.transfer(rank, handle)?,
                Work::Frame(kind, detail) => self.peer(rank).frame(kind, Tag::PLAIN, detail)?,
                Work::Get { theirs, from, tag } => self.peer(rank).get(from, theirs, tag)?,
                Work::Put { handle, theirs, to } => {
                    let span = self.handles.get(handle)?.span.clone();
                    self.peer(rank).write(span.slice(), handle, to)?;
                    self.peer(rank).frame(Kind::Written, Tag::PLAIN, Detail::new(theirs, 0))?;
                }
            }
        }
        let peer = self.peer(rank);
        peer.is_tardy &= peer.holds_up_sends();
        peer.settle_debts()
    }

    fn transfer(&mut self, rank: usize, handle: usize) -> Result<()> {
        let (span, tag) = self.handles.get(handle).map(|handle| (handle.span.clone(), handle.tag))?;
        let (size, is_plain) = (span.len(), tag.purpose == Purpose::Plain);
        if size < self.settings.medium_boundary || is_plain && self.peer(rank).outbound.has_slot_for(size) {
            if size >= self.settings.small_boundary && self.peer(rank).gathers {
                return self.send_short(rank, tag, Body::Registered { span: &span, handle });
            }
            self.send_short(rank, tag, Body::Copied(span.bytes()))?;
            return self.release(handle);
        }
        let (is_put, peer) = (size >= self.settings.put_boundary, self.peer(rank));
        let protocol = if is_plain && let Some((index, buffer)) = peer.outbound.take_buffer(size) {
            peer.write(span.slice(), handle, buffer)?;
            peer.frame(Kind::Filled, tag, Detail::new(index, size))?;
            Counter::EagerLong
        } else if is_put {
            peer.frame(Kind::Announce, tag, Detail::new(handle, size))?;
            peer.announced += 1;
            Counter::Put
        } else {
            peer.frame(Kind::Offer, tag, Detail::new(handle, 0).at(span.slice().remote()))?;
            Counter::Get
        };
        self.count(rank, tag, protocol);
        Ok(())
    }
}
