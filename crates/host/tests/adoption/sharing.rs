//! What a program and its peer see of adopted pages.

use ghostnic_host::adoption::Arena;
use rustix::mm::MprotectFlags;

use crate::rig::{Memory, committed, page, status};

crate::tests![
    contents_survive_and_a_peer_shares_them,
    only_whole_pages_move,
    aligned_allocations_move_whole,
    zeroed_statics_move,
    overlapping_adoptions_share_pages,
    random_overlaps_agree_with_a_model,
    revoking_cuts_off_every_sharer,
    revoking_after_withdrawal_still_cuts_off_the_peer,
    untouched_pages_stay_uncommitted,
    changed_rights_survive,
    the_file_cannot_shrink,
    no_descriptor_is_left,
];

fn contents_survive_and_a_peer_shares_them() {
    let memory = Memory::new(1100);
    let pattern = |index: usize| (index % 5 * index) as u8;
    (0..1100).for_each(|index| memory.pages(index, 1).fill(pattern(index)));
    let adopted = memory.adopt();
    adopted.assert_covers(memory);
    let peer = adopted.peer(0);
    for view in [memory, peer] {
        assert!((0..1100).all(|index| view.pages(index, 1).holds(pattern(index))));
    }
    peer.fill(2);
    assert!(memory.holds(2));
    memory.fill(3);
    assert!(peer.holds(3));

    drop(adopted.adoption);
    assert_eq!(committed(&adopted.arena), 0);
    peer.fill(4);
    assert!(memory.holds(3));
}

fn only_whole_pages_move() {
    let memory = Memory::filled(3, 1);
    let adopted = memory.bytes(1, 3 * page() - 2).adopt();
    adopted.assert_covers(memory.pages(1, 1));
    assert!(memory.holds(1));
    assert!(!memory.has_flag("sh") && !memory.pages(2, 1).has_flag("sh"));
}

fn aligned_allocations_move_whole() {
    for length in [2 * page(), 16 * page(), 2 << 20, 256 << 20] {
        // SAFETY: the alignment is a power of two.
        let memory = Memory::at(unsafe { libc::memalign(page(), length) }, length);
        memory.pages(0, 2).fill(1);
        let adopted = memory.adopt();
        adopted.assert_covers(memory);
        adopted.peer(0).pages(1, 1).fill(2);
        drop(adopted);
        assert!(memory.pages(0, 1).holds(1) && memory.pages(1, 1).holds(2));
        // SAFETY: it came from `memalign`.
        unsafe { libc::free(memory.pointer()) };
    }
}

fn zeroed_statics_move() {
    static mut BUFFER: [u8; 1 << 20] = [0; _];
    let memory = Memory::at(&raw mut BUFFER, 1 << 20);
    memory.fill(1);
    assert!(memory.adopt().peer(0).length >= memory.length - page());
    assert!(memory.holds(1));
}

fn overlapping_adoptions_share_pages() {
    let memory = Memory::filled(6, 1);
    let (middle, all) = (memory.pages(2, 2).adopt(), memory.adopt());
    all.assert_covers(memory);
    assert_eq!(all.adoption.windows()[1], middle.adoption.windows()[0]);
    let left = memory.pages(1, 2).adopt();

    drop(all);
    let shared = [0, 1, 2, 3, 4, 5].map(|index| memory.pages(index, 1).has_flag("sh"));
    assert_eq!(shared, [false, true, true, true, false, false]);
    middle.peer(0).fill(2);
    assert!(left.peer(1).holds(2) && memory.pages(2, 2).holds(2));
    assert_eq!((middle.withdrawals(), left.withdrawals()), (0, 0));
}

fn random_overlaps_agree_with_a_model() {
    const PAGES: usize = 40;
    let mut random = fastrand::Rng::with_seed(1);
    let (memory, arena) = (Memory::filled(PAGES, 1), Arena::get().unwrap());
    let (mut model, mut live) = ([1; PAGES], Vec::new());
    for _ in 0..1500 {
        let first = random.usize(..PAGES);
        let pages = first..random.usize(first + 1..=PAGES.min(first + 12));
        let part = memory.pages(first, pages.len());
        match random.u8(..10) {
            0..5 => live.push((pages, part.adopt())),
            5..8 if !live.is_empty() => drop(live.swap_remove(random.usize(..live.len()))),
            8 if !live.is_empty() => live[random.usize(..live.len())].1.adoption.revoke(),
            _ => _ = ghostnic_host::adoption::release_range(part.address, part.length),
        }
        assert!(live.iter().all(|(_, adopted)| adopted.withdrawals() <= 1));
        live.retain(|(_, adopted)| adopted.withdrawals() == 0);
        for (pages, adopted) in &live {
            let byte = random.u8(1..);
            for window in 0..adopted.adoption.windows().len() {
                let peer = adopted.peer(window);
                peer.fill(byte);
                peer.unmap();
            }
            model[pages.clone()].fill(byte);
        }
        assert!((0..PAGES).all(|index| memory.pages(index, 1).holds(model[index])));
        let in_use = (0..PAGES).filter(|index| live.iter().any(|(pages, _)| pages.contains(index)));
        assert_eq!(committed(&arena), in_use.count() * page());
    }
}

fn revoking_cuts_off_every_sharer() {
    let memory = Memory::new(8);
    memory.pages(0, 1).fill(1);
    let [stuck, sharer, apart] =
        [(0, 4), (3, 2), (6, 2)].map(|(first, count)| memory.pages(first, count).adopt());
    let peer = stuck.peer(0);
    stuck.adoption.revoke();
    stuck.adoption.revoke();
    assert_eq!([stuck.withdrawals(), sharer.withdrawals(), apart.withdrawals()], [1, 1, 0]);
    peer.fill(9);
    assert!(memory.pages(0, 1).holds(1) && memory.pages(1, 4).holds(0));
    assert!(memory.pages(6, 1).has_flag("sh"));

    drop(stuck);
    memory.pages(0, 4).discard().unwrap();
    assert!(memory.pages(0, 4).holds(0));
}

fn revoking_after_withdrawal_still_cuts_off_the_peer() {
    let memory = Memory::filled(4, 1);
    let (stuck, sharer) = (memory.adopt(), memory.pages(2, 2).adopt());
    let peer = stuck.peer(0);
    ghostnic_host::adoption::release_range(memory.address, page());
    let newcomer = memory.pages(0, 1).adopt();
    stuck.adoption.revoke();
    assert_eq!([stuck.withdrawals(), sharer.withdrawals(), newcomer.withdrawals()], [1, 1, 0]);
    peer.fill(9);
    assert!(memory.holds(1));
}

pub fn untouched_pages_stay_uncommitted() {
    let memory = Memory::new((256 << 20) / page());
    memory.pages(1000, 1).fill(1);
    let (arena, before) = (Arena::get().unwrap(), status("RssAnon"));
    for _ in 0..2 {
        let adopted = memory.adopt();
        assert_eq!(committed(&arena), page());
        crate::rig::Child::fork(|| assert!(status("RssAnon") < before + 8192)).join();
        drop(adopted);
        assert_eq!(committed(&arena), 0);
        assert!(status("RssAnon") < before + 8192);
    }
    assert!(memory.pages(1000, 1).holds(1));
}

fn changed_rights_survive() {
    let memory = Memory::filled(80, 1);
    let adopted = memory.adopt();
    (0..80).step_by(2).for_each(|index| memory.pages(index, 1).protect(MprotectFlags::READ));
    let check = || {
        assert!(memory.holds(1));
        assert!(!memory.pages(78, 1).has_flag("wr") && memory.pages(79, 1).has_flag("wr"));
        assert!(!memory.pages(79, 1).has_flag("sh"));
    };
    crate::rig::Child::fork(check).join();
    drop(adopted);
    check();
}

fn the_file_cannot_shrink() {
    assert_eq!(rustix::fs::ftruncate(Arena::get().unwrap(), 0), Err(rustix::io::Errno::PERM));
}

fn no_descriptor_is_left() {
    let count = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let (memory, before) = (Memory::filled(1, 1), count());
    let adoption = memory.adopt().adoption;
    assert!(count() > before);
    drop(adoption);
    assert_eq!(count(), before);
    assert!(memory.adopt().peer(0).length == page() && memory.holds(1));
}
