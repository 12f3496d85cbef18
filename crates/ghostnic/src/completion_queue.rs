//! Completion queues, and the three ways to wait on them.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ghostnic_host::fork::Birth;
use ghostnic_verbs::{self as verbs, CompletionChannel};

use crate::wait::{self, Wait, Watch};
use crate::{Completion, Device, Error, ErrorKind, ObjectId, Result};

struct Queue {
    raw: verbs::CompletionQueue,
    channel: CompletionChannel,
    sleepers: AtomicUsize,
    watch: Watch,
    id: ObjectId,
    birth: Birth,
    device: Device,
}

/// Where finished requests are reported, in order for each work queue. Clones are the same queue.
///
/// Any number of queue pairs and threads can share one. It must have room for every completion that can wait at
/// once: as on a card, one more breaks it and the queue pair that made it.
#[derive(Clone)]
pub struct CompletionQueue(Arc<Queue>);

impl Device {
    /// Makes a queue that holds `capacity` completions.
    pub fn create_completion_queue(&self, capacity: u32) -> Result<CompletionQueue> {
        let (context, id) = (self.context()?, ObjectId::fresh());
        let channel = context.create_channel().map_err(Error::of_verbs)?;
        wait::never_block(&channel)?;
        let raw =
            context.create_completion_queue(capacity, Some(&channel), 0, id.0).map_err(Error::of_verbs)?;
        let (sleepers, watch) = Default::default();
        Ok(CompletionQueue(Arc::new(Queue {
            raw,
            channel,
            sleepers,
            watch,
            id,
            birth: Birth::now(),
            device: self.clone(),
        })))
    }
}

impl CompletionQueue {
    /// Takes the next completion, if there is one. Polling also does the device's work, with no system call on
    /// the local link.
    #[inline(always)]
    pub fn poll(&self) -> Option<Completion> {
        let mut found = None;
        self.take(1, |completion| found = Some(completion));
        found
    }

    /// Appends up to `most` completions to `batch`, and returns how many. It costs less than as many polls.
    #[inline(always)]
    pub fn poll_many(&self, batch: &mut Vec<Completion>, most: usize) -> usize {
        self.take(
            most,
            #[inline(always)]
            |completion| batch.push(completion),
        )
    }

    #[inline(always)]
    fn take(&self, most: usize, mut each: impl FnMut(Completion)) -> usize {
        let Queue { raw, birth, device, .. } = &*self.0;
        if birth.is_inherited() {
            return 0;
        }
        let mut shelves = device.0.shelves.visit();
        raw.poll(
            most,
            #[inline(always)]
            |_, completion| each(Completion::redeem(completion, &mut shelves)),
        )
    }

    /// Waits for the next completion: it polls for 50 µs, and then sleeps.
    ///
    /// A request that failed is still a completion, so [check](Completion::check) it.
    pub fn wait(&self) -> Result<Completion> {
        wait::block(self.next(Wait::FOR_EVER))
    }

    /// Like [`wait`](Self::wait), or fails with [`TimedOut`](ErrorKind::TimedOut).
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Completion> {
        wait::block(self.next(Wait::at_most(Some(timeout))))
    }

    /// For an event loop: clears the queue's descriptor, and makes it readable at the next completion.
    ///
    /// Poll after arming and before sleeping, since earlier completions do not count.
    pub fn arm(&self) {
        self.arm_for(false);
    }

    /// Like [`arm`](Self::arm), but only for a [solicited](crate::Request::solicited) message or a failure.
    pub fn arm_solicited(&self) {
        self.arm_for(true);
    }

    fn arm_for(&self, solicited_only: bool) {
        let Queue { raw, channel, device, .. } = &*self.0;
        if !device.is_inherited() {
            while wait::clear(channel) {
                channel.event_after_read();
            }
            raw.arm(solicited_only);
        }
    }

    /// How many completions it holds.
    pub fn capacity(&self) -> u32 {
        self.0.raw.capacity()
    }

    /// Changes its capacity, unless more completions wait than it would then hold.
    pub fn resize(&self, capacity: u32) -> Result<()> {
        self.0.device.check_own()?;
        self.0.raw.resize(capacity).map_err(Error::of_verbs)
    }

    /// Its name in events.
    pub fn id(&self) -> ObjectId {
        self.0.id
    }

    pub(crate) fn raw(&self) -> &verbs::CompletionQueue {
        &self.0.raw
    }

    pub(crate) async fn next(&self, wait: Wait) -> Result<Completion> {
        self.next_while(wait, self.as_fd(), &self.0.watch, || Ok(())).await
    }

    /// Gives up if the queue is empty and `is_worthwhile` fails, which it can start to do when `news` is readable.
    pub(crate) async fn next_while(
        &self,
        wait: Wait,
        news: BorrowedFd<'_>,
        watch: &Watch,
        is_worthwhile: impl Fn() -> Result<()>,
    ) -> Result<Completion> {
        if let Some(completion) = wait.spin(|| self.poll()).await {
            return Ok(completion);
        }
        self.0.device.check_own()?;
        let _sleeper = Sleeper::join(&self.0);
        loop {
            self.arm();
            let (verdict, has_overrun) = (is_worthwhile(), self.0.raw.has_overrun());
            if let Some(completion) = self.poll() {
                return Ok(completion);
            }
            verdict?;
            if has_overrun {
                let text = "the completion queue has overrun; give it room for every request that can wait";
                return Err(Error::plain(ErrorKind::Overrun, text));
            }
            wait.sleep([self.as_fd(), news], watch).await?;
            if let Some(completion) = self.poll() {
                return Ok(completion);
            }
        }
    }
}

/// One that leaves may have used up the arming that the others rely on, so it wakes them to arm again.
struct Sleeper<'a>(&'a Queue);

impl<'a> Sleeper<'a> {
    fn join(queue: &'a Queue) -> Self {
        queue.sleepers.fetch_add(1, SeqCst);
        Self(queue)
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        if self.0.sleepers.fetch_sub(1, SeqCst) > 1 {
            // Only a count near 2^64 could fail it, and then the descriptor is readable.
            let _ = rustix::io::write(&self.0.channel, &1u64.to_ne_bytes());
        }
    }
}

/// The descriptor turns readable as [`CompletionQueue::arm`] says, and sometimes with nothing to poll.
impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.channel.as_fd()
    }
}

impl fmt::Debug for CompletionQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CompletionQueue").field(&self.id()).finish()
    }
}
