//! One VI with its memory, and the descriptors that it owes.

use std::collections::VecDeque;
use std::ffi::c_ulong;
use std::ptr;

use ghostnic_fuzz::Input;

use crate::vipl::*;

pub const MOST_POSTS: usize = 48;
/// More than two of the library's own receives.
const LONGEST: usize = 40_000;
pub const PATIENCE_MS: c_ulong = 30_000;

/// What is sent never changes. Each descriptor has a part of `sinks` to itself, and the peer writes to `window`.
#[repr(C)]
struct Memory {
    descriptors: [Descriptor; MOST_POSTS],
    source: [u8; LONGEST + MOST_POSTS],
    window: [u8; LONGEST],
    sinks: [[u8; LONGEST + 1]; MOST_POSTS],
}

/// A transfer that uses up one of the peer's receives. Its bytes start at `source[index]`.
pub struct Message {
    index: usize,
    length: usize,
    control: u16,
}

pub struct Side {
    pub nic: Handle,
    pub vi: Handle,
    level: u16,
    memory: *mut Memory,
    key: u32,
    posts: usize,
    /// The place and the length of each descriptor that has not come back.
    sends: VecDeque<(usize, usize)>,
    receives: VecDeque<(usize, usize)>,
    pub messages: VecDeque<Message>,
}

fn content(start: usize, length: usize) -> Vec<u8> {
    let period: Vec<u8> = (1..=251).collect();
    period.repeat((start + length).div_ceil(period.len()))[start..][..length].into()
}

impl Side {
    pub fn open(level: u16) -> Self {
        let (mut nic, mut tag, mut vi, mut key) = (0, 0, 0, 0);
        let memory = Box::into_raw(Box::<Memory>::new_zeroed()).cast::<Memory>();
        // SAFETY: zeroes are a valid `Memory`, and it lives until the NIC is closed.
        unsafe {
            (*memory).source.copy_from_slice(&content(0, LONGEST + MOST_POSTS));
            assert_eq!(VipOpenNic(c"ghost0".as_ptr(), &mut nic), 0);
            assert_eq!(VipCreatePtag(nic, &mut tag), 0);
            let (rights, length) = (Rights { tag, write: 1, read: 1 }, size_of::<Memory>() as c_ulong);
            assert_eq!(VipRegisterMem(nic, memory as u64, length, &rights, &mut key), 0);
        }
        let rights = Rights { tag, write: 1, read: (level != UNRELIABLE).into() };
        let ours = ViAttributes { level, most_bytes: LONGEST as c_ulong - 100, quality: 0, rights };
        assert_eq!(VipCreateVi(nic, &ours, 0, 0, &mut vi), 0);
        let (sends, receives, messages) = Default::default();
        Self { nic, vi, level, memory, key, posts: 0, sends, receives, messages }
    }

    fn address(&self, offset: usize) -> u64 {
        self.memory as u64 + offset as u64
    }

    fn descriptor(&self, index: usize) -> *mut Descriptor {
        self.memory.cast::<Descriptor>().wrapping_add(index)
    }

    fn sink(&self, index: usize) -> u64 {
        self.address(std::mem::offset_of!(Memory, sinks) + index * (LONGEST + 1))
    }

    fn source(&self, index: usize) -> u64 {
        self.address(std::mem::offset_of!(Memory, source) + index)
    }

    /// A range as one data segment or two, mostly with the right key.
    fn segments(&self, input: &mut Input, address: u64) -> (Vec<Segment>, usize) {
        let longest = input.one_of(&[256, LONGEST]);
        let length = input.below(longest + 1);
        let (cut, memory) = (input.below(length + 1), self.key ^ u32::from(input.below(32) == 31));
        let segment = |start: usize, end: usize| Segment {
            address: address + start as u64,
            memory,
            length: (end - start) as u32,
        };
        (
            if input.any() { vec![segment(0, cut), segment(cut, length)] } else { vec![segment(0, length)] },
            length,
        )
    }

    fn fill_in(&mut self, control: u16, segments: &[Segment]) -> *mut Descriptor {
        let (count, immediate) = (segments.len() as u16, self.posts as u32);
        let mut descriptor = Descriptor { control, count, immediate, ..Descriptor::default() };
        descriptor.segments[..segments.len()].copy_from_slice(segments);
        let place = self.descriptor(self.posts);
        self.posts += 1;
        // SAFETY: the target takes at most `MOST_POSTS` steps, so the place exists and has never been posted.
        unsafe { place.write(descriptor) };
        place
    }

    pub fn post_receive(&mut self, input: &mut Input) {
        let index = self.posts;
        let (segments, length) = self.segments(input, self.sink(index));
        // SAFETY: the descriptor and its sink are left alone until it comes back.
        if unsafe { VipPostRecv(self.vi, self.fill_in(SEND, &segments), self.key) } == 0 {
            self.receives.push_back((index, length));
        }
    }

    pub fn post_send(&mut self, input: &mut Input, peer: &Self) {
        let (index, operation) = (self.posts, input.one_of(&[SEND, SEND, WRITE, READ]));
        let control = operation | input.one_of(&[0, 0, IMMEDIATE, FENCE, IMMEDIATE | FENCE]);
        let (local, remote) = match operation {
            READ => (self.sink(index), peer.source(index)),
            _ => (self.source(index), peer.address(std::mem::offset_of!(Memory, window))),
        };
        let (mut segments, length) = self.segments(input, local);
        if operation != SEND {
            let memory = peer.key ^ u32::from(input.below(32) == 31);
            segments.insert(0, Segment { address: remote, memory, length: 0 });
        }
        // SAFETY: the descriptor and its sink are left alone until it comes back.
        if unsafe { VipPostSend(self.vi, self.fill_in(control, &segments), self.key) } == 0 {
            self.sends.push_back((index, length));
            if operation == SEND || (operation == WRITE && control & IMMEDIATE != 0) {
                self.messages.push_back(Message { index, length, control });
            }
        }
    }

    /// The descriptor that came back, which must be the oldest, and its sink, if it succeeded.
    fn success(&self, returned: *mut Descriptor, index: usize, length: usize) -> Option<(Descriptor, &[u8])> {
        assert_eq!(returned, self.descriptor(index));
        // SAFETY: both are ours again.
        let (descriptor, sink) = unsafe { (*returned, &(*self.memory).sinks[index]) };
        assert!(descriptor.status & DONE != 0 && sink[length] == 0);
        (descriptor.status & DONE_OR_ERROR == DONE).then_some((descriptor, sink))
    }

    pub fn await_sends(&mut self) {
        while let Some((index, length)) = self.sends.pop_front() {
            let mut returned = ptr::null_mut();
            VipSendWait(self.vi, PATIENCE_MS, &mut returned);
            if let Some((descriptor, sink)) = self.success(returned, index, length) {
                assert!(descriptor.control & OPERATION != READ || sink[..length] == content(index, length));
            }
        }
    }

    /// Whether none is left. Only an unreliable VI may skip some of the peer's `messages`.
    pub fn take_receives(&mut self, messages: &mut VecDeque<Message>) -> bool {
        while let Some(&(index, room)) = self.receives.front() {
            let mut returned = ptr::null_mut();
            VipRecvWait(self.vi, 0, &mut returned);
            if returned.is_null() {
                return false;
            }
            self.receives.pop_front();
            let Some((got, sink)) = self.success(returned, index, room) else { continue };
            loop {
                let Message { index, length, control } = messages.pop_front().expect("it was never sent");
                if got.length as usize == length
                    && (control & IMMEDIATE == 0 || got.immediate as usize == index)
                    && (control & OPERATION == WRITE || sink[..length] == content(index, length))
                {
                    break;
                }
                assert_eq!(self.level, UNRELIABLE, "a message is wrong or missing");
            }
        }
        true
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        assert_eq!(VipCloseNic(self.nic), 0);
        // SAFETY: it came from a box, and the NIC has let go of it.
        let memory = unsafe { Box::from_raw(self.memory) };
        assert!(memory.source[..] == content(0, LONGEST + MOST_POSTS));
    }
}
