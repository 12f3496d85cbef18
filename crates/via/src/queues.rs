//! Work queues and completion queues.

use std::collections::VecDeque;

use crate::attributes::Limits;
use crate::codes::{ErrorCode, Failure, Result};
use crate::descriptor::Descriptor;
use crate::handles::Key;
use crate::notices::{Handler, Notices, Subject};

/// So many entries cost no allocation.
const USUAL_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Send,
    Receive,
}

/// A descriptor that is done.
#[derive(Clone, Copy, Debug)]
pub struct Finished {
    pub address: u64,
    pub has_failed: bool,
}

/// What is done and not yet taken, and the handlers that wait to take it.
pub struct Results<T> {
    items: VecDeque<T>,
    handlers: VecDeque<Handler<T>>,
}

impl<T: Copy + Send + 'static> Results<T> {
    fn new() -> Self {
        Self { items: VecDeque::with_capacity(USUAL_DEPTH), handlers: VecDeque::new() }
    }

    #[inline(always)]
    pub fn push(&mut self, item: T, notices: &mut Notices) {
        notices.has_news = true;
        if self.handlers.is_empty() { self.items.push_back(item) } else { self.hand_over(item, notices) }
    }

    #[inline(never)]
    fn hand_over(&mut self, item: T, notices: &mut Notices) {
        self.handlers.pop_front().into_iter().for_each(|handler| notices.call(handler, item));
    }

    #[inline(always)]
    pub fn take(&mut self) -> Result<T> {
        self.items.pop_front().ok_or(Failure::NotDone)
    }

    pub fn notify(&mut self, handler: Handler<T>, notices: &mut Notices) {
        match self.items.pop_front() {
            Some(item) => notices.call(handler, item),
            None => self.handlers.push_back(handler),
        }
    }
}

pub struct WorkQueue {
    pub unfinished: VecDeque<Descriptor>,
    pub finished: Results<Finished>,
    pub completion_queue: Option<Key>,
}

impl WorkQueue {
    pub fn new(completion_queue: Option<Key>) -> Self {
        Self { unfinished: VecDeque::with_capacity(USUAL_DEPTH), finished: Results::new(), completion_queue }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.unfinished.len() + self.finished.items.len()
    }

    /// An empty queue is an error with no descriptor.
    #[inline(always)]
    pub fn take(&mut self) -> Result<Finished> {
        if self.len() == 0 { Err(Failure::Descriptor) } else { self.finished.take() }
    }

    /// Its completions are announced by its completion queue, if it has one.
    pub fn check_may_wait(&self) -> Result<()> {
        if self.completion_queue.is_some() { Err(Failure::Resource) } else { Ok(()) }
    }
}

pub struct CompletionQueue {
    /// Each names a work queue.
    pub entries: Results<(Key, Side)>,
    capacity: usize,
}

impl CompletionQueue {
    pub fn new(capacity: usize) -> Result<Self> {
        let mut queue = Self { entries: Results::new(), capacity: 0 };
        queue.resize(capacity).map(|()| queue)
    }

    pub fn resize(&mut self, capacity: usize) -> Result<()> {
        let items = &mut self.entries.items;
        if capacity == 0 {
            return Err(Failure::InvalidParameter);
        } else if !(items.len()..=Limits::COMPLETIONS).contains(&capacity) {
            return Err(Failure::Resource);
        }
        items.try_reserve(capacity - items.len()).or(Err(Failure::Resource))?;
        self.capacity = capacity;
        Ok(())
    }

    /// As on a card, an entry that finds no room is lost. Its descriptor is still done.
    #[inline(always)]
    pub fn announce(&mut self, own: Key, entry: (Key, Side), notices: &mut Notices) {
        if self.entries.items.len() < self.capacity {
            self.entries.push(entry, notices);
        } else {
            notices.report(ErrorCode::Overrun, Subject::CompletionQueue(own));
        }
    }

    pub fn forget(&mut self, vi: Key) {
        self.entries.items.retain(|&(owner, _)| owner != vi);
    }
}
