//! A socket's queue pair, with the completion queue and channel that serve it alone.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use ghostnic_verbs::{
    AttributeMask, Attributes, Capacity, Completion, CompletionChannel, CompletionQueue, Path,
    ProtectionDomain, QueuePair, QueuePairSpec, SendFlags, SendRequest, Transport,
};
use rustix::io::ioctl_fionbio;

use crate::Result;

pub struct Queues {
    pub pair: QueuePair,
    completions: CompletionQueue,
    channel: CompletionChannel,
}

impl Queues {
    pub fn new(domain: &ProtectionDomain, transport: Transport, capacity: Capacity) -> Result<Self> {
        let context = domain.context();
        let channel = context.create_channel()?;
        ioctl_fionbio(&channel, true)?;
        let entries = capacity.send_requests + capacity.receive_requests;
        let completions = context.create_completion_queue(entries, Some(&channel), 0, 0)?;
        let pair = domain.create_queue_pair(&QueuePairSpec {
            transport,
            send_queue: &completions,
            receive_queue: &completions,
            capacity,
            signal_all: true,
            tag: 0,
        })?;
        Ok(Self { pair, completions, channel })
    }

    /// Posts `request`, inline if it fits. Its SGEs come from a live [`crate::memory::Buffer`].
    pub fn post(&self, mut request: SendRequest<'_>) -> Result<()> {
        let length: u32 = request.sges.iter().map(|sge| sge.length).sum();
        request.flags.set(SendFlags::INLINE, length <= self.pair.capacity().inline_bytes);
        // SAFETY: a buffer's memory is readable.
        Ok(unsafe { self.pair.post_send(&request) }?)
    }

    /// Replaces the contents of `batch` with the completions that wait.
    pub fn poll(&self, batch: &mut Vec<Completion>) {
        batch.clear();
        self.completions.poll(usize::MAX, |_, completion| batch.push(*completion));
    }

    /// Makes the descriptor readable at the next completion.
    pub fn arm(&self) {
        self.completions.arm(false);
    }

    /// Tells the device that nobody polls any longer.
    pub fn prepare_to_sleep(&self) {
        self.channel.prepare_to_wait();
    }

    pub fn clear_events(&self) {
        while self.channel.next_event().is_ok() {
            self.completions.acknowledge_events(1);
        }
    }
}

impl ghostnic_cm::QueuePair for Queues {
    fn number(&self) -> u32 {
        self.pair.number()
    }

    fn has_shared_receive_queue(&self) -> bool {
        false
    }

    fn modify(&self, attributes: &Attributes, mask: AttributeMask) -> io::Result<()> {
        self.pair.modify(attributes, mask).map_err(|error| io::Error::from_raw_os_error(error.errno()))
    }

    /// Sockets join no groups.
    fn set_attached(&self, _: &Path, _: bool) -> io::Result<()> {
        Err(rustix::io::Errno::OPNOTSUPP.into())
    }
}

impl AsFd for Queues {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
