//! Paths to other ports, and the handles that hold them.

use std::net::{IpAddr, Ipv6Addr};

use ghostnic_wire::Grh;

use ghostnic_host::fabric::Groups;

use crate::observer::Life;
use crate::quota::Claim;
use crate::{Description, Error, Port, ProtectionDomain, Protocol, Result};

const MULTICAST_LIDS: std::ops::RangeInclusive<u16> = Groups::FIRST_LID..=Groups::LAST_LID;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    pub fn is_multicast(self) -> bool {
        self.address().is_multicast()
    }

    /// What it stands for on RoCE.
    #[inline]
    pub fn address(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// The GID that a port has on a subnet with the default prefix.
    pub fn link_local(guid: u64) -> Self {
        Self((0xfe80 << 112 | u128::from(guid)).to_be_bytes())
    }
}

impl From<IpAddr> for Gid {
    #[inline]
    fn from(address: IpAddr) -> Self {
        Self(ghostnic_host::addresses::octets(address))
    }
}

impl Port {
    /// The way back to the sender of a datagram whose receive starts with `header`.
    pub fn route_back(&self, header: [u8; 40]) -> Result<GlobalRoute> {
        let header = Grh::parse(header).ok_or(Error::ForeignHeader)?;
        let ours = self.gids.iter().position(|gid| gid.0 == header.destination);
        Ok(GlobalRoute {
            destination: Gid(header.source),
            flow_label: header.flow_label,
            source_index: ours.ok_or(Error::ForeignHeader)? as u8,
            hop_limit: header.hop_limit,
            traffic_class: header.traffic_class,
        })
    }

    /// Whether a GID and a LID name a multicast group.
    pub(crate) fn is_group(&self, gid: Gid, lid: u16) -> bool {
        gid.is_multicast() && (self.protocol.is_ethernet() || MULTICAST_LIDS.contains(&lid))
    }
}

/// The fields of a global routing header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    pub destination: Gid,
    pub flow_label: u32,
    pub source_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

/// The way to another port: `ibv_ah_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Path {
    pub lid: u16,
    pub service_level: u8,
    pub source_path_bits: u8,
    pub static_rate: u8,
    pub port: u8,
    pub global: Option<GlobalRoute>,
}

impl Path {
    /// The multicast group that it leads to on InfiniBand, if any.
    pub fn group(&self) -> Option<Gid> {
        self.global
            .map(|global| global.destination)
            .filter(|gid| gid.is_multicast() && MULTICAST_LIDS.contains(&self.lid))
    }

    /// The path as the device takes it, which on Ethernet is without LIDs.
    pub(crate) fn checked(self, device: &Description) -> Result<Self> {
        let port = device.numbered_port(self.port.into())?;
        let source = self.global.map(|global| port.gid(global.source_index.into())).transpose()?;
        if port.protocol == Protocol::Roce {
            let (source, global) = source.zip(self.global).ok_or(Error::NeedsGlobalRoute)?;
            let (source, destination) = (source.address(), global.destination.address());
            if source.is_ipv4() != destination.is_ipv4() && !destination.is_multicast() {
                return Err(Error::MixedFamilies { ours: source, theirs: destination });
            }
        }
        Ok(if port.protocol.is_ethernet() { Self { lid: 0, source_path_bits: 0, ..self } } else { self })
    }
}

/// A checked path for datagrams.
pub struct AddressHandle {
    path: Path,
    _claim: Claim,
    _life: Life,
    _domain: ProtectionDomain,
}

impl AddressHandle {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl ProtectionDomain {
    pub fn create_address_handle(&self, path: Path) -> Result<AddressHandle> {
        self.context().device().permit("ibv_create_ah")?;
        let adapter = self.context().device().adapter();
        let path = path.checked(&adapter.description)?;
        Ok(AddressHandle {
            path,
            _claim: adapter.address_handles.claim()?,
            _life: self.context().begin_life("an address handle"),
            _domain: self.clone(),
        })
    }
}
