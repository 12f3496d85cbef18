//! The operating system behind safe types. Internal to ghostnic: nothing here is a stable interface.

pub mod fork;
pub mod lock;
