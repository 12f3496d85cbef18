//! The boundary between the verbs and whatever carries their messages.
//!
//! A link moves requests and responses, and decides when a request is complete. Every check, completion and
//! change of state is [`Work`]'s.

use std::io;
use std::sync::Arc;

use ghostnic_host::foreign::Span;
use ghostnic_host::lock::Lock;

pub use crate::access::{Grant, Rights};
pub use crate::adapter::Adapter;
pub use crate::buffers::{Buffers, Piece};
pub use crate::key_table::key_index;
use crate::management::Management;
pub use crate::tap::{Outlet, StreamTap, Tap, UdpPacket};
pub use crate::work::{
    Arrival, Blueprint, Datagram, Declined, Message, Mishap, Origin, Request, Target, Witness, Work,
};
use crate::{Attributes, Cause, Gid, Opening, Result};

/// Keeps something of the link's in existence until it is dropped.
pub type Hold = Box<dyn Send + Sync>;

/// A queue pair's two halves, under one lock.
pub struct Halves<E: ?Sized> {
    pub work: Work,
    pub endpoint: E,
}

/// A queue pair, as its link holds it.
pub type Pair<E> = Lock<Halves<E>>;

/// A queue pair of any link.
pub type AnyPair = Pair<dyn Endpoint>;

/// What carries one device's messages. Its methods are called with no queue pair locked.
pub trait Link: Send + Sync {
    /// Gives a new queue pair its number and its endpoint.
    fn attach(&self, blueprint: Blueprint) -> Result<Arc<AnyPair>>;

    /// Forgets a queue pair, which is in the reset state for good.
    fn detach(&self, number: u32);

    /// Learns of a new region.
    fn register(&self, key: u32, grant: &Grant, memory: Span);

    /// Ends all direct access to a region.
    fn deregister(&self, key: u32);

    /// Adds a datagram queue pair to a multicast group.
    fn join_group(&self, queue_pair: u32, group: Gid) -> io::Result<Hold>;

    /// Opens an XRC domain, which exists while any process holds it.
    fn hold_xrc_domain(&self, id: u64, opening: Opening) -> io::Result<Hold>;

    /// Opens a target of an XRC domain by its number, or makes one.
    fn open_xrc_target(&self, domain: u64, number: Option<u32>) -> io::Result<Box<dyn TargetRecord>>;

    /// Does pending work on the thread of a poller, which is `starved` if it has no completion yet.
    /// Most of its queue pairs are in `lane`, but it may wait for work in any.
    fn progress(&self, lane: usize, starved: bool);

    /// Takes what has arrived, requests and acknowledgements, as a card would have done by itself long ago.
    fn catch_up(&self);

    /// Returns once the messages that have been received are acknowledged. Only a link that calls
    /// `Adapter::set_owes_acknowledgements` is asked.
    fn await_acknowledgements(&self) {}

    /// The program may now sleep until a completion, so the link must progress by itself.
    fn arm(&self);

    /// What a connection manager needs of the link.
    fn management(&self) -> Arc<dyn Management>;
}

/// A link's half of one queue pair. Its methods are called with the queue pair locked.
pub trait Endpoint: Send {
    /// Prepares for `next`, which is about to replace the attributes of `work`. An error cancels the change.
    fn connect(&mut self, work: &Work, next: &Attributes) -> Result<()>;

    /// Catches up with a change that the verbs made to the state or attributes.
    fn follow(&mut self, work: &mut Work);

    /// Sends what it can of the queued requests.
    fn transmit(&mut self, work: &mut Work);

    /// Sends a send or a write with immediate data before it is even queued, or declines. It gets the index
    /// [`Work::next_request`], and is queued right afterwards.
    fn try_transmit(&mut self, _work: &Work, _request: &Request<'_>) -> bool {
        false
    }

    /// Does a write, read or atomic on the responder's memory at once, or declines with `None`.
    /// All earlier requests have finished. Remote errors are the responder's to find, so it declines those.
    fn try_direct(&mut self, _work: &Work, _request: &Request<'_>) -> Option<Result<(), Cause>> {
        None
    }

    /// See [`crate::QueuePair::hold_back_sender`].
    fn hold_back_sender(&mut self, _work: &mut Work) {}

    /// The sequence numbers of the next packet to be sent and to be received.
    fn next_psns(&mut self) -> (u32, u32);
}

/// The attributes of an XRC target, which all processes that hold it share.
pub trait TargetRecord: Send + Sync {
    fn number(&self) -> u32;

    fn load(&self) -> Attributes;

    /// Unless `with_psn`, the expected sequence number stays as traffic has left it.
    fn store(&self, attributes: &Attributes, with_psn: bool);
}
