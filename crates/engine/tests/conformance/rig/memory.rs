//! Registered memory that knows what it should hold.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::{ptr, thread};

use ghostnic_verbs::{Access, MemoryRegion, Sge};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::{End, FULL_ACCESS};

pub const PAGE: usize = 4096;

/// Its length is prime, so data that lands a page or a fragment away from its place never matches.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 1_000_003];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
});

/// Bytes that differ for each seed.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length);
    let mut start = (seed.wrapping_mul(7919) % NOISE.len() as u64) as usize;
    while bytes.len() < length {
        let rest = &NOISE[std::mem::take(&mut start)..];
        bytes.extend_from_slice(&rest[..rest.len().min(length - bytes.len())]);
    }
    bytes
}

/// Anonymous pages.
pub struct Mapping {
    pub address: usize,
    pub length: usize,
}

impl Mapping {
    pub fn new(length: usize, protection: ProtFlags, flags: MapFlags) -> Self {
        // SAFETY: the kernel chooses the address.
        let address = unsafe { mmap_anonymous(ptr::null_mut(), length, protection, flags) }.unwrap();
        Self { address: address.expose_provenance(), length }
    }

    fn pointer(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset + length <= self.length);
        ptr::with_exposed_provenance_mut(self.address + offset)
    }

    pub fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        // SAFETY: `pointer` checked the range, and no reference to it exists.
        unsafe { ptr::copy_nonoverlapping(self.pointer(offset, length), bytes.as_mut_ptr(), length) };
        bytes
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `pointer` checked the range, and no reference to it exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.pointer(offset, bytes.len()), bytes.len()) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and whatever borrowed them is gone.
        unsafe { munmap(self.pointer(0, 0).cast(), self.length) }.unwrap();
    }
}

/// Memory between guard bytes, filled with a pattern of its own.
///
/// A drop checks every byte, so a change that the test did not [`expect`](Buffer::expect) fails it.
pub struct Buffer {
    region: Option<MemoryRegion>,
    mapping: Mapping,
    expected: Mutex<Vec<u8>>,
    /// Where offset 0 is in the mapping.
    start: usize,
    length: usize,
    /// How much is registered beyond each end.
    margin: usize,
    key: u32,
}

impl End {
    /// Memory with every right, inside a region that is a page longer at each end, so that any tier can reach it.
    pub fn buffer(&self, length: usize) -> Buffer {
        self.buffer_with(length, FULL_ACCESS)
    }

    pub fn buffer_with(&self, length: usize, access: Access) -> Buffer {
        Buffer::new(self, 2 * PAGE, length, 2 * PAGE - length % PAGE, access)
    }

    /// A region of exactly `length` bytes, which starts `skew` bytes into a page.
    pub fn exact_buffer(&self, skew: usize, length: usize) -> Buffer {
        Buffer::new(self, 2 * PAGE + skew, length, 0, FULL_ACCESS)
    }
}

impl Buffer {
    fn new(end: &End, start: usize, length: usize, margin: usize, access: Access) -> Self {
        static SEEDS: AtomicU64 = AtomicU64::new(1 << 32);
        let whole = start + length + 3 * PAGE;
        let mapping = Mapping::new(whole, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        let contents = pattern(SEEDS.fetch_add(1, Ordering::Relaxed), whole);
        mapping.write(0, &contents);
        let expected = Mutex::new(contents);
        let mut buffer = Self { region: None, mapping, expected, start, length, margin, key: 0 };
        buffer.register(end, access);
        buffer
    }

    /// Replaces the region, and so the key.
    pub fn register(&mut self, end: &End, access: Access) {
        self.deregister();
        let region = self.alias(end, access);
        self.key = region.key();
        self.region = Some(region);
    }

    /// Another region over the same memory, to be dropped before the buffer.
    pub fn alias(&self, end: &End, access: Access) -> MemoryRegion {
        let address = self.address() as usize - self.margin;
        // SAFETY: the range is in the mapping, which outlives the region and is only touched through pointers.
        unsafe { end.domain.register(address, self.length + 2 * self.margin, address as u64, access) }
            .unwrap()
    }

    pub fn region(&self) -> &MemoryRegion {
        self.region.as_ref().unwrap()
    }

    /// SGEs keep the dead key.
    pub fn deregister(&mut self) {
        self.region = None;
    }

    pub fn address(&self) -> u64 {
        (self.mapping.address + self.start) as u64
    }

    pub fn sge(&self, offset: usize, length: usize) -> Sge {
        Sge { address: self.address() + offset as u64, length: length as u32, key: self.key }
    }

    pub fn all(&self) -> Sge {
        self.sge(0, self.length)
    }

    pub fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        self.mapping.read(self.start + offset, length)
    }

    pub fn contents(&self) -> Vec<u8> {
        self.read(0, self.length)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.mapping.write(self.start + offset, bytes);
        self.expect(offset, bytes);
    }

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        let pointer = self.mapping.pointer(self.start + offset, 8).cast::<u64>();
        assert!(pointer.is_aligned());
        // SAFETY: the word is aligned and in the mapping, which outlives `&self`.
        unsafe { AtomicU64::from_ptr(pointer) }
    }

    pub fn byte(&self, offset: usize) -> &AtomicU8 {
        // SAFETY: the byte is in the mapping, which outlives `&self`.
        unsafe { AtomicU8::from_ptr(self.mapping.pointer(self.start + offset, 1)) }
    }

    /// Says what the device is to put at `offset`.
    pub fn expect(&self, offset: usize, bytes: &[u8]) {
        self.expected.lock().unwrap()[self.start + offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// What the range should hold by now.
    pub fn expected(&self, offset: usize, length: usize) -> Vec<u8> {
        self.expected.lock().unwrap()[self.start + offset..][..length].to_vec()
    }

    /// Takes the present contents of a range that the rules leave undefined.
    pub fn tolerate(&self, offset: usize, length: usize) {
        self.expect(offset, &self.read(offset, length));
    }

    /// Checks that `bytes` have arrived at `offset`, and that nothing else has changed.
    #[track_caller]
    pub fn assert_holds(&self, offset: usize, bytes: &[u8]) {
        self.expect(offset, bytes);
        self.verify();
    }

    #[track_caller]
    pub fn verify(&self) {
        let (actual, expected) = (self.mapping.read(0, self.mapping.length), self.expected.lock().unwrap());
        if actual != *expected {
            let wrong = |index: &usize| actual[*index] != expected[*index];
            let [first, last] = [(0..actual.len()).find(wrong), (0..actual.len()).rfind(wrong)]
                .map(|index| index.unwrap() as isize - self.start as isize);
            panic!("wrong bytes from offset {first} to {last} of a buffer of {}", self.length);
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.deregister();
        if !thread::panicking() {
            self.verify();
        }
    }
}
