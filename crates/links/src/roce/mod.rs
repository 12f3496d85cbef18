//! The RoCEv2 link: InfiniBand's transport in UDP datagrams, to any peer that speaks it.

mod arrivals;
mod endpoint;
mod outbox;
mod pacing;
mod pump;
mod requests;
mod services;
mod targets;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use ghostnic_host::fabric::shared_port::{PortError, SharedPort};
use ghostnic_host::fabric::{LazyTable, Member, Numbered, Opening, Thing};
use ghostnic_host::foreign::Span;
use ghostnic_host::fork::PrivateFd;
use ghostnic_host::interface::Interface;
use ghostnic_host::lock::{Backoff, Lock};
use ghostnic_host::{exit, udp};
use ghostnic_verbs::link::{Adapter, AnyPair, Blueprint, Grant, Halves, Hold, Link, TargetRecord};
use ghostnic_verbs::management::Management;
use ghostnic_verbs::{Error, Gid, Result};

use self::endpoint::RoceEndpoint;
use self::outbox::Outbox;
use self::pacing::FullSockets;
use self::pump::Pump;
use self::services::Services;
use crate::driver::{Caller, Carrier, Driver, Effort, Progress};
use crate::xrc::{Site, Targets};

/// Queue pairs that share one take turns at sending.
const OUTBOXES: usize = 8;
/// How long an exit waits for another thread's pass.
const LAST_WAIT: Duration = Duration::from_millis(50);

/// What a member's endpoints and its thread share.
///
/// Locks are taken in this order: the pump, a queue pair, an outbox, then any one of the rest.
struct Core {
    adapter: Arc<Adapter>,
    interface: Interface,
    services: Arc<Services>,
    driver: Driver,
    pump: Lock<Pump>,
    outboxes: [Lock<Outbox>; OUTBOXES],
    /// Whether the interface takes several datagrams as one.
    sends_runs: AtomicBool,
    reports_ways: Once,
    full_sockets: FullSockets,
    targets: LazyTable<Targets>,
}

impl Core {
    #[inline]
    fn sockets(&self) -> &[PrivateFd] {
        self.services.port.sockets()
    }

    /// Only a datagram's receive shows its IP header, so only then do arrivals pay for that.
    fn report_ways(&self) {
        self.reports_ways.call_once(|| {
            for (socket, address) in self.sockets().iter().zip(&self.interface.addresses) {
                udp::report_ways(socket.as_fd(), address.is_ipv4());
            }
        });
    }
}

impl Carrier for Core {
    fn driver(&self) -> &Driver {
        &self.driver
    }

    fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    fn member(&self) -> &Member {
        &self.services.member
    }

    fn inputs(&self) -> Vec<BorrowedFd<'_>> {
        self.sockets().iter().map(AsFd::as_fd).collect()
    }

    #[inline]
    fn pass(&self, caller: Caller, now: Instant) -> Effort {
        let pump = if caller == Caller::Poller { self.pump.try_lock() } else { Some(self.pump.lock()) };
        pump.map(|mut pump| pump.pass(self, caller, now)).unwrap_or_default()
    }

    fn on_timer(&self, number: u32, due: Instant, now: Instant) {
        if let Some(pair) = self.pump.lock().pairs.get(number) {
            let Halves { work, endpoint } = &mut *pair.lock();
            endpoint.on_timer(work, due, now);
        }
    }

    fn attend(&self, _: u64) {
        // A request that came straight to our socket must not be overtaken by its withdrawal.
        self.pass(Caller::Thread, Instant::now());
        self.services.attend(|packet| self.pump.lock().take_multicast(self, &packet));
    }
}

/// Acknowledgements that wait for a reply must not be lost with the process.
impl exit::Farewell for Core {
    fn say(&self) {
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        while !self.pump.try_lock().is_some_and(|pump| pump.pairs.try_acknowledge())
            && start.elapsed() < LAST_WAIT
        {
            backoff.wait();
        }
    }

    /// A capture or a fault may allocate.
    fn is_brief(&self) -> bool {
        self.adapter.tap().is_none()
    }
}

/// One member of a fabric, as a RoCEv2 device on an interface.
pub struct RoceLink(Progress<Core>);

impl RoceLink {
    pub const MOST_QUEUE_PAIRS: u32 = SharedPort::MOST_QUEUE_PAIRS as u32;

    pub fn open(adapter: Arc<Adapter>, member: Member) -> Result<Self, PortError> {
        let (services, driver) = (Services::open(adapter.clone(), member)?, Driver::new()?);
        driver.watcher.watch(&*services, 0)?;
        // Any other interface would merge packets for different processes into one run, which goes to just one.
        let sockets = services.port.sockets().iter().zip(&services.interface.addresses);
        sockets
            .filter(|(_, address)| address.is_loopback())
            .for_each(|(socket, _)| udp::accept_runs(socket.as_fd()));
        let core = Arc::new(Core {
            adapter,
            interface: services.interface.clone(),
            services,
            driver,
            pump: Lock::default(),
            outboxes: Default::default(),
            sends_runs: AtomicBool::new(true),
            reports_ways: Once::new(),
            full_sockets: FullSockets::default(),
            targets: LazyTable::default(),
        });
        exit::at_exit(&core);
        Ok(Self(Progress::start(core)?))
    }

    /// Has the port for a moment, which also tells the peers of members that have died.
    pub fn visit(adapter: Arc<Adapter>, member: Member) -> Result<(), PortError> {
        Services::open(adapter, member).map(drop)
    }

    #[inline]
    fn core(&self) -> &Arc<Core> {
        &self.0.carrier
    }
}

impl Link for RoceLink {
    fn attach(&self, blueprint: Blueprint) -> Result<Arc<AnyPair>> {
        let core = self.core();
        let Numbered { number, index, tally, .. } =
            (core.member().take_number(SharedPort::MOST_QUEUE_PAIRS, 0))
                .map_err(Error::system("get a queue pair number"))?;
        let work = blueprint.build(number, tally, Box::new(|_| ()));
        let pair = Arc::new(Lock::new(Halves { work, endpoint: RoceEndpoint::new(core.clone(), index) }));
        let count = core.pump.lock().pairs.insert(number, pair.clone());
        core.driver.reserve_timers(count);
        Ok(pair)
    }

    fn detach(&self, number: u32) {
        let removed = self.core().pump.lock().pairs.remove(number);
        if let Some(pair) = removed {
            let index = pair.lock().endpoint.index;
            self.core().member().release_number(index);
        }
    }

    /// Every packet's key is checked as it arrives, so there is nothing to keep.
    fn register(&self, _: u32, _: &Grant, _: Span) {}

    fn deregister(&self, _: u32) {}

    fn join_group(&self, queue_pair: u32, group: Gid) -> io::Result<Hold> {
        self.core().services.join_group(queue_pair, group)
    }

    fn hold_xrc_domain(&self, id: u64, opening: Opening) -> io::Result<Hold> {
        Ok(Box::new(self.core().hold(Thing::Domain(id), opening, || ())?))
    }

    fn open_xrc_target(&self, domain: u64, number: Option<u32>) -> io::Result<Box<dyn TargetRecord>> {
        self.core().open_target(domain, number)
    }

    fn progress(&self, _lane: usize, starved: bool) {
        self.core().driver.poll(&**self.core(), starved);
    }

    fn catch_up(&self) {
        self.core().pump.lock().drain(self.core());
    }

    /// They leave at the end of the pass.
    fn await_acknowledgements(&self) {
        drop(self.core().pump.lock());
    }

    fn arm(&self) {
        self.core().driver.arm();
    }

    fn management(&self) -> Arc<dyn Management> {
        self.core().services.clone()
    }
}
