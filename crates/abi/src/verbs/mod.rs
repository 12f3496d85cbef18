//! The calls of libibverbs, one module for each kind of object.
//!
//! Every function here has the contract that its man page gives it. In the `SAFETY` comments, "by the call's
//! contract" means that: handles came from us and are alive, and other pointers lead to what their types say.

pub mod address;
mod batch;
pub mod channel;
pub mod context;
pub mod cq;
mod cq_ex;
pub mod device;
pub mod device_memory;
pub mod events;
pub mod memory;
pub mod multicast;
mod parent;
mod post;
pub mod qp;
pub mod qp_attributes;
pub mod qp_ex;
pub mod query;
mod section;
pub mod srq;
pub mod wait;
pub mod window;
mod xrc;
