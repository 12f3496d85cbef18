//! libvipl: the Virtual Interface Architecture over the `ghostnic` crate. Its C symbols are the stable interface.
//!
//! A connected VI is a reliable queue pair at every reliability level. Sends pass through the channel's own receives,
//! so that this library, and not the queue pair, decides what a missing or short descriptor means. RDMA is one-sided
//! once the target has granted the region.

mod address;
mod attributes;
mod bell;
mod c;
mod channel;
mod codes;
mod connecting;
mod descriptor;
pub mod greeting;
mod handles;
mod memory;
mod names;
mod nic;
mod notices;
pub mod packet;
mod progress;
mod queues;
mod receiving;
mod sender;
mod sending;
mod table;
mod threads;
mod vi;
