//! The members that we talk to, and how we meet them.
//!
//! A member that wants to send connects, and says hello with a bundle of channels. It can fill them at
//! once, so a stopped peer holds up no call. The peer's thread says hello back.
//!
//! A hello that cannot be said or heard, for want of descriptors or memory, waits until it can. Meanwhile the
//! member looks stopped to its peer, and nothing is lost.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use ghostnic_host::doorbell::Doorbell;
use ghostnic_host::fabric::{LAYOUT_VERSION, MemberId};
use ghostnic_host::foreign::Span;
use ghostnic_host::fork::PrivateFd;
use ghostnic_host::lock::Lock;
use ghostnic_host::mapping::Shared;
use ghostnic_host::scarcity::is_shortage;
use ghostnic_host::socket::{Received, Socket};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Core;
use super::packet::Bundle;
use super::page::Page;
use super::reach::View;
use super::track::Track;

/// What one member's call to another has set up.
pub struct Call {
    pub socket: Socket,
    pub bundle: Arc<Shared<Bundle>>,
}

pub struct Peer {
    pub id: MemberId,
    /// Set before `inbound` is.
    pub view: OnceLock<View>,
    pub outbound: OnceLock<Call>,
    pub inbound: OnceLock<Call>,
    pub tracks: Lock<Vec<Arc<Track>>>,
    gone: AtomicBool,
    /// The file of our bundle, until our hello has carried it to the peer.
    unsent_bundle: Lock<Option<PrivateFd>>,
    /// Whether we have yet to say hello back.
    is_owed_answer: AtomicBool,
    /// Whether it has said hello back.
    has_answered: AtomicBool,
}

impl Peer {
    #[inline]
    pub fn is_gone(&self) -> bool {
        self.gone.load(Relaxed)
    }

    /// The socket by which the peer called, once datagrams can follow our answer there.
    pub fn way_back(&self) -> Option<&Socket> {
        self.inbound.get().filter(|_| !self.is_owed_answer.load(Acquire)).map(|inbound| &inbound.socket)
    }

    /// Ends both calls. Each side's thread then sees the hang-up, and retires the other.
    #[cold]
    pub fn hang_up(&self) {
        self.gone.store(true, Relaxed);
        self.outbound.get().inspect(|outbound| outbound.socket.shut_down());
        self.inbound.get().inspect(|inbound| inbound.socket.shut_down());
    }

    /// Call after sending requests. Until we have its doorbell, the peer has yet to look at the channel.
    #[inline(always)]
    pub fn ring(&self) {
        if let Some(view) = self.view.get() {
            view.bell.ring(&view.page.attention);
        }
    }
}

#[derive(Default)]
pub struct Roster {
    peers: Lock<HashMap<MemberId, Arc<Peer>>>,
    changes: AtomicU64,
}

impl Roster {
    /// Grows whenever a peer comes or goes, or we have a new track to one.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.load(Acquire)
    }

    pub fn note_change(&self) {
        self.changes.fetch_add(1, Release);
    }

    pub fn all(&self) -> Vec<Arc<Peer>> {
        self.peers.lock().values().cloned().collect()
    }

    pub fn get(&self, id: MemberId) -> Option<Arc<Peer>> {
        self.peers.lock().get(&id).cloned()
    }

    fn enter<'a>(&self, peers: &'a mut HashMap<MemberId, Arc<Peer>>, id: MemberId) -> &'a Arc<Peer> {
        peers.entry(id).or_insert_with(|| {
            self.note_change();
            let (view, outbound, inbound, tracks, gone, unsent_bundle, is_owed_answer, has_answered) =
                Default::default();
            Arc::new(Peer {
                id,
                view,
                outbound,
                inbound,
                tracks,
                gone,
                unsent_bundle,
                is_owed_answer,
                has_answered,
            })
        })
    }

    pub fn remove(&self, id: MemberId) {
        let _removed = self.peers.lock().remove(&id);
        self.note_change();
    }
}

/// Comes with the sender's page and doorbell, then its bundle if it connected, then its arena if it has one.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Hello {
    version: u64,
    member: u64,
    lid: u64,
    /// Where the sender keeps `member`, to try cross-memory attach on; 0 if it does not want that.
    probe: u64,
}

/// A hello that was received and checked.
pub struct Greeting {
    pub from: MemberId,
    view: View,
    bundle: Option<Shared<Bundle>>,
}

/// A caller's socket, and all that its hello carries.
const DESCRIPTORS_TO_HEAR: usize = 5;

fn protocol_error() -> io::Error {
    io::Error::from_raw_os_error(libc::EPROTO)
}

impl Core {
    fn say_hello(&self, socket: &Socket, bundle: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let id = &self.member.id.0;
        let probe = if self.tiers.attach { std::ptr::from_ref(id).expose_provenance() as u64 } else { 0 };
        let hello = Hello { version: LAYOUT_VERSION, member: *id, lid: self.member.lid.into(), probe };
        let optional = bundle.into_iter().chain(self.regions.arena.as_ref().map(AsFd::as_fd));
        let descriptors: Vec<_> =
            [self.page_file.as_fd(), self.bell.as_fd()].into_iter().chain(optional).collect();
        socket.send(hello.as_bytes(), &descriptors)
    }

    /// Reads a hello if one has come. A socket that has closed is an error. After any error the hello is still there.
    pub(super) fn hear_hello(&self, socket: &Socket, with_bundle: bool) -> io::Result<Option<Greeting>> {
        let mut hello = Hello::new_zeroed();
        let mut descriptors = match socket.peek(hello.as_mut_bytes())? {
            Received::Nothing => return Ok(None),
            Received::Closed => return Err(io::ErrorKind::ConnectionReset.into()),
            Received::Message(length, descriptors) if length == size_of::<Hello>() => descriptors.into_iter(),
            Received::Message(..) => return Err(protocol_error()),
        };
        if hello.version != LAYOUT_VERSION || hello.member >> 40 != 0 {
            return Err(protocol_error());
        }
        let mut next = || -> io::Result<PrivateFd> { descriptors.next().ok_or_else(protocol_error) };
        let page = Shared::of_peer(next()?)?;
        let bell = Doorbell::of_peer(next()?)?;
        let bundle = if with_bundle { Some(Shared::of_peer(next()?)?) } else { None };
        let arena = next().ok().filter(|_| self.tiers.map);
        let process = socket.peer_process()?.filter(|&pid| {
            let mut seen = [0; 8];
            self.tiers.attach
                && hello.probe != 0
                && Span::writing(&mut seen, |seen| seen.pull_from(pid, hello.probe)).is_ok()
                && seen == hello.member.to_ne_bytes()
        });
        socket.receive_bytes(hello.as_mut_bytes())?;
        let view = View::new(page, bell, hello.lid as u16, process, arena, self.mapped_regions.clone());
        Ok(Some(Greeting { from: MemberId(hello.member), view, bundle }))
    }

    /// Fails if we could not take in a new peer now, so that the program hears of it from the call that it is in.
    fn rehearse_hearing(&self) -> io::Result<()> {
        let copies = (0..DESCRIPTORS_TO_HEAR).map(|_| self.page_file.duplicate());
        Shared::<Page>::of_peer(&copies.collect::<io::Result<Vec<_>>>()?[0]).map(drop)
    }

    /// The peer with this id, with a call to it.
    pub(super) fn call(&self, id: MemberId) -> io::Result<Arc<Peer>> {
        let mut peers = self.roster.peers.lock();
        if let Some(peer) = peers.get(&id).filter(|peer| peer.outbound.get().is_some() || peer.is_gone()) {
            return if peer.is_gone() {
                Err(io::Error::from_raw_os_error(libc::ECONNRESET))
            } else {
                Ok(peer.clone())
            };
        }
        let socket = self.member.connect(id)?;
        let (bundle, file) = Shared::<Bundle>::create("ghostnic-channel")?;
        if peers.get(&id).is_none_or(|peer| peer.view.get().is_none()) {
            self.rehearse_hearing()?;
        }
        let unsent = match self.say_hello(&socket, Some(file.as_fd())) {
            // Linux limits the descriptors that a user has on their way, and each hello that is heard makes room.
            Err(error) if is_shortage(&error) => Some(file),
            said => said.map(|()| None)?,
        };
        // The thread looks the peer up under the lock that we hold, so it cannot come too early.
        self.watcher.watch(&socket, id.0)?;
        if unsent.is_some() {
            self.hold_datagrams(id, &socket)?;
        }
        let peer = self.roster.enter(&mut peers, id);
        *peer.unsent_bundle.lock() = unsent;
        peer.outbound.get_or_init(|| Call { socket, bundle: bundle.into() });
        Ok(peer.clone())
    }

    /// Takes in a member that called us. [`Core::answer`] is to follow.
    pub(super) fn welcome(&self, socket: Socket, greeting: Greeting) -> Option<Arc<Peer>> {
        let Greeting { from, view, bundle: Some(bundle) } = greeting else { return None };
        let peer = self.roster.enter(&mut self.roster.peers.lock(), from).clone();
        let view = peer.view.get_or_init(|| view);
        bundle.responder_pulls.store(view.can_pull().into(), Relaxed);
        bundle.responder_maps.store(view.can_map().into(), Relaxed);
        peer.is_owed_answer.store(true, Relaxed);
        if peer.inbound.set(Call { socket, bundle: bundle.into() }).is_err() {
            peer.hang_up();
        }
        self.roster.note_change();
        Some(peer)
    }

    /// Says hello back, unless that has been done.
    pub(super) fn answer(&self, peer: &Peer) -> io::Result<()> {
        if let Some(inbound) = peer.inbound.get().filter(|_| peer.is_owed_answer.load(Relaxed)) {
            self.say_hello(&inbound.socket, None)?;
            peer.is_owed_answer.store(false, Release);
        }
        Ok(())
    }

    /// Says the hello of our own call, unless that has been done.
    pub(super) fn finish_call(&self, peer: &Peer, socket: &Socket) -> io::Result<()> {
        let mut unsent = peer.unsent_bundle.lock();
        if let Some(file) = &*unsent {
            self.say_hello(socket, Some(file.as_fd()))?;
            *unsent = None;
        }
        Ok(())
    }

    /// Hears the answer to our own call, if it has come. Returns whether it has, now or earlier.
    pub(super) fn hear_answer(&self, peer: &Peer, socket: &Socket) -> io::Result<bool> {
        if !peer.has_answered.load(Relaxed) {
            let Some(greeting) = self.hear_hello(socket, false)? else { return Ok(false) };
            if greeting.from != peer.id {
                return Err(protocol_error());
            }
            let view = peer.view.get_or_init(|| greeting.view);
            peer.announce_tracks();
            view.bell.wake();
            peer.has_answered.store(true, Relaxed);
        }
        Ok(true)
    }
}
