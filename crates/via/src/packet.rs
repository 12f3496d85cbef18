//! The messages between two connected VIs. Numbers are big-endian.
//!
//! Data follows its header in the same message if all of it fits, and otherwise in bare messages of its own.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::attributes::{Level, Rights};
use crate::codes::Flaw;

/// Lengths have 24 bits.
pub const MOST_BYTES: u32 = (1 << 24) - 1;
/// The longest message that has a header.
pub const LONGEST: usize = 256;

const EAGER: u8 = 1;
const EAGER_IMMEDIATE: u8 = 2;
const PUT_REQUEST: u8 = 7;
const PUT_REQUEST_IMMEDIATE: u8 = 8;
const GRANT: u8 = 9;
const PUT_DONE: u8 = 10;
const PUT_DONE_IMMEDIATE: u8 = 11;
const GET_REQUEST: u8 = 12;
const ACKNOWLEDGEMENT: u8 = 13;
const REFUSAL: u8 = 14;

/// A VI, by the indices of its NIC and of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct End {
    pub nic: u16,
    pub vi: u16,
}

/// An RDMA operation, for its target to check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rdma {
    pub length: u32,
    pub address: u64,
    pub memory: u32,
    pub target: End,
    pub origin: End,
}

/// The target's leave to use a region without asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub memory: u32,
    pub rights: Rights,
    pub key: u32,
    pub start: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    Send {
        length: u32,
        immediate: Option<u32>,
    },
    /// Its data follows if it [is a message](put_is_message). Otherwise it asks for a grant.
    Put(Rdma, Option<u32>),
    Get(Rdma),
    Grant(Grant),
    /// The one-sided writes of a put have gone before.
    PutDone {
        length: u32,
        immediate: Option<u32>,
    },
    /// So many more transfers are in the target's memory.
    Acknowledgement(u32),
    /// The first transfer that is not acknowledged, or the request for a grant, ends so. The connection is over.
    Refusal(Flaw),
}

/// A refused one-sided write would end the connection, which an unreliable one must survive. With immediate data, a
/// message is needed anyway.
#[inline(always)]
pub fn put_is_message(level: Level, length: u32, immediate: Option<u32>) -> bool {
    let fits = length as usize <= LONGEST - size_of::<Request>();
    level == Level::Unreliable || length == 0 || (immediate.is_some() && fits)
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Brief {
    kind: u8,
    length: [u8; 3],
    value: U32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    kind: u8,
    length: [u8; 3],
    target: [U16; 2],
    address: U64,
    memory: U32,
    origin: [U16; 2],
    immediate: U32,
    pad: U32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Answer {
    kind: u8,
    rights: u8,
    pad: [u8; 6],
    memory: U32,
    key: U32,
    start: U64,
    bytes: U64,
}

#[inline(always)]
fn to_24_bits(length: u32) -> [u8; 3] {
    let [_, low @ ..] = length.to_be_bytes();
    low
}

#[inline(always)]
fn from_24_bits([high, middle, low]: [u8; 3]) -> u32 {
    u32::from_be_bytes([0, high, middle, low])
}

#[inline(always)]
fn put(header: impl IntoBytes + Immutable, out: &mut [u8; LONGEST]) -> usize {
    out[..size_of_val(&header)].copy_from_slice(header.as_bytes());
    size_of_val(&header)
}

impl Packet {
    /// Writes the header, and returns its length.
    #[inline(always)]
    pub fn emit(self, out: &mut [u8; LONGEST]) -> usize {
        let brief =
            |kind, length, value: u32| Brief { kind, length: to_24_bits(length), value: value.into() };
        let request = |kind, rdma: Rdma, immediate: u32| {
            let [target, origin] = [rdma.target, rdma.origin].map(|end| [end.nic.into(), end.vi.into()]);
            let (length, address, memory) =
                (to_24_bits(rdma.length), rdma.address.into(), rdma.memory.into());
            Request {
                kind,
                length,
                target,
                address,
                memory,
                origin,
                immediate: immediate.into(),
                pad: U32::ZERO,
            }
        };
        match self {
            Self::Send { length, immediate: None } => put(brief(EAGER, length, 0), out),
            Self::Send { length, immediate: Some(value) } => put(brief(EAGER_IMMEDIATE, length, value), out),
            Self::Put(rdma, None) => put(request(PUT_REQUEST, rdma, 0), out),
            Self::Put(rdma, Some(value)) => put(request(PUT_REQUEST_IMMEDIATE, rdma, value), out),
            Self::Get(rdma) => put(request(GET_REQUEST, rdma, 0), out),
            Self::Grant(Grant { memory, rights, key, start, bytes }) => {
                let (memory, key, start, bytes) = (memory.into(), key.into(), start.into(), bytes.into());
                put(
                    Answer { kind: GRANT, rights: rights.bits(), pad: [0; _], memory, key, start, bytes },
                    out,
                )
            }
            Self::PutDone { length, immediate: None } => put(brief(PUT_DONE, length, 0), out),
            Self::PutDone { length, immediate: Some(value) } => {
                put(brief(PUT_DONE_IMMEDIATE, length, value), out)
            }
            Self::Acknowledgement(count) => put(brief(ACKNOWLEDGEMENT, 0, count), out),
            Self::Refusal(flaw) => put(brief(REFUSAL, 0, flaw as u32), out),
        }
    }

    /// The packet, and the data behind its header.
    #[inline(always)]
    pub fn parse(message: &[u8]) -> Option<(Self, &[u8])> {
        let (Brief { kind, length, value }, data) = Brief::read_from_prefix(message).ok()?;
        let (length, value) = (from_24_bits(length), value.get());
        let packet = match kind {
            EAGER | EAGER_IMMEDIATE => Self::Send { length, immediate: (kind != EAGER).then_some(value) },
            PUT_DONE | PUT_DONE_IMMEDIATE => {
                Self::PutDone { length, immediate: (kind != PUT_DONE).then_some(value) }
            }
            ACKNOWLEDGEMENT => Self::Acknowledgement(value),
            REFUSAL => {
                let flaws = [Flaw::Flushed, Flaw::RemoteProtection, Flaw::RemoteDescriptor];
                Self::Refusal(flaws.into_iter().find(|&flaw| flaw as u32 == value)?)
            }
            PUT_REQUEST | PUT_REQUEST_IMMEDIATE | GET_REQUEST => {
                let (request, data) = Request::read_from_prefix(message).ok()?;
                let [target, origin] =
                    [request.target, request.origin].map(|[nic, vi]| End { nic: nic.get(), vi: vi.get() });
                let rdma = Rdma {
                    length,
                    address: request.address.get(),
                    memory: request.memory.get(),
                    target,
                    origin,
                };
                let immediate = (kind == PUT_REQUEST_IMMEDIATE).then_some(request.immediate.get());
                return Some((
                    if kind == GET_REQUEST { Self::Get(rdma) } else { Self::Put(rdma, immediate) },
                    data,
                ));
            }
            GRANT => {
                let (Answer { rights, memory, key, start, bytes, .. }, data) =
                    Answer::read_from_prefix(message).ok()?;
                let (memory, key, start, bytes) = (memory.get(), key.get(), start.get(), bytes.get());
                let grant = Grant { memory, rights: Rights::from_bits(rights), key, start, bytes };
                return Some((Self::Grant(grant), data));
            }
            _ => return None,
        };
        Some((packet, data))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RDMA: Rdma = Rdma {
        length: 0x01_0203,
        address: 0x0809_0a0b_0c0d_0e0f,
        memory: 0x1011_1213,
        target: End { nic: 0x0405, vi: 0x0607 },
        origin: End { nic: 0x1415, vi: 0x1617 },
    };

    fn bytes(packet: Packet) -> Vec<u8> {
        let mut out = [0xff; LONGEST];
        let length = packet.emit(&mut out);
        out[..length].to_vec()
    }

    /// Each field's value is the offsets that it must have.
    #[test]
    fn the_put_with_immediate_data_has_its_32_bytes_in_network_order() {
        let expected: Vec<u8> = [8].into_iter().chain(1..28).chain([0; 4]).collect();
        assert_eq!(bytes(Packet::Put(RDMA, Some(0x1819_1a1b))), expected);
    }

    #[test]
    fn every_packet_is_read_back_and_none_that_is_cut_short() {
        let grant = Grant {
            memory: 1,
            rights: Rights { write: false, read: true },
            key: 2,
            start: 3,
            bytes: 1 << 40,
        };
        let plain = [
            Packet::Get(RDMA),
            Packet::Grant(grant),
            Packet::Acknowledgement(9),
            Packet::Refusal(Flaw::Flushed),
        ];
        let with_or_without = [None, Some(0), Some(7)].into_iter().flat_map(|immediate| {
            let length = MOST_BYTES;
            [
                Packet::Send { length, immediate },
                Packet::Put(RDMA, immediate),
                Packet::PutDone { length, immediate },
            ]
        });
        for packet in with_or_without.chain(plain) {
            let header = bytes(packet);
            assert_eq!(Packet::parse(&[&header[..], b"data"].concat()), Some((packet, &b"data"[..])));
            assert!((0..header.len()).all(|cut| Packet::parse(&header[..cut]).is_none()), "{packet:?}");
        }
        assert_eq!([Packet::parse(&[0; 32]), Packet::parse(&[REFUSAL, 0, 0, 0, 0, 0, 0, 1])], [None; 2]);
    }
}
