//! The iWARP link: one TCP connection for each queue pair.

mod answering;
mod burst;
mod calling;
mod endpoint;
mod exchange;
mod inbound;
mod line;
mod lingering;
mod management;
mod outbound;
mod ports;
mod pump;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

use ghostnic_host::exit;
use ghostnic_host::fabric::{Member, Numbered, Opening};
use ghostnic_host::foreign::Span;
use ghostnic_host::fork::Birth;
use ghostnic_host::interface::Interface;
use ghostnic_host::lock::Lock;
use ghostnic_host::thread::Watcher;
use ghostnic_verbs::link::{Adapter, AnyPair, Blueprint, Grant, Halves, Hold, Link, Pair, TargetRecord};
use ghostnic_verbs::management::Management;
use ghostnic_verbs::{Error, Gid, Limits, Result};

use self::burst::Bursts;
use self::endpoint::IwarpEndpoint;
use self::exchange::Exchange;
use self::management::Mailbox;
use self::pump::Pump;
use crate::driver::{Driver, Progress};

type SharedPair = Arc<Pair<IwarpEndpoint>>;

/// What a device's endpoints and its thread share.
///
/// Locks are taken in this order: the pump or the exchange, a queue pair, then any one of the rest.
struct Core {
    this: Weak<Self>,
    adapter: Arc<Adapter>,
    member: Member,
    interface: Interface,
    driver: Driver,
    /// The sockets of running streams, by the numbers of their queue pairs.
    streams: Watcher,
    pairs: Lock<HashMap<u32, SharedPair>>,
    pump: Lock<Pump>,
    bursts: Bursts,
    exchange: Lock<Exchange>,
    mailbox: Mailbox,
    birth: Birth,
}

impl Core {
    fn open(adapter: Arc<Adapter>, member: Member) -> io::Result<Arc<Self>> {
        let interface = adapter.description.port.interface.clone().ok_or_else(|| os_error(libc::ENODEV))?;
        let (driver, streams) = (Driver::new()?, Watcher::new()?);
        let (mailbox, exchange) = (Mailbox::new(&driver.watcher)?, Lock::new(Exchange::new(&member)?));
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            adapter,
            member,
            interface,
            driver,
            streams,
            pairs: Lock::default(),
            pump: Lock::default(),
            bursts: Bursts::default(),
            exchange,
            mailbox,
            birth: Birth::now(),
        }))
    }

    fn pair(&self, number: u32) -> Option<SharedPair> {
        self.pairs.lock().get(&number).cloned()
    }
}

fn os_error(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

fn errno_of(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EIO)
}

fn unsupported<T>() -> io::Result<T> {
    Err(os_error(libc::EOPNOTSUPP))
}

pub struct IwarpLink(Progress<Core>);

impl IwarpLink {
    pub fn open(adapter: Arc<Adapter>, member: Member) -> Result<Self> {
        let core = Core::open(adapter, member).map_err(Error::system("set up the iWARP link"))?;
        exit::at_exit(&core);
        Progress::start(core).map(Self).map_err(Error::system("start the progress thread"))
    }
}

impl Drop for IwarpLink {
    fn drop(&mut self) {
        self.0.carrier.linger();
    }
}

impl Link for IwarpLink {
    fn attach(&self, blueprint: Blueprint) -> Result<Arc<AnyPair>> {
        let core = &self.0.carrier;
        let Numbered { number, index, tally, .. } = core
            .member
            .take_number(Limits::MOST_QUEUE_PAIRS as usize, 0)
            .map_err(Error::system("get a queue pair number"))?;
        // No peer touches memory by itself, so there is nothing to cut off.
        let work = blueprint.build(number, tally, Box::new(drop));
        let pair = Arc::new(Lock::new(Halves { work, endpoint: IwarpEndpoint::new(core.clone(), index) }));
        core.pairs.lock().insert(number, pair.clone());
        Ok(pair)
    }

    fn detach(&self, number: u32) {
        let core = &self.0.carrier;
        let removed = core.pairs.lock().remove(&number);
        core.pump.lock().forget(number);
        removed.inspect(|pair| core.member.release_number(pair.lock().endpoint.index));
    }

    fn register(&self, _key: u32, _grant: &Grant, _memory: Span) {}

    fn deregister(&self, _key: u32) {}

    fn join_group(&self, _queue_pair: u32, _group: Gid) -> io::Result<Hold> {
        unsupported()
    }

    fn hold_xrc_domain(&self, _id: u64, _opening: Opening) -> io::Result<Hold> {
        unsupported()
    }

    fn open_xrc_target(&self, _domain: u64, _number: Option<u32>) -> io::Result<Box<dyn TargetRecord>> {
        unsupported()
    }

    fn progress(&self, _lane: usize, starved: bool) {
        let core = &*self.0.carrier;
        core.driver.poll(core, starved);
    }

    fn catch_up(&self) {
        self.0.carrier.catch_up();
    }

    fn arm(&self) {
        self.0.carrier.end_bursts(false);
        self.0.carrier.driver.arm();
    }

    fn management(&self) -> Arc<dyn Management> {
        self.0.carrier.clone()
    }
}
