//! Completion channels.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use crate::device::check_unused;
use crate::event::Events;
use crate::observer::Life;
use crate::{Context, Error, Result};

pub(crate) struct Channel {
    pub events: Arc<Events<()>>,
    _life: Life,
    pub context: Context,
}

/// Delivers the events of armed completion queues. Its descriptor is readable while any wait.
#[derive(Clone)]
pub struct CompletionChannel(pub(crate) Arc<Channel>);

impl Context {
    pub fn create_channel(&self) -> Result<CompletionChannel> {
        self.device().permit("ibv_create_comp_channel")?;
        let events = Events::new().map_err(Error::system("make the descriptor of a completion channel"))?;
        Ok(CompletionChannel(Arc::new(Channel {
            events: Arc::new(events),
            _life: self.begin_life("a completion channel"),
            context: self.clone(),
        })))
    }
}

impl CompletionChannel {
    /// Waits for an event, unless the descriptor was made non-blocking, and returns the tag of its queue.
    pub fn next_event(&self) -> Result<u64> {
        self.prepare_to_wait();
        self.0.events.next().map(|((), tag)| tag).map_err(Error::system("get a completion event"))
    }

    /// For a caller that does its own waiting: the descriptor from which to read 8 bytes.
    pub fn prepare_to_wait(&self) -> BorrowedFd<'_> {
        let device = self.0.context.device();
        if device.adapter().has_armed_queues() {
            device.link().arm();
        }
        self.as_fd()
    }

    /// The tag of the next event's queue, after such a read. `None` means wait again.
    pub fn event_after_read(&self) -> Option<u64> {
        self.0.events.after_read().map(|((), tag)| tag)
    }

    /// Fails while a completion queue uses the channel. Otherwise a drop frees it.
    pub fn retire(&self) -> Result<()> {
        check_unused("completion channel", &self.0)
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.events.as_fd()
    }
}
