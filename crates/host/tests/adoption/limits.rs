//! Adoption never uses up what the program needs.

use ghostnic_host::adoption::{Arena, Refusal};
use rustix::process::Resource;

use crate::rig::{Memory, committed, count_mappings, page, set_limit, wait_until};

crate::tests![
    adoptions_have_a_budget,
    mappings_given_back_count_against_it,
    the_same_pages_move_any_number_of_times,
    a_region_over_too_many_others_is_refused,
    a_file_size_limit_refuses_and_does_not_kill,
    glibc_needs_no_locked_memory,
    giving_back_needs_no_descriptor,
];

const BUDGET: usize = 4096;

/// Downwards, so that the text of the mappings has few lines before the next page.
fn scattered_pages(memory: Memory) -> impl Iterator<Item = Memory> {
    (0..memory.length / page()).step_by(2).rev().map(move |index| memory.pages(index, 1))
}

fn adoptions_have_a_budget() {
    let memory = Memory::filled(1, 1);
    let mut adopted: Vec<_> = (0..BUDGET).map(|_| memory.adopt()).collect();
    assert_eq!(memory.refusal(), Refusal::Budget);
    adopted.pop();
    assert!(memory.adopt().peer(0).holds(1));
}

fn mappings_given_back_count_against_it() {
    let (memory, _arena, before) = (Memory::new(3 * BUDGET), Arena::get().unwrap(), count_mappings());
    let outcomes: Vec<_> = scattered_pages(memory).map(|page| page.try_adopt().map(drop)).collect();
    assert!(outcomes[..BUDGET].iter().all(Result::is_ok));
    assert!(outcomes[BUDGET..].iter().all(|outcome| *outcome == Err(Refusal::Budget)));
    assert!(count_mappings() <= before + 2 * BUDGET + 8);
    // This adds no mapping.
    drop(scattered_pages(memory).next().unwrap().adopt());
    memory.replace();
    wait_until(|| memory.try_adopt().is_ok());
}

fn the_same_pages_move_any_number_of_times() {
    let (memory, arena, before) = (Memory::filled(8, 1), Arena::get().unwrap(), count_mappings());
    let mut last_offset = None;
    for round in 0..BUDGET + 500 {
        let adopted = memory.pages(round % 3, 2 + round % 4).adopt();
        let offset = Some(adopted.adoption.windows()[0].offset);
        assert!(offset > last_offset);
        last_offset = offset;
    }
    assert!(memory.holds(1) && count_mappings() <= before + 8);
    assert_eq!(committed(&arena), 0);
}

fn a_region_over_too_many_others_is_refused() {
    let memory = Memory::filled(100, 1);
    let small: Vec<_> = scattered_pages(memory).map(Memory::adopt).collect();
    assert_eq!(memory.refusal(), Refusal::Scattered);
    assert_eq!(committed(&small[0].arena), 50 * page());
    drop(small);
    assert!(memory.adopt().adoption.windows().len() == 1 && memory.holds(1));
}

fn a_file_size_limit_refuses_and_does_not_kill() {
    let memory = Memory::filled(2, 1);
    let adopted = memory.pages(0, 1).adopt();
    set_limit(Resource::Fsize, 1 << 30);
    assert_eq!(memory.refusal(), Refusal::FileSizeLimit);
    drop(adopted);
    assert_eq!(Arena::get().unwrap_err().kind(), std::io::ErrorKind::FileTooLarge);
    assert!(memory.holds(1));
}

fn glibc_needs_no_locked_memory() {
    set_limit(Resource::Memlock, 0);
    let memory = Memory::filled(2, 1);
    let adopted = memory.adopt();
    assert!(adopted.peer(0).holds(1) && !memory.has_flag("lo"));
}

fn giving_back_needs_no_descriptor() {
    let memory = Memory::filled(2, 1);
    let adopted = memory.adopt();
    let peer = adopted.peer(0);
    set_limit(Resource::Nofile, 0);
    drop(adopted);
    peer.fill(2);
    assert!(memory.holds(1));
}
