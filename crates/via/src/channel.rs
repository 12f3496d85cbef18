//! The queue pair under a connected VI.

use ghostnic::{Buffer, CompletionQueue, Domain, QueuePair, Region, Reliable, RemoteBuffer, Slice};

use crate::attributes::Rights;
use crate::codes::{Flaw, Operation, Result};
use crate::handles::Key;
use crate::packet::{End, LONGEST};

const REQUESTS: u32 = 128;
const RECEIVES: u32 = 32;
/// The most bytes in one message.
pub const FRAGMENT: usize = 16 << 10;
const CACHE_LINE: usize = 64;
/// What a channel needs of the NIC's completion queue.
pub const COMPLETIONS: u32 = REQUESTS + RECEIVES;

pub struct Channel {
    pub pair: QueuePair<Reliable>,
    /// Holds the messages that a device with little inline room cannot take at once.
    staging: Option<Region>,
    /// Every completion names the VI.
    id: u64,
    room: u64,
    pub peer: End,
    /// How many requests have been posted, and how many of them have succeeded.
    pub posted: u64,
    pub finished: u64,
    /// What the first unfinished transfer fails with, once the queue pair has.
    pub failure: Option<Flaw>,
}

impl Channel {
    pub fn new(vi: Key, domain: &Domain, queue: &CompletionQueue, rights: Rights) -> Result<Self> {
        let limits = domain.device().attributes();
        let (sends, receives) = (REQUESTS.min(limits.max_requests), RECEIVES.min(limits.max_requests));
        let inline_bytes = limits.max_inline_bytes.min(LONGEST as u32);
        let builder = domain.queue_pair(Reliable, queue).sends(sends).receives(receives).hold_back_sender();
        let pair = builder.inline_bytes(inline_bytes).access(rights.access()).build()?;
        let stage = || domain.create_region(sends as usize * LONGEST, ghostnic::Access::LOCAL);
        let staging = ((inline_bytes as usize) < LONGEST).then(stage).transpose()?;
        let id = vi.0.into();
        // A power of two apart, their first lines would all compete for one set of the cache.
        for buffer in domain.create_buffers(receives as usize, FRAGMENT + CACHE_LINE)? {
            pair.post_receive(buffer, id)?;
        }
        let (room, peer) = (sends.into(), End::default());
        Ok(Self { pair, staging, id, room, peer, posted: 0, finished: 0, failure: None })
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.posted - self.finished < self.room && self.failure.is_none()
    }

    pub fn fail(&mut self, flaw: Flaw) {
        self.failure.get_or_insert(flaw);
    }

    #[inline(always)]
    fn count(&mut self, posted: ghostnic::Result<()>) {
        self.posted += 1;
        if posted.is_err() {
            self.fail(Flaw::Transport);
        }
    }

    /// Sends a copy of a header and what follows it.
    #[inline(always)]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let posted = match &self.staging {
            None => self.pair.send(bytes).post(self.id),
            Some(staging) => {
                let offset = (self.posted % self.room) as usize * LONGEST;
                staging.write_at(offset, bytes);
                self.pair.send(staging.slice(offset..offset + bytes.len())).post(self.id)
            }
        };
        self.count(posted);
    }

    pub fn send(&mut self, data: Slice<'_>) {
        self.count(self.pair.send(data).post(self.id));
    }

    #[inline(always)]
    pub fn access(&mut self, operation: Operation, local: Slice<'_>, remote: RemoteBuffer) {
        self.count(match operation {
            Operation::Read => self.pair.read(local, remote).post(self.id),
            _ => self.pair.write(local, remote).post(self.id),
        });
    }

    #[inline]
    pub fn receive_into(&self, buffer: Buffer) {
        // It fails only with the device, and an event tells of that.
        let _ = self.pair.post_receive(buffer, self.id);
    }
}
