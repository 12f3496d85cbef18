//! Allocating and sending.

use std::ffi::c_int;
use std::{io, ptr, slice};

use super::{call, rank};
use crate::heap::{HEADER_BYTES, too_long};
use crate::machine::To;
use crate::{Error, Message, Processor, Result};

const LOOKED_UP_BYTES: usize = 64 << 10;

/// One more than a handle's index, as a pointer. Null stands for a send that is done.
type CommHandle = *mut ();

#[inline(always)]
pub(super) fn checked_size(size: c_int) -> Result<usize> {
    usize::try_from(size).ok().filter(|&size| size >= HEADER_BYTES).ok_or_else(|| too_short(size))
}

#[cold]
fn too_short(size: c_int) -> Error {
    format!("the size is {size}, but a message has at least its header of {HEADER_BYTES} bytes").into()
}

/// # Safety
/// `message` is from `CmiAlloc` or a handler, and the caller gives its reference up.
#[inline(always)]
pub(super) unsafe fn owned(processor: &Processor, message: *mut u8, size: c_int) -> Result<Message> {
    // SAFETY: by the caller's promise.
    unsafe { Message::from_raw(&processor.heap, message) }?.shortened(checked_size(size)?)
}

/// # Safety
/// `message` is from `CmiAlloc` or a handler.
unsafe fn inspect<T>(name: &str, message: *mut u8, look: impl FnOnce(&Message) -> T) -> T {
    call(name, |processor| {
        // SAFETY: by the caller's promise; the reference is given back.
        let message = unsafe { Message::from_raw(&processor.heap, message) }?;
        let seen = look(&message);
        message.into_raw();
        Ok(seen)
    })
}

/// Whether all pages of a range are mapped. Only a long one is worth the system call.
#[inline]
fn seems_mapped(start: *const u8, size: usize) -> bool {
    size < LOOKED_UP_BYTES || {
        let page = rustix::param::page_size();
        let (first, length) = (start.map_addr(|address| address & !(page - 1)), start.addr() % page + size);
        let mut residence = vec![0; length.div_ceil(page)];
        // SAFETY: it touches none of the pages, and writes one byte for each.
        let status = unsafe { libc::mincore(first.cast_mut().cast(), length, residence.as_mut_ptr()) };
        status == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ENOMEM)
    }
}

/// # Safety
/// `message` is null, is a block, or has `size` readable bytes.
#[inline]
unsafe fn borrowed<'a>(processor: &Processor, message: *const u8, size: c_int) -> Result<&'a [u8]> {
    if message.is_null() {
        return Err("the message is a null pointer".into());
    }
    let size = checked_size(size)?;
    match processor.heap.room_at(message)? {
        Some(room) if size > room => Err(too_long(size, room)),
        None if !seems_mapped(message, size) => {
            Err(format!("the size is {size}, but the memory at {message:p} ends before that").into())
        }
        // SAFETY: by the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(message, size) }),
    }
}

#[unsafe(no_mangle)]
extern "C" fn CmiAlloc(size: c_int) -> *mut u8 {
    call("CmiAlloc", |processor| {
        let mut message =
            processor.heap.allocate(size.try_into().map_err(|_| format!("the size is {size}"))?)?;
        if let Some(header) = message.bytes_mut().first_chunk_mut() {
            *header = [0; HEADER_BYTES];
        }
        Ok(message.into_raw())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn CmiFree(message: *mut u8) {
    if !message.is_null() {
        // SAFETY: by the header's terms.
        call("CmiFree", |processor| unsafe { Message::from_raw(&processor.heap, message) }.map(drop));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn CmiSize(message: *mut u8) -> c_int {
    // SAFETY: by the header's terms.
    unsafe { inspect("CmiSize", message, |message| message.size() as c_int) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn CmiReference(message: *mut u8) {
    // SAFETY: by the header's terms.
    unsafe { inspect("CmiReference", message, |message| message.references().update(|count| count + 1)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn CmiGetReference(message: *mut u8) -> c_int {
    // SAFETY: by the header's terms.
    unsafe { inspect("CmiGetReference", message, |message| message.references().get() as c_int) }
}

/// Exports the synchronous, the asynchronous and the freeing way to send to some processors.
macro_rules! sends {
    ($sync:ident, $async:ident, $free:ident, ($($rank:ident)?) => $to:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $sync($($rank: c_int,)? size: c_int, message: *const u8) {
            call(stringify!($sync), |processor| {
                // SAFETY: by the header's terms.
                let bytes = unsafe { borrowed(processor, message, size) }?;
                processor.machine().send_borrowed($to, bytes)
            })
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $async($($rank: c_int,)? size: c_int, message: *const u8) -> CommHandle {
            call(stringify!($async), |processor| {
                // SAFETY: by the header's terms.
                let bytes = unsafe { borrowed(processor, message, size) }?;
                let handle = processor.machine().begin_sending($to, bytes)?;
                Ok(ptr::without_provenance_mut(handle.map_or(0, |index| index + 1)))
            })
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $free($($rank: c_int,)? size: c_int, message: *mut u8) {
            call(stringify!($free), |processor| {
                // SAFETY: by the header's terms.
                let message = unsafe { owned(processor, message, size) }?;
                processor.machine().send($to, message)
            })
        }
    };
}

sends!(CmiSyncSendFn, CmiAsyncSendFn, CmiFreeSendFn, (to) => To::One(rank(to)?));
sends!(CmiSyncBroadcastFn, CmiAsyncBroadcastFn, CmiFreeBroadcastFn, () => To::Others);
sends!(CmiSyncBroadcastAllFn, CmiAsyncBroadcastAllFn, CmiFreeBroadcastAllFn, () => To::All);

#[unsafe(no_mangle)]
extern "C" fn CmiAsyncMsgSent(handle: CommHandle) -> c_int {
    let Some(index) = handle.addr().checked_sub(1) else { return 1 };
    call("CmiAsyncMsgSent", |processor| processor.machine().is_sent(index)).into()
}

#[unsafe(no_mangle)]
extern "C" fn CmiAllAsyncMsgsSent() -> c_int {
    call("CmiAllAsyncMsgsSent", |processor| {
        let mut machine = processor.machine();
        machine.progress().map(|_| machine.is_all_sent().into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn CmiReleaseCommHandle(handle: CommHandle) {
    if let Some(index) = handle.addr().checked_sub(1) {
        call("CmiReleaseCommHandle", |processor| processor.machine().let_go(index));
    }
}

#[unsafe(no_mangle)]
extern "C" fn CmiCreatePersistent(to: c_int, longest: c_int) -> *mut () {
    call("CmiCreatePersistent", |processor| {
        let longest = longest.try_into().map_err(|_| format!("the size is {longest}"))?;
        processor.machine().persist(rank(to)?, longest)?;
        Ok(ptr::without_provenance_mut(rank(to)? + 1))
    })
}

type MergeFn = unsafe extern "C" fn(*mut c_int, *mut u8, *mut *mut u8, c_int) -> *mut u8;

#[unsafe(no_mangle)]
unsafe extern "C" fn CmiReduce(message: *mut u8, size: c_int, merge: Option<MergeFn>) {
    call("CmiReduce", |processor| {
        let merge = merge.ok_or("the merge function is a null pointer")?;
        // SAFETY: by the header's terms.
        processor.reduce(unsafe { owned(processor, message, size) }?, move |own, others| {
            let mut size = own.size() as c_int;
            let mut pointers: Vec<_> = others.iter().map(|other| other.slice().as_ptr()).collect();
            // SAFETY: the function takes over our message, borrows the others and gives one back.
            unsafe {
                let merged = merge(&mut size, own.into_raw(), pointers.as_mut_ptr(), pointers.len() as c_int);
                owned(processor, merged, size)
            }
        })
    });
}
