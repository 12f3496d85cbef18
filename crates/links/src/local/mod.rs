//! The local link: shared memory between one user's processes on one host.

pub mod answer;
mod capture;
mod collect;
mod direct;
mod endpoint;
mod groups;
mod lanes;
mod management;
mod outbound;
mod outcome;
pub mod packet;
mod page;
mod peer;
mod ports;
mod progress;
mod pump;
mod reach;
mod reception;
mod regions;
mod requester;
mod responder;
mod targets;
mod tiers;
mod timers;
mod track;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Barrier};

use ghostnic_host::adoption::{Arena, EngineThread};
use ghostnic_host::doorbell::Doorbell;
use ghostnic_host::fabric::{Desk, Groups, LazyTable, Member, Numbered, Opening, Thing};
use ghostnic_host::foreign::Span;
use ghostnic_host::fork::{Birth, PrivateFd};
use ghostnic_host::lock::Lock;
use ghostnic_host::mapping::Shared;
use ghostnic_host::thread::{self, JoinHandle, Watcher};
use ghostnic_verbs::link::{Adapter, AnyPair, Blueprint, Grant, Halves, Hold, Link, TargetRecord};
use ghostnic_verbs::management::Management;
use ghostnic_verbs::{Error, Gid, Limits, Result};

use self::endpoint::LocalEndpoint;
use self::lanes::Lanes;
use self::management::Exchange;
use self::page::OwnPage;
use self::peer::Roster;
use self::progress::{Activity, ProgressThread};
use self::pump::Directory;
use self::regions::Regions;
pub use self::tiers::{Tiers, UnknownTier};
use self::timers::Timers;
use crate::xrc::{Site, Targets};

/// What a member's endpoints and its thread share.
///
/// Locks are taken in this order: one pump, a queue pair, then any one of the rest.
struct Core {
    adapter: Arc<Adapter>,
    desk: Desk,
    member: Member,
    tiers: Tiers,
    /// Whether the tap is to be shown packets.
    captures: bool,
    page: Arc<OwnPage>,
    page_file: PrivateFd,
    bell: Doorbell,
    watcher: Watcher,
    timers: Timers,
    exchange: Exchange,
    regions: Regions,
    mapped_regions: Arc<AtomicUsize>,
    directory: Arc<Directory>,
    roster: Roster,
    groups: LazyTable<Groups>,
    targets: LazyTable<Targets>,
    birth: Birth,
    generations: AtomicU32,
    announcements_seen: AtomicU64,
    activity: Activity,
    lanes: Lanes,
}

fn captures(adapter: &Adapter) -> bool {
    adapter.tap().is_some_and(|tap| tap.captures())
}

impl Core {
    fn new(adapter: Arc<Adapter>, member: Member, tiers: Tiers) -> std::io::Result<Self> {
        let (page, page_file) = Shared::create("ghostnic-member")?;
        let (page, directory) = (Arc::new(OwnPage::new(page)), Arc::<Directory>::default());
        let (bell, watcher, timers) = (Doorbell::new()?, Watcher::new()?, Timers::new()?);
        watcher.watch(&bell, reception::BELL)?;
        watcher.watch(&timers.alarm, reception::ALARM)?;
        watcher.watch(&member.listener, reception::LISTENER)?;
        let desk = member.open_desk()?;
        watcher.watch(&desk, reception::DESK)?;
        let announcements_seen = member.fabric.announcements().into();
        adapter.share_port(member.fabric.clone());
        Ok(Self {
            captures: captures(&adapter),
            adapter,
            desk,
            member,
            tiers,
            regions: Regions::new(page.clone(), tiers.map.then(|| Arena::get().ok()).flatten()),
            page,
            page_file,
            bell,
            exchange: Exchange::new(&watcher)?,
            watcher,
            timers,
            mapped_regions: Arc::default(),
            lanes: Lanes::new(&directory),
            directory,
            roster: Roster::default(),
            groups: LazyTable::default(),
            targets: LazyTable::default(),
            birth: Birth::now(),
            announcements_seen,
            generations: AtomicU32::new(0),
            activity: Activity::default(),
        })
    }

    /// Never 0, and not shared with an earlier queue pair of the same number.
    fn next_generation(&self) -> u32 {
        self.generations.fetch_add(2, Relaxed) | 1
    }
}

/// One member of a fabric, as a link.
pub struct LocalLink {
    core: Arc<Core>,
    thread: Option<JoinHandle>,
}

impl LocalLink {
    pub fn open(adapter: Arc<Adapter>, member: Member, tiers: Tiers) -> Result<Self> {
        let tiers = if adapter.is_observed() || captures(&adapter) { Tiers::RING } else { tiers };
        let core =
            Arc::new(Core::new(adapter, member, tiers).map_err(Error::system("set up shared memory"))?);
        let started = Arc::new(Barrier::new(2));
        let (its_core, its_start) = (core.clone(), started.clone());
        let thread = thread::spawn(c"ghostnic", move || {
            let registration = EngineThread::register();
            its_core.page.shared.pulse.beat_during(|| {
                its_start.wait();
                ProgressThread::new(&its_core, &registration).run();
            });
        });
        let thread = thread.map_err(Error::system("start the progress thread"))?;
        // Until the thread has registered, adoption would take it for one of the program's.
        started.wait();
        Ok(Self { core, thread: Some(thread) })
    }
}

impl Link for LocalLink {
    fn attach(&self, blueprint: Blueprint) -> Result<Arc<AnyPair>> {
        let core = &self.core;
        let Numbered { number, index, lane, tally } = core
            .member
            .take_number(Limits::MOST_QUEUE_PAIRS as usize, blueprint.lane)
            .map_err(Error::system("get a queue pair number"))?;
        core.page.use_card(index);
        let work = blueprint.build(number, tally, LocalEndpoint::cut_off(core.clone(), index));
        let pair =
            Arc::new(Lock::new(Halves { work, endpoint: LocalEndpoint::new(core.clone(), index, lane) }));
        core.directory.lock().insert(number, pair.clone());
        Ok(pair)
    }

    fn detach(&self, number: u32) {
        let removed = self.core.directory.lock().remove(&number);
        self.core.lanes.each_pump(|pump| pump.pairs.forget(number));
        if let Some(pair) = removed {
            let index = pair.lock().endpoint.index;
            self.core.member.release_number(index);
        }
    }

    fn register(&self, key: u32, grant: &Grant, memory: Span) {
        self.core.regions.register(key, grant, memory);
    }

    fn deregister(&self, key: u32) {
        self.core.regions.deregister(key);
    }

    fn join_group(&self, queue_pair: u32, group: Gid) -> std::io::Result<Hold> {
        Ok(Box::new(self.core.join_group(queue_pair, group)?))
    }

    fn hold_xrc_domain(&self, id: u64, opening: Opening) -> std::io::Result<Hold> {
        Ok(Box::new(self.core.hold(Thing::Domain(id), opening, || ())?))
    }

    fn open_xrc_target(&self, domain: u64, number: Option<u32>) -> std::io::Result<Box<dyn TargetRecord>> {
        self.core.open_target(domain, number)
    }

    fn progress(&self, lane: usize, starved: bool) {
        self.core.poll(lane, starved);
    }

    fn catch_up(&self) {
        self.core.catch_up();
    }

    fn arm(&self) {
        self.core.prepare_for_sleep();
    }

    fn management(&self) -> Arc<dyn Management> {
        self.core.clone()
    }
}

impl Drop for LocalLink {
    fn drop(&mut self) {
        self.core.activity.closing.store(true, SeqCst);
        self.core.bell.wake();
        self.thread.take().into_iter().for_each(JoinHandle::join);
    }
}
