//! The machine layer: it moves messages between processors, and runs no handler.

mod collective;
mod connecting;
mod eager;
mod peer;
mod receiving;
mod relaying;
mod sending;
mod waiting;

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use ghostnic::{Completion, CompletionQueue, Device, Domain, Listener};
use rustix::time::Timespec;

use self::collective::Collective;
use self::connecting::Opening;
use self::eager::Ring;
use self::peer::Peer;
use self::relaying::Relay;
pub(crate) use self::sending::To;
pub(crate) use self::waiting::Idleness;
use crate::clusters::Clusters;
use crate::frame::Tag;
use crate::handles::Handles;
use crate::heap::Heap;
use crate::pmi::Launcher;
use crate::roster::Roster;
use crate::settings::Settings;
use crate::{Message, Result};

/// Something that a processor counts. The first six are the program's messages that it sent, by their protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, zerocopy::TryFromBytes)]
#[non_exhaustive]
#[repr(u32)]
pub enum Counter {
    /// Written into a slot that the receiver polls.
    EagerShort,
    /// Written into a buffer that the receiver had published.
    EagerLong,
    /// Copied, and sent on the stream.
    InlineStream,
    /// Sent on the stream from where they were.
    RegisteredStream,
    /// Read by the receiver.
    Get,
    /// Written once the receiver had made room.
    Put,
    /// The program's messages that went to another cluster.
    Crossings,
    /// Regions that were registered for messages.
    Registrations,
    /// The bytes of those that still are.
    RegisteredBytes,
    /// Handles in use.
    LiveHandles,
    /// Open connections.
    Connections,
}

pub(crate) struct Machine {
    /// By rank, from the first use on.
    peers: Vec<Option<Box<Peer>>>,
    openings: Vec<Opening>,
    /// Of the peers that have slots here.
    rings: Vec<Ring>,
    handles: Handles,
    collective: Collective,
    /// By root.
    relays: HashMap<usize, Relay>,
    /// What has come from other processors: for handlers, and for the reduction with that number.
    pub inbox: VecDeque<Message>,
    pub contributions: VecDeque<(u32, Message)>,
    pub sent_to_self: VecDeque<Message>,
    pub clusters: Rc<Clusters>,
    counts: [u64; Counter::Crossings as usize + 1],
    batch: Vec<Completion>,
    /// How many polls in a row looked only at slots.
    shortcuts: u32,
    attended: Timespec,
    is_crowded: bool,
    is_leaving: bool,
    pub may_leave: bool,
    rank: usize,
    pub roster: Roster,
    settings: Settings,
    pub heap: Rc<Heap>,
    pub launcher: Option<Rc<Launcher>>,
    listener: Listener,
    queue: CompletionQueue,
    domain: Domain,
}

impl Machine {
    pub fn new(device: &Device) -> Result<Self> {
        let settings = Settings::read(|name| Some(std::env::var_os(name)?.to_string_lossy().into()))?;
        let (domain, launcher) = (device.create_domain()?, Launcher::find()?);
        let listener = domain.listen((device.port().address, 0))?;
        let roster = Roster::gather(launcher.as_ref(), device, listener.local_addr(), &settings)?;
        let names = roster.cards.iter().map(|card| card.cluster).collect();
        let mut machine = Self {
            peers: roster.cards.iter().map(|_| None).collect(),
            openings: Vec::new(),
            rings: Vec::new(),

            handles: Handles::default(),
            collective: Collective::default(),
            relays: HashMap::new(),
            inbox: VecDeque::new(),
            contributions: VecDeque::new(),
            sent_to_self: VecDeque::new(),
            clusters: Rc::new(Clusters::new(roster.cards.len(), names)),
            counts: Default::default(),
            batch: Vec::new(),
            shortcuts: 0,
            attended: Timespec::default(),
            is_crowded: roster.is_crowded(),
            is_leaving: false,
            may_leave: false,
            rank: roster.rank,
            roster,
            heap: Heap::new(&domain, settings.cache_bytes),
            settings,
            launcher: launcher.map(Rc::new),
            listener,
            queue: device.create_completion_queue(peer::COMPLETIONS)?,
            domain,
        };
        if machine.settings.probes_clusters && machine.settings.cluster.is_none() {
            machine.map_clusters()?;
        }
        Ok(machine)
    }

    #[inline]
    pub fn check_rank(&self, rank: usize) -> Result<usize> {
        if rank >= self.peers.len() {
            return Err(no_such_processor(rank, self.peers.len()));
        }
        Ok(rank)
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        match counter {
            Counter::Registrations => self.heap.registrations(),
            Counter::RegisteredBytes => self.heap.registered_bytes() as u64,
            Counter::LiveHandles => self.handles.live() as u64,
            Counter::Connections => self.peers.iter().flatten().filter(|peer| peer.is_open).count() as u64,
            _ => self.counts[counter as usize],
        }
    }

    #[inline(always)]
    fn count(&mut self, to: usize, tag: Tag, protocol: Counter) {
        if tag.is_of_program() {
            self.counts[protocol as usize] += 1;
            self.counts[Counter::Crossings as usize] += u64::from(self.is_far(to));
        }
    }

    #[inline]
    fn is_far(&self, rank: usize) -> bool {
        self.clusters.name(rank) != self.clusters.name(self.rank)
    }

    #[inline]
    fn peer(&mut self, rank: usize) -> &mut Peer {
        self.peers[rank].as_mut().expect("a peer is made at its first use")
    }
}

#[cold]
pub(crate) fn no_such_processor(rank: impl std::fmt::Display, count: usize) -> crate::Error {
    format!("there is no processor {rank}; the job has processors 0 to {}", count - 1).into()
}
