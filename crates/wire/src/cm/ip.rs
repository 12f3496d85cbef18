//! How IP addresses travel in the connection manager's messages.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// Starts the private data of a request or a lookup. The destination's port is in the service's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    pub source: SocketAddr,
    pub destination: IpAddr,
}

impl IpHeader {
    pub const BYTES: usize = 36;

    /// The header, and the program's data that follows it.
    pub fn parse(private: &[u8]) -> Option<(Self, &[u8])> {
        let (&[0, version, high, low], rest) = private.split_first_chunk()? else { return None };
        let (source, rest) = rest.split_first_chunk()?;
        let (destination, rest) = rest.split_first_chunk()?;
        let address = |bytes: &[u8; 16]| match version >> 4 {
            4 => Some(IpAddr::from(Ipv4Addr::from_bits(u128::from_be_bytes(*bytes) as u32))),
            6 => Some(Ipv6Addr::from(*bytes).into()),
            _ => None,
        };
        let source = SocketAddr::new(address(source)?, u16::from_be_bytes([high, low]));
        Some((Self { source, destination: address(destination)? }, rest))
    }

    /// The header, followed by the program's data.
    pub fn emit(&self, data: &[u8]) -> Vec<u8> {
        // Unlike in a GID, only zeros come before an IPv4 address.
        let address = |address| match address {
            IpAddr::V4(v4) => v4.to_ipv6_compatible().octets(),
            IpAddr::V6(v6) => v6.octets(),
        };
        let version = if self.source.is_ipv4() { 4 } else { 6 };
        let (port, source) = (self.source.port().to_be_bytes(), address(self.source.ip()));
        [&[0, version << 4], &port[..], &source, &address(self.destination), data].concat()
    }
}
