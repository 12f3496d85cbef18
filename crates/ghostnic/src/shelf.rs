//! Where posted buffers wait for their completions, out of the program's reach.
//!
//! A request with a buffer goes to the engine under a token, which names a shelf and a place on it. Each queue pair
//! and shared receive queue rents a shelf, and gives it up only after the engine has forgotten its requests.

use std::sync::OnceLock;

use ghostnic_host::fork::Birth;
use ghostnic_host::lock::{Guard, Lock};
use ghostnic_verbs as verbs;

use crate::{Buffer, Device, Error, ErrorKind, Result};

const PER_CHUNK: usize = 256;
const CHUNKS: usize = 1024;
/// The top bits of a token. Counters, pointers and small negative numbers do not have them.
const MARK: u64 = 0b10;
const MARK_SHIFT: u32 = 62;

#[inline]
fn is_token(id: u64) -> bool {
    id >> MARK_SHIFT == MARK
}

struct Place {
    /// The program's id for the request. In a vacant place, the next vacant one.
    id: u64,
    buffer: Option<Buffer>,
}

#[derive(Default)]
struct Places {
    all: Vec<Place>,
    /// At the end of `all` if there is none.
    vacant: usize,
}

/// A cache line each, since threads that share nothing else may have neighbouring ones.
#[derive(Default)]
#[repr(align(64))]
struct Shelf(Lock<Places>);

#[derive(Default)]
struct Vacancies {
    never_used: usize,
    freed: Vec<usize>,
}

/// A device's shelves.
pub(crate) struct Shelves {
    chunks: Box<[OnceLock<Box<[Shelf; PER_CHUNK]>>; CHUNKS]>,
    vacancies: Lock<Vacancies>,
}

impl Shelves {
    pub fn new() -> Self {
        Self { chunks: Box::new([const { OnceLock::new() }; _]), vacancies: Lock::default() }
    }

    #[inline]
    fn shelf(&self, index: usize) -> &Lock<Places> {
        let chunk = &self.chunks[index / PER_CHUNK % CHUNKS];
        &chunk.get_or_init(|| Box::new(std::array::from_fn(|_| Shelf::default())))[index % PER_CHUNK].0
    }

    #[inline(always)]
    pub fn visit(&self) -> Visit<'_> {
        Visit { shelves: self, held: None }
    }
}

/// Keeps the last shelf locked, since the completions of one poll mostly share it.
pub(crate) struct Visit<'a> {
    shelves: &'a Shelves,
    held: Option<(u32, Guard<'a, Places>)>,
}

impl Visit<'_> {
    /// The program's id and the buffer of a request that the engine knows as `id`, and has just let go of.
    ///
    /// For a completion, call it under the lock of its queue, so that the shelf cannot change hands first.
    #[inline(always)]
    pub fn redeem(&mut self, id: u64) -> (u64, Option<Buffer>) {
        if !is_token(id) {
            return (id, None);
        }
        let (shelf, index) = ((id >> 32) as u32, id as u32 as usize);
        // Never two at once, which another poll could take in the other order.
        self.held.take_if(|(held, _)| *held != shelf);
        let (_, places) = self.held.get_or_insert_with(|| (shelf, self.shelves.shelf(shelf as usize).lock()));
        let Places { all, vacant } = &mut **places;
        let place = &mut all[index];
        (std::mem::replace(&mut place.id, std::mem::replace(vacant, index) as u64), place.buffer.take())
    }
}

/// One work queue's shelf. Dropping it frees the buffers that are still on it.
pub(crate) struct Rental {
    device: Device,
    index: usize,
    /// The device's is three pointers away.
    birth: Birth,
}

impl Rental {
    /// It allocates nothing more for up to `requests` at once, and one that is refused.
    pub fn new(device: &Device, requests: u32) -> Result<Self> {
        let shelves = &device.0.shelves;
        let mut vacancies = shelves.vacancies.lock();
        let index = match vacancies.freed.pop() {
            Some(index) => index,
            None if vacancies.never_used < CHUNKS * PER_CHUNK => {
                vacancies.never_used += 1;
                vacancies.never_used - 1
            }
            None => return Err(Error::plain(ErrorKind::Exhausted, "the device has no more work queues")),
        };
        drop(vacancies);
        shelves.shelf(index).lock().all.reserve_exact(requests as usize + 1);
        Ok(Self { device: device.clone(), index, birth: Birth::now() })
    }

    /// Calls `post` with the engine's id for a request. Unless that fails, `buffer` stays here until it is redeemed.
    #[inline(always)]
    pub fn lend(
        &self,
        id: u64,
        buffer: Option<Buffer>,
        post: impl FnOnce(u64) -> verbs::Result<()>,
    ) -> Result<()> {
        if self.birth.is_inherited() {
            return Err(Error::inherited().holding(buffer));
        }
        let id = if buffer.is_some() || is_token(id) { self.put(id, buffer) } else { id };
        match post(id) {
            Ok(()) => Ok(()),
            Err(error) => Err(self.take_back(id, error)),
        }
    }

    #[cold]
    fn take_back(&self, id: u64, error: verbs::Error) -> Error {
        Error::of_verbs(error).holding(self.device.0.shelves.visit().redeem(id).1)
    }

    fn put(&self, id: u64, buffer: Option<Buffer>) -> u64 {
        let place = Place { id, buffer };
        let Places { all, vacant } = &mut *self.device.0.shelves.shelf(self.index).lock();
        let index = *vacant;
        *vacant = match all.get_mut(index) {
            Some(empty) => std::mem::replace(empty, place).id as usize,
            None => {
                all.push(place);
                all.len()
            }
        };
        MARK << MARK_SHIFT | (self.index as u64) << 32 | index as u64
    }
}

impl Drop for Rental {
    fn drop(&mut self) {
        // In a forked child, a lock may be held by a thread that does not exist.
        if !self.birth.is_inherited() {
            let shelves = &self.device.0.shelves;
            // Dropped after the lock, since freeing a buffer calls the device.
            let _left = std::mem::take(&mut *shelves.shelf(self.index).lock());
            shelves.vacancies.lock().freed.push(self.index);
        }
    }
}
