//! Things that exist for as long as any member holds them.

use std::collections::HashMap;
use std::io;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::claims::Resource;
use super::{Member, open_file, reserve};
use crate::lock::{Backoff, Lock};
use crate::mapping::{Shareable, Shared};

/// A member that takes longer to make or clear a thing was stopped meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Thing {
    /// By an id of 48 bits.
    Domain(u64),
    Target(u32),
    Membership(u32),
}

/// Whether a hold may make its thing, and whether it may find it made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    Existing,
    New,
    Either,
}

/// How often a member holds each thing. The kernel keeps only one lock for all of them.
pub(super) type Holds = Lock<HashMap<Thing, usize>>;

impl Member {
    /// Holds a thing, after running `make` if nobody did. Fails with `ENOENT` or `EEXIST` as `open` would.
    pub fn hold(&self, thing: Thing, opening: Opening, make: impl FnOnce()) -> io::Result<()> {
        let (resource, mut holds) = (Resource::Thing(thing), self.holds.lock());
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let is_ours = holds.contains_key(&thing);
            if !is_ours && self.claims.take(resource)? {
                if opening == Opening::Existing {
                    self.claims.release(resource)?;
                    return Err(Errno::NOENT.into());
                }
                make();
                self.claims.share(resource)?;
                break;
            } else if opening == Opening::New {
                return Err(Errno::EXIST.into());
            } else if is_ours || self.claims.share(resource)? {
                break;
            } else if start.elapsed() > PATIENCE {
                return Err(Errno::BUSY.into());
            }
            backoff.wait();
        }
        *holds.entry(thing).or_default() += 1;
        Ok(())
    }

    /// Ends one hold, and runs `clear` if it was the last anywhere. A holder that dies clears nothing.
    pub fn let_go(&self, thing: Thing, clear: impl FnOnce()) {
        let (resource, mut holds) = (Resource::Thing(thing), self.holds.lock());
        let Some(count) = holds.get_mut(&thing) else { return };
        *count -= 1;
        if *count == 0 {
            holds.remove(&thing);
            if self.claims.take(resource).unwrap_or(false) {
                clear();
            }
            // If this fails, the member's end releases it.
            let _ = self.claims.release(resource);
        }
    }

    pub fn exists(&self, thing: Thing) -> bool {
        self.holds.lock().contains_key(&thing)
            || self.claims.is_held_by_another(Resource::Thing(thing)).unwrap_or(true)
    }
}

/// A table that all members share, mapped when it is first needed.
pub struct LazyTable<T>(OnceLock<Shared<T>>);

impl<T> Default for LazyTable<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: Shareable> LazyTable<T> {
    pub fn get_or_map(&self, member: &Member, name: &str) -> io::Result<&T> {
        if let Some(table) = self.0.get() {
            return Ok(table);
        }
        let file = open_file(&member.fabric.directory, name)?;
        reserve(&file, 0, size_of::<T>() as u64)?;
        let table = Shared::in_file(&file, 0)?;
        Ok(self.0.get_or_init(|| table))
    }
}
