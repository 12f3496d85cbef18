//! The objects of the verbs and their rules, once for every link.
//! Internal to ghostnic: nothing here is a stable interface.
//!
//! Programs hold the handles at the top level. Links use what is in [`link`].
//! Enumerations and flags have the values that libibverbs gives them.

mod access;
mod adapter;
mod address;
mod attributes;
mod buffers;
mod cause;
mod channel;
mod completion;
mod completion_queue;
mod description;
mod device;
mod device_memory;
mod domain;
mod error;
mod event;
pub mod interference;
mod key_table;
mod lane;
mod limits;
pub mod link;
pub mod management;
mod names;
mod observer;
mod port;
mod queue_pair;
mod quota;
mod region;
mod request;
mod shared_queue;
mod streams;
pub mod survey;
mod tap;
mod transition;
mod unmapping;
mod window;
mod work;
mod xrc;

pub use access::Access;
pub use address::{AddressHandle, Gid, GlobalRoute, Path};
pub use attributes::{Alternate, AttributeMask, Attributes, Capacity, Migration, Mtu, State, Transport};
pub use cause::{Cause, KeyFault, Refusal};
pub use channel::CompletionChannel;
pub use completion::{Completion, CompletionFlags, CompletionOpcode, Status};
pub use completion_queue::{CompletionOptions, CompletionQueue};
pub use description::{Description, Port, Protocol};
pub use device::{Context, Device, WeakDevice};
pub use device_memory::DeviceMemory;
pub use domain::{ProtectionDomain, ThreadDomain};
pub use error::{Error, Result};
pub use event::{AsyncEvent, EventKind};
pub use ghostnic_host::counters::Counter;
pub use limits::{Features, Limits};
pub use observer::{Attached, Change, ObjectId, Observation, Observer};
pub use port::{Capabilities, Dropped, LinkState, PortChange, PortStatus, Violations};
pub use queue_pair::{QueuePair, QueuePairSpec};
pub use region::MemoryRegion;
pub use request::{Destination, Opcode, Operation, SendFlags, SendRequest, Sge};
pub use shared_queue::{SharedAttributes, SharedReceiveQueue};
pub use unmapping::Unmapping;
pub use window::{MemoryWindow, WindowFault, WindowKind};
pub use work::{Allocation, Allocator, Termination};
pub use xrc::{Opening, XrcDomain, XrcQueue, XrcTarget};
