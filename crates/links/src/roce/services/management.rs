//! Queue pair 1: the connection manager's side of the link.
//!
//! An address has one such queue pair for all its processes. Whichever of them reads a request passes it on to the
//! one that has its port. Among themselves, they send it straight there.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Weak;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ghostnic_host::cancellation::Postponed;
use ghostnic_host::fabric::shared_port::{Key, News, Will};
use ghostnic_host::fabric::{MemberId, Ports};
use ghostnic_host::lock::Lock;
use ghostnic_host::scarcity::is_shortage;
use ghostnic_host::thread::{Alarm, Watcher};
use ghostnic_proto::connection::answer_stray;
use ghostnic_verbs::link::UdpPacket;
use ghostnic_verbs::management::{
    Agent, AgentSeat, Binding, Datagram, Lease, Location, Management, PortSpace, Station, split_service_id,
};
use ghostnic_verbs::{Dropped, Gid};
use ghostnic_wire::Psn;
use ghostnic_wire::cm::{IpHeader, Mad, Message, Reason};
use ghostnic_wire::roce::{Envelope, Header, Kind, Opcode, Place, Service, UDP_PORT};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{ALARM, MANAGEMENT_QUEUE_PAIR, PACER, Services, steering};

const QKEY: u32 = 0x8001_0000;
const DEFAULT_PKEY: u16 = 0xffff;
/// Messages beyond this many that wait for the thread are dropped, and their senders repeat them.
const MOST_ARRIVALS: usize = 4096;
/// Nothing repeats a farewell, so many of them are spread out, lest they overflow the peer's socket.
const BURST: usize = 32;
const PAUSE: Duration = Duration::from_millis(1);

/// A message with its two ends, as another process can understand it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Post {
    ours: [u8; 16],
    theirs: [u8; 16],
    datagram: Datagram,
}

type Record = [u8; size_of::<Post>()];
type Testament = Will<{ size_of::<Post>() }>;

pub struct Exchange {
    agent: AgentSeat,
    alarm: Alarm,
    ports: Lock<Ports>,
    arrivals: Lock<VecDeque<(Station, Datagram)>>,
    will: Lock<Testament>,
    /// Records of wills that are yet to be sent, with their keys in ours if they were inherited.
    farewells: Lock<VecDeque<(Option<Key>, Record)>>,
    /// Messages for other members, which wait while we have no descriptor to send them with.
    letters: Lock<VecDeque<(MemberId, Post)>>,
    /// For whatever waits: those two, and callers.
    pacer: Alarm,
    psn: AtomicU32,
}

impl Exchange {
    pub fn new(watcher: &Watcher, ports: Ports) -> io::Result<Self> {
        let (alarm, pacer) = (Alarm::new()?, Alarm::new()?);
        watcher.watch(&alarm, ALARM)?;
        watcher.watch(&pacer, PACER)?;
        let (agent, arrivals, will, farewells, letters, psn) = Default::default();
        Ok(Self { agent, alarm, ports: Lock::new(ports), arrivals, will, farewells, letters, pacer, psn })
    }
}

/// A peer's address, with the index of the GID by which we talk to it.
fn station(peer: IpAddr, index: usize) -> Station {
    Station(u128::from_be_bytes(Gid::from(peer).0), index as u8)
}

fn opcode() -> Opcode {
    Opcode::new(Service::Datagram, Kind::Send, Place::Only)
}

fn packet(from: SocketAddr, to: SocketAddr, psn: Psn, datagram: &Datagram) -> Vec<u8> {
    let header = Header {
        opcode: opcode(),
        pkey: DEFAULT_PKEY,
        destination: MANAGEMENT_QUEUE_PAIR,
        psn,
        qkey: QKEY,
        source: MANAGEMENT_QUEUE_PAIR,
        ..Header::default()
    };
    let mut packet = vec![0; header.packet_length(datagram.len())];
    header.emit(datagram.len(), &mut packet).copy_from_slice(datagram);
    Envelope::new(from.ip(), to.ip()).seal(&mut packet);
    packet
}

/// The datagram in a packet and what it says, if queue pair 1 takes it.
fn admitted<'a>(header: &Header, payload: &'a [u8]) -> Result<(&'a Datagram, Mad), Dropped> {
    let is_ours = (header.opcode, header.destination, header.qkey) == (opcode(), MANAGEMENT_QUEUE_PAIR, QKEY);
    let datagram = payload.try_into().ok().filter(|_| is_ours && header.pkey | 0x8000 == DEFAULT_PKEY);
    datagram.and_then(|datagram| Some((datagram, Mad::parse(datagram)?))).ok_or(Dropped::Stray)
}

/// The port that a request or a lookup is for.
fn wanted_port(mad: &Mad) -> Option<(PortSpace, SocketAddr)> {
    let (service, private) = match &mad.message {
        Message::Request(request) => (request.service, &request.private.0[..]),
        Message::Lookup(lookup) => (lookup.service, &lookup.private.0[..]),
        _ => return None,
    };
    let ((space, port), (header, _)) = (split_service_id(service)?, IpHeader::parse(private)?);
    Some((space, SocketAddr::new(header.destination, port)))
}

impl Services {
    /// Takes a packet for queue pair 1, with a good ICRC, from our own socket with this index. The thread serves it.
    pub fn hand_over(&self, index: usize, source: IpAddr, header: &Header, payload: &[u8]) {
        match admitted(header, payload) {
            Ok((datagram, mad)) => {
                // Another host's request can come to this slot by chance.
                if wanted_port(&mad).is_some() {
                    self.pass_on(station(source, index), datagram, &mad);
                } else {
                    self.queue(station(source, index), datagram);
                }
                self.bell.wake();
            }
            Err(why) => self.adapter.count_dropped(why),
        }
    }

    fn queue(&self, from: Station, datagram: &Datagram) {
        let mut arrivals = self.exchange.arrivals.lock();
        if arrivals.len() < MOST_ARRIVALS {
            arrivals.push_back((from, *datagram));
        } else {
            self.adapter.count_dropped(Dropped::Stray);
        }
    }

    pub(super) fn serve_arrivals(&self) {
        let arrivals = std::mem::take(&mut *self.exchange.arrivals.lock());
        for (from, datagram) in arrivals {
            if let Some(agent) = self.exchange.agent.get() {
                agent.handle_datagram(from, &datagram);
            } else if let Some(answer) =
                Mad::parse(&datagram).and_then(|mad| answer_stray(&mad, Reason::NO_LISTENER))
            {
                self.transmit(from, &answer.emit());
            }
        }
    }

    pub(super) fn serve_timers(&self) {
        self.exchange.agent.get().inspect(|agent| agent.handle_timeout());
    }

    pub(super) fn read_common_socket(&self, index: usize) {
        let (socket, address) = (&self.port.common_sockets()[index], self.port.addresses()[index]);
        self.read(socket, index as u64, address, |UdpPacket { from, to, bytes }| {
            let envelope = Envelope { source_port: from.port(), ..Envelope::new(from.ip(), to.ip()) };
            let datagram = envelope.verify(bytes).ok_or(Dropped::Corrupt).and_then(|_| {
                let (header, payload) = Header::parse(bytes).map_err(|_| Dropped::Malformed)?;
                admitted(&header, payload)
            });
            match datagram {
                Ok((datagram, mad)) => self.pass_on(station(from.ip(), index), datagram, &mad),
                Err(why) => self.adapter.count_dropped(why),
            }
        });
    }

    /// Finds the process for a message that does not name its receiver.
    fn pass_on(&self, from: Station, datagram: &Datagram, mad: &Mad) {
        let post = self.post(from, datagram);
        let send = |member| self.send_letter(member, post);
        // Its sender gave up before any answer.
        if matches!(mad.message, Message::Reject(_)) {
            self.port.neighbours(&self.member).into_iter().flatten().for_each(|member| _ = send(member));
        }
        let addressee = self.addressee(mad);
        if !addressee.filter(|&member| member != self.member.id).is_some_and(send) {
            self.queue(from, datagram);
        }
    }

    /// Who has the port. Whoever had it last may be about to listen again, or have this very connection under way.
    fn addressee(&self, mad: &Mad) -> Option<MemberId> {
        let (space, address) = wanted_port(mad)?;
        let ports = self.exchange.ports.lock();
        match ports.holder(&self.member, space, address).ok()? {
            Some((holder, _)) => Some(holder),
            None => ports.former_holder(space, address).ok()?,
        }
    }

    /// The slot of the living member that a request to one of our own addresses is for.
    fn slot_for(&self, to: IpAddr, datagram: &Datagram) -> Option<u8> {
        self.index_of(to)?;
        let (space, address) = wanted_port(&Mad::parse(datagram)?)?;
        let (holder, _) = self.exchange.ports.lock().holder(&self.member, space, address).ok()??;
        self.port.slot_of(holder)
    }

    fn post(&self, Station(peer, index): Station, datagram: &Datagram) -> Post {
        let ours = Gid::from(self.interface.addresses[usize::from(index)]).0;
        Post { ours, theirs: peer.to_be_bytes(), datagram: *datagram }
    }

    /// `None` if it is for an address that the interface did not have when this device was opened.
    fn open_post(&self, bytes: &[u8]) -> Option<(Station, Datagram)> {
        let Post { ours, theirs, datagram } = Post::read_from_bytes(bytes).ok()?;
        Some((station(Gid(theirs).address(), self.index_of(Gid(ours).address())?), datagram))
    }

    fn index_of(&self, address: IpAddr) -> Option<usize> {
        self.interface.addresses.iter().position(|&ours| ours == self.interface.carrier(address))
    }

    /// Returns whether the member will get it. Our own shortage must not have another's callers rejected.
    fn send_letter(&self, to: MemberId, post: Post) -> bool {
        match self.port.send_letter(&self.member, to, post.as_bytes()) {
            Err(error) if is_shortage(&error) => {
                let mut letters = self.exchange.letters.lock();
                if letters.len() < MOST_ARRIVALS {
                    letters.push_back((to, post));
                }
                self.exchange.pacer.set(PAUSE);
                true
            }
            sent => sent.is_ok(),
        }
    }

    /// Tries the waiting letters again, until one still cannot leave. The sender repeats one whose member has gone.
    pub(super) fn send_letters(&self) {
        let mut letters = self.exchange.letters.lock();
        let is_done = |(to, post): &mut (MemberId, Post)| {
            !self.port.send_letter(&self.member, *to, post.as_bytes()).is_err_and(|error| is_shortage(&error))
        };
        while letters.pop_front_if(is_done).is_some() {}
        if !letters.is_empty() {
            self.exchange.pacer.set(PAUSE);
        }
    }

    pub(super) fn hear_neighbours(&self, token: u64) {
        let is_behind = self.port.attend(&self.member, &self.watcher, token, |news| match news {
            News::Letter(letter) => self.take_letter(letter),
            News::Gone(member) => self.execute_will(member),
        });
        if is_behind {
            self.exchange.pacer.set(PAUSE);
        }
    }

    fn take_letter(&self, letter: &[u8]) {
        let Some((station, datagram)) = self.open_post(letter) else { return };
        if let Some(tap) = self.adapter.tap() {
            let (to, from) = self.ends(station);
            tap.passed_on(UdpPacket { from, to, bytes: &packet(from, to, Psn::default(), &datagram) });
        }
        self.queue(station, &datagram);
    }

    /// Begins to tell a dead member's peers what its kernel would have.
    pub(super) fn execute_will(&self, member: MemberId) {
        let records = self.exchange.will.lock().inherit(&self.member, member);
        if !records.is_empty() {
            self.exchange
                .farewells
                .lock()
                .extend(records.into_iter().map(|(key, record)| (Some(key), record)));
            self.exchange.pacer.set(Duration::ZERO);
        }
    }

    /// Sends a burst of those, and returns whether more are waiting.
    pub(super) fn send_farewells(&self) -> bool {
        // It stays locked, so that a thread that exits waits for those that another is sending.
        let mut farewells = self.exchange.farewells.lock();
        let burst = farewells.len().min(BURST);
        for (key, record) in farewells.drain(..burst) {
            self.open_post(&record).inspect(|(to, datagram)| self.send_farewell(*to, datagram));
            // At worst it is sent again.
            let _ = key.map(|key| self.exchange.will.lock().set(&self.member, key, None));
        }
        if !farewells.is_empty() {
            self.exchange.pacer.set(PAUSE);
        }
        !farewells.is_empty()
    }

    /// One that names no receiver would be lost with a neighbour that died after reading it, so we pass it on too.
    fn send_farewell(&self, to @ Station(peer, index): Station, datagram: &Datagram) {
        self.transmit(to, datagram);
        if let Some(there) = self.index_of(Gid(peer.to_be_bytes()).address())
            && let Some(mad) = Mad::parse(datagram).filter(|mad| mad.message.ids().receiver == 0)
        {
            self.pass_on(station(self.interface.addresses[usize::from(index)], there), datagram, &mad);
            self.bell.wake();
        }
    }

    /// Sends all of them, and our own, for a caller after whom no thread will.
    pub(super) fn take_leave(&self) {
        let _cancellation = Postponed::begin();
        let send_all = || {
            while self.send_farewells() {
                std::thread::sleep(PAUSE);
            }
        };
        send_all();
        let own = Testament::read(&self.member, self.member.id);
        self.exchange.farewells.lock().extend(own.into_iter().map(|record| (None, record)));
        send_all();
        Testament::remove(&self.member, self.member.id);
    }

    /// Our end and the station's.
    fn ends(&self, Station(peer, index): Station) -> (SocketAddr, SocketAddr) {
        let theirs = self.interface.socket_address(Gid(peer.to_be_bytes()).address(), UDP_PORT);
        (self.port.addresses()[usize::from(index)], theirs)
    }

    fn transmit(&self, station @ Station(_, index): Station, datagram: &Datagram) {
        let (from, to) = self.ends(station);
        let psn = steering::sequence_number(
            self.exchange.psn.fetch_add(1, Relaxed),
            self.slot_for(to.ip(), datagram),
        );
        let bytes = &packet(from, to, psn, datagram);
        if !self.adapter.is_port_down()
            && self.adapter.tap().is_none_or(|tap| tap.passes(UdpPacket { from, to, bytes }, &self.outlet))
        {
            self.port.send(index.into(), to, bytes);
        }
    }
}

impl Management for Services {
    fn install(&self, agent: Weak<dyn Agent>) -> bool {
        self.exchange.agent.install(agent)
    }

    fn locate(&self, address: SocketAddr) -> io::Result<Option<Location>> {
        let gid = self.interface.carrier(address.ip()).into();
        Ok(self.interface.has(address.ip()).then_some(Location { lid: 0, gid }))
    }

    fn bind(&self, binding: Binding) -> io::Result<Lease> {
        self.exchange.ports.lock().bind(&self.member, binding)
    }

    fn listen(&self, lease: &mut Lease) -> io::Result<()> {
        self.exchange.ports.lock().listen(&self.member, lease)
    }

    fn release(&self, lease: Lease) {
        self.exchange.ports.lock().release(&self.member, lease);
    }

    fn find_listener(
        &self,
        _: PortSpace,
        source: IpAddr,
        address: SocketAddr,
    ) -> io::Result<Option<Station>> {
        let index = self.index_of(source).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Some(station(self.interface.carrier(address.ip()), index)))
    }

    fn send(&self, to: Station, datagram: &Datagram) -> io::Result<()> {
        self.transmit(to, datagram);
        Ok(())
    }

    fn brand(&self, _: Station, number: u32) -> u32 {
        steering::brand(number, self.port.slot)
    }

    fn bequeath(&self, id: u32, to: Station, datagram: &dyn Fn() -> Option<Datagram>) {
        let record = datagram().map(|datagram| zerocopy::transmute!(self.post(to, &datagram)));
        // Without it, the peer is no worse off than if this host had lost power.
        let _ = self.exchange.will.lock().set(&self.member, Key::Own(id), record.as_ref());
    }

    fn wake_at(&self, time: Instant) {
        self.exchange.alarm.set(time.saturating_duration_since(Instant::now()));
    }
}
