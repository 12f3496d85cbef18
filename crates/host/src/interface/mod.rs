//! The network interface that carries a wire link.

mod listing;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use self::listing::Listed;

/// Why an interface cannot carry a link.
#[derive(Debug, thiserror::Error)]
pub enum InterfaceError {
    #[error("there is no network interface {name:?}; give --netdev one of: {}", .known.join(", "))]
    Unknown { name: String, known: Vec<String> },
    #[error("the network interface {0} is down; bring it up with `ip link set {0} up`")]
    Down(String),
    #[error("the network interface {0} has no IP address; give it one with `ip address add`")]
    NoAddress(String),
    #[error("the network interface {name} has an MTU of {mtu}, but RoCE needs at least {least}")]
    SmallMtu { name: String, mtu: u32, least: u32 },
    #[error(
        "the network interface {0} can carry only one device; drop --devices, or drop --netdev to use loopback"
    )]
    OneDevice(String),
    #[error("cannot list the network interfaces: {0}")]
    System(#[from] io::Error),
}

impl InterfaceError {
    pub fn errno(&self) -> i32 {
        match self {
            Self::Unknown { .. } => libc::ENODEV,
            Self::OneDevice(_) => libc::EINVAL,
            Self::Down(_) => libc::ENETDOWN,
            Self::NoAddress(_) => libc::EADDRNOTAVAIL,
            Self::SmallMtu { .. } => libc::EMSGSIZE,
            Self::System(error) => error.raw_os_error().unwrap_or(libc::EIO),
        }
    }
}

/// An interface, as it was when it was looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub mtu: u32,
    /// All zeros if it has none.
    pub mac: [u8; 6],
    /// Never empty. IPv4 comes first and link-local last, so that the first is the likeliest to work.
    pub addresses: Vec<IpAddr>,
    /// It is loopback with one address, which stands in for 127.0.0.1 and ::1 and keeps fabrics apart.
    pub is_private: bool,
}

/// A program has at most this many devices.
pub const MOST_DEVICES: u8 = 16;

/// Which of a program's devices an address is meant for: the second byte of a loopback address says.
pub fn device_of(address: IpAddr) -> u8 {
    match address.to_canonical() {
        IpAddr::V4(v4) if v4.is_loopback() => v4.octets()[1] % MOST_DEVICES,
        _ => 0,
    }
}

/// Loopback addresses that programs know by heart: 127.0.0.1, Debian's 127.0.1.1, and 127.K.0.1 for device K.
fn is_customary_loopback(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_loopback() && v4.octets()[1] < MOST_DEVICES,
        IpAddr::V6(v6) => v6.is_loopback(),
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    }
}

pub fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }
}

impl Interface {
    /// What tells a fabric's private addresses from another's, or zeros for an interface of the host.
    pub fn private_octets(&self) -> [u8; 16] {
        if self.is_private { crate::addresses::octets(self.addresses[0]) } else { [0; 16] }
    }

    /// The interface with this name, in any letter case if there is none with just that.
    pub fn named(name: &str) -> Result<Self, InterfaceError> {
        let mut all = listing::all()?;
        let exact = all.iter().position(|each| each.name == name);
        let Some(place) = exact.or_else(|| all.iter().position(|each| each.name.eq_ignore_ascii_case(name)))
        else {
            let known = all.into_iter().map(|each| each.name).collect();
            return Err(InterfaceError::Unknown { name: name.into(), known });
        };
        Self::from_listed(all.swap_remove(place), false)
    }

    /// Loopback, with the address of 127.16.0.0 to 127.239.255.255 that `seed` selects for a device.
    pub fn private(seed: u64, device: u8) -> Result<Self, InterfaceError> {
        let loopback = listing::all()?.into_iter().find(|each| each.is_loopback);
        let [.., block, high, low] = (seed % (14 << 16)).to_be_bytes();
        let address = Ipv4Addr::new(127, (1 + block) * MOST_DEVICES + device, high, low);
        let listed = loopback.ok_or_else(|| InterfaceError::Down("lo".into()))?;
        Self::from_listed(Listed { addresses: vec![address.into()], ..listed }, true)
    }

    fn from_listed(listed: Listed, is_private: bool) -> Result<Self, InterfaceError> {
        let Listed { name, mac, mut addresses, is_up, .. } = listed;
        if !is_up {
            return Err(InterfaceError::Down(name));
        }
        if addresses.is_empty() {
            return Err(InterfaceError::NoAddress(name));
        }
        addresses.sort_by_key(|&address| (is_link_local(address), address.is_ipv6()));
        let (index, mtu) = listing::index_and_mtu(&name)?;
        Ok(Self { name, index, mtu, mac, addresses, is_private })
    }

    /// What stands on the wire for an address that a program names.
    pub fn carrier(&self, address: IpAddr) -> IpAddr {
        match self.addresses[0] {
            own if self.is_private && address.is_unspecified() => own,
            IpAddr::V4(own) if self.is_private && is_customary_loopback(address) => {
                let [first, second, high, low] = own.octets();
                [first, second - second % MOST_DEVICES + device_of(address), high, low].into()
            }
            _ => address.to_canonical(),
        }
    }

    /// Whether a program may bind to an address. A wildcard does not count.
    pub fn has(&self, address: IpAddr) -> bool {
        !address.is_unspecified() && self.addresses.contains(&self.carrier(address))
    }

    /// An address in the form for a socket, which for a link-local one includes the interface.
    pub fn socket_address(&self, address: IpAddr, port: u16) -> SocketAddr {
        match address {
            IpAddr::V6(v6) if v6.is_unicast_link_local() || v6.is_multicast() => {
                SocketAddrV6::new(v6, port, 0, self.index).into()
            }
            _ => SocketAddr::new(address, port),
        }
    }

    /// Our address for talking to `destination`, as the program is to see it.
    /// `None` if the way there does not lead through this interface.
    pub fn source_for(&self, destination: SocketAddr) -> io::Result<Option<IpAddr>> {
        let peer = destination.ip();
        if self.is_private {
            let ipv4 = Ipv4Addr::new(127, device_of(self.addresses[0]), 0, 1);
            let customary = if peer.is_ipv4() { ipv4.into() } else { Ipv6Addr::LOCALHOST.into() };
            return Ok(if peer.is_multicast() || peer.is_unspecified() || is_customary_loopback(peer) {
                Some(customary)
            } else {
                peer.is_loopback().then_some(self.addresses[0])
            });
        }
        if peer.is_multicast() || peer.is_unspecified() {
            return Ok(self.addresses.iter().copied().find(|ours| ours.is_ipv4() == peer.is_ipv4()));
        }
        if self.has(peer) {
            return Ok(Some(peer));
        }
        Ok(self.route_to(peer)?.filter(|&source| self.has(source)))
    }

    /// Whether packets from an address of ours can get to `destination`.
    pub fn reaches(&self, destination: IpAddr) -> io::Result<bool> {
        let peer = self.carrier(destination);
        if self.addresses[0].is_loopback() || peer.is_loopback() {
            return Ok(self.addresses[0].is_loopback() && peer.is_loopback());
        }
        Ok(self.addresses.iter().any(|ours| ours.is_ipv4() == peer.is_ipv4())
            && self.route_to(peer)?.is_some())
    }

    /// The source address of the kernel's route. It is asked by connecting a UDP socket, which sends nothing.
    fn route_to(&self, peer: IpAddr) -> io::Result<Option<IpAddr>> {
        const ANY_PORT: u16 = 9;
        let socket = net::socket_with(family(peer), SocketType::DGRAM, SocketFlags::CLOEXEC, None);
        let source = socket.and_then(|socket| {
            net::connect(&socket, &self.socket_address(peer, ANY_PORT))?;
            SocketAddr::try_from(net::getsockname(&socket)?)
        });
        match source {
            Ok(source) => Ok(Some(source.ip())),
            // A broadcast address or a prohibited route gives the fourth, and a black hole the last.
            Err(
                Errno::NETUNREACH
                | Errno::HOSTUNREACH
                | Errno::AFNOSUPPORT
                | Errno::ACCESS
                | Errno::ADDRNOTAVAIL
                | Errno::INVAL,
            ) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn a_private_address_stands_in_for_the_customary_ones() {
        let [first, last] =
            [(0, 0), ((14 << 16) - 1, 15)].map(|(seed, device)| Interface::private(seed, device).unwrap());
        assert_eq!([first.addresses[0], last.addresses[0]], [ip("127.16.0.0"), ip("127.239.255.255")]);
        assert!(last.has(ip("127.15.0.1")) && !last.has(ip("127.0.0.1")));
        assert_eq!(first.carrier(ip("127.2.0.1")), ip("127.18.0.0"));
        for named in ["127.0.0.1", "127.0.1.1", "::1", "::ffff:127.0.0.1", "127.16.0.0"] {
            assert!(first.has(ip(named)) && first.carrier(ip(named)) == ip("127.16.0.0"), "{named}");
        }
        assert!(!first.has(last.addresses[0]) && !first.has(ip("0.0.0.0")));
        let source = |peer| first.source_for((ip(peer), 1).into()).unwrap();
        assert_eq!(source("::1"), Some(ip("::1")));
        assert_eq!(source("127.99.9.9"), Some(ip("127.16.0.0")));
        assert_eq!(source("198.51.100.1"), None);
        assert!(!first.reaches(ip("198.51.100.1")).unwrap());
    }

    #[test]
    fn an_interface_is_found_by_its_name() {
        let loopback = Interface::named("LO").unwrap();
        assert_eq!(
            (loopback.name.as_str(), loopback.index, loopback.addresses[0]),
            ("lo", 1, ip("127.0.0.1"))
        );
        assert!(loopback.mtu >= 1280 && !loopback.is_private);
        let error = Interface::named("nothing0").unwrap_err().to_string();
        assert!(error.contains("\"nothing0\"") && error.contains("one of: lo"), "{error}");
    }
}
