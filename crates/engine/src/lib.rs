//! Reads settings and assembles a device. Internal to ghostnic: nothing here is a stable interface.

#![forbid(unsafe_code)]

mod settings;

use std::io::Write;
use std::path::Path;

use ghostnic_host::fabric::{Fabric, FabricError};
pub use ghostnic_links::local::Tiers;
use ghostnic_links::local::{LocalLink, UnknownTier};
pub use ghostnic_verbs::Description;
use ghostnic_verbs::link::Adapter;
use ghostnic_verbs::{Device, Gid, Limits, LinkLayer, Mtu, Port};

pub use self::settings::{FabricChoice, Settings};

/// Why there is no device.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0:?} is not a fabric; give a name of letters, digits, '.', '_' and '-', or a directory with a '/' in it"
    )]
    FabricName(String),
    #[error("GHOSTNIC_TIERS: {0}")]
    Tiers(#[from] UnknownTier),
    #[error(transparent)]
    Fabric(#[from] FabricError),
    #[error(transparent)]
    Device(#[from] ghostnic_verbs::Error),
}

impl Error {
    pub fn errno(&self) -> i32 {
        match self {
            Self::FabricName(_) | Self::Tiers(_) => libc::EINVAL,
            Self::Fabric(error) => error.errno(),
            Self::Device(error) => error.errno(),
        }
    }
}

fn description(fabric: &Fabric, lid: u16) -> Description {
    let guid = fabric.guid(lid);
    Description {
        name: "ghost0".into(),
        node_guid: guid,
        node_description: format!("{} ghost0", rustix::system::uname().nodename().to_string_lossy()),
        firmware_version: env!("CARGO_PKG_VERSION").into(),
        // The GUID's first three bytes would do, but programs want an id that is the same on every host.
        vendor_id: 0x02_6768,
        part_id: 1,
        limits: Limits::default(),
        port: Port {
            link_layer: LinkLayer::InfiniBand,
            lid,
            manager_lid: Fabric::FIRST_LID,
            mtu: Mtu::Bytes4096,
            gids: vec![Gid::link_local(guid)],
            // Full and limited membership of the default partition.
            pkeys: vec![0xffff, 0x7fff],
        },
    }
}

/// What [`open`] would give. It makes and checks the fabric, but does not join it.
pub fn describe(settings: &Settings) -> Result<Description, Error> {
    Ok(description(&Fabric::open(&settings.fabric.directory())?, Fabric::FIRST_LID))
}

/// Opens a device, as a new member of the fabric.
pub fn open(settings: &Settings) -> Result<Device, Error> {
    let member = Fabric::open(&settings.fabric.directory())?.join(Fabric::FIRST_LID)?;
    let mark = settings.traffic_mark.clone();
    let on_first_traffic = Box::new(move || mark.as_deref().into_iter().for_each(leave_mark));
    let adapter =
        Adapter::new(description(&member.fabric, member.lid), settings.observer.clone(), on_first_traffic);
    let link = LocalLink::open(adapter.clone(), member, settings.tiers)?;
    Ok(Device::new(adapter, Box::new(link)))
}

fn leave_mark(path: &Path) {
    let _cancellation = ghostnic_host::cancellation::Postponed::begin();
    // If the file is gone, so is the run that asked.
    let _ = std::fs::File::options().append(true).open(path).and_then(|mut file| file.write_all(b"."));
}
