//! The sets in which a NIC keeps its objects, and the handles that name them.
//!
//! A handle is a number and not a pointer, so that any value can be checked without touching memory that it names.

use std::collections::VecDeque;

use crate::codes::{Failure, Result};

const INDEX_BITS: u32 = 20;
const LAST_SEQUENCE: u32 = u32::MAX >> INDEX_BITS;
/// So many places rest before one is used again, which keeps a stale key stale for a million creations.
const RESTING: usize = 256;
/// The most objects in a set.
pub const MOST: u32 = 1 << (INDEX_BITS - 1);

/// A place in a set, and the sequence number of the object in it. It is never 0 or all ones, and memory handles are
/// just this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u32);

impl Key {
    #[inline]
    pub fn index(self) -> usize {
        (self.0 & ((1 << INDEX_BITS) - 1)) as usize
    }

    fn successor(self) -> Self {
        Self(((self.0 >> INDEX_BITS) % LAST_SEQUENCE + 1) << INDEX_BITS | self.index() as u32)
    }
}

/// The magic number of each type of handle. No address of a process starts with one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Kind {
    Nic = 0xa11c,
    Vi = 0xa1f1,
    CompletionQueue = 0xa1c9,
    Request = 0xa1c0,
    Tag = 0xa17a,
}

/// An open NIC: its place in the process's table, and a sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NicId(pub u16);

/// What C holds in a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn new(kind: Kind, nic: NicId, key: Key) -> Self {
        Self((kind as usize) << 48 | usize::from(nic.0) << 32 | key.0 as usize)
    }

    pub fn of_nic(nic: NicId) -> Self {
        Self::new(Kind::Nic, nic, Key(0))
    }

    /// Its owner and its key, if it is of this type.
    #[inline(always)]
    pub fn open(self, kind: Kind) -> Result<(NicId, Key)> {
        let parts = (NicId((self.0 >> 32) as u16), Key(self.0 as u32));
        (self.0 >> 48 == kind as usize).then_some(parts).ok_or(Failure::InvalidParameter)
    }

    pub fn nic(self) -> Result<NicId> {
        self.open(Kind::Nic).map(|(nic, _)| nic)
    }

    /// The key of a handle that must be null, or of this type and NIC.
    pub fn optional(self, kind: Kind, nic: NicId) -> Result<Option<Key>> {
        match self.open(kind) {
            Ok((owner, key)) if owner == nic => Ok(Some(key)),
            _ if self == Self::NULL => Ok(None),
            _ => Err(Failure::InvalidParameter),
        }
    }
}

struct Place<T> {
    key: Key,
    dependants: u32,
    object: Option<T>,
}

/// A NIC's objects of one type.
pub struct Set<T> {
    places: Vec<Place<T>>,
    vacant: VecDeque<usize>,
    limit: u32,
    first_sequence: u32,
}

impl<T> Set<T> {
    /// Sequence numbers start by the NIC, so that a memory handle of another one is unlikely to pass.
    pub fn new(nic: NicId, limit: u32) -> Self {
        let first_sequence = u32::from(nic.0) * 61 % LAST_SEQUENCE + 1;
        Self { places: Vec::new(), vacant: VecDeque::new(), limit, first_sequence }
    }

    pub fn len(&self) -> usize {
        self.places.len() - self.vacant.len()
    }

    pub fn insert(&mut self, make: impl FnOnce(Key) -> T) -> Result<Key> {
        if self.len() >= self.limit as usize {
            return Err(Failure::Resource);
        }
        let rested = if self.vacant.len() > RESTING { self.vacant.pop_front() } else { None };
        let index = rested.unwrap_or_else(|| {
            let key = Key(self.first_sequence << INDEX_BITS | self.places.len() as u32);
            self.places.push(Place { key, dependants: 0, object: None });
            key.index()
        });
        let place = &mut self.places[index];
        place.object = Some(make(place.key));
        Ok(place.key)
    }

    #[inline(always)]
    fn place(&mut self, key: Key) -> Result<&mut Place<T>> {
        let place = self.places.get_mut(key.index());
        place.filter(|place| place.key == key && place.object.is_some()).ok_or(Failure::InvalidParameter)
    }

    #[inline(always)]
    pub fn get(&self, key: Key) -> Result<&T> {
        let place = self.places.get(key.index()).filter(|place| place.key == key);
        place.and_then(|place| place.object.as_ref()).ok_or(Failure::InvalidParameter)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: Key) -> Result<&mut T> {
        self.place(key)?.object.as_mut().ok_or(Failure::InvalidParameter)
    }

    /// Counts one more dependant of the object, if there is one.
    pub fn hold(&mut self, key: Option<Key>) {
        key.and_then(|key| self.place(key).ok()).into_iter().for_each(|place| place.dependants += 1);
    }

    pub fn release(&mut self, key: Option<Key>) {
        key.and_then(|key| self.place(key).ok()).into_iter().for_each(|place| place.dependants -= 1);
    }

    /// Fails while the object has dependants.
    pub fn remove(&mut self, key: Key) -> Result<T> {
        let place = self.place(key)?;
        let is_unused = place.dependants == 0;
        let object = place.object.take_if(|_| is_unused).ok_or(Failure::Resource)?;
        place.key = key.successor();
        self.vacant.push_back(key.index());
        Ok(object)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.places.iter_mut().filter_map(|place| place.object.as_mut())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_stays_stale_when_its_place_is_used_again() {
        let mut set = Set::new(NicId(7), 1);
        let first = set.insert(|_| 0).unwrap();
        set.remove(first).unwrap();
        let mut reuses = 0;
        for value in 1..10 * RESTING {
            let key = set.insert(|_| value).unwrap();
            reuses += usize::from(key.index() == first.index());
            assert_eq!(
                (set.get(first).copied(), set.insert(|_| 0)),
                (Err(Failure::InvalidParameter), Err(Failure::Resource))
            );
            assert_eq!(set.remove(key), Ok(value));
        }
        assert_eq!(reuses, 9);
    }

    #[test]
    fn sequence_numbers_wrap_without_making_a_key_of_zero() {
        assert_eq!(Key(LAST_SEQUENCE << INDEX_BITS).successor(), Key(1 << INDEX_BITS));
    }
}
