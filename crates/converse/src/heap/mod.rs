//! The memory of messages. It is born registered, and keeps its registration from one message to the next.

mod message;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::ptr::NonNull;
use std::rc::Rc;
use std::slice;

use ghostnic::{Access, Domain, Region, Slice};

pub use self::message::Message;
use crate::{Error, Result};

/// `CmiMsgHeaderSizeBytes`. It starts with the handler; the rest keeps what follows aligned.
pub(crate) const HEADER_BYTES: usize = 16;
pub(crate) const LARGEST_MESSAGE: usize = i32::MAX as usize;
pub(crate) const PREFIX_BYTES: usize = size_of::<Prefix>();
pub(crate) const ALIGNMENT: usize = align_of::<Prefix>();

/// Blocks of up to 256 KiB are powers of two, cut from arenas. Each larger one is a region.
const CLASSES: usize = 19;
const SMALLEST_BLOCK: usize = 64;
const ARENA_BYTES: usize = 4 << 20;
const MARK: u32 = 0x436d_6941;

/// A place that a peer filled, and wants back once its message is freed.
#[derive(Clone, Copy)]
pub(crate) struct Loan {
    pub peer: u32,
    pub index: u16,
    pub is_slot: bool,
}

#[derive(Clone, Copy)]
enum Home {
    Class(u8),
    Region,
    Lent(Loan),
}

/// What lies just before each message.
#[repr(C, align(16))]
struct Prefix {
    region: *const Region,
    mark: u32,
    references: Cell<u32>,
    size: u32,
    home: Home,
}

/// Free memory, which starts with room for a prefix.
type Block = (*const Region, usize);

#[derive(Default)]
struct Stock {
    /// By address. Only one that is in `cached` is ever removed.
    regions: BTreeMap<usize, Rc<Region>>,
    free: [Vec<Block>; CLASSES],
    /// The newest arena, and how much of it is taken.
    arena: Option<Block>,
    /// The regions of freed messages, oldest first.
    cached: VecDeque<Rc<Region>>,
    cached_bytes: usize,
    returned: Vec<Loan>,
    registrations: u64,
}

pub(crate) struct Heap {
    domain: Domain,
    cache_limit: usize,
    stock: RefCell<Stock>,
}

#[cold]
pub(crate) fn too_long(size: usize, room: usize) -> Error {
    format!("the size is {size}, but the message has only {room} bytes").into()
}

#[cold]
fn no_block(start: *const u8) -> Error {
    format!("the message at {start:p} is not from CmiAlloc, or has been freed").into()
}

impl Prefix {
    /// The references and the size of the block at `start`, if it looks like one.
    ///
    /// # Safety
    /// If `start` is aligned, a prefix's worth of bytes before it are readable.
    #[inline]
    unsafe fn peek(start: *const u8) -> Option<(u32, usize)> {
        let prefix = Some(start.cast::<Self>()).filter(|start| start.is_aligned())?.wrapping_sub(1);
        // SAFETY: by the caller's promise. These fields are valid with any bits.
        unsafe { ((*prefix).mark == MARK).then(|| ((*prefix).references.get(), (*prefix).size as usize)) }
    }
}

impl Stock {
    /// The region that has `start`, and how far into it that is.
    fn find(&self, start: *const u8) -> Option<(&Rc<Region>, usize)> {
        let (address, region) = self.regions.range(..=start.addr()).next_back()?;
        Some((region, start.addr() - address)).filter(|&(_, offset)| offset < region.len())
    }

    fn register(&mut self, domain: &Domain, bytes: usize) -> Result<Rc<Region>> {
        let region = domain.create_region(bytes, Access::REMOTE_READ | Access::REMOTE_WRITE);
        let region = Rc::new(region.map_err(|error| format!("cannot allocate {bytes} bytes: {error}"))?);
        self.regions.insert(region.as_ptr().addr(), region.clone());
        self.registrations += 1;
        Ok(region)
    }

    #[cold]
    fn cut(&mut self, domain: &Domain, bytes: usize) -> Result<Block> {
        let (region, offset) = match self.arena {
            Some((region, taken)) if taken + bytes <= ARENA_BYTES => (region, taken),
            _ => (Rc::as_ptr(&self.register(domain, ARENA_BYTES)?), 0),
        };
        self.arena = Some((region, offset + bytes));
        Ok((region, offset))
    }

    fn whole_region(&mut self, domain: &Domain, bytes: usize) -> Result<Block> {
        // Few sizes, so that freed regions fit again. Pages that are never touched cost nothing.
        let bytes = bytes.next_multiple_of(bytes.next_power_of_two() / 8);
        let found = self.cached.iter().rposition(|region| region.len() == bytes);
        let region = match found.and_then(|index| self.cached.remove(index)) {
            Some(region) => {
                self.cached_bytes -= bytes;
                region
            }
            None => self.register(domain, bytes)?,
        };
        Ok((Rc::as_ptr(&region), 0))
    }

    fn cache(&mut self, address: usize, limit: usize) {
        let region = self.regions[&address].clone();
        self.cached_bytes += region.len();
        self.cached.push_back(region);
        while self.cached_bytes > limit
            && let Some(oldest) = self.cached.pop_front()
        {
            self.cached_bytes -= oldest.len();
            self.regions.remove(&oldest.as_ptr().addr());
        }
    }
}

impl Heap {
    pub fn new(domain: &Domain, cache_limit: usize) -> Rc<Self> {
        Rc::new(Self { domain: domain.clone(), cache_limit, stock: RefCell::default() })
    }

    /// Its bytes are whatever was there before.
    #[inline(always)]
    pub fn allocate(self: &Rc<Self>, size: usize) -> Result<Message> {
        let class =
            usize::BITS - (size.saturating_add(PREFIX_BYTES - 1) | (SMALLEST_BLOCK - 1)).leading_zeros();
        let pooled = self.stock.borrow_mut().free.get_mut(class as usize).and_then(Vec::pop);
        let ((region, offset), home) = match pooled {
            Some(block) => (block, Home::Class(class as u8)),
            None => self.find_block(size, class)?,
        };
        // SAFETY: the block is free, and its region is in `regions` and not in `cached`.
        Ok(unsafe { self.settle(&*region, offset + PREFIX_BYTES, size, home) })
    }

    #[inline(never)]
    fn find_block(&self, size: usize, class: u32) -> Result<(Block, Home)> {
        let stock = &mut *self.stock.borrow_mut();
        if size > LARGEST_MESSAGE {
            Err(format!("a message of {size} bytes is past the limit of {LARGEST_MESSAGE}").into())
        } else if (class as usize) < CLASSES {
            Ok((stock.cut(&self.domain, 1 << class)?, Home::Class(class as u8)))
        } else {
            Ok((stock.whole_region(&self.domain, size + PREFIX_BYTES)?, Home::Region))
        }
    }

    pub fn copy_of(self: &Rc<Self>, bytes: &[u8]) -> Result<Message> {
        let mut message = self.allocate(bytes.len())?;
        message.bytes_mut().copy_from_slice(bytes);
        Ok(message)
    }

    /// Memory for peers to fill, which lasts as long as the heap.
    pub fn reserve(&self, bytes: usize) -> Result<Rc<Region>> {
        self.stock.borrow_mut().register(&self.domain, bytes)
    }

    /// Makes a message of what a peer has written.
    ///
    /// # Safety
    /// The region is from [`reserve`](Self::reserve). Nothing else uses the bytes, or the prefix before them, until
    /// the loan is [returned](Self::take_returned).
    #[inline(always)]
    pub unsafe fn lend(self: &Rc<Self>, region: &Region, offset: usize, size: usize, loan: Loan) -> Message {
        // SAFETY: by the caller's promise.
        unsafe { self.settle(region, offset, size, Home::Lent(loan)) }
    }

    /// # Safety
    /// The bytes and their prefix are the new message's alone, and the region stays in `regions` meanwhile.
    #[inline(always)]
    unsafe fn settle(self: &Rc<Self>, region: &Region, offset: usize, size: usize, home: Home) -> Message {
        let place = region.slice(offset - PREFIX_BYTES..offset + size).as_ptr().cast::<Prefix>();
        assert!(place.is_aligned());
        // SAFETY: it is aligned and inside the region, and ours by the caller's promise.
        let start = unsafe {
            place.write(Prefix { region, mark: MARK, references: Cell::new(1), size: size as u32, home });
            NonNull::new_unchecked(place.add(1).cast())
        };
        Message { start, length: size, heap: self.clone() }
    }

    #[inline]
    pub fn take_returned(&self) -> Option<Loan> {
        self.stock.borrow_mut().returned.pop()
    }

    /// Where `bytes` are registered, if they are ours.
    pub fn locate(&self, bytes: &[u8]) -> Option<Span> {
        let stock = self.stock.borrow();
        let (region, offset) = stock.find(bytes.as_ptr())?;
        let range = offset..offset + bytes.len();
        (range.end <= region.len()).then(|| Span { region: region.clone(), range })
    }

    /// How long a message at `start` can be, if that is our memory. It looks at no other.
    pub fn room_at(&self, start: *const u8) -> Result<Option<usize>> {
        let stock = self.stock.borrow();
        let Some((region, offset)) = stock.find(start) else { return Ok(None) };
        // SAFETY: the prefix is inside the region.
        match (offset >= PREFIX_BYTES).then(|| unsafe { Prefix::peek(start) }).flatten() {
            Some((0, _)) => Err(no_block(start)),
            Some((_, size)) => Ok(Some(size)),
            None => Ok(Some(region.len() - offset)),
        }
    }

    pub fn registrations(&self) -> u64 {
        self.stock.borrow().registrations
    }

    pub fn registered_bytes(&self) -> usize {
        self.stock.borrow().regions.values().map(|region| region.len()).sum()
    }
}

/// The registered bytes of a message on its way, which may be somebody else's.
#[derive(Clone)]
pub(crate) struct Span {
    region: Rc<Region>,
    range: Range<usize>,
}

impl Span {
    pub fn slice(&self) -> Slice<'_> {
        self.region.slice(self.range.clone())
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the region is alive, and nobody may change a message while it is being sent.
        unsafe { slice::from_raw_parts(self.slice().as_ptr(), self.len()) }
    }
}
