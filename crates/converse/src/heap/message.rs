//! A reference to a block of the heap, which it frees with the last.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::rc::Rc;
use std::{fmt, slice};

use ghostnic::{Region, Slice};

use super::{HEADER_BYTES, Heap, Home, PREFIX_BYTES, Prefix, Span, no_block, too_long};
use crate::Result;

/// A message in registered memory. It is used as the `[u8]` of its contents, which are aligned to 16 bytes.
pub struct Message {
    pub(super) start: NonNull<u8>,
    /// With the header.
    pub(super) length: usize,
    pub(super) heap: Rc<Heap>,
}

impl Message {
    /// Takes over a reference that [`into_raw`](Self::into_raw) gave away. It notices most that are none.
    ///
    /// # Safety
    /// `start` is such a reference, or at least has readable bytes before it that do not look like a prefix.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(heap: &Rc<Heap>, start: *mut u8) -> Result<Self> {
        // SAFETY: by the caller's promise.
        match NonNull::new(start).and_then(|start| Some((start, unsafe { Prefix::peek(start.as_ptr()) }?))) {
            Some((start, (1.., length))) => Ok(Self { start, length, heap: heap.clone() }),
            _ => Err(no_block(start)),
        }
    }

    #[inline]
    pub(crate) fn into_raw(self) -> *mut u8 {
        let this = ManuallyDrop::new(self);
        // SAFETY: the field is read once, and `this` is never dropped.
        drop(unsafe { std::ptr::read(&this.heap) });
        this.start.as_ptr()
    }

    #[inline]
    fn prefix(&self) -> &Prefix {
        // SAFETY: `settle` wrote it, and it lasts while there is a reference.
        unsafe { self.start.cast::<Prefix>().sub(1).as_ref() }
    }

    #[inline]
    fn region(&self) -> &Region {
        // SAFETY: the heap keeps a region while a message is in it.
        unsafe { &*self.prefix().region }
    }

    #[inline]
    fn offset(&self) -> usize {
        self.start.addr().get() - self.region().as_ptr().addr()
    }

    /// Only C programs have more than one.
    pub(crate) fn references(&self) -> &Cell<u32> {
        &self.prefix().references
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.length
    }

    #[inline]
    pub(crate) fn shortened(mut self, size: usize) -> Result<Self> {
        if size > self.length {
            return Err(too_long(size, self.length));
        }
        self.length = size;
        Ok(self)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and ours. A message that a transfer is filling is not looked at.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: likewise.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }

    #[inline]
    pub(crate) fn slice(&self) -> Slice<'_> {
        self.region().slice(self.offset()..self.offset() + self.length)
    }

    pub(crate) fn span(&self) -> Span {
        let region = self.heap.stock.borrow().regions[&self.region().as_ptr().addr()].clone();
        Span { region, range: self.offset()..self.offset() + self.length }
    }
}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        let Prefix { region, references, home, .. } = self.prefix();
        references.set(references.get() - 1);
        if references.get() == 0 {
            let stock = &mut *self.heap.stock.borrow_mut();
            match *home {
                Home::Class(class) => {
                    stock.free[usize::from(class)].push((*region, self.offset() - PREFIX_BYTES))
                }
                Home::Region => stock.cache(self.region().as_ptr().addr(), self.heap.cache_limit),
                Home::Lent(loan) => stock.returned.push(loan),
            }
        }
    }
}

impl Deref for Message {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes()[HEADER_BYTES..]
    }
}

impl DerefMut for Message {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes_mut()[HEADER_BYTES..]
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({} bytes)", self.len())
    }
}
