//! The host's own IP addresses.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

/// Whether an address is one of this host's. The kernel is asked by binding a socket, which sends nothing.
pub fn is_own(mut address: SocketAddr) -> io::Result<bool> {
    let family = match address.ip() {
        ip if ip.is_loopback() => return Ok(true),
        ip if ip.is_multicast() || ip.is_unspecified() => return Ok(false),
        IpAddr::V4(v4) if v4.is_broadcast() => return Ok(false),
        IpAddr::V4(_) => AddressFamily::INET,
        IpAddr::V6(_) => AddressFamily::INET6,
    };
    address.set_port(0);
    let socket = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    match socket.and_then(|socket| net::bind(socket, &address)) {
        Ok(()) => Ok(true),
        // The last two are for a link-local address with no interface, or with a wrong one.
        Err(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT | Errno::INVAL | Errno::NODEV) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// An address of either family in 16 bytes: IPv4 is mapped into IPv6.
#[inline]
pub fn octets(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}
