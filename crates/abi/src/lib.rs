//! libibverbs, librdmacm and libibumad as one shared object, which the `ghostnic` command builds and embeds.
//!
//! This crate translates C structs and calls, and holds no rule of the verbs. Internal to ghostnic: its C symbols
//! are a stable interface, and its Rust items are not.

mod c;
mod cast;
mod cm;
mod departed;
mod exports;
mod files;
mod guard;
mod hooks;
mod marshal;
mod names;
mod port;
mod protocol;
mod rates;
mod rsocket;
mod sysfs;
mod umad;
mod unsupported;
mod verbs;

#[global_allocator]
static ALLOCATOR: ghostnic_host::scarcity::Allocator = ghostnic_host::scarcity::Allocator;
