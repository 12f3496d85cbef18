//! The check that a registered range is mapped.

use ghostnic_host::address_space::{Unmapped, check};
use rustix::io::Errno;
use rustix::mm::MprotectFlags;
use rustix::process::Resource;

use crate::rig::{Memory, page, set_limit, status};

crate::tests![
    the_first_bad_address_is_named,
    odd_ranges,
    a_huge_range_commits_nothing,
    it_works_without_descriptors,
];

fn check_all(memory: Memory, writable: bool) -> Result<(), Unmapped> {
    check(memory.address, memory.length, writable)
}

fn the_first_bad_address_is_named() {
    for pages in [4, 400] {
        let memory = Memory::new(pages);
        let (region, bad) = (memory.bytes(1, memory.length - 2), memory.pages(pages - 2, 1));
        assert_eq!(check_all(region, true), Ok(()));
        bad.protect(MprotectFlags::READ);
        assert_eq!(check_all(region, false), Ok(()));
        assert_eq!(check_all(region, true), Err(Unmapped::ReadOnly(bad.address)));
        assert_eq!(check(bad.address + 5, 1, true), Err(Unmapped::ReadOnly(bad.address + 5)));
        bad.protect(MprotectFlags::empty());
        assert_eq!(check_all(region, false), Err(Unmapped::Unreadable(bad.address)));
        bad.unmap();
        assert_eq!(check_all(region, false), Err(Unmapped::Absent(bad.address)));
        assert_eq!(check_all(memory.pages(0, pages - 2), true), Ok(()));
    }
}

fn odd_ranges() {
    assert_eq!(check(0, 0, true), Ok(()));
    assert_eq!(check(0, 1, false), Err(Unmapped::Absent(0)));
    assert_eq!(check(usize::MAX - 9, 9, false), Err(Unmapped::Absent(usize::MAX - 9)));
    assert_eq!(check(2, usize::MAX, false), Err(Unmapped::Wraps(2)));
}

fn a_huge_range_commits_nothing() {
    let (memory, before) = (Memory::new((10 << 30) / page()), status("RssAnon") + status("VmPTE"));
    assert_eq!(check_all(memory, true), Ok(()));
    assert!(status("RssAnon") + status("VmPTE") < before + 4096);
}

fn it_works_without_descriptors() {
    let memory = Memory::new(2);
    set_limit(Resource::Nofile, 0);
    assert_eq!(check_all(memory, true), Ok(()));
    memory.pages(1, 1).unmap();
    assert_eq!(check_all(memory, true), Err(Unmapped::Unknown(memory.address, Errno::MFILE)));
}
