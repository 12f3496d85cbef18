//! The thread that answers peers while the program is elsewhere, and wakes the program's threads.

use std::collections::HashMap;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use ghostnic_cm::{Channel, Manager};
use ghostnic_host::fork::PrivateFd;
use ghostnic_host::thread::{self, JoinHandle, Watcher};
use ghostnic_verbs::{Limits, ProtectionDomain};
use rustix::event::{EventfdFlags, eventfd};

use crate::shared::Shared;
use crate::{Result, lock};

/// Tokens that no socket has.
pub const NOBODY: u64 = 0;
const STOP: u64 = 1;
const CONNECTION_EVENTS: u64 = 2;

/// A descriptor that stands for nothing, to give a socket a number.
pub fn reserve_descriptor() -> Result<PrivateFd> {
    Ok(PrivateFd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?)
}

/// A descriptor that any thread can make readable.
pub struct Waker(PrivateFd);

impl Waker {
    pub fn new() -> Result<Self> {
        reserve_descriptor().map(Self)
    }

    pub fn wake(&self) {
        // It fails only if the program closed the descriptor.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        // It fails if it was clear already.
        let _ = rustix::io::read(&self.0, &mut [0u8; 8]);
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What the sockets of a process have in common.
pub struct Common {
    pub channel: Channel,
    pub domain: ProtectionDomain,
    watcher: Watcher,
    sockets: Mutex<HashMap<u64, Weak<Shared>>>,
    next_token: AtomicU64,
    /// Made beforehand, so that a server which has run out of descriptors can still poll.
    spare_waker: Mutex<Option<Arc<Waker>>>,
}

impl Common {
    pub fn limits(&self) -> &Limits {
        &self.domain.context().device().description().limits
    }

    pub fn new_token(&self) -> u64 {
        self.next_token.fetch_add(1, Ordering::Relaxed)
    }

    pub fn enlist(&self, token: u64, socket: &Arc<Shared>) {
        lock(&self.sockets).insert(token, Arc::downgrade(socket));
    }

    pub fn delist(&self, token: u64) {
        lock(&self.sockets).remove(&token);
    }

    /// Has the socket with this token served whenever `fd` gets input.
    pub fn watch(&self, fd: impl AsFd, token: u64) -> Result<()> {
        Ok(self.watcher.watch(fd, token)?)
    }

    pub fn borrow_waker(&self) -> Result<LentWaker<'_>> {
        let spare = lock(&self.spare_waker).take();
        Ok(LentWaker { waker: spare.map_or_else(|| Waker::new().map(Arc::new), Ok)?, lender: self })
    }

    fn socket(&self, token: u64) -> Option<Arc<Shared>> {
        lock(&self.sockets).get(&token).and_then(Weak::upgrade)
    }

    fn take_connection_events(&self) {
        while rustix::io::read(&self.channel, &mut [0u8; 8]).is_ok() {
            if let Some(event) = self.channel.event_after_read()
                && let Some(socket) = self.socket(event.tag)
            {
                socket.handle(event);
            }
        }
    }

    fn run(&self) {
        let mut running = true;
        while running {
            let outcome = self.watcher.wait(None, |token| match token {
                STOP => running = false,
                CONNECTION_EVENTS => self.take_connection_events(),
                _ => _ = self.socket(token).inspect(|socket| socket.serve()),
            });
            running &= outcome.is_ok();
        }
    }
}

pub struct LentWaker<'a> {
    waker: Arc<Waker>,
    lender: &'a Common,
}

impl Deref for LentWaker<'_> {
    type Target = Arc<Waker>;

    fn deref(&self) -> &Arc<Waker> {
        &self.waker
    }
}

impl Drop for LentWaker<'_> {
    fn drop(&mut self) {
        lock(&self.lender.spare_waker).get_or_insert_with(|| self.waker.clone());
    }
}

/// Serves sockets on one device. Its thread ends when it is dropped, which is after its last socket.
pub struct Service {
    pub(crate) common: Arc<Common>,
    stop: Waker,
    thread: Option<JoinHandle>,
}

impl Service {
    pub fn start(manager: &Manager) -> Result<Self> {
        let common = Arc::new(Common {
            channel: manager.create_channel()?,
            domain: manager.device().open_context()?.create_domain().inspect(ProtectionDomain::excuse)?,
            watcher: Watcher::new()?,
            sockets: Mutex::default(),
            next_token: AtomicU64::new(CONNECTION_EVENTS + 1),
            spare_waker: Mutex::new(Some(Arc::new(Waker::new()?))),
        });
        let stop = Waker::new()?;
        common.watch(stop.descriptor(), STOP)?;
        rustix::io::ioctl_fionbio(&common.channel, true)?;
        common.watch(&common.channel, CONNECTION_EVENTS)?;
        let served = common.clone();
        let thread = thread::spawn(c"ghostnic-socket", move || served.run())?;
        Ok(Self { common, stop, thread: Some(thread) })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop.wake();
        self.thread.take().into_iter().for_each(JoinHandle::join);
    }
}
