//! The operating system behind safe types. Internal to ghostnic: nothing here is a stable interface.

pub mod address_space;
pub mod addresses;
pub mod adoption;
pub mod cache;
pub mod cancellation;
pub mod code;
pub mod counters;
pub mod doorbell;
pub mod events;
pub mod exit;
mod expectation;
pub mod fabric;
pub mod foreign;
pub mod fork;
pub mod interface;
pub mod lock;
pub mod mapping;
pub mod per_process;
pub mod pulse;
pub mod ring;
pub mod scarcity;
pub mod socket;
pub mod tcp;
pub mod thread;
pub mod udp;

/// Bits that nobody can predict.
pub fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}

/// A hash that every build computes alike, for names that processes share. The standard library's hashers, and the
/// bytes that its `Hash` gives them, may change with any version of Rust.
pub fn stable_hash(parts: &[&[u8]]) -> u64 {
    let mut hasher = xxhash_rust::xxh64::Xxh64::new(0);
    parts.iter().for_each(|part| hasher.update(part));
    hasher.digest()
}

/// A number for a file's inode that every process computes alike, with all of its bits mixed.
pub fn inode_id(file: &std::fs::File) -> std::io::Result<u64> {
    use std::os::unix::fs::MetadataExt;
    let status = file.metadata()?;
    Ok(stable_hash(&[&status.dev().to_le_bytes(), &status.ino().to_le_bytes()]))
}

/// Nanoseconds on the clock that never goes back, which is the same for every process.
pub fn monotonic_nanoseconds() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_stable_hash_is_xxh64_of_the_joined_parts() {
        assert_eq!(super::stable_hash(&[b"a", b"", b"bc"]), 0x44bc_2cf5_ad77_0999);
    }
}
