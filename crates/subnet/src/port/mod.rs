//! An open management port: what Linux offers as `/dev/infiniband/umad0`.

mod agents;
mod exchange;
mod inbox;
mod segments;
mod thread;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ghostnic_host::doorbell::Doorbell;
use ghostnic_host::fabric::{LazyTable, Member};
use ghostnic_host::thread::JoinHandle;
use ghostnic_verbs::Description;

pub use self::agents::Registration;
use self::exchange::Exchange;
use self::inbox::Inbox;
use crate::topology::Subnet;

/// The longest message that a program can send. The administrator's tables can be longer.
const LONGEST_MESSAGE: usize = 128 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the port has no agent {0}; give the number that the registration returned")]
    NoSuchAgent(u32),
    #[error("the port has {} agents already; unregister one, or open the port again", agents::MOST)]
    TooManyAgents,
    #[error("the registration is not valid: {0}")]
    Registration(&'static str),
    #[error("another agent on this adapter serves one of those methods of class {0:#x}")]
    MethodInUse(u8),
    #[error("a datagram of {0} bytes has no whole header; send 256")]
    TooShort(usize),
    #[error(
        "a message of {length} bytes is longer than {most}; more than 256 need an RMPP agent and the active flag"
    )]
    TooLong { length: usize, most: usize },
    #[error("a request of the same class and transaction is waiting for its response")]
    Duplicate,
    #[error(transparent)]
    System(#[from] io::Error),
}

impl Error {
    pub fn errno(&self) -> i32 {
        match self {
            Self::System(error) => error.raw_os_error().unwrap_or(libc::EIO),
            Self::TooManyAgents => libc::ENOMEM,
            _ => libc::EINVAL,
        }
    }
}

/// The other end of a datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub lid: u16,
    pub queue_pair: u32,
    pub service_level: u8,
    pub pkey_index: u16,
}

/// A message for one of a port's agents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub agent: u32,
    pub peer: Address,
    /// If so, the bytes are the header of a request that got no response.
    pub timed_out: bool,
    pub bytes: Vec<u8>,
}

/// How long a response is waited for, and how often the request is then repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout {
    pub each: Duration,
    pub retries: u32,
}

struct Shared {
    subnet: Subnet,
    inbox: Inbox,
    /// Held for all work, which also makes threads take turns at the fabric's lists.
    exchange: Mutex<Exchange>,
    bell: Doorbell,
    closing: AtomicBool,
}

impl Shared {
    fn exchange(&self) -> MutexGuard<'_, Exchange> {
        self.exchange.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Its descriptor is readable while messages wait. Its thread receives, repeats requests and notices timeouts.
pub struct Port {
    shared: Arc<Shared>,
    thread: Option<JoinHandle>,
}

impl Port {
    pub fn open(member: Member, description: Description) -> io::Result<Self> {
        let subnet = Subnet { member, description, groups: LazyTable::default() };
        let exchange = Mutex::new(Exchange::new(subnet.watch()));
        let (inbox, bell) = (Inbox::new()?, Doorbell::new()?);
        let shared = Arc::new(Shared { subnet, inbox, exchange, bell, closing: AtomicBool::new(false) });
        Ok(Self { thread: Some(thread::start(shared.clone())?), shared })
    }

    /// Returns the number of the new agent.
    pub fn register(&self, registration: Registration) -> Result<u32, Error> {
        self.shared.exchange().agents.register(&self.shared.subnet.member, registration)
    }

    /// Also forgets the agent's requests.
    pub fn unregister(&self, agent: u32) -> Result<(), Error> {
        self.shared.exchange().unregister(&self.shared, agent)
    }

    /// Without a timeout, no response is expected, and any that comes is dropped.
    pub fn send(&self, agent: u32, to: Address, bytes: &[u8], timeout: Option<Timeout>) -> Result<(), Error> {
        let mut exchange = self.shared.exchange();
        exchange.send(&self.shared, agent, to, bytes, timeout)?;
        if exchange.has_timers() {
            self.shared.bell.wake();
        }
        Ok(())
    }

    /// Shows `take` the next message, if there is one. The message stays unless `take` succeeds.
    pub fn receive<T, E>(&self, take: impl FnOnce(&Message) -> Result<T, E>) -> Option<Result<T, E>> {
        self.shared.inbox.take(take)
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.inbox.as_fd()
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.shared.closing.store(true, Ordering::SeqCst);
        self.shared.bell.wake();
        self.thread.take().into_iter().for_each(JoinHandle::join);
    }
}
