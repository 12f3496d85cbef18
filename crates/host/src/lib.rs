//! The operating system behind safe types. Internal to ghostnic: nothing here is a stable interface.

pub mod address_space;
pub mod adoption;
pub mod counters;
pub mod events;
pub mod foreign;
pub mod fork;
pub mod lock;
pub mod mapping;
