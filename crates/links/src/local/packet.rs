//! The channels between two members, and the records in their rings of requests.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use ghostnic_host::fabric::LANES;
use ghostnic_host::ring::{Corrupt, Header, Ring};
use ghostnic_host::shareable;
use ghostnic_verbs::link::{Arrival, Origin};
use ghostnic_verbs::{GlobalRoute, Mtu, Opcode, Operation, Transport};
use ghostnic_wire::Psn;

pub const REQUEST_SLOTS: usize = 256;
pub const ANSWER_SLOTS: usize = 64;
const LONG_WORDS: usize = 256 * 1024 / 8;

/// The most bytes in one record. Both cores copy at once if a message is several.
pub const FRAGMENT: usize = 16 * 1024;
/// From this size on, one copy by the responder beats two through the ring.
pub const LARGE: usize = 16 * 1024;
/// The most bytes in one direct copy, which bounds how long anything waits for it.
pub const STRIDE: usize = 1024 * 1024;

shareable! {
    /// Carries one member's requests to another. Only the channels in use take memory.
    pub struct Bundle {
        /// A bit for each channel in use.
        pub opened: AtomicU64,
        /// Whether the responder can follow a [`Reference`] to any memory.
        pub responder_pulls: AtomicU32,
        /// Whether it can follow one into a window.
        pub responder_maps: AtomicU32,
        channels: [Channel; LANES * LANES],
    }
}

impl Bundle {
    /// Of the channel from the requester's lane `from` to the responder's lane `to`.
    pub fn place(from: usize, to: usize) -> usize {
        from * LANES + to
    }

    #[inline(always)]
    pub fn channel(&self, place: usize) -> &Channel {
        &self.channels[place % (LANES * LANES)]
    }
}

shareable! {
    /// Serves all queue pairs of one lane that send to those of another.
    #[repr(align(4096))]
    pub struct Channel {
        /// Added to a [`Packet::receipt`] about this channel, so that one about an earlier channel makes no sense.
        pub salt: AtomicU32,
        /// The responder waits for room among the answers.
        pub responder_waits: AtomicU32,
        pub requests: Ring<REQUEST_SLOTS, LONG_WORDS>,
        pub answers: Ring<ANSWER_SLOTS, LONG_WORDS>,
    }
}

pub fn pack(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

pub fn unpack(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Marks: u8 {
        const SOLICITED = 1;
        /// The payload is a [`Reference`].
        const REFERENCE = 1 << 1;
        /// A datagram with a routing header.
        const GLOBAL = 1 << 2;
        /// The sender has just moved to its alternate path.
        const MIGRATED = 1 << 3;
    }
}

/// The header of one fragment of a request. An atomic's payload is its two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    /// For XRC, the shared queue.
    pub destination: u32,
    /// For XRC, the target, whose record names the sender.
    pub source: u32,
    pub opcode: Opcode,
    pub transport: Transport,
    pub mtu: Mtu,
    pub marks: Marks,
    pub service_level: u8,
    /// Below 16. All ports of a fabric have the same table.
    pub pkey_index: u8,
    /// Of the message's first packet.
    pub psn: Psn,
    /// Of the whole message.
    pub length: u32,
    pub offset: u32,
    pub immediate: u32,
    /// The rkey, or a datagram's Q_Key.
    pub key: u32,
    /// The remote address, or a datagram's [`Packet::route`].
    pub address: u64,
    /// How far the sender has consumed the opposite channel. It spares the receiver a look at another cache line.
    pub receipt: u32,
}

impl Packet {
    #[inline(always)]
    pub fn emit(&self) -> Header {
        let kind = self.opcode as u32 | (self.transport as u32) << 4;
        let details = u32::from(self.marks.bits()) | (self.mtu as u32) << 4;
        [
            pack(self.destination | kind << 24, self.source | details << 24),
            pack(
                self.psn.get() | u32::from(self.service_level & 15 | self.pkey_index << 4) << 24,
                self.receipt,
            ),
            pack(self.length, self.offset),
            pack(self.immediate, self.key),
            self.address,
        ]
    }

    #[inline]
    pub fn parse(header: Header) -> Result<Self, Corrupt> {
        let kind = header[0] as u32 >> 24;
        let opcode = Opcode::from_code(kind & 15).ok_or(Corrupt)?;
        Self::parse_as(header, opcode, Transport::from_code(kind >> 4).ok_or(Corrupt)?)
    }

    #[inline(always)]
    fn parse_as(header: Header, opcode: Opcode, transport: Transport) -> Result<Self, Corrupt> {
        let [(to, from), (psn, receipt), (length, offset), (immediate, key), _] = header.map(unpack);
        Ok(Self {
            destination: to & ghostnic_wire::LOW_24,
            source: from & ghostnic_wire::LOW_24,
            opcode,
            transport,
            mtu: Mtu::from_code(from >> 28).ok_or(Corrupt)?,
            marks: Marks::from_bits_truncate((from >> 24) as u8),
            service_level: (psn >> 24 & 15) as u8,
            pkey_index: (psn >> 28) as u8,
            psn: Psn::new(psn),
            length,
            offset,
            immediate,
            key,
            address: header[4],
            receipt,
        })
    }

    /// The header, if it is that of a whole reliable send with nothing unusual, `length` bytes long.
    #[inline(always)]
    pub fn parse_plain(header: Header, length: usize) -> Option<Self> {
        const IMMEDIATE: u64 = (Opcode::Send as u64 ^ Opcode::SendWithImmediate as u64) << 24;
        const PLAIN: u64 = (Opcode::Send as u64 | (Transport::Reliable as u64) << 4) << 24;
        const KIND_AND_MARKS: u64 =
            0xff << 24 | (Marks::all().difference(Marks::SOLICITED).bits() as u64) << 56;
        if header[0] & KIND_AND_MARKS & !IMMEDIATE != PLAIN || header[2] != length as u64 {
            return None;
        }
        // Spelled out, so that the compiler knows them too.
        let opcode = if header[0] & IMMEDIATE == 0 { Opcode::Send } else { Opcode::SendWithImmediate };
        Some(Self { offset: 0, ..Self::parse_as(header, opcode, Transport::Reliable).ok()? })
    }

    #[inline]
    pub fn receipt_in(header: [u64; 2]) -> u32 {
        unpack(header[1]).1
    }

    /// What the verbs need to know of it, if it came from the queue pair `source` at `lid`.
    #[inline(always)]
    pub fn arrival(&self, source: u32, lid: u16) -> Arrival<'static> {
        let Self { opcode, immediate, key, address, transport, service_level, length, .. } = *self;
        Arrival {
            operation: Operation {
                opcode,
                immediate,
                remote_key: key,
                remote_address: address,
                ..Operation::default()
            },
            length,
            solicited: self.marks.contains(Marks::SOLICITED),
            origin: Origin {
                transport,
                queue_pair: source,
                lid,
                service_level,
                pkey_index: self.pkey_index.into(),
            },
            qkey: key,
            routing_header: None,
        }
    }

    /// The fields of a routing header that the receiver cannot know.
    pub fn route(global: &GlobalRoute) -> u64 {
        pack(global.flow_label, u32::from(global.traffic_class) << 8 | u32::from(global.hop_limit))
    }

    /// Marks a datagram as the copy for one entry of the fabric's multicast groups.
    pub fn for_membership(self, place: usize, queue_pair: u32) -> Self {
        Self { destination: queue_pair, address: self.address | (place as u64 + 1) << 48, ..self }
    }

    pub fn membership(&self) -> Option<usize> {
        ((self.address >> 48) as usize).checked_sub(1)
    }

    pub fn routing_header(&self, source: [u8; 16], destination: [u8; 16]) -> ghostnic_wire::Grh {
        let (flow_label, rest) = unpack(self.address);
        ghostnic_wire::Grh {
            traffic_class: (rest >> 8) as u8,
            flow_label,
            hop_limit: rest as u8,
            source,
            destination,
        }
    }
}

/// Writes words as the payload of a record.
#[inline]
pub fn put_words<const N: usize>(payload: &[AtomicU64], words: [u64; N]) {
    payload.iter().zip(words).for_each(|(room, word)| room.store(word, Ordering::Relaxed));
}

#[inline]
pub fn get_words<const N: usize>(payload: &[AtomicU64]) -> Result<[u64; N], Corrupt> {
    let words: &[AtomicU64; N] = payload.try_into().map_err(|_| Corrupt)?;
    Ok(words.each_ref().map(|word| word.load(Ordering::Relaxed)))
}

/// Stands in for a fragment's bytes, which the responder copies from the requester's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    pub address: u64,
    pub length: u32,
    pub key: u32,
    /// The requester's card, and its generation for as long as the bytes are to be read.
    pub card: u32,
    pub generation: u32,
}

impl Reference {
    pub fn emit(&self) -> [u64; 3] {
        [self.address, pack(self.length, self.key), pack(self.card, self.generation)]
    }

    pub fn parse(payload: &[AtomicU64]) -> Result<Self, Corrupt> {
        let words = get_words::<3>(payload)?;
        let [_, (length, key), (card, generation)] = words.map(unpack);
        if length as usize > STRIDE {
            Err(Corrupt)
        } else {
            Ok(Self { address: words[0], length, key, card, generation })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_unmarked_reliable_send_is_plain() {
        let send = Packet::parse([pack(5 | 0x22 << 24, 6 | 5 << 28), pack(7, 8), 9, 10, 0]).unwrap();
        for bit in 0..5 * 64 {
            let mut header = send.emit();
            header[bit / 64] ^= 1 << (bit % 64);
            let expected = Packet::parse(header).ok().filter(|packet| {
                matches!(packet.opcode, Opcode::Send | Opcode::SendWithImmediate)
                    && packet.transport == Transport::Reliable
                    && Marks::SOLICITED.contains(packet.marks)
                    && (packet.length, packet.offset) == (9, 0)
            });
            assert_eq!(Packet::parse_plain(header, 9), expected, "bit {bit}");
        }
        assert_eq!(Packet::parse_plain(send.emit(), 9), Some(send));
    }

    #[test]
    fn a_packet_keeps_its_widest_fields() {
        let packet = Packet {
            destination: 0xff_fffe,
            source: 0xff_fffd,
            opcode: Opcode::FetchAdd,
            transport: Transport::Datagram,
            mtu: Mtu::Bytes4096,
            marks: Marks::all(),
            service_level: 15,
            pkey_index: 14,
            psn: Psn::new(u32::MAX),
            length: u32::MAX,
            offset: u32::MAX - 1,
            immediate: u32::MAX - 2,
            key: u32::MAX - 3,
            address: u64::MAX,
            receipt: u32::MAX - 4,
        };
        assert_eq!(Packet::parse(packet.emit()), Ok(packet));
        assert_eq!(Packet::parse([u64::MAX; 5]), Err(Corrupt));
    }
}
