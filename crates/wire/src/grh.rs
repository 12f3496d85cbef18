//! InfiniBand's global routing header.

use zerocopy::network_endian::{U16, U32};
use zerocopy::{Immutable, IntoBytes};

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    version_class_flow: U32,
    payload_length: U16,
    next_header: u8,
    hop_limit: u8,
    source: [u8; 16],
    destination: [u8; 16],
}

const VERSION: u32 = 6;
const NEXT_IS_TRANSPORT: u8 = 0x1b;
/// The base and datagram transport headers, and the invariant CRC.
const DATAGRAM_OVERHEAD: u16 = 12 + 8 + 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grh {
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub source: [u8; 16],
    pub destination: [u8; 16],
}

impl Grh {
    /// The header of a datagram with `length` bytes of data, which is at most an MTU.
    pub fn emit_for_datagram(&self, length: u16, has_immediate: bool) -> [u8; 40] {
        let first = VERSION << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff;
        zerocopy::transmute!(Layout {
            version_class_flow: first.into(),
            payload_length: (DATAGRAM_OVERHEAD + 4 * u16::from(has_immediate) + length.next_multiple_of(4))
                .into(),
            next_header: NEXT_IS_TRANSPORT,
            hop_limit: self.hop_limit,
            source: self.source,
            destination: self.destination,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_where_ipv6_has_them() {
        let grh = Grh {
            traffic_class: 0xab,
            flow_label: 0xf12345,
            hop_limit: 9,
            source: [1; 16],
            destination: [2; 16],
        };
        let bytes = grh.emit_for_datagram(101, true);
        assert_eq!(bytes[..8], [0x6a, 0xb1, 0x23, 0x45, 0, 132, 0x1b, 9]);
        assert_eq!(bytes[8..], [[1; 16], [2; 16]].concat());
    }
}
