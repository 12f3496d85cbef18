//! The connection manager as librdmacm presents it: ids, their events, and their queue pairs' changes of state.
//! Internal to ghostnic: nothing here is a stable interface.
//!
//! It runs on any link that offers [`ghostnic_verbs::management`]. Enumerations have librdmacm's values.

#![forbid(unsafe_code)]

mod addressing;
mod arrivals;
mod calls;
mod connecting;
mod error;
mod event;
mod explanation;
mod id;
mod manager;
mod multicast;
mod queue_pair;
mod rails;
mod streams;
mod withdrawals;

pub use addressing::{Route, Setting};
pub use connecting::{Ece, Parameters};
pub use error::{Error, Result};
pub use event::{Channel, Detail, Event, EventKind, Receipt, Target};
pub use explanation::explain_event;
pub use ghostnic_verbs::management::{PortSpace, space_from_code};
pub use ghostnic_wire::cm::{PathRecord, Reason};
pub use id::{Id, Service};
pub use manager::Manager;
pub use queue_pair::{QueuePair, UDP_QKEY};
