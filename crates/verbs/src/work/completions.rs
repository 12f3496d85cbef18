//! The completions that wait to be polled, and the slots that they hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use ghostnic_host::lock::{Guard, Lock};

use super::fifo::Fifo;
use crate::adapter::Adapter;
use crate::event::EventSource;
use crate::lane::HomeLane;
use crate::{Completion, CompletionOptions, Error, EventKind, Result};

#[derive(Clone, Copy)]
struct Entry {
    completion: Completion,
    /// Its work queue's place in [`Contents::queues`].
    queue: u32,
    /// How many of that queue's requests are retired once this is polled.
    retires: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Arming {
    Off,
    Solicited,
    Any,
    /// More than a program can ask for.
    Unreachable,
}

/// A cache line of its own, since pollers write it while other queues' posters read theirs.
#[derive(Default)]
#[repr(align(64))]
struct Retired {
    count: AtomicU32,
    /// The slots in use of the shared receive queue that the requests came from.
    shared: Option<Arc<AtomicU32>>,
}

impl Retired {
    /// Called with the completion queue locked.
    #[inline(always)]
    fn advance_to(&self, count: u32) {
        if let Some(shared) = &self.shared {
            shared.fetch_sub(count.wrapping_sub(self.count.load(Ordering::Relaxed)), Ordering::Relaxed);
        }
        self.count.store(count, Ordering::Release);
    }
}

struct Contents {
    entries: Fifo<Entry>,
    arming: Arming,
    /// The least arming that would have announced one of the completions added since some were last taken.
    missed: Arming,
    overrun: bool,
    options: CompletionOptions,
    queues: Vec<Arc<Retired>>,
    vacant_queues: Vec<u32>,
    /// Places in `queues` whose entries are void. They are removed together, since that visits every entry.
    forgotten: Vec<u32>,
}

impl Contents {
    fn add_queue(&mut self, retired: Arc<Retired>) -> u32 {
        if let Some(place) = self.vacant_queues.pop() {
            self.queues[place as usize] = retired;
            return place;
        }
        self.queues.push(retired);
        self.queues.len() as u32 - 1
    }
}

/// A reset removes its completions at once if that visits no more than this many for each reset that waits.
const ENTRIES_PER_RESET: usize = 256;

/// Cache lines of its own, since other threads poll other queues.
#[repr(align(128))]
pub(crate) struct CompletionStore {
    contents: Lock<Contents>,
    /// The number of entries, so that an empty poll takes no lock.
    length: AtomicUsize,
    /// Whether the last thing that the program learnt of the queue is that it was empty.
    found_empty: AtomicBool,
    pub lane: HomeLane,
    pub adapter: Arc<Adapter>,
    pub notifications: Option<EventSource<()>>,
    pub errors: EventSource<EventKind>,
}

impl CompletionStore {
    pub fn new(
        capacity: u32,
        adapter: Arc<Adapter>,
        notifications: Option<EventSource<()>>,
        errors: EventSource<EventKind>,
    ) -> Result<Self> {
        let entries = Fifo::new(capacity, "a completion queue")?;
        let contents = Contents {
            entries,
            arming: Arming::Off,
            missed: Arming::Unreachable,
            overrun: false,
            options: CompletionOptions::default(),
            queues: Vec::new(),
            vacant_queues: Vec::new(),
            forgotten: Vec::new(),
        };
        Ok(Self {
            contents: Lock::new(contents),
            length: AtomicUsize::new(0),
            found_empty: AtomicBool::new(false),
            lane: HomeLane::default(),
            adapter,
            notifications,
            errors,
        })
    }

    pub fn capacity(&self) -> u32 {
        self.contents.lock().entries.capacity() as u32
    }

    pub fn resize(&self, capacity: u32) -> Result<()> {
        let contents = &mut *self.contents.lock();
        self.purge(contents);
        let entries = &mut contents.entries;
        let most = self.adapter.description.limits.completions_per_queue;
        Error::check_range("cqe", capacity, entries.len().max(1) as u32, most)?;
        let mut resized = Fifo::new(capacity, "a completion queue")?;
        (0..).map_while(|ahead| entries.get(ahead)).for_each(|&entry| _ = resized.push(entry));
        *entries = resized;
        Ok(())
    }

    pub fn has_overrun(&self) -> bool {
        self.contents.lock().overrun
    }

    pub fn set_options(&self, options: CompletionOptions) {
        self.contents.lock().options = options;
    }

    /// Removes the entries of queues that were reset.
    #[cold]
    #[inline(never)]
    fn purge(&self, contents: &mut Contents) {
        let Contents { entries, forgotten, vacant_queues, .. } = contents;
        if !forgotten.is_empty() {
            forgotten.sort_unstable();
            entries.retain(|entry| forgotten.binary_search(&entry.queue).is_err());
            vacant_queues.append(forgotten);
            self.length.store(entries.len(), Ordering::Relaxed);
        }
    }

    /// Deals with a queue that is full or broken. Returns whether there is room now.
    #[cold]
    fn make_room(&self, contents: &mut Contents) -> bool {
        self.purge(contents);
        if !contents.entries.is_full() {
            return !contents.overrun;
        }
        if contents.options.ignore_overrun {
            contents.entries.drop_front();
        } else if !std::mem::replace(&mut contents.overrun, true) {
            self.errors.raise(EventKind::CompletionQueueError);
        }
        !contents.overrun
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length.load(Ordering::Relaxed)
    }

    /// Hands out completions, each with its position and with how many of its queue's requests it retires.
    #[inline(always)]
    pub fn take(&self, most: usize, mut each: impl FnMut(usize, &Completion, u32)) -> usize {
        if self.len() == 0 {
            if !self.found_empty.load(Ordering::Relaxed) {
                self.found_empty.store(true, Ordering::Relaxed);
            }
            return 0;
        }
        let contents = &mut *self.contents.lock();
        contents.missed = Arming::Unreachable;
        self.found_empty.store(false, Ordering::Relaxed);
        if !contents.forgotten.is_empty() {
            self.purge(contents);
            self.found_empty.store(self.len() == 0, Ordering::Relaxed);
        }
        let mut taken = 0;
        while taken < most
            && let Some(entry) = contents.entries.front()
        {
            contents.queues[entry.queue as usize].advance_to(entry.retires);
            each(taken, &entry.completion, entry.retires);
            contents.entries.drop_front();
            taken += 1;
        }
        self.length.store(contents.entries.len(), Ordering::Relaxed);
        taken
    }

    /// Returns whether there is a channel to notify.
    ///
    /// A completion that came between an empty poll and the arming counts as having come just after it. UCX
    /// depends on that: it sleeps without polling again.
    pub fn arm(&self, solicited_only: bool) -> bool {
        if self.notifications.is_none() {
            return false;
        }
        let mut contents = self.contents.lock();
        if contents.arming == Arming::Off {
            self.adapter.armed_queues.fetch_add(1, Ordering::SeqCst);
        }
        contents.arming = contents.arming.max(if solicited_only { Arming::Solicited } else { Arming::Any });
        self.purge(&mut contents);
        if self.found_empty.load(Ordering::Relaxed) && self.len() != 0 && contents.arming >= contents.missed {
            self.announce(contents);
        }
        true
    }

    #[inline(never)]
    fn announce(&self, mut contents: Guard<'_, Contents>) {
        self.disarm(&mut contents);
        contents.missed = Arming::Unreachable;
        self.found_empty.store(false, Ordering::Relaxed);
        drop(contents);
        self.notifications.iter().for_each(|channel| channel.raise(()));
    }

    fn disarm(&self, contents: &mut Contents) {
        if std::mem::replace(&mut contents.arming, Arming::Off) != Arming::Off {
            self.adapter.armed_queues.fetch_sub(1, Ordering::SeqCst);
        }
    }

    pub fn close(&self) {
        self.disarm(&mut self.contents.lock());
        self.notifications.iter().for_each(EventSource::withdraw);
        self.errors.withdraw();
    }
}

/// The completion queue was full, and is broken from now on.
pub(super) struct Overrun {
    pub capacity: u32,
}

/// One work queue's connection to its completion queue.
pub(super) struct Reporter {
    store: Arc<CompletionStore>,
    queue: u32,
    retired: Arc<Retired>,
}

impl Reporter {
    pub fn new(store: &Arc<CompletionStore>, shared: Option<Arc<AtomicU32>>) -> Self {
        let retired = Arc::new(Retired { count: AtomicU32::new(0), shared });
        let queue = store.contents.lock().add_queue(retired.clone());
        Self { store: store.clone(), queue, retired }
    }

    /// How many of the first `posted` requests still hold their slot. Only a polled completion frees one.
    #[inline]
    pub fn slots_in_use(&self, posted: u64) -> u32 {
        (posted as u32).wrapping_sub(self.retired.count.load(Ordering::Acquire))
    }

    /// How many completions wait to be polled.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.store.len()
    }

    /// Adds a completion whose polling retires the first `retires` requests.
    #[inline(always)]
    pub fn report(&self, completion: Completion, retires: u64, solicited: bool) -> Result<(), Overrun> {
        let store = &*self.store;
        let mut contents = store.contents.lock();
        if (contents.overrun || contents.entries.is_full()) && !store.make_room(&mut contents) {
            return Err(Overrun { capacity: contents.entries.capacity() as u32 });
        }
        let needed = if solicited || completion.cause.is_some() { Arming::Solicited } else { Arming::Any };
        let Contents { entries, options, .. } = &mut *contents;
        let entry = entries.push(Entry { completion, queue: self.queue, retires: retires as u32 });
        if options.timestamps {
            entry.completion.timestamp = ghostnic_host::monotonic_nanoseconds();
        }
        store.length.store(contents.entries.len(), Ordering::Relaxed);
        if contents.arming >= needed {
            store.announce(contents);
        } else {
            contents.missed = contents.missed.min(needed);
        }
        Ok(())
    }

    /// Removes this queue's completions, as a card does on reset, and frees the first `posted` slots.
    pub fn forget(&mut self, posted: u64) {
        let contents = &mut *self.store.contents.lock();
        if self.slots_in_use(posted) != 0 {
            self.retired.advance_to(posted as u32);
            contents.forgotten.push(self.queue);
            if contents.entries.len() <= contents.forgotten.len() * ENTRIES_PER_RESET {
                self.store.purge(contents);
            }
            self.queue = contents.add_queue(self.retired.clone());
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.store.contents.lock().vacant_queues.push(self.queue);
    }
}
