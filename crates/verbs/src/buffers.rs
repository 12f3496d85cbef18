//! From the SGEs of a request to memory that may be touched.

use std::cell::Cell;

use ghostnic_host::address_space::bring_in;
use ghostnic_host::foreign::Span;

use crate::access::{Grant, Rights};
use crate::adapter::Adapter;
use crate::window::WindowUse;
use crate::{Access, Cause, KeyFault, Operation, Refusal, Sge};

/// A locked queue pair's view of the device's keys.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub adapter: &'a Adapter,
    pub domain: u32,
    pub queue_pair: u32,
}

/// The key and the region of a queue's last buffer.
#[derive(Default)]
pub(crate) struct Recent {
    key: Cell<u32>,
    /// The table's count when the key was looked up.
    kills: Cell<u64>,
    /// At first it is of no domain.
    grant: Cell<Grant>,
}

impl Keys<'_> {
    /// The memory of a buffer that may be used as it is, usually without a look at the table.
    #[inline(always)]
    pub fn recall(self, recent: &Recent, sge: &Sge, needed: Access) -> Option<Span> {
        let kills = self.adapter.keys.kills();
        if recent.key.get() != sge.key || recent.kills.get() != kills {
            recent.grant.set(self.region(sge.key).filter(|grant| !grant.access.contains(Access::ON_DEMAND))?);
            recent.key.set(sge.key);
            recent.kills.set(kills);
        }
        let address = recent.grant.get().locate(self.domain, needed, sge.address, sge.length).ok()?;
        // SAFETY: the range is in a region, whose deregistration waits for this queue pair's lock.
        Some(unsafe { Span::new(address as usize, sge.length as usize) })
    }

    #[inline(always)]
    pub fn region(self, key: u32) -> Option<Grant> {
        self.adapter.keys.grant(key, self.queue_pair)
    }

    #[inline(always)]
    fn local(self, sge: &Sge, needed: Access) -> Result<Piece, Cause> {
        let fail = |fault| Cause::LocalKey { key: sge.key, fault };
        let grant = self.region(sge.key).ok_or(fail(KeyFault::Unknown))?;
        let address = grant.locate(self.domain, needed, sge.address, sge.length).map_err(fail)?;
        // SAFETY: the range is in a region, whose deregistration waits for this queue pair's lock.
        let span = unsafe { Span::new(address as usize, sge.length as usize) };
        Ok(Piece { span, key: Some(sge.key), is_on_demand: grant.access.contains(Access::ON_DEMAND) })
    }

    /// Looking up the region too makes its deregistration wait for this queue pair.
    #[cold]
    fn window(self, key: u32) -> Option<(Grant, WindowUse)> {
        let (grant, region, in_use) = self.adapter.windows.grant(key, self.queue_pair)?;
        self.region(region).map(|_| (grant, in_use))
    }

    /// The memory that a peer's write, read or atomic names.
    #[inline(always)]
    pub fn remote(
        self,
        rights: Rights,
        operation: &Operation,
        length: u32,
    ) -> Result<(Piece, Option<WindowUse>), Refusal> {
        let (key, mut is_on_demand, mut window) = (operation.remote_key, false, None);
        let address = rights.locate(operation, length, || {
            let grant = self.region(key).or_else(|| {
                let (grant, in_use) = self.window(key)?;
                window = Some(in_use);
                Some(grant)
            })?;
            is_on_demand = grant.access.contains(Access::ON_DEMAND);
            Some(grant)
        })?;
        // SAFETY: the range is in a region, whose deregistration waits for this queue pair's lock.
        let span =
            address.map_or(Span::EMPTY, |address| unsafe { Span::new(address as usize, length as usize) });
        Ok((Piece { span, key: Some(key), is_on_demand }, window))
    }
}

/// A run of bytes in one buffer.
#[derive(Clone, Copy)]
pub struct Piece {
    pub span: Span,
    /// The key of its region; inline data has none.
    pub key: Option<u32>,
    /// If so, only a `Piece::part` of it may be touched.
    pub is_on_demand: bool,
}

impl Piece {
    const EMPTY: Self = Self { span: Span::EMPTY, key: None, is_on_demand: false };

    /// At most `length` bytes from `offset` on, unless they are on demand and cannot be brought in.
    #[inline(always)]
    pub(crate) fn part(self, offset: usize, length: usize, written: bool) -> Option<Self> {
        let span = self.span.skip(offset).take(length);
        (!self.is_on_demand || span.is_empty() || bring_in(span.address(), span.len(), written))
            .then_some(Self { span, ..self })
    }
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
            Some((keys, needed)) => keys.local(sge, needed)?,
            None => {
                // SAFETY: by the promise of `inline`.
                let span = unsafe { Span::new(sge.address as usize, sge.length as usize) };
                Piece { span, ..Piece::EMPTY }
            }
        })
    }

    #[inline(always)]
    fn resolve_part(&self, sge: &Sge, offset: usize, length: usize) -> Result<Piece, Cause> {
        let written = self.guard.is_some_and(|(_, needed)| !needed.is_empty());
        self.resolve(sge)?
            .part(offset, length, written)
            .ok_or(Cause::LocalKey { key: sge.key, fault: KeyFault::Unmapped })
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
            return each(self.resolve_part(only, offset, length)?, 0);
        }
        { *self }.walk_several(offset, length, each)
    }

    #[inline(never)]
    fn walk_several<E: From<Cause>>(
        self,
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
            let piece = self.resolve_part(sge, std::mem::take(&mut offset), length - done)?;
            each(piece, done)?;
            done += piece.span.len();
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
        Ok(Piece::EMPTY)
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
        self.walk(
            offset,
            target.len(),
            #[inline(always)]
            move |piece, done| {
                target.skip(done).copy_from(piece.span);
                Ok(())
            },
        )
    }

    /// Puts `source` at `offset`.
    #[inline(always)]
    pub fn scatter(&self, offset: usize, source: Span) -> Result<(), Cause> {
        self.walk(
            offset,
            source.len(),
            #[inline(always)]
            move |piece, done| {
                piece.span.copy_from(source.skip(done));
                Ok(())
            },
        )
    }
}
