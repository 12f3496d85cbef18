//! Paths to other ports, and the handles that hold them.

use crate::adapter::Claim;
use crate::{Description, ProtectionDomain, Result};

pub(crate) const MULTICAST_LIDS: std::ops::RangeInclusive<u16> = 0xc000..=0xfffe;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    pub fn is_multicast(self) -> bool {
        self.0[0] == 0xff
    }

    /// The GID that a port has on a subnet with the default prefix.
    pub fn link_local(guid: u64) -> Self {
        Self((0xfe80 << 112 | u128::from(guid)).to_be_bytes())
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
    /// The multicast group that it leads to, if any.
    pub fn group(&self) -> Option<Gid> {
        self.global
            .map(|global| global.destination)
            .filter(|gid| gid.is_multicast() && MULTICAST_LIDS.contains(&self.lid))
    }

    pub(crate) fn check(&self, device: &Description) -> Result<()> {
        let port = device.numbered_port(self.port.into())?;
        if let Some(global) = self.global {
            port.gid(global.source_index.into())?;
        }
        Ok(())
    }
}

/// A checked path for datagrams.
pub struct AddressHandle {
    path: Path,
    _claim: Claim,
    _domain: ProtectionDomain,
}

impl AddressHandle {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl ProtectionDomain {
    pub fn create_address_handle(&self, path: Path) -> Result<AddressHandle> {
        let adapter = self.context().device().adapter();
        path.check(&adapter.description)?;
        Ok(AddressHandle { path, _claim: adapter.address_handles.claim()?, _domain: self.clone() })
    }
}
