//! What carries a device's messages. Internal to ghostnic: nothing here is a stable interface.

mod driver;
pub mod iwarp;
pub mod local;
mod policy;
pub mod roce;
mod translation;
mod xrc;
