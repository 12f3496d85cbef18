//! Registered memory.
//!
//! Only a [`Buffer`] is ever a `[u8]`, and nothing but the request that holds it can name it:
//!
//! - Its registration grants peers nothing and allows no window, so no guessed or old key helps them.
//! - Requests name it by an address that no process has. A [`Slice`] has a real one, so one that outlives its region,
//!   or goes to another device, misses every buffer even if its key has come to be a buffer's.

mod access;
mod buffer;
mod data;
mod region;
mod remote;
mod window;

use std::ops::{Bound, Range, RangeBounds};

pub use self::access::Access;
pub use self::buffer::Buffer;
pub use self::data::{Borrowed, Sink, Source};
pub use self::region::{Region, Slice};
pub use self::remote::RemoteBuffer;
pub use self::window::{Window, WindowScope};
use crate::{Domain, Error, ErrorKind, Result};

impl Domain {
    fn allocate(&self, bytes: usize) -> Result<ghostnic_host::adoption::Pages> {
        if bytes == 0 {
            return Err(Error::plain(ErrorKind::InvalidInput, "registered memory needs at least one byte"));
        }
        self.device().check_own()?;
        ghostnic_host::adoption::Pages::new(bytes, self.device().0.shares_pages)
            .map_err(Error::system("allocate memory"))
    }
}

/// The part of `0..length` that `range` names, if it lies inside.
#[inline(always)]
fn within(range: impl RangeBounds<usize>, length: usize) -> Option<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(start) => start.checked_add(1)?,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(end) => end.checked_add(1)?,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => length,
    };
    (start <= end && end <= length).then_some(start..end)
}

#[inline(always)]
#[track_caller]
fn expect_within(range: impl RangeBounds<usize>, length: usize) -> Range<usize> {
    let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
    match within(bounds, length) {
        Some(range) => range,
        None => outside(bounds.0, bounds.1, length),
    }
}

/// It takes values, so that its callers need not put them in memory first.
#[cold]
#[inline(never)]
#[track_caller]
fn outside(start: Bound<usize>, end: Bound<usize>, length: usize) -> ! {
    panic!("the range {:?} is outside the length {length}", (start, end))
}
