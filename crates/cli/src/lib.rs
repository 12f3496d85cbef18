//! The `ghostnic` command.

/// The drop-in library, as `build.rs` linked it.
pub static LIBRARY: &[u8] = include_bytes!(env!("GHOSTNIC_LIBRARY_FILE"));
