//! What rsockets say to each other, byte for byte as in rdma-core.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The immediate data of a write: three bits of kind, and 29 of value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// This many bytes were written to the current window.
    Data(u32),
    /// The count of messages at which the peer must stop. If the write had a payload, that was a new window.
    Credit(u16),
    /// This entry of the table of mappings was written.
    Mapped(u16),
    Disconnect,
    /// No more data follows.
    Shutdown,
}

const VALUE_BITS: u32 = 29;

impl Message {
    /// In network order, as a work request carries it.
    pub fn to_immediate(self) -> u32 {
        let (kind, value) = match self {
            Self::Data(length) => (0u32, length),
            Self::Credit(limit) => (4, limit.into()),
            Self::Mapped(index) => (6, index.into()),
            Self::Disconnect => (7, 0),
            Self::Shutdown => (7, 2),
        };
        (kind << VALUE_BITS | value).to_be()
    }

    /// `None` for a keep-alive or a reserved kind.
    pub fn from_immediate(immediate: u32) -> Option<Self> {
        let bits = u32::from_be(immediate);
        Some(match (bits >> VALUE_BITS, bits & ((1 << VALUE_BITS) - 1)) {
            (0, length) => Self::Data(length),
            (4, limit) => Self::Credit(limit as u16),
            (6, index) => Self::Mapped(index as u16),
            (7, 0) => Self::Disconnect,
            (7, 2) => Self::Shutdown,
            _ => return None,
        })
    }
}

/// Memory that a peer may write. In a table it has the byte order of the table's owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Window {
    pub address: u64,
    pub key: u32,
    pub length: u32,
}

impl Window {
    pub fn swap_bytes(self) -> Self {
        Self {
            address: self.address.swap_bytes(),
            key: self.key.swap_bytes(),
            length: self.length.swap_bytes(),
        }
    }

    /// What follows the first `count` bytes.
    pub fn skip(self, count: u32) -> Self {
        Self { address: self.address.wrapping_add(count.into()), length: self.length - count, ..self }
    }
}

/// A buffer that `riowrite` reaches by offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Mapping {
    pub offset: u64,
    pub window: Window,
}

impl Mapping {
    pub fn swap_bytes(self) -> Self {
        Self { offset: self.offset.swap_bytes(), window: self.window.swap_bytes() }
    }
}

/// The size of a table of mappings, in one byte: exact up to 128, and in units of 256 from there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MappingCount(u8);

impl MappingCount {
    pub fn at_least(count: u32) -> Self {
        Self(if count <= 128 { count as u8 } else { 128 | count.div_ceil(256).min(127) as u8 })
    }

    pub fn get(self) -> u16 {
        if self.0 <= 128 { self.0.into() } else { u16::from(self.0 & 127) << 8 }
    }
}

/// The private data of a connection's request and reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub big_endian: bool,
    pub credits: u16,
    pub mappings: MappingCount,
    /// Where to announce windows; its length counts entries. The table of mappings follows it.
    pub table: Window,
    pub first_window: Window,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct HelloBytes {
    version: u8,
    flags: u8,
    credits: U16,
    reserved: [u8; 3],
    mappings: u8,
    windows: [WindowBytes; 2],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct WindowBytes(U64, U32, U32);

impl Hello {
    const VERSION: u8 = 1;
    const BIG_ENDIAN: u8 = 1;
    const HAS_MAPPINGS: u8 = 2;

    pub fn to_bytes(self) -> [u8; 40] {
        zerocopy::transmute!(HelloBytes {
            version: Self::VERSION,
            flags: Self::HAS_MAPPINGS | if self.big_endian { Self::BIG_ENDIAN } else { 0 },
            credits: self.credits.into(),
            reserved: [0; 3],
            mappings: self.mappings.0,
            windows: [self.table, self.first_window].map(|window| WindowBytes(
                window.address.into(),
                window.key.into(),
                window.length.into()
            )),
        })
    }

    /// `None` unless the peer is an rsocket of our version.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (hello, _padding) = HelloBytes::read_from_prefix(bytes).ok()?;
        let [table, first_window] = hello.windows.map(|WindowBytes(address, key, length)| Window {
            address: address.get(),
            key: key.get(),
            length: length.get(),
        });
        (hello.version == Self::VERSION && table.length != 0).then_some(Self {
            big_endian: hello.flags & Self::BIG_ENDIAN != 0,
            credits: hello.credits.get(),
            mappings: MappingCount(if hello.flags & Self::HAS_MAPPINGS == 0 { 0 } else { hello.mappings }),
            table,
            first_window,
        })
    }
}

/// What starts a datagram that goes by UDP, since its sender does not know the receiver's queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Introduction {
    /// Data follows, and the receiver introduces itself in return.
    pub has_data: bool,
    pub queue_pair: u32,
    pub source: IpAddr,
}

impl Introduction {
    const TAG: [u8; 4] = [0x55; 4];

    pub fn length(source: IpAddr) -> usize {
        if source.is_ipv4() { 16 } else { 28 }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let (version, address) = match self.source {
            IpAddr::V4(address) => (4, address.octets().to_vec()),
            IpAddr::V6(address) => (6, address.octets().to_vec()),
        };
        let fields = [version, if self.has_data { 0 } else { 7 }, Self::length(self.source) as u8, 0];
        [&Self::TAG[..], &fields, &self.queue_pair.to_be_bytes(), &address].concat()
    }

    /// The header, and the data after it.
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&[version, kind, length, _, _, high, middle, low], rest) =
            bytes.strip_prefix(&Self::TAG)?.split_first_chunk()?;
        let (source, data) = match (version, length) {
            (4, 16) => rest.split_first_chunk::<4>().map(|(address, data)| ((*address).into(), data))?,
            (6, 28) => rest.split_first_chunk::<16>().map(|(address, data)| ((*address).into(), data))?,
            _ => return None,
        };
        let queue_pair = u32::from_be_bytes([0, high, middle, low]);
        Some((Self { has_data: kind == 0, queue_pair, source }, data))
    }
}

/// What starts a datagram between queue pairs: the address of its sender.
pub fn source_header(source: SocketAddr) -> Vec<u8> {
    let port = source.port().to_be_bytes();
    match source.ip() {
        IpAddr::V4(address) => [&[4, 8], &port, &address.octets()[..]].concat(),
        IpAddr::V6(address) => [&[6, 24], &port, &[0; 4][..], &address.octets()].concat(),
    }
}

/// The sender of a datagram, and its data.
pub fn parse_source_header(bytes: &[u8]) -> Option<(SocketAddr, &[u8])> {
    let (&[version, length, high, low], rest) = bytes.split_first_chunk()?;
    let (address, data): (IpAddr, _) = match (version, length) {
        (4, 8) => {
            rest.split_first_chunk().map(|(&octets, data)| (Ipv4Addr::from_octets(octets).into(), data))?
        }
        (6, 24) => {
            let (&octets, data) = rest.get(4..)?.split_first_chunk()?;
            (Ipv6Addr::from_octets(octets).into(), data)
        }
        _ => return None,
    };
    Some((SocketAddr::new(address, u16::from_be_bytes([high, low])), data))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_have_their_bits_in_network_order() {
        for (message, bytes) in [
            (Message::Data(0x01_0203), [0, 1, 2, 3]),
            (Message::Credit(384), [0x80, 0, 1, 0x80]),
            (Message::Mapped(5), [0xc0, 0, 0, 5]),
            (Message::Disconnect, [0xe0, 0, 0, 0]),
            (Message::Shutdown, [0xe0, 0, 0, 2]),
        ] {
            assert_eq!(message.to_immediate().to_ne_bytes(), bytes);
            assert_eq!(Message::from_immediate(u32::from_ne_bytes(bytes)), Some(message));
        }
        // rdma-core lets the sum that makes a credit carry into bit 16.
        assert_eq!(Message::from_immediate(0x8001_0007u32.to_be()), Some(Message::Credit(7)));
        assert_eq!(Message::from_immediate(0xe000_0001u32.to_be()), None);
    }

    #[test]
    fn a_hello_is_forty_bytes() {
        let hello = Hello {
            big_endian: false,
            credits: 384,
            mappings: MappingCount::at_least(512),
            table: Window { address: 0x0102_0304_0506_0708, key: 0x1112_1314, length: 2 },
            first_window: Window { address: 0x2122, key: 0x31, length: 0x1_0000 },
        };
        let mut bytes = *b"\x01\x02\x01\x80\0\0\0\x82\
            \x01\x02\x03\x04\x05\x06\x07\x08\x11\x12\x13\x14\0\0\0\x02\
            \0\0\0\0\0\0\x21\x22\0\0\0\x31\0\x01\0\0";
        assert_eq!(hello.to_bytes(), bytes);
        assert_eq!(Hello::parse(&bytes), Some(hello));
        assert_eq!(Hello::parse(&bytes[..39]), None);
        bytes[0] = 2;
        assert_eq!(Hello::parse(&bytes), None);
    }

    #[test]
    fn counts_of_mappings_round_up() {
        let counts = [0, 128, 129, 256, 257, u32::MAX].map(|count| MappingCount::at_least(count).get());
        assert_eq!(counts, [0, 128, 256, 256, 512, 32512]);
    }

    #[test]
    fn datagram_headers() {
        let introduction =
            Introduction { has_data: false, queue_pair: 0x01_0203, source: [127, 0, 0, 1].into() };
        let bytes = b"UUUU\x04\x07\x10\0\0\x01\x02\x03\x7f\0\0\x01data";
        assert_eq!(introduction.to_bytes(), bytes[..16]);
        assert_eq!(Introduction::parse(bytes), Some((introduction, &b"data"[..])));
        assert_eq!(Introduction::parse(&bytes[..15]), None);

        for (source, bytes) in [
            ("127.0.0.1:258", &b"\x04\x08\x01\x02\x7f\0\0\x01"[..]),
            ("[::1]:258", b"\x06\x18\x01\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01"),
        ] {
            let source = source.parse().unwrap();
            assert_eq!(source_header(source), bytes);
            assert_eq!(parse_source_header(bytes), Some((source, &[][..])));
            assert_eq!(parse_source_header(&bytes[..bytes.len() - 1]), None);
        }
    }
}
