//! Membership of a fabric: a socket to be reached at, and queue pair numbers.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::fs::{AtFlags, Dir, unlinkat};
use rustix::io::Errno;

use super::claims::{Claims, Resource};
use super::holds::Holds;
use super::shared_port::SLOTS;
use super::traffic::counters_file;
use super::{BLOCKS, Fabric, FabricError, LANES, TABLE_FILE, TARGET_NUMBERS, open_file, reserve};
use crate::counters::{BLOCK_SIZE, CounterBlock, Tally};
use crate::lock::Lock;
use crate::mapping::Shared;
use crate::socket::Socket;

const SOCKET_PREFIX: &str = "member-";
/// Counters get their storage this many queue pairs at a time.
const RESERVED_TOGETHER: usize = 32;

/// Names one opened engine, not a process. It has 40 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemberId(pub u64);

impl MemberId {
    fn socket_name(self) -> String {
        format!("{SOCKET_PREFIX}{:x}", self.0)
    }
}

struct Block {
    number: usize,
    record: usize,
    lane: usize,
    counters: Arc<Shared<CounterBlock>>,
}

/// The spare indices in one lane's blocks.
#[derive(Default)]
struct Spares {
    never_used: Range<usize>,
    freed: VecDeque<usize>,
}

#[derive(Default)]
struct Numbers {
    blocks: Vec<Block>,
    spares: [Spares; LANES],
}

/// What a new queue pair gets.
pub struct Numbered {
    pub number: u32,
    /// Its place among the member's queue pairs; see [`super::Owner::index`].
    pub index: usize,
    pub lane: usize,
    pub tally: Tally,
}

/// A member of a fabric, alive until it is dropped or its process ends.
pub struct Member {
    pub fabric: Arc<Fabric>,
    pub id: MemberId,
    pub lid: u16,
    pub listener: Socket,
    pub(super) claims: Claims,
    /// Of a shared port, to which all its queue pair numbers must lead.
    pub(super) slot: Option<usize>,
    numbers: Lock<Numbers>,
    pub(super) holds: Holds,
}

impl Fabric {
    /// Joins as a member on the adapter with this LID.
    pub fn join(self, lid: u16) -> Result<Member, FabricError> {
        let enter = || {
            let claims = Claims(open_file(&self.directory, TABLE_FILE)?);
            self.remove_dead_sockets(&claims)?;
            let id = loop {
                let id = MemberId(crate::random() >> 24 | 1);
                if claims.take(Resource::Member(id.0))? {
                    break id;
                }
            };
            Ok((claims, id, Socket::listen(self.directory.as_fd(), &id.socket_name())?))
        };
        let (claims, id, listener) =
            enter().map_err(|source| FabricError::Unusable { path: self.path.clone(), source })?;
        Ok(Member {
            fabric: Arc::new(self),
            id,
            lid,
            listener,
            claims,
            slot: None,
            numbers: Lock::default(),
            holds: Holds::default(),
        })
    }

    /// The members that have a socket, dead or alive.
    pub fn listed_members(&self) -> io::Result<Vec<MemberId>> {
        let mut members = Vec::new();
        for entry in Dir::read_from(&self.directory)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy();
            let id = name.strip_prefix(SOCKET_PREFIX).and_then(|id| u64::from_str_radix(id, 16).ok());
            members.extend(id.filter(|id| id >> 40 == 0).map(MemberId));
        }
        Ok(members)
    }

    fn remove_dead_sockets(&self, claims: &Claims) -> io::Result<()> {
        for member in self.listed_members()? {
            if !claims.is_held_by_another(Resource::Member(member.0))? {
                self.remove_desk(member);
                // Another newcomer may be doing the same.
                let _ = unlinkat(&self.directory, member.socket_name(), AtFlags::empty());
            }
        }
        Ok(())
    }

    /// Calls every member and hangs up, which wakes its thread.
    pub(super) fn knock_on_all(&self) {
        // One that cannot be called is dead, or has other callers waiting, who wake it just as well.
        for member in self.listed_members().unwrap_or_default() {
            let _ = Socket::connect(self.directory.as_fd(), &member.socket_name());
        }
    }
}

impl Member {
    pub fn connect(&self, other: MemberId) -> io::Result<Socket> {
        Socket::connect(self.fabric.directory.as_fd(), &other.socket_name())
    }

    /// Takes a queue pair number whose index is below `most`, in `lane` unless only other lanes have any left.
    /// A number is not used again soon after its release.
    pub fn take_number(&self, most: usize, lane: usize) -> io::Result<Numbered> {
        let mut numbers = self.numbers.lock();
        let may_grow = numbers.blocks.len() * BLOCK_SIZE < most;
        let has_room = |&lane: &usize| {
            let Spares { never_used, freed } = &numbers.spares[lane];
            may_grow || !never_used.is_empty() || !freed.is_empty()
        };
        let lane = (lane..LANES).chain(0..lane).find(has_room).ok_or(Errno::NOMEM)?;
        let Spares { never_used, freed } = &mut numbers.spares[lane];
        let reuse = Range::is_empty(never_used) && (!may_grow || freed.len() >= BLOCK_SIZE / 4);
        let index =
            if reuse { freed.pop_front().ok_or(Errno::NOMEM)? } else { self.extend(&mut numbers, lane)? };
        let block = &numbers.blocks[index / BLOCK_SIZE];
        let number = (block.number * BLOCK_SIZE + index % BLOCK_SIZE) as u32;
        let tally = Tally::new(block.counters.clone(), index, self.fabric.clone(), self.lid);
        Ok(Numbered { number, index, lane, tally })
    }

    pub fn release_number(&self, index: usize) {
        let Numbers { blocks, spares } = &mut *self.numbers.lock();
        spares[blocks[index / BLOCK_SIZE].lane].freed.push_back(index);
    }

    /// Brings one more index of a lane into use.
    fn extend(&self, numbers: &mut Numbers, lane: usize) -> io::Result<usize> {
        const BYTES_EACH: usize = size_of::<CounterBlock>() / BLOCK_SIZE;
        let (blocks, never_used) = (&mut numbers.blocks, &mut numbers.spares[lane].never_used);
        if never_used.start.is_multiple_of(RESERVED_TOGETHER) {
            let file = open_file(&self.fabric.directory, &counters_file(self.lid))?;
            if Range::is_empty(never_used) {
                let ordinal = u8::try_from(blocks.len()).map_err(|_| Errno::NOMEM)?;
                let record = self.claim_counters(blocks)?;
                let counters = Arc::new(Shared::in_file(&file, (record * size_of::<CounterBlock>()) as u64)?);
                let number = self.claim_block(blocks)?;
                self.fabric.set_owner(number, self.id, self.lid, lane, ordinal);
                *never_used = blocks.len() * BLOCK_SIZE..(blocks.len() + 1) * BLOCK_SIZE;
                blocks.push(Block { number, record, lane, counters });
            }
            let first =
                blocks[never_used.start / BLOCK_SIZE].record * BLOCK_SIZE + never_used.start % BLOCK_SIZE;
            reserve(&file, (first * BYTES_EACH) as u64, (RESERVED_TOGETHER * BYTES_EACH) as u64)?;
        }
        Ok(never_used.next().ok_or(Errno::NOMEM)?)
    }

    /// The lowest free record, so that the file stays as small as the most that were ever in use.
    fn claim_counters(&self, ours: &[Block]) -> io::Result<usize> {
        for record in (0..BLOCKS).filter(|&record| ours.iter().all(|block| block.record != record)) {
            if self.claims.take(Resource::Counters { lid: self.lid, record })? {
                return Ok(record);
            }
        }
        Err(Errno::NOMEM.into())
    }

    /// The next free block in turn, so that a dead member's numbers stay dead for long.
    /// The first block has the management queue pairs, and the last ones the XRC targets and multicast.
    fn claim_block(&self, ours: &[Block]) -> io::Result<usize> {
        let (first, step) = self.slot.map_or((1, 1), |slot| (slot, SLOTS));
        let choices = (TARGET_NUMBERS.start as usize / BLOCK_SIZE - first).div_ceil(step);
        let turn = self.fabric.table.next_block.fetch_add(1, Ordering::Relaxed) as usize;
        for number in (turn..turn + choices).map(|choice| first + choice % choices * step) {
            if ours.iter().all(|block| block.number != number) && self.claims.take(Resource::Block(number))? {
                return Ok(number);
            }
        }
        Err(Errno::NOMEM.into())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // If this fails, the next member to join removes it.
        let _ = unlinkat(&self.fabric.directory, self.id.socket_name(), AtFlags::empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_tells_its_lane_and_the_last_ones_come_from_any() {
        let directory = tempfile::tempdir().unwrap();
        let member = Fabric::open(&directory.path().join("fabric")).unwrap().join(Fabric::FIRST_LID).unwrap();
        let take = |lane| {
            let taken = member.take_number(2 * BLOCK_SIZE, lane)?;
            let owner = member.fabric.owner(taken.number).unwrap();
            assert_eq!((owner.member, owner.lid), (member.id, member.lid));
            assert_eq!((owner.lane, owner.index), (taken.lane, taken.index));
            io::Result::Ok((owner.lane, owner.index))
        };
        assert_eq!(take(LANES - 1).unwrap(), (LANES - 1, 0));
        (0..BLOCK_SIZE).for_each(|nth| assert_eq!(take(2).unwrap(), (2, BLOCK_SIZE + nth)));
        (1..BLOCK_SIZE).for_each(|nth| assert_eq!(take(2).unwrap(), (LANES - 1, nth)));
        assert_eq!(take(2).unwrap_err().raw_os_error(), Some(libc::ENOMEM));
        member.release_number(BLOCK_SIZE + 5);
        assert_eq!(take(3).unwrap(), (2, BLOCK_SIZE + 5));
    }
}
