//! The packets that an iWARP connection would have been. A socket shows only bytes, so each frame becomes a packet.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use etherparse::{PacketBuilder, TcpOptionElement};
use ghostnic_host::foreign::Span;
use ghostnic_verbs::link::StreamTap;
use ghostnic_wire::iwarp::{Greeting, Role, fpdu};

use super::file::Framing;
use super::{Capture, Way, stream_flow};

/// What fits in an IP packet, in whole words.
const MOST_PAYLOAD: usize = 65_400;
const HOP_LIMIT: u8 = 64;
/// The largest, since readers would otherwise warn of a full window.
const WINDOW_SCALE: [TcpOptionElement; 1] = [TcpOptionElement::WindowScale(14)];

/// How the bytes of one direction are cut into packets.
#[derive(Clone, Copy, Default, PartialEq)]
enum Cutting {
    #[default]
    Greeting,
    Frames,
    /// They have markers, or are not iWARP.
    AsTheyCome,
}

#[derive(Clone, Copy, PartialEq)]
enum Segment<'a> {
    Opening,
    Data(&'a [u8]),
    Closing,
}

/// One end of a connection. If both write to the same capture, the initiator records both directions.
pub struct Stream {
    capture: Arc<Capture>,
    /// The initiator's comes first, here and below.
    addresses: [SocketAddr; 2],
    next_bytes: [Option<u32>; 2],
    cutting: [Cutting; 2],
    /// The start of a frame.
    unwritten: [Vec<u8>; 2],
    our_side: usize,
    /// Decided at the first byte.
    records: Option<bool>,
}

impl Stream {
    pub fn new(capture: Arc<Capture>, local: SocketAddr, peer: SocketAddr, is_initiator: bool) -> Self {
        let addresses = if is_initiator { [local, peer] } else { [peer, local] };
        let addresses = addresses.map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        if is_initiator {
            // We see our bytes only once they have gone, and the other end may be quicker.
            capture.0.mark(stream_flow(addresses));
        }
        Self {
            capture,
            addresses,
            next_bytes: [None; 2],
            cutting: Default::default(),
            unwritten: Default::default(),
            our_side: usize::from(!is_initiator),
            records: None,
        }
    }

    fn write(&mut self, side: usize, segment: Segment<'_>) {
        let (from, to) = (self.addresses[side], self.addresses[1 - side]);
        let ip = match (from.ip(), to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), HOP_LIMIT),
            (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), HOP_LIMIT),
            _ => return,
        };
        // As with a real connection, readers tell one from the next on the same ports by the first number.
        let sequence = self.next_bytes[side].unwrap_or_else(|| ghostnic_host::random() as u32);
        let mut tcp = ip.tcp(from.port(), to.port(), sequence, u16::MAX);
        if let Some(acknowledged) = self.next_bytes[1 - side] {
            tcp = tcp.ack(acknowledged);
        }
        let (tcp, payload, advance) = match segment {
            Segment::Opening => {
                let Ok(tcp) = tcp.syn().options(&WINDOW_SCALE) else { return };
                (tcp, &[][..], 1)
            }
            Segment::Data(payload) => (tcp, payload, payload.len() as u32),
            Segment::Closing => (tcp.fin(), &[][..], 1),
        };
        self.next_bytes[side] = Some(sequence.wrapping_add(advance));
        let mut packet = Vec::new();
        if tcp.write(&mut packet, payload).is_ok() {
            self.capture.0.append(Framing::Ip, &packet);
        }
    }

    fn record(&mut self, side: usize, bytes: Span) {
        if self.records.is_none() && !bytes.is_empty() {
            let records =
                self.capture.is_ours_to_record(stream_flow(self.addresses), Way::of(self.our_side == 0));
            self.records = Some(records);
            if records {
                self.write(0, Segment::Opening);
                self.write(1, Segment::Opening);
                self.write(0, Segment::Data(&[]));
            }
        }
        if self.records == Some(true) {
            let mut unwritten = std::mem::take(&mut self.unwritten[side]);
            unwritten.extend(bytes.to_vec());
            let mut rest = &unwritten[..];
            while let Some((frame, after)) =
                self.next_frame(side, rest).and_then(|end| rest.split_at_checked(end))
            {
                self.write_data(side, frame);
                rest = after;
            }
            self.unwritten[side] = rest.to_vec();
        }
    }

    fn write_data(&mut self, side: usize, bytes: &[u8]) {
        bytes.chunks(MOST_PAYLOAD).for_each(|payload| self.write(side, Segment::Data(payload)));
    }

    /// The length of the frame that starts `bytes`, if it is known.
    fn next_frame(&mut self, side: usize, bytes: &[u8]) -> Option<usize> {
        match self.cutting[side] {
            Cutting::Frames => return fpdu::length(bytes).map(fpdu::bytes),
            Cutting::AsTheyCome => {}
            Cutting::Greeting => match Greeting::parse([Role::Initiator, Role::Responder][side], bytes) {
                Ok(greeting) => {
                    if greeting?.markers {
                        self.cutting[1 - side] = Cutting::AsTheyCome;
                    }
                    self.cutting[side] = Cutting::Frames;
                }
                Err(_) => self.cutting[side] = Cutting::AsTheyCome,
            },
        }
        // Nothing may follow a greeting until it is answered.
        Some(bytes.len()).filter(|&length| length != 0)
    }
}

impl StreamTap for Stream {
    fn sent(&mut self, bytes: Span) {
        self.record(self.our_side, bytes);
    }

    fn received(&mut self, bytes: Span) {
        self.record(1 - self.our_side, bytes);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.records == Some(true) {
            for (side, rest) in std::mem::take(&mut self.unwritten).iter().enumerate() {
                self.write_data(side, rest);
            }
            self.write(self.our_side, Segment::Closing);
        }
    }
}
