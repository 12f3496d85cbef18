//! What an InfiniBand link puts around a transport packet: routing headers before it, and a CRC after it.

const LRH_BYTES: usize = 8;
pub const GRH_BYTES: usize = 40;
const VCRC_BYTES: usize = 2;
const NEXT_IS_TRANSPORT: u8 = 2;
const NEXT_IS_GLOBAL: u8 = 3;

/// The local routing header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lrh {
    pub virtual_lane: u8,
    pub service_level: u8,
    pub destination: u16,
    pub source: u16,
}

impl Lrh {
    /// The whole packet, with a VCRC of 0. `transport` goes from the base transport header to the ICRC.
    pub fn wrap(&self, global: Option<&[u8; GRH_BYTES]>, transport: &[u8]) -> Vec<u8> {
        let (next, global) = global.map_or((NEXT_IS_TRANSPORT, &[][..]), |global| (NEXT_IS_GLOBAL, global));
        let words = ((LRH_BYTES + global.len() + transport.len()) / 4) as u16;
        let fields = [self.destination, words, self.source].map(u16::to_be_bytes);
        let first = [self.virtual_lane << 4, self.service_level << 4 | next];
        [&first, fields.as_flattened(), global, transport, &[0; VCRC_BYTES]].concat()
    }

    /// A packet's header, and its transport packet.
    pub fn unwrap(packet: &[u8]) -> Option<(Self, &[u8])> {
        let (&[lane, level, to_high, to_low, _, _, from_high, from_low], rest) =
            packet.split_first_chunk()?;
        let header = Self {
            virtual_lane: lane >> 4,
            service_level: level >> 4,
            destination: u16::from_be_bytes([to_high, to_low]),
            source: u16::from_be_bytes([from_high, from_low]),
        };
        let start = if level & 3 == NEXT_IS_GLOBAL { GRH_BYTES } else { 0 };
        Some((header, rest.get(start..rest.len().checked_sub(VCRC_BYTES)?)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_length_counts_words_up_to_the_icrc() {
        let header = Lrh { virtual_lane: 15, service_level: 3, destination: 0xc001, source: 2 };
        let packet = header.wrap(Some(&[6; 40]), &[7; 16]);
        assert_eq!((&packet[..8], packet.len()), (&[0xf0, 0x33, 0xc0, 1, 0, 16, 0, 2][..], 66));
        assert_eq!(Lrh::unwrap(&packet), Some((header, &[7; 16][..])));
        assert_eq!(Lrh::unwrap(&packet[..40]), None);
    }
}
