//! The operating system behind safe types. Internal to ghostnic: nothing here is a stable interface.

pub mod address_space;
pub mod addresses;
pub mod adoption;
pub mod counters;
pub mod doorbell;
pub mod events;
pub mod fabric;
pub mod foreign;
pub mod fork;
pub mod lock;
pub mod mapping;
pub mod pulse;
pub mod ring;
pub mod socket;
pub mod thread;

/// Bits that nobody can predict.
pub fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}
