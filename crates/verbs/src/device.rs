//! An open device, and the contexts through which programs use it.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use ghostnic_host::fork::Birth;

use crate::adapter::Adapter;
use crate::event::Events;
use crate::key_table::stripe_of;
use crate::link::{AnyPair, Link};
use crate::management::Management;
use crate::observer::Life;
use crate::work::Identity;
use crate::{AsyncEvent, Description, Error, EventKind, Result};

struct Engine {
    adapter: Arc<Adapter>,
    link: Box<dyn Link>,
    birth: Birth,
    next_domain: AtomicU32,
    pairs_made: AtomicU32,
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.adapter.interference.get().inspect(|interference| interference.stop());
    }
}

/// An open device. It closes when the last object made from it is dropped.
#[derive(Clone)]
pub struct Device(Arc<Engine>);

/// A [`Device`] that may have closed.
#[derive(Clone, Default)]
pub struct WeakDevice(Weak<Engine>);

impl WeakDevice {
    pub const fn new() -> Self {
        Self(Weak::new())
    }

    /// The device, if it is open and is this process's own.
    pub fn upgrade(&self) -> Option<Device> {
        self.0.upgrade().map(Device).filter(|device| !device.is_inherited())
    }
}

impl Device {
    pub fn new(adapter: Arc<Adapter>, link: Box<dyn Link>) -> Self {
        Self(Arc::new(Engine {
            adapter,
            link,
            birth: Birth::now(),
            next_domain: AtomicU32::new(1),
            pairs_made: AtomicU32::new(0),
        }))
    }

    pub fn description(&self) -> &Description {
        &self.0.adapter.description
    }

    pub fn management(&self) -> Arc<dyn Management> {
        self.0.link.management()
    }

    /// How many errors `--check` has found, repeats included.
    pub fn check_errors(&self) -> u64 {
        self.adapter().observer.as_ref().map_or(0, |observer| observer.errors())
    }

    pub fn downgrade(&self) -> WeakDevice {
        WeakDevice(Arc::downgrade(&self.0))
    }

    /// Whether a fork copied the device from its owner. The child may drop the copy and its objects, which
    /// leaves the owner's alone, but must not use them.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.0.birth.is_inherited()
    }

    pub fn open_context(&self) -> Result<Context> {
        self.permit("ibv_open_device")?;
        let events = Events::new().map_err(Error::system("make the descriptor for asynchronous events"))?;
        let events = Arc::new(events);
        self.0.adapter.add_context(&events);
        Ok(Context {
            device: self.clone(),
            events,
            life: Arc::new(Life::begin(self.adapter(), "a device context", None)),
        })
    }

    #[inline]
    pub fn adapter(&self) -> &Arc<Adapter> {
        &self.0.adapter
    }

    #[inline]
    pub(crate) fn link(&self) -> &dyn Link {
        &*self.0.link
    }

    pub(crate) fn next_domain_number(&self) -> u32 {
        self.0.next_domain.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn enlist(&self, number: u32, pair: Arc<AnyPair>) {
        let ordinal = self.0.pairs_made.fetch_add(1, Ordering::Relaxed);
        pair.lock().work.identity = Some(Identity { pair: Arc::downgrade(&pair), ordinal });
        self.0.adapter.stripes[stripe_of(number)].lock().insert(number, pair);
    }

    pub(crate) fn delist(&self, number: u32) {
        self.0.adapter.stripes[stripe_of(number)].lock().remove(&number);
    }

    /// Returns once every use of a region's key that has begun is over.
    pub(crate) fn wait_for_users(&self, key: u32) {
        for stripe in self.0.adapter.keys.stripes(key) {
            self.0.adapter.stripes[stripe].lock().values().for_each(|pair| drop(pair.lock()));
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The link's thread does not exist here, and any lock may have been held at the fork.
            std::mem::forget(self.0.clone());
        }
    }
}

/// One user of a device, with its own asynchronous events. Its descriptor is readable while any wait.
#[derive(Clone)]
pub struct Context {
    device: Device,
    pub(crate) events: Arc<Events<EventKind>>,
    pub(crate) life: Arc<Life>,
}

impl Context {
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Waits for an event, unless the descriptor was made non-blocking.
    pub fn next_event(&self) -> Result<AsyncEvent> {
        let (kind, tag) = self.events.next().map_err(Error::system("get an asynchronous event"))?;
        Ok(AsyncEvent { kind, tag })
    }

    /// The next event, for a caller that has itself read 8 bytes from the descriptor. `None` means read again.
    pub fn event_after_read(&self) -> Option<AsyncEvent> {
        self.events.after_read().map(|(kind, tag)| AsyncEvent { kind, tag })
    }

    pub(crate) fn check_owns(&self, what: &'static str, owner: &Self) -> Result<()> {
        if Arc::ptr_eq(&self.events, &owner.events) { Ok(()) } else { Err(Error::OtherContext { what }) }
    }
}

impl AsFd for Context {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

/// Fails if anything but the caller's handle keeps `object` alive.
pub(crate) fn check_unused<T>(what: &'static str, object: &Arc<T>) -> Result<()> {
    match Arc::strong_count(object) - 1 {
        0 => Ok(()),
        users => Err(Error::Busy { what, users }),
    }
}
