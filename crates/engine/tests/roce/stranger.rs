//! A peer that is just a UDP socket on loopback, and sends whatever it is told to.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::Duration;

use ghostnic_verbs::{GlobalRoute, Mtu, Sge, State, Transport};
use ghostnic_wire::Psn;
use ghostnic_wire::roce::{Envelope, Header, Kind, Opcode, Place, Service, Syndrome, UDP_PORT};

use crate::rig::{Options, Peer, QKEY, Rig};

pub const MTU: usize = 256;
/// Both directions start here, so that their numbers wrap at once.
const FIRST_PSN: u32 = 0xff_fffe;
const NUMBER: u32 = 0x77;

pub struct Stranger {
    socket: UdpSocket,
    envelope: Envelope,
    service: Service,
    /// Our queue pair, which is connected to the stranger.
    pub peer: Peer,
}

pub fn psn(packet: u32) -> Psn {
    Psn::new(FIRST_PSN).after(packet)
}

impl Stranger {
    pub fn new(rig: &Rig, transport: Transport) -> Self {
        // No fabric has an address in this range.
        let addresses =
            std::iter::repeat_with(|| Ipv4Addr::new(127, 255, fastrand::u8(..255), fastrand::u8(..)));
        let socket =
            addresses.take(100).find_map(|address| UdpSocket::bind((address, UDP_PORT)).ok()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 1 << 20).unwrap();
        let (address, mut path) = (socket.local_addr().unwrap().ip(), rig.a.path());
        let ours: IpAddr = path.global.unwrap().destination.address();
        path.global = Some(GlobalRoute { destination: address.into(), ..GlobalRoute::default() });
        let mut peer = rig.a.peer(Options::tuned(transport, |attributes| {
            (attributes.path_mtu, attributes.receive_psn, attributes.send_psn) =
                (Mtu::Bytes256, FIRST_PSN, FIRST_PSN);
        }));
        peer.aim(path, NUMBER);
        peer.advance_to(State::ReadyToSend);
        let service = match transport {
            Transport::Unreliable => Service::Unreliable,
            Transport::Datagram => Service::Datagram,
            _ => Service::Reliable,
        };
        Self { socket, envelope: Envelope::new(address, ours), service, peer }
    }

    /// The stranger's address, and ours.
    pub fn addresses(&self) -> (IpAddr, IpAddr) {
        (self.envelope.source, self.envelope.destination)
    }

    pub fn header(&self, kind: Kind, place: Place, packet: u32) -> Header {
        Header {
            opcode: Opcode::new(self.service, kind, place),
            wants_ack: place.ends(),
            pkey: 0xffff,
            destination: self.peer.number(),
            psn: psn(packet),
            qkey: QKEY,
            source: NUMBER,
            ..Header::default()
        }
    }

    /// The header of a write, read or atomic.
    pub fn naming(&self, kind: Kind, place: Place, packet: u32, range: Sge) -> Header {
        Header {
            address: range.address,
            key: range.key,
            length: range.length,
            ..self.header(kind, place, packet)
        }
    }

    pub fn send(&self, header: Header, payload: &[u8]) {
        self.send_altered(header, payload, |_| (), |_| ());
    }

    /// Alters the packet `before` and `after` it is sealed.
    pub fn send_altered(
        &self,
        header: Header,
        payload: &[u8],
        before: impl FnOnce(&mut Vec<u8>),
        after: impl FnOnce(&mut Vec<u8>),
    ) {
        let mut packet = vec![0; header.packet_length(payload.len())];
        header.emit(payload.len(), &mut packet).copy_from_slice(payload);
        before(&mut packet);
        self.envelope.seal(&mut packet);
        after(&mut packet);
        self.socket.send_to(&packet, (self.envelope.destination, UDP_PORT)).unwrap();
    }

    #[track_caller]
    pub fn receive(&self) -> (Header, Vec<u8>) {
        let mut room = [0; 8192];
        let length = self.socket.recv(&mut room).unwrap();
        assert!(
            Envelope::new(self.envelope.destination, self.envelope.source).verify(&room[..length]).is_some()
        );
        let (header, payload) = Header::parse(&room[..length]).unwrap();
        assert_eq!((header.destination, header.pkey, header.opcode.service), (NUMBER, 0xffff, self.service));
        (header, payload.into())
    }

    /// Skips the packets that a requester repeats while it waits.
    #[track_caller]
    pub fn receive_packet(&self, packet: u32) -> (Header, Vec<u8>) {
        std::iter::repeat_with(|| self.receive())
            .take(100)
            .find(|(header, _)| header.psn == psn(packet))
            .unwrap()
    }

    /// The next packet must be this acknowledgement.
    #[track_caller]
    pub fn expect(&self, packet: u32, syndrome: Syndrome) {
        let (header, _) = self.receive();
        assert_eq!(
            (header.opcode.kind, header.psn, header.syndrome),
            (Kind::Acknowledge, psn(packet), syndrome)
        );
    }

    /// Shows that all before it has been dealt with, and that none of that was answered.
    #[track_caller]
    pub fn mark(&self, packet: u32) {
        self.send(self.header(Kind::Write, Place::Only, packet), &[]);
        self.expect(packet, Syndrome::ACK);
    }
}
