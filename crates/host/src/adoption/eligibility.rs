//! Decides which memory may be adopted.

use std::ops::Range;

use rustix::param::page_size;

use super::give_back::{self, READ_WRITE};
use super::process::current_thread;
use super::{Arena, Refusal, memory_lock};
use crate::address_space::maps::{Backing, Mapping};

/// Thread libraries put an inaccessible mapping of at most this size below a stack.
const LARGEST_STACK_GUARD: usize = 64 << 10;

/// The pages that hold nothing but the region.
pub fn whole_pages(region: &Range<usize>) -> Result<Range<usize>, Refusal> {
    let start = region.start.checked_next_multiple_of(page_size()).ok_or(Refusal::NoWholePage)?;
    let pages = start..region.end - region.end % page_size();
    if pages.is_empty() { Err(Refusal::NoWholePage) } else { Ok(pages) }
}

/// All but the first and last page, which may hold others' data if a registration cache rounded outwards.
pub fn inner_pages(region: &Range<usize>) -> Result<Range<usize>, Refusal> {
    whole_pages(&(region.start + 1..region.end - 1))
}

/// What adopting a run of pages involves.
pub struct Survey {
    pub locked: bool,
    /// At most how many mappings it adds.
    pub new_mappings: usize,
}

/// Checks a run of pages, none of which is adopted.
pub fn survey(arena: &Arena, pages: &Range<usize>) -> Result<Survey, Refusal> {
    let (mut next, mut locked, mut new_mappings) = (pages.start, None, 0);
    for mapping in arena.mappings(pages.start) {
        let mapping = mapping?;
        if mapping.start > next {
            break;
        }
        check(&mapping)?;
        let is_locked = memory_lock::is_locked(&mapping.within(pages));
        if *locked.get_or_insert(is_locked) != is_locked {
            return Err(Refusal::PartlyLocked);
        }
        new_mappings += match mapping.backing {
            Backing::Arena => usize::from(mapping.start < pages.start) + usize::from(mapping.end > pages.end),
            _ => 1,
        };
        next = mapping.end;
        if next >= pages.end {
            return check_neighbourhood(arena, pages).map(|()| Survey { locked: is_locked, new_mappings });
        }
    }
    Err(Refusal::Protection)
}

fn check(mapping: &Mapping) -> Result<(), Refusal> {
    let on_this_stack = std::ptr::from_ref(&mapping).addr();
    match mapping.backing {
        Backing::MainStack => Err(Refusal::Stack),
        _ if (mapping.start..mapping.end).contains(&on_this_stack) => Err(Refusal::Stack),
        _ if mapping.shared => Err(Refusal::Shared),
        Backing::Other => Err(Refusal::File),
        Backing::Arena if !give_back::always_succeeded() => Err(Refusal::File),
        _ if mapping.protection != READ_WRITE => Err(Refusal::Protection),
        Backing::Anonymous | Backing::Arena => Ok(()),
    }
}

fn check_neighbourhood(arena: &Arena, pages: &Range<usize>) -> Result<(), Refusal> {
    // A forked child needs these before it has its copy of the adopted pages.
    let own_state = [(&raw const give_back::IN_TRANSIT).addr(), current_thread()];
    if own_state.iter().any(|address| pages.contains(address)) {
        return Err(Refusal::OwnState);
    }
    let first = arena.mappings(pages.start).next().ok_or(Refusal::Protection)??;
    let below = arena.mappings(first.start.saturating_sub(1)).next().ok_or(Refusal::Protection)??;
    let is_guard = below.backing == Backing::Anonymous
        && below.protection.is_empty()
        && below.end - below.start <= LARGEST_STACK_GUARD;
    if is_guard { Err(Refusal::Stack) } else { Ok(()) }
}
