//! What a member publishes, so that peers can check an access themselves and then copy directly.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};
use std::time::{Duration, Instant};

use ghostnic_host::adoption::Window;
use ghostnic_host::counters::BLOCK_SIZE;
use ghostnic_host::doorbell::Attention;
use ghostnic_host::lock::Backoff;
use ghostnic_host::mapping::Shared;
use ghostnic_host::pulse::Pulse;
use ghostnic_host::shareable;
use ghostnic_verbs::link::{Grant, Rights, Work, key_index};
use ghostnic_verbs::{Access, Limits};

/// A region's pages beyond this many windows take a slower tier.
pub const WINDOWS: usize = 3;

/// A direct copy is at most a mebibyte at a time, so a peer that needs longer has been stopped or killed.
const PATIENCE: Duration = Duration::from_millis(100);

shareable! {
    pub struct Page {
        pub attention: Attention,
        pub pulse: Pulse,
        /// Grows whenever a peer has opened a channel to this member.
        pub announced_tracks: AtomicU64,
        pub pairs: [PairCard; Limits::MOST_QUEUE_PAIRS as usize],
        regions: [RegionCard; Limits::MOST_REGIONS as usize],
    }
}

impl Page {
    #[inline]
    pub fn region(&self, key: u32) -> &RegionCard {
        &self.regions[key_index(key)]
    }
}

shareable! {
    #[repr(align(128))]
    pub struct PairCard {
        /// [`Terms`], or 0 while direct access is closed.
        pub terms: AtomicU64,
        pub domain: AtomicU32,
        /// The sequence number that the responder expects. A peer advances it for its direct operations.
        pub expected_psn: AtomicU32,
        /// The key that a peer is using directly, or 0. The owner clears it to disown a stuck copy.
        pub busy_with: AtomicU32,
        /// Changes when the send buffers that earlier records refer to are no longer to be read.
        pub generation: AtomicU32,
    }
}

/// Whom a queue pair listens to and what it allows, in one word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Terms(pub u64);

impl Terms {
    const CONNECTION: u64 = (1 << 48) - 1;

    fn connection(work: &Work, peer_lid: u16, peer: u32) -> u64 {
        let (mtu, transport) = (work.attributes().path_mtu as u64, work.transport() as u64);
        u64::from(peer) | u64::from(peer_lid) << 24 | mtu << 40 | transport << 44
    }

    pub fn offered_by(work: &Work) -> Self {
        let (attributes, rights) = (work.attributes(), work.rights());
        let connection = Self::connection(work, attributes.path.lid, attributes.peer_queue_pair);
        Self(connection | u64::from(rights.access.bits() as u8) << 48 | u64::from(rights.answers_reads) << 56)
    }

    /// The terms, without rights, that the peer of `work` must offer. `work` is on the node `lid`.
    pub fn needed_by(work: &Work, lid: u16) -> Self {
        Self(Self::connection(work, lid, work.number()))
    }

    #[inline]
    pub fn meet(self, needed: Self) -> bool {
        self.0 & Self::CONNECTION == needed.0
    }

    #[inline]
    pub fn rights(self, domain: u32) -> Rights {
        let access = Access::from_bits_retain((self.0 >> 48) as u8 as u32);
        Rights { domain, access, answers_reads: self.0 >> 56 != 0 }
    }
}

impl PairCard {
    /// A peer that sees a later change to a send buffer also sees this, and so discards its copy.
    pub fn set_generation(&self, generation: u32) {
        self.generation.store(generation, SeqCst);
        fence(Release);
    }

    /// Waits for a direct copy with a `matching` key to end. If it does not, disowns it and returns its key.
    pub fn wait_for_copy(&self, matching: impl Fn(u32) -> bool) -> Option<u32> {
        let key = self.busy_with.load(SeqCst);
        if key == 0 || !matching(key) {
            return None;
        }
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        while self.busy_with.load(SeqCst) == key {
            if start.elapsed() > PATIENCE {
                return self.busy_with.compare_exchange(key, 0, SeqCst, SeqCst).ok();
            }
            backoff.wait();
        }
        None
    }
}

shareable! {
    #[repr(align(128))]
    pub struct RegionCard {
        /// Different for each publication, and 0 between them.
        stamp: AtomicU64,
        key: AtomicU32,
        domain: AtomicU32,
        access: AtomicU32,
        iova: AtomicU64,
        length: AtomicU64,
        address: AtomicU64,
        /// Each an address, a length and an offset.
        windows: [[AtomicU64; 3]; WINDOWS],
        /// The owner's count of the bytes that it sent from the region in large messages.
        pub bytes_sent: AtomicU64,
    }
}

/// A consistent copy of a [`RegionCard`].
#[derive(Clone, Copy)]
pub struct Published {
    pub stamp: u64,
    pub key: u32,
    pub grant: Grant,
    /// Those that are not in use have no length.
    pub windows: [Window; WINDOWS],
}

impl RegionCard {
    #[inline]
    pub fn stamp(&self) -> u64 {
        self.stamp.load(SeqCst)
    }

    /// The region with this key, unless there is none or it is changing.
    pub fn read(&self, key: u32) -> Option<Published> {
        let stamp = self.stamp.load(Acquire);
        let grant = Grant {
            domain: self.domain.load(Relaxed),
            access: Access::from_bits_retain(self.access.load(Relaxed)),
            iova: self.iova.load(Relaxed),
            length: self.length.load(Relaxed),
            address: self.address.load(Relaxed),
        };
        let windows = self.windows.each_ref().map(|window| {
            let [address, length, offset] = window.each_ref().map(|word| word.load(Relaxed));
            Window { address: address as usize, length: length as usize, offset }
        });
        let has_key = self.key.load(Relaxed) == key;
        fence(Acquire);
        (stamp != 0 && has_key && self.stamp.load(Relaxed) == stamp).then_some(Published {
            stamp,
            key,
            grant,
            windows,
        })
    }
}

impl Published {
    /// The window that holds `address`, and how far into it that is.
    #[inline]
    pub fn window_at(&self, address: u64) -> Option<(usize, usize)> {
        self.windows.iter().enumerate().find_map(|(index, window)| {
            let within = (address as usize).wrapping_sub(window.address);
            (within < window.length).then_some((index, within))
        })
    }
}

/// Our own [`Page`], with what it takes to change it.
pub struct OwnPage {
    pub shared: Shared<Page>,
    /// For each block of cards: none beyond this many was ever used.
    pairs_in_use: [AtomicUsize; Limits::MOST_QUEUE_PAIRS as usize / BLOCK_SIZE],
    stamps: AtomicU64,
}

impl OwnPage {
    pub fn new(shared: Shared<Page>) -> Self {
        Self { shared, pairs_in_use: [const { AtomicUsize::new(0) }; _], stamps: AtomicU64::new(1) }
    }

    pub fn use_card(&self, index: usize) {
        self.pairs_in_use[index / BLOCK_SIZE].fetch_max(index % BLOCK_SIZE + 1, SeqCst);
    }

    /// One thread at a time may publish a given key.
    pub fn publish(&self, key: u32, grant: &Grant, windows: &[Window]) {
        let card = self.shared.region(key);
        card.stamp.store(0, Relaxed);
        fence(Release);
        card.key.store(key, Relaxed);
        card.domain.store(grant.domain, Relaxed);
        card.access.store(grant.access.bits(), Relaxed);
        card.iova.store(grant.iova, Relaxed);
        card.length.store(grant.length, Relaxed);
        card.address.store(grant.address, Relaxed);
        for (index, words) in card.windows.iter().enumerate() {
            let values = windows.get(index).map_or([0; 3], |w| [w.address as u64, w.length as u64, w.offset]);
            words.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        }
        card.stamp.store(self.stamps.fetch_add(1, Relaxed), SeqCst);
    }

    pub fn unpublish(&self, key: u32) {
        self.shared.region(key).stamp.store(0, SeqCst);
        // A reader that sees what the program next puts in the memory must also see that the key is gone.
        fence(Release);
    }

    /// Waits for the direct copies that use `key`, which is no longer published. Returns whether all ended.
    pub fn drain(&self, key: u32) -> bool {
        let blocks = self.shared.pairs.chunks(BLOCK_SIZE).zip(&self.pairs_in_use);
        let cards = blocks.flat_map(|(cards, in_use)| &cards[..in_use.load(SeqCst)]);
        cards.filter_map(|card| card.wait_for_copy(|used| used == key)).count() == 0
    }
}
