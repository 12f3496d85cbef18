//! Every conversion between a C pointer and something of Rust's.
//!
//! A null pointer is EINVAL. Beyond that, each function trusts its pointer as libibverbs does.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::mem::{MaybeUninit, offset_of};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ghostnic_host::cancellation::Postponed;
use ghostnic_host::fork::Birth;
use ghostnic_host::scarcity::without_loans;

use crate::c::{ibv_context, verbs_context};
use crate::departed;
use crate::guard::{Errno, Result};

/// The name of a type as C spells it.
pub fn short_name<T>() -> &'static str {
    std::any::type_name::<T>().rsplit("::").next().unwrap_or_default()
}

/// What a forked child gets when it uses its parent's object for more than a query or destruction.
#[cold]
fn inherited() -> Errno {
    Errno::new(libc::EACCES, "the object is the parent process's; open the device again after a fork")
}

#[cold]
fn null<T>() -> Errno {
    Errno::invalid(format_args!("a pointer to {} is null", short_name::<T>()))
}

#[cold]
fn closed<H>() -> Errno {
    Errno::invalid(format_args!("the {} ended when its context was closed", short_name::<H>()))
}

#[cold]
fn misfit(value: impl Display) -> Errno {
    Errno::invalid(format_args!("{value} is out of range for a size, count or index"))
}

/// A C struct that we allocate, with a Rust value behind it that programs do not see.
///
/// A struct that starts with another and has the same `Hidden` can be used, and destroyed, as that other.
pub trait Handle: Sized + 'static {
    type Hidden: Send + Sync;
    /// Whether threads wait for its events, and so may come after its end.
    const IS_WAITED_ON: bool = false;
}

#[repr(C)]
struct Object<H: Handle> {
    /// `None` once the object's context has closed.
    hidden: Option<H::Hidden>,
    birth: Birth,
    /// Null for a context.
    siblings: *const Children,
    serial: u64,
    /// The type that it was made as, and how to free that.
    kind: TypeId,
    free: unsafe fn(usize),
    /// Programs read and write this at will, so no reference to the whole object is ever made.
    visible: H,
}

impl<H: Handle> Object<H> {
    #[inline(always)]
    fn around(handle: *mut H) -> *mut Self {
        // Then no padding lies before `visible`, whichever struct that is.
        const { assert!(align_of::<H>() <= align_of::<usize>()) };
        handle.wrapping_byte_sub(offset_of!(Self, visible)).cast()
    }

    fn handle(object: *mut Self) -> *mut H {
        object.wrapping_byte_add(offset_of!(Self, visible)).cast()
    }

    fn turn_waiters_away(object: *mut Self) {
        if H::IS_WAITED_ON {
            departed::record(Self::handle(object));
        }
    }
}

/// The objects of a context, oldest first. Closing the context ends them, as the kernel does.
#[derive(Default)]
pub struct Children(Mutex<BTreeMap<u64, Child>>);

struct Child {
    address: usize,
    end: unsafe fn(usize),
}

impl Children {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Child>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drops what is behind each object. As in rdma-core, the structs that the program still points to remain.
    ///
    /// # Safety
    /// No call is using any of the objects.
    pub unsafe fn end_all(&self) {
        for child in std::mem::take(&mut *self.lock()).into_values().rev() {
            // SAFETY: an object leaves the list before it is freed, and the caller vouches that it is idle.
            unsafe { (child.end)(child.address) };
        }
    }
}

unsafe fn end<H: Handle>(address: usize) {
    Object::<H>::turn_waiters_away(address as _);
    // SAFETY: `create` paired this function with the address of an `Object<H>`, which is idle.
    unsafe { (*(address as *mut Object<H>)).hidden = None };
}

unsafe fn free<H: Handle>(address: usize) {
    Object::<H>::turn_waiters_away(address as _);
    // SAFETY: `create` paired this function with the address of a boxed `Object<H>`, which has been given up.
    drop(unsafe { Box::from_raw(address as *mut Object<H>) });
}

/// Allocates an object. `make` is told its address, which the verbs keep as the tag of its events.
pub fn create<H: Handle>(
    siblings: Option<&Children>,
    make: impl FnOnce(u64) -> Result<(H, H::Hidden)>,
) -> Result<*mut H> {
    let (room, made) = without_loans(|| {
        let room = Box::<Object<H>>::new_uninit();
        make((room.as_ptr() as usize + offset_of!(Object<H>, visible)) as u64).map(|made| (room, made))
    })??;
    Ok(enter(siblings, room, made))
}

/// Like [`create`], for what is soon given back and must not be lost for want of memory.
pub fn create_briefly<H: Handle>(visible: H, hidden: H::Hidden) -> *mut H {
    enter(None, Box::new_uninit(), (visible, hidden))
}

type Room<H> = Box<MaybeUninit<Object<H>>>;

fn enter<H: Handle>(siblings: Option<&Children>, room: Room<H>, (visible, hidden): (H, H::Hidden)) -> *mut H {
    let mut list = siblings.map(Children::lock);
    let serial = list.as_ref().and_then(|list| list.last_key_value()).map_or(0, |(last, _)| last + 1);
    let siblings = siblings.map_or(std::ptr::null(), std::ptr::from_ref);
    let (birth, kind) = (Birth::now(), TypeId::of::<H>());
    let object = Object { hidden: Some(hidden), birth, siblings, serial, kind, free: free::<H>, visible };
    let object = Box::into_raw(Box::write(room, object));
    if let Some(list) = &mut list {
        list.insert(serial, Child { address: object as usize, end: end::<H> });
    }
    if H::IS_WAITED_ON {
        departed::forget(Object::handle(object));
    }
    Object::handle(object)
}

/// Frees an object, unless `retire` refuses.
///
/// # Safety
/// `handle` is null or came from [`create`]. Once `retire` has succeeded, nothing else uses it.
pub unsafe fn destroy<H: Handle>(
    handle: *mut H,
    retire: impl FnOnce(&H::Hidden) -> Result<()>,
) -> Result<()> {
    let _cancellation = Postponed::begin();
    // SAFETY: by the caller's promise.
    retire(unsafe { hidden_even_if_inherited(handle) }?)?;
    let object = Object::around(handle);
    // SAFETY: `create` made the object.
    let Object { birth, siblings, serial, free, .. } = *unsafe { &*object };
    // In a forked child, a thread of the parent may have held the list's lock.
    if !birth.is_inherited() {
        // SAFETY: the object was still alive, so its context, which holds the list, is open.
        if let Some(siblings) = unsafe { siblings.as_ref() } {
            siblings.lock().remove(&serial);
        }
    }
    // SAFETY: the caller gives the object up.
    unsafe { free(object as usize) };
    Ok(())
}

/// The handle as the longer struct `E`, if it was made as one.
///
/// # Safety
/// As for [`hidden`].
pub unsafe fn made_as<E: Handle, H: Handle>(handle: *mut H) -> Result<Option<*mut E>> {
    // SAFETY: by the caller's promise, and the handle is not null once it has something behind it.
    let kind = unsafe { hidden_even_if_inherited(handle).map(|_| (*Object::around(handle)).kind) }?;
    Ok((kind == TypeId::of::<E>()).then_some(handle.cast()))
}

/// What is behind a handle that this process made.
///
/// # Safety
/// `handle` is null, or came from [`create`] and is not destroyed during `'a`.
#[inline(always)]
pub unsafe fn hidden<'a, H: Handle>(handle: *mut H) -> Result<&'a H::Hidden> {
    // SAFETY: by the caller's promise.
    let hidden = unsafe { hidden_even_if_inherited(handle) }?;
    // SAFETY: the handle is not null, so it lies in an `Object<H>`.
    if unsafe { (*Object::around(handle)).birth }.is_inherited() { Err(inherited()) } else { Ok(hidden) }
}

/// What is behind a handle that the program may leave out.
///
/// # Safety
/// As for [`hidden`].
pub unsafe fn optional<'a, H: Handle>(handle: *mut H) -> Result<Option<&'a H::Hidden>> {
    // SAFETY: by the caller's promise.
    (!handle.is_null()).then(|| unsafe { hidden(handle) }).transpose()
}

/// # Safety
/// As for [`hidden`], and no other call uses the handle during `'a`.
pub unsafe fn hidden_mut<'a, H: Handle>(handle: *mut H) -> Result<&'a mut H::Hidden> {
    // SAFETY: by the caller's promise, and a handle that `hidden` accepts lies in an `Object<H>`.
    unsafe {
        hidden(handle)?;
        (*Object::around(handle)).hidden.as_mut().ok_or_else(closed::<H>)
    }
}

/// # Safety
/// As for [`hidden`].
#[inline(always)]
pub unsafe fn hidden_even_if_inherited<'a, H: Handle>(handle: *mut H) -> Result<&'a H::Hidden> {
    if handle.is_null() {
        return Err(null::<H>());
    }
    // SAFETY: the handle lies in an `Object<H>`, whose hidden part changes only while no call uses it.
    unsafe { &(*Object::around(handle)).hidden }.as_ref().ok_or_else(closed::<H>)
}

/// The struct that we allocated around a context.
pub fn extended(context: *mut ibv_context) -> *mut verbs_context {
    if context.is_null() { context } else { context.wrapping_byte_sub(offset_of!(verbs_context, context)) }
        .cast()
}

/// The part of a context that programs hold.
pub fn basic(context: *mut verbs_context) -> *mut ibv_context {
    context.wrapping_byte_add(offset_of!(verbs_context, context)).cast()
}

/// # Safety
/// `pointer` is null, or points to a `T` that does not change during `'a`.
#[inline(always)]
pub unsafe fn input<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: by the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(null::<T>)
}

/// # Safety
/// `pointer` is null, or has room for a `T`.
#[inline(always)]
pub unsafe fn output<T>(pointer: *mut T, value: T) -> Result<()> {
    if pointer.is_null() {
        return Err(null::<T>());
    }
    // SAFETY: by the caller's promise.
    unsafe { pointer.write(value) };
    Ok(())
}

/// Fills the caller's version of a struct that grows with rdma-core: fields that we do not know become zero.
///
/// # Safety
/// `pointer` is null, or has room for `size` bytes.
pub unsafe fn output_sized<T>(pointer: *mut T, size: usize, value: &T) -> Result<()> {
    if pointer.is_null() {
        return Err(null::<T>());
    }
    let bytes = pointer.cast::<u8>();
    // SAFETY: neither write exceeds `size`, and the copy stays within `value`.
    unsafe {
        bytes.write_bytes(0, size);
        bytes.copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

/// An array, whose pointer may be anything when it is empty.
///
/// # Safety
/// `pointer` is null, or points to `length` elements that do not change during `'a`.
#[inline(always)]
pub unsafe fn slice<'a, T>(pointer: *const T, length: usize) -> Result<&'a [T]> {
    match length {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null::<T>()),
        // SAFETY: by the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, length) }),
    }
}

/// # Safety
/// `pointer` is null, or points to `length` elements that nothing else uses during `'a`.
#[inline(always)]
pub unsafe fn slice_mut<'a, T>(pointer: *mut T, length: usize) -> Result<&'a mut [T]> {
    match length {
        0 => Ok(&mut []),
        _ if pointer.is_null() => Err(null::<T>()),
        // SAFETY: by the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts_mut(pointer, length) }),
    }
}

/// # Safety
/// `pointer` is null, or points to a C string that does not change during `'a`.
pub unsafe fn string<'a>(pointer: *const c_char) -> Result<&'a CStr> {
    // SAFETY: by the caller's promise.
    if pointer.is_null() { Err(null::<c_char>()) } else { Ok(unsafe { CStr::from_ptr(pointer) }) }
}

/// A size, count or index that C passes as a signed or wider number.
#[inline(always)]
pub fn number<T: TryFrom<U>, U: Copy + Display>(value: U) -> Result<T> {
    T::try_from(value).map_err(|_| misfit(value))
}

/// `text` as a C string in a field of `N` bytes.
pub fn text_field<const N: usize>(text: &[u8]) -> Result<[u8; N]> {
    let mut field = [0; N];
    field[..N - 1]
        .get_mut(..text.len())
        .ok_or_else(|| Errno::new(libc::ENAMETOOLONG, "a name or path is too long for its field"))?
        .copy_from_slice(text);
    Ok(field)
}
