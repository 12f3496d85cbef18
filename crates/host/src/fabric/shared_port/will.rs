//! What a member leaves for the others to do if it dies: a file of records, which the first to hear of it takes.
//!
//! A record is in some will until it has been carried out, so the death of whoever took it loses nothing.

use std::collections::HashMap;
use std::io;

use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};
use rustix::io::{pread, pwrite};

use crate::fabric::{Member, MemberId, open_file};
use crate::fork::PrivateFd;
use crate::mapping::check_file_size_limit;

/// Records of `N` bytes each. All zeros are no record.
#[derive(Default)]
pub struct Will<const N: usize> {
    /// Made with the first record.
    file: Option<PrivateFd>,
    places: HashMap<Key, u64>,
    free: Vec<u64>,
    inherited: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Own(u32),
    Inherited(u64),
}

fn name(member: MemberId) -> String {
    format!("will-{:x}", member.0)
}

impl<const N: usize> Will<N> {
    /// Adds, replaces or strikes out a record.
    pub fn set(&mut self, owner: &Member, key: Key, record: Option<&[u8; N]>) -> io::Result<()> {
        let place = match (self.places.remove(&key), record) {
            (Some(place), _) => place,
            (None, Some(_)) => self.free.pop().unwrap_or((self.places.len() * N) as u64),
            (None, None) => return Ok(()),
        };
        match record {
            Some(_) => _ = self.places.insert(key, place),
            None => self.free.push(place),
        }
        let file = match &mut self.file {
            Some(file) => file,
            unmade => unmade.insert(open_file(&owner.fabric.directory, &name(owner.id))?),
        };
        check_file_size_limit(place + N as u64)?;
        pwrite(file, record.unwrap_or(&[0; N]), place)?;
        Ok(())
    }

    /// Moves the records of a dead member's will into this one, unless another has taken them.
    pub fn inherit(&mut self, heir: &Member, of: MemberId) -> Vec<(Key, [u8; N])> {
        let mut records = Vec::new();
        for record in Self::read(heir, of) {
            self.inherited += 1;
            // If this fails, the record is lost only if we die too.
            let _ = self.set(heir, Key::Inherited(self.inherited), Some(&record));
            records.push((Key::Inherited(self.inherited), record));
        }
        if !Self::remove(heir, of) {
            records.drain(..).for_each(|(key, _)| _ = self.set(heir, key, None));
        }
        records
    }

    pub fn read(reader: &Member, of: MemberId) -> Vec<[u8; N]> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let file = PrivateFd::open(|| openat(&reader.fabric.directory, name(of), flags, Mode::empty()));
        let record_at = |place| {
            let mut record = [0; N];
            (pread(file.as_ref().ok()?, &mut record, place) == Ok(N)).then_some(record)
        };
        (0..).step_by(N).map_while(record_at).filter(|record| *record != [0; N]).collect()
    }

    /// Returns whether the will was still there.
    pub fn remove(remover: &Member, of: MemberId) -> bool {
        unlinkat(&remover.fabric.directory, name(of), AtFlags::empty()).is_ok()
    }
}
