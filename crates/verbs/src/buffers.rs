//! From the SGEs of a request to memory that may be touched.

use ghostnic_host::foreign::Span;

use crate::access::Rights;
use crate::key_table::KeyTable;
use crate::{Access, Cause, KeyFault, Operation, Refusal, Sge};

/// A locked queue pair's view of the device's keys.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub table: &'a KeyTable,
    pub domain: u32,
    pub queue_pair: u32,
}

impl Keys<'_> {
    #[inline(always)]
    fn local(self, sge: &Sge, needed: Access) -> Result<Span, Cause> {
        let grant = self.table.grant(sge.key, self.queue_pair).ok_or(KeyFault::Unknown);
        match grant.and_then(|grant| grant.locate(self.domain, needed, sge.address, sge.length)) {
            // SAFETY: the range is in a region, whose deregistration waits for this queue pair's lock.
            Ok(address) => Ok(unsafe { Span::new(address as usize, sge.length as usize) }),
            Err(fault) => Err(Cause::LocalKey { key: sge.key, fault }),
        }
    }

    /// The memory that a peer's write, read or atomic names.
    #[inline(always)]
    pub fn remote(self, rights: Rights, operation: &Operation, length: u32) -> Result<Span, Refusal> {
        let address =
            rights.locate(operation, length, || self.table.grant(operation.remote_key, self.queue_pair))?;
        // SAFETY: the range is in a region, whose deregistration waits for this queue pair's lock.
        Ok(address.map_or(Span::EMPTY, |address| unsafe { Span::new(address as usize, length as usize) }))
    }
}

/// A run of bytes in one buffer.
#[derive(Clone, Copy)]
pub struct Piece {
    pub span: Span,
    /// The key of its region; inline data has none.
    pub key: Option<u32>,
}

/// The local buffers of a request, as one run of bytes. Their spans are valid while this is borrowed.
#[derive(Clone, Copy)]
pub struct Buffers<'a> {
    sges: &'a [Sge],
    /// How keys are checked; inline data has none.
    guard: Option<(Keys<'a>, Access)>,
}

impl<'a> Buffers<'a> {
    #[inline]
    pub(crate) fn keyed(sges: &'a [Sge], keys: Keys<'a>, written: bool) -> Self {
        Self { sges, guard: Some((keys, if written { Access::LOCAL_WRITE } else { Access::empty() })) }
    }

    /// # Safety
    /// The SGEs name memory that is readable for `'a`, and the result is only read.
    #[inline]
    pub(crate) unsafe fn inline(sges: &'a [Sge]) -> Self {
        Self { sges, guard: None }
    }

    #[inline(always)]
    fn resolve(&self, sge: &Sge) -> Result<Piece, Cause> {
        Ok(match self.guard {
            Some((keys, needed)) => Piece { span: keys.local(sge, needed)?, key: Some(sge.key) },
            None => {
                // SAFETY: by the promise of `inline`.
                Piece { span: unsafe { Span::new(sge.address as usize, sge.length as usize) }, key: None }
            }
        })
    }

    /// Calls `each` with the pieces that make up `length` bytes from `offset`, and how many came before each.
    /// Only the keys of those pieces are checked.
    #[inline(always)]
    pub fn walk<E: From<Cause>>(
        &self,
        offset: usize,
        length: usize,
        mut each: impl FnMut(Piece, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        if let [only] = self.sges
            && length != 0
        {
            let piece = self.resolve(only)?;
            return each(Piece { span: piece.span.skip(offset).take(length), ..piece }, 0);
        }
        self.walk_several(offset, length, each)
    }

    #[inline(never)]
    fn walk_several<E: From<Cause>>(
        &self,
        mut offset: usize,
        length: usize,
        mut each: impl FnMut(Piece, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut done = 0;
        for sge in self.sges {
            if done == length {
                break;
            }
            if let Some(beyond) = offset.checked_sub(sge.length as usize) {
                offset = beyond;
                continue;
            }
            let piece = self.resolve(sge)?;
            let span = piece.span.skip(std::mem::take(&mut offset)).take(length - done);
            each(Piece { span, ..piece }, done)?;
            done += span.len();
        }
        Ok(())
    }

    /// The rest of the buffer that holds the byte at `offset`.
    pub fn piece_at(&self, mut offset: usize) -> Result<Piece, Cause> {
        for sge in self.sges {
            match offset.checked_sub(sge.length as usize) {
                Some(beyond) => offset = beyond,
                None => {
                    return self.resolve(sge).map(|piece| Piece { span: piece.span.skip(offset), ..piece });
                }
            }
        }
        Ok(Piece { span: Span::EMPTY, key: None })
    }

    /// Checks the keys of the first `length` bytes.
    #[inline]
    pub fn check(&self, length: usize) -> Result<(), Cause> {
        self.walk(0, length, |_, _| Ok(()))
    }

    /// Whether there are several, so that a copy could fail half-way.
    #[inline]
    pub fn are_scattered(&self) -> bool {
        self.sges.len() > 1
    }

    /// Fills `target` with the bytes from `offset` on.
    #[inline(always)]
    pub fn gather(&self, offset: usize, target: Span) -> Result<(), Cause> {
        self.walk(offset, target.len(), |piece, done| {
            target.skip(done).copy_from(piece.span);
            Ok(())
        })
    }

    /// Puts `source` at `offset`.
    #[inline(always)]
    pub fn scatter(&self, offset: usize, source: Span) -> Result<(), Cause> {
        self.walk(offset, source.len(), |piece, done| {
            piece.span.copy_from(source.skip(done));
            Ok(())
        })
    }
}
