//! Descriptors, which live in the program's registered memory. Each use looks that up again, since the program may
//! have deregistered it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::attributes::Limits;
use crate::codes::{Flaw, Operation};
use crate::handles::Key;
use crate::memory::{Range, View};

const ALIGNMENT: u64 = 64;
/// The words of the control segment that hold `Reserved` and `ImmediateData`, and `Length` and `Status`.
const IMMEDIATE_WORD: usize = 2;
const STATUS_WORD: usize = 3;

const SEND: u16 = 0;
const WRITE: u16 = 1;
const READ: u16 = 2;
const OPERATION_MASK: u16 = 3;
const IMMEDIATE: u16 = 4;
const FENCE: u16 = 8;
const DONE: u32 = 1;
const HAS_IMMEDIATE: u32 = 0x8_0000;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ControlSegment {
    next: u64,
    next_handle: u32,
    segments: u16,
    control: u16,
    reserved: u32,
    immediate: u32,
    length: u32,
    status: u32,
}

/// A data segment, or the address segment of an RDMA operation, which has no length.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Segment {
    pub address: u64,
    pub memory: u32,
    length: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Descriptor {
    pub address: u64,
    pub memory: Key,
}

/// What a descriptor asks for. Its segments have been checked.
#[derive(Clone, Copy)]
pub struct Order {
    pub operation: Operation,
    pub immediate: Option<u32>,
    pub is_fenced: bool,
    /// Of all its data segments.
    pub length: u64,
    pub remote: Segment,
    pub data: Cursor,
}

/// A place in a descriptor's data.
#[derive(Clone, Copy)]
pub struct Cursor {
    descriptor: Descriptor,
    /// What is left of the segment before `next`.
    rest: Segment,
    next: u16,
    end: u16,
}

/// How a descriptor ended.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub operation: Operation,
    pub length: u32,
    pub immediate: Option<u32>,
    pub flaw: Option<Flaw>,
}

impl Outcome {
    pub fn failed(operation: Operation, flaw: Flaw) -> Self {
        Self { operation, length: 0, immediate: None, flaw: Some(flaw) }
    }
}

/// A descriptor's control segment, and as many further segments as its memory has room for.
type Words<'a> = (&'a [AtomicU64; 4], &'a [[AtomicU64; 2]]);

impl ControlSegment {
    #[inline(always)]
    fn load([_, shape, immediate, _]: &[AtomicU64; 4]) -> Self {
        transmute!([0, shape.load(Relaxed), immediate.load(Relaxed), 0])
    }

    #[inline(always)]
    fn operation(&self) -> Option<Operation> {
        match self.control & OPERATION_MASK {
            SEND => Some(Operation::Send),
            WRITE => Some(Operation::Write),
            READ => Some(Operation::Read),
            _ => None,
        }
    }
}

impl Segment {
    #[inline(always)]
    fn load([address, rest]: &[AtomicU64; 2]) -> Self {
        transmute!([address.load(Relaxed), rest.load(Relaxed)])
    }

    #[inline(always)]
    fn find(self, memory: View<'_>) -> Option<Range<'_>> {
        memory.find(Key(self.memory), self.address, self.length as usize)
    }

    /// Its length. An empty segment needs no memory.
    fn check(self, memory: View<'_>) -> Result<u64, Flaw> {
        (self.length == 0 || self.find(memory).is_some())
            .then_some(self.length.into())
            .ok_or(Flaw::Protection)
    }
}

#[inline(always)]
fn set_second_half(word: &AtomicU64, value: u32) {
    let [first, _]: [u32; 2] = transmute!(word.load(Relaxed));
    word.store(transmute!([first, value]), Relaxed);
}

impl Descriptor {
    #[inline(always)]
    fn words(self, memory: View<'_>) -> Option<Words<'_>> {
        let (control, rest) = memory.words_from(self.memory, self.address)?.split_first_chunk()?;
        Some((control, rest.as_chunks().0))
    }

    /// Marks it as not done, if it is aligned and its control segment is registered.
    #[inline(always)]
    pub fn take_over(self, memory: View<'_>) -> bool {
        let words = self.words(memory).filter(|_| self.address.is_multiple_of(ALIGNMENT));
        words.inspect(|(control, _)| set_second_half(&control[STATUS_WORD], 0)).is_some()
    }

    #[inline(never)]
    fn segment(self, memory: View<'_>, index: u16) -> Option<Segment> {
        self.words(memory)?.1.get(usize::from(index)).map(Segment::load)
    }

    /// What a descriptor of the send queue does, as far as one can tell.
    pub fn operation(self, memory: View<'_>) -> Operation {
        let control = self.words(memory).map(|(control, _)| ControlSegment::load(control));
        control.and_then(|control| control.operation()).unwrap_or(Operation::Send)
    }

    /// A receive reads as a send.
    #[inline]
    pub fn read(self, memory: View<'_>) -> Result<Order, Flaw> {
        let (control, room) = self.words(memory).ok_or(Flaw::Protection)?;
        let head @ ControlSegment { segments, control, immediate, .. } = ControlSegment::load(control);
        let operation = head.operation().ok_or(Flaw::Format)?;
        let first = u16::from(operation != Operation::Send);
        let immediate = (control & IMMEDIATE != 0).then_some(immediate);
        if control & !(OPERATION_MASK | IMMEDIATE | FENCE) != 0
            || segments.wrapping_sub(first) > Limits::SEGMENTS
            || (operation == Operation::Read && immediate.is_some())
        {
            return Err(Flaw::Format);
        }
        let (remote, local) = room.get(..segments.into()).ok_or(Flaw::Protection)?.split_at(first.into());
        let remote = remote.first().map(Segment::load).unwrap_or_default();
        let rest = local.first().map(Segment::load).unwrap_or_default();
        let mut length = rest.check(memory)?;
        for further in local.iter().skip(1) {
            length += Segment::load(further).check(memory)?;
        }
        let data = Cursor { descriptor: self, rest, next: first + 1, end: segments };
        Ok(Order { operation, immediate, is_fenced: control & FENCE != 0, length, remote, data })
    }

    /// The data, and the remote address if it is a write, of the usual descriptor: one that has no flag, one data
    /// segment and no flaw.
    #[inline(always)]
    pub fn read_plain(self, memory: View<'_>) -> Option<(Range<'_>, Option<Segment>)> {
        let (control, room) = self.words(memory)?;
        let ControlSegment { segments, control, .. } = ControlSegment::load(control);
        let (local, remote) = match (control, segments, room) {
            (SEND, 1, [local, ..]) => (local, None),
            (WRITE, 2, [remote, local, ..]) => (local, Some(Segment::load(remote))),
            _ => return None,
        };
        Some((Segment::load(local).find(memory)?, remote))
    }

    /// Writes the status last, since programs poll it. Fails if the descriptor is no longer registered.
    #[inline(always)]
    pub fn complete(self, memory: View<'_>, outcome: Outcome) -> bool {
        let Some((control, _)) = self.words(memory) else { return false };
        let mut status = DONE | outcome.operation as u32 | outcome.flaw.map_or(0, |flaw| flaw as u32);
        if let Some(immediate) = outcome.immediate {
            set_second_half(&control[IMMEDIATE_WORD], immediate);
            status |= HAS_IMMEDIATE;
        }
        control[STATUS_WORD].store(transmute!([outcome.length, status]), Release);
        true
    }
}

impl Cursor {
    /// Up to `most` bytes of the next segment that has any. The program may have changed it since it was checked.
    #[inline(always)]
    pub fn take<'a>(&mut self, memory: View<'a>, most: usize) -> Result<Range<'a>, Flaw> {
        while self.rest.length == 0 {
            if self.next >= self.end {
                return Err(Flaw::Length);
            }
            self.rest = self.descriptor.segment(memory, self.next).ok_or(Flaw::Protection)?;
            self.next += 1;
        }
        let length = most.min(self.rest.length as usize);
        let range = memory.find(Key(self.rest.memory), self.rest.address, length).ok_or(Flaw::Protection)?;
        self.rest.address += length as u64;
        self.rest.length -= length as u32;
        Ok(range)
    }
}
