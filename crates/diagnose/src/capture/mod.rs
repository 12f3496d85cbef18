//! One capture of the packets of many processes.
//!
//! A packet is recorded by its sender, and by its receiver only if the sender does not write to the same file.

mod file;
mod stream;

use std::net::SocketAddr;
use std::path::Path;

use ghostnic_host::addresses::octets;
use ghostnic_host::stable_hash;
use ghostnic_verbs::link::{Adapter, UdpPacket};
use ghostnic_wire::infiniband::Lrh;
use ghostnic_wire::roce::{Envelope, Header};

pub use self::file::CaptureError;
use self::file::{Framing, SharedFile, since_epoch};
pub(crate) use self::stream::Stream;
use crate::wiretap::Wiretap;

pub struct Capture(SharedFile);

#[derive(Clone, Copy)]
pub(crate) enum Way {
    Leaving,
    Arriving,
    /// It arrived at another process.
    PassedOn,
}

impl Way {
    pub fn of(is_leaving: bool) -> Self {
        if is_leaving { Self::Leaving } else { Self::Arriving }
    }
}

/// What the bytes of one connection have in common, and no others.
fn stream_flow(ends: [SocketAddr; 2]) -> u64 {
    let (addresses, ports) = (ends.map(|end| octets(end.ip())), ends.map(|end| end.port().to_le_bytes()));
    stable_hash(&[addresses.as_flattened(), ports.as_flattened()])
}

/// What a packet has in common with those of the same sender, and with no others.
fn transport_flow(ends: &[u8], transport: &[u8]) -> u64 {
    match Header::parse(transport) {
        // All processes behind a port share the queue pairs for management.
        Ok((header, datagram)) if header.destination <= 1 => stable_hash(&[ends, datagram]),
        Ok((header, _)) => {
            stable_hash(&[ends, &header.destination.to_le_bytes(), &header.source.to_le_bytes()])
        }
        Err(_) => stable_hash(&[ends, transport]),
    }
}

pub(crate) fn envelope(packet: UdpPacket<'_>) -> Envelope {
    Envelope { source_port: packet.from.port(), ..Envelope::new(packet.from.ip(), packet.to.ip()) }
}

fn erf_record(packet: &[u8]) -> Vec<u8> {
    const HEADER_BYTES: usize = 16;
    const INFINIBAND: u8 = 21;
    const VARYING_LENGTH: u8 = 4;
    let fixed_point_seconds = ((since_epoch().as_nanos() << 32) / 1_000_000_000) as u64;
    let (padded, lost) = ((HEADER_BYTES + packet.len()).next_multiple_of(8), 0);
    let counts = [padded as u16, lost, packet.len() as u16].map(u16::to_be_bytes);
    let mut record = [
        &fixed_point_seconds.to_le_bytes()[..],
        &[INFINIBAND, VARYING_LENGTH],
        counts.as_flattened(),
        packet,
    ]
    .concat();
    record.resize(padded, 0);
    record
}

impl Capture {
    /// Joins the capture in a file, which is begun if it is missing or empty, or if it is wanted `afresh`.
    /// There is none if the disk is full, or has been.
    pub fn open(path: &Path, afresh: bool) -> Result<Option<Self>, CaptureError> {
        Ok(SharedFile::open(path, afresh)?.map(Self))
    }

    /// Records the packets of a device whose link has not started yet.
    pub fn attach(self, adapter: &Adapter) {
        Wiretap::of(adapter, Some(self));
    }

    /// Removes what a killed process left of a last packet.
    pub fn finish(path: &Path) {
        // Readers cope with such an end too; they just complain.
        let _ = SharedFile::trim(path);
    }

    fn is_ours_to_record(&self, flow: u64, way: Way) -> bool {
        let received = !flow;
        match way {
            Way::Leaving => self.0.mark(flow),
            _ if self.0.is_marked(flow) => return false,
            Way::Arriving => self.0.mark(received),
            Way::PassedOn => return !self.0.is_marked(received),
        }
        true
    }

    pub(crate) fn udp(&self, packet: UdpPacket<'_>, way: Way) {
        let ends = [packet.from, packet.to].map(|end| octets(end.ip()));
        if self.is_ours_to_record(transport_flow(ends.as_flattened(), packet.bytes), way) {
            let guess = envelope(packet);
            let envelope = guess.verify(packet.bytes).unwrap_or(guess);
            self.0.append(
                Framing::Ip,
                &[envelope.headers(packet.bytes.len(), &mut [0; _]), packet.bytes].concat(),
            );
        }
    }

    pub(crate) fn infiniband(&self, packet: &[u8], way: Way) {
        let (route, transport) = Lrh::unwrap(packet).unwrap_or_default();
        if self.is_ours_to_record(transport_flow(&route.source.to_le_bytes(), transport), way) {
            self.0.append(Framing::Erf, &erf_record(packet));
        }
    }
}
