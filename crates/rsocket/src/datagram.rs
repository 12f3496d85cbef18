//! Datagram sockets. Each has a UDP socket, which gives it its name, and a queue pair.
//!
//! Datagrams to a new peer go by UDP, behind the number of our queue pair. The peer answers with its own, and
//! from then on they go between the queue pairs.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use ghostnic_cm::{Id, PortSpace, Service};
use ghostnic_host::foreign::Span;
use ghostnic_host::fork::PrivateFd;
use ghostnic_verbs::{
    Access, AddressHandle, Capacity, Completion, Destination, SendRequest, State, Status, Transport,
};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use crate::Result;
use crate::connection::resolve;
use crate::memory::{Buffer, Cursor};
use crate::options::Options;
use crate::queues::Queues;
use crate::service::{Common, NOBODY};
use crate::wire::{Introduction, parse_source_header, source_header};

/// The size of a datagram with its header, which is that of rdma-core's receives.
const SLOT: u32 = 2048;
/// What the device puts before each datagram.
const ROUTING_HEADER: u32 = 40;
const RECEIVE_SLOT: u32 = ROUTING_HEADER + SLOT;
/// Marks the id of a receive. The rest of an id is the offset of its slot.
const RECEIVE: u64 = 1 << 32;
/// Beyond this all are forgotten, and introduced again as needed.
const MOST_PEERS: usize = 4096;

struct Peer {
    /// Our address, as this peer sees it.
    source: SocketAddr,
    address: AddressHandle,
    queue_pair: Option<u32>,
}

pub struct Datagrams {
    pub queues: Queues,
    pub name: SocketAddr,
    udp: PrivateFd,
    qkey: u32,
    sends: Buffer,
    send_slots: usize,
    free_sends: Vec<u32>,
    receives: Buffer,
    receive_slots: usize,
    arrivals: VecDeque<(SocketAddr, Vec<u8>)>,
    peers: HashMap<SocketAddr, Peer>,
    batch: Vec<Completion>,
}

/// An id that has found the way from `source`, at any port, to `destination`.
fn route(common: &Common, mut source: SocketAddr, destination: SocketAddr) -> Result<Id> {
    let id = common.channel.create_id(PortSpace::Udp, Service::Datagram, NOBODY);
    source.set_port(0);
    id.bind(source)?;
    resolve(&id, destination)?;
    Ok(id)
}

impl Datagrams {
    pub fn bind(common: &Common, token: u64, address: SocketAddr, options: &Options) -> Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let udp = PrivateFd::open(|| net::socket_with(family, SocketType::DGRAM, flags, None))?;
        sockopt::set_socket_reuseaddr(&udp, options.reuse_address)?;
        if address.is_ipv6() {
            // A header cannot tell an IPv4 peer's address to an IPv6 socket.
            sockopt::set_ipv6_v6only(&udp, true)?;
        }
        net::bind(&udp, &address)?;
        let name = net::getsockname(&udp)?.try_into()?;

        let sizes = options.sizes;
        let send_slots = sizes.send_queue.min(sizes.send_buffer / SLOT);
        let receive_slots = sizes.receive_queue.min(sizes.receive_buffer / SLOT);
        let capacity = Capacity {
            send_requests: send_slots,
            receive_requests: receive_slots,
            send_sges: 1,
            receive_sges: 1,
            inline_bytes: sizes.inline,
        };
        let queues = Queues::new(&common.domain, Transport::Datagram, capacity)?;
        let id = route(common, name, name)?;
        id.initialise(&queues)?;
        let datagrams = Self {
            queues,
            name,
            udp,
            qkey: id.attributes(State::Init)?.0.qkey,
            sends: Buffer::new(&common.domain, send_slots * SLOT, Access::empty())?,
            send_slots: send_slots as usize,
            free_sends: (0..send_slots).map(|slot| slot * SLOT).collect(),
            receives: Buffer::new(&common.domain, receive_slots * RECEIVE_SLOT, Access::LOCAL_WRITE)?,
            receive_slots: receive_slots as usize,
            arrivals: VecDeque::new(),
            peers: HashMap::new(),
            batch: Vec::new(),
        };
        (0..receive_slots).try_for_each(|slot| datagrams.post_receive(slot * RECEIVE_SLOT))?;
        common.watch(&datagrams.queues, token)?;
        common.watch(&datagrams.udp, token)?;
        Ok(datagrams)
    }

    fn post_receive(&self, offset: u32) -> Result<()> {
        let room = self.receives.sge(offset, RECEIVE_SLOT);
        Ok(self.queues.pair.post_receive(RECEIVE | u64::from(offset), &[room])?)
    }

    /// Makes sure that `peers` has `address`, and returns it without a wildcard.
    pub fn meet(&mut self, common: &Common, mut address: SocketAddr) -> Result<SocketAddr> {
        if address.ip().is_multicast() {
            return Err(Errno::NETUNREACH.into());
        }
        if !self.peers.contains_key(&address) {
            let id = route(common, self.name, address)?;
            let ends = id.route()?;
            let mut source = ends.source.unwrap_or(self.name);
            address = ends.destination.unwrap_or(address);
            source.set_port(self.name.port());
            let peer =
                Peer { source, address: common.domain.create_address_handle(id.path()?)?, queue_pair: None };
            if self.peers.len() == MOST_PEERS {
                self.peers.clear();
            }
            self.peers.entry(address).or_insert(peer);
        }
        Ok(address)
    }

    /// Keeps a datagram, unless there is no room or the socket is `connected` to another peer.
    fn arrive(&mut self, source: SocketAddr, data: &[u8], connected: Option<SocketAddr>) {
        let is_wanted = connected.is_none_or(|peer| (peer.ip(), peer.port()) == (source.ip(), source.port()));
        if is_wanted && self.arrivals.len() < 2 * self.receive_slots {
            self.arrivals.push_back((source, data.into()));
        }
    }

    pub fn advance(&mut self, connected: Option<SocketAddr>) {
        let mut batch = std::mem::take(&mut self.batch);
        self.queues.poll(&mut batch);
        for completion in &batch {
            let offset = completion.id as u32;
            if completion.id & RECEIVE == 0 {
                self.free_sends.push(offset);
            } else if completion.status() == Status::Success {
                let bytes: [u8; SLOT as usize] = self.receives.read(offset + ROUTING_HEADER);
                let bytes = bytes.get(..completion.length.saturating_sub(ROUTING_HEADER) as usize);
                if let Some((source, data)) = bytes.and_then(parse_source_header) {
                    self.arrive(source, data, connected);
                }
                // It cannot fail, since this receive has just left the queue.
                let _ = self.post_receive(offset);
            }
        }
        self.batch = batch;
    }

    /// Reads all that waits on the UDP socket.
    pub fn take_introductions(&mut self, common: &Common, connected: Option<SocketAddr>) {
        let mut bytes = [0; SLOT as usize];
        while let Ok((length, _, sender)) = net::recvfrom(&self.udp, &mut bytes, RecvFlags::empty()) {
            if let Some(Ok(sender)) = sender.map(SocketAddr::try_from)
                && let Some((introduction, data)) = Introduction::parse(&bytes[..length])
                && let Ok(sender) = self.meet(common, sender)
            {
                self.peers.entry(sender).and_modify(|peer| peer.queue_pair = Some(introduction.queue_pair));
                if introduction.has_data {
                    self.arrive(sender, data, connected);
                    // If it is lost, the peer's next datagram asks again.
                    let _ = net::sendto(
                        &self.udp,
                        &self.introduction(sender, false),
                        SendFlags::empty(),
                        &sender,
                    );
                }
            }
        }
    }

    fn introduction(&self, to: SocketAddr, has_data: bool) -> Vec<u8> {
        let source = self.peers[&to].source.ip();
        Introduction { has_data, queue_pair: self.queues.pair.number(), source }.to_bytes()
    }

    /// Tells whether there was room.
    pub fn send(&mut self, common: &Common, data: &[Span], to: SocketAddr) -> Result<bool> {
        let mut data = Cursor::new(data);
        // The longer header decides, so that the limit does not depend on the way.
        if data.left() > SLOT as usize - Introduction::length(to.ip()) {
            return Err(Errno::MSGSIZE.into());
        }
        let to = self.meet(common, to)?;
        let peer = &self.peers[&to];
        let Some(queue_pair) = peer.queue_pair else {
            let mut bytes = self.introduction(to, true);
            let header = bytes.len();
            bytes.resize(header + data.left(), 0);
            Span::writing(&mut bytes[header..], |room| data.gather(room));
            return match net::sendto(&self.udp, &bytes, SendFlags::empty(), &to) {
                // A full socket loses the datagram, as a full network would.
                Ok(_) | Err(Errno::AGAIN) => Ok(true),
                Err(error) => Err(error.into()),
            };
        };
        let Some(&offset) = self.free_sends.last() else { return Ok(false) };
        let header = source_header(peer.source);
        let source = self.sends.sge(offset, (header.len() + data.left()) as u32);
        self.sends.write(offset, &header[..]);
        data.gather(self.sends.span(offset + header.len() as u32));
        let destination = Some(Destination { address: &peer.address, queue_pair, qkey: self.qkey });
        self.queues.post(SendRequest {
            id: offset.into(),
            sges: &[source],
            destination,
            ..Default::default()
        })?;
        self.free_sends.pop();
        Ok(true)
    }

    /// Copies what fits of the first datagram, and returns its sender and its whole length.
    pub fn receive(&mut self, room: &mut Cursor<'_>, peek: bool) -> Option<(SocketAddr, usize)> {
        let (source, data) = self.arrivals.front()?;
        Span::reading(data, |data| room.scatter(data));
        let outcome = (*source, data.len());
        if !peek {
            self.arrivals.pop_front();
        }
        Some(outcome)
    }

    pub fn has_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }

    pub fn has_room(&self) -> bool {
        !self.free_sends.is_empty()
    }

    pub fn is_flushed(&self) -> bool {
        self.free_sends.len() == self.send_slots
    }
}
