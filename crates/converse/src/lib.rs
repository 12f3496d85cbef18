//! Converse, the message-driven machine layer, over [`ghostnic`].
//!
//! Each process of a job is one [`Processor`]. It sends [`Message`]s that name a [`Handler`], which the receiver's
//! scheduler calls. A PMI-1 launcher, such as MPICH's `mpiexec`, starts a job; a program started alone is a job of one.
//!
//! ```
//! use ghostnic_converse::Processor;
//!
//! let processor = Processor::start(&ghostnic::Device::builder().isolated().open()?)?;
//! let greet = processor.register(|processor, message| {
//!     assert_eq!(*message, *b"hello");
//!     processor.stop();
//!     Ok(())
//! });
//! if processor.rank() == 0 {
//!     processor.broadcast_all(processor.message(greet, b"hello")?)?;
//! }
//! processor.run()?;
//! processor.finish()?;
//! # Ok::<(), ghostnic_converse::Error>(())
//! ```
//!
//! The processors of a job trust each other: each can reach the others' messages by RDMA.

#![warn(missing_docs)]

mod c;
mod card;
mod clusters;
mod error;
mod frame;
mod handles;
mod heap;
mod machine;
mod pmi;
mod processor;
mod reductions;
mod roster;
mod settings;

pub use error::{Error, Result};
pub use heap::Message;
pub use machine::Counter;
pub use processor::{Handler, Processor};
