//! Reads settings and assembles a device. Internal to ghostnic: nothing here is a stable interface.

#![forbid(unsafe_code)]

mod devices;
mod diagnosis;
mod faults;
mod links;
mod management;
pub mod scratch;
mod settings;

use std::io::Write;
use std::path::Path;

pub use ghostnic_diagnose::capture::Capture;
use ghostnic_diagnose::capture::CaptureError;
use ghostnic_diagnose::fault::BadFault;
pub use ghostnic_diagnose::fault::Switch;
use ghostnic_diagnose::profile::ProfileError;
use ghostnic_host::fabric::shared_port::PortError;
use ghostnic_host::fabric::{Fabric, FabricError};
use ghostnic_host::interface::InterfaceError;
pub use ghostnic_links::local::Tiers;
use ghostnic_links::local::UnknownTier;
pub use ghostnic_verbs::Description;
use ghostnic_verbs::Device;
use ghostnic_verbs::link::Adapter;

pub use self::devices::Devices;
pub use self::faults::inject;
pub use self::management::{NodeName, fabric, join_subnet, port_status};
pub use self::settings::{FabricChoice, LinkChoice, Settings, explains, switch, variables};

/// Why there is no device.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0:?} is not a fabric; give a name of letters, digits, '.', '_' and '-', or a directory with a '/' in it"
    )]
    FabricName(String),
    #[error("{0:?} is not a link; give local, roce or iwarp")]
    LinkName(String),
    #[error("{0:?} is not a node; give a name of up to 48 letters, digits, '.', '_' and '-'")]
    NodeName(String),
    #[error("the {} link has no subnet, and so no nodes and no management datagrams; use the local link", .0.name())]
    NoSubnet(LinkChoice),
    #[error("the local link uses no network interface; add --link roce or --link iwarp to use {0:?}")]
    NetdevOnLocalLink(String),
    #[error("{0:?} is not a number of devices; give one from 1 to {most}", most = Devices::MOST)]
    DeviceCount(String),
    #[error("{name} is '{value}'; set it to 1 or 0")]
    Switch { name: &'static str, value: String },
    #[error("GHOSTNIC_TIERS: {0}")]
    Tiers(#[from] UnknownTier),
    #[error("{0:?} is not a seed; give a whole number from 0 to {most}", most = u64::MAX)]
    Seed(String),
    #[error(transparent)]
    Fault(#[from] BadFault),
    #[error(transparent)]
    Capture(#[from] CaptureError),
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(
        "cannot make a directory for this run in {}: {source}; check that it is writable and has room",
        parent.display()
    )]
    Scratch { parent: std::path::PathBuf, source: std::io::Error },
    #[error(transparent)]
    Fabric(#[from] FabricError),
    #[error(transparent)]
    Interface(#[from] InterfaceError),
    #[error(transparent)]
    Port(#[from] PortError),
    #[error(transparent)]
    Device(#[from] ghostnic_verbs::Error),
}

impl Error {
    pub fn errno(&self) -> i32 {
        match self {
            Self::Scratch { source, .. } => source.raw_os_error().unwrap_or(libc::EIO),
            Self::Fabric(error) => error.errno(),
            Self::Interface(error) => error.errno(),
            Self::Port(error) => error.errno(),
            Self::Capture(error) => error.cause.raw_os_error().unwrap_or(libc::EINVAL),
            Self::Device(error) => error.errno(),
            Self::NoSubnet(_) => libc::EOPNOTSUPP,
            // The rest are mistakes in the settings.
            _ => libc::EINVAL,
        }
    }
}

/// What [`open`] would give. It makes and checks the fabric, but does not join it.
pub fn describe(settings: &Settings) -> Result<Description, Error> {
    describe_in(settings, &Fabric::open(&settings.fabric.directory())?)
}

fn describe_in(settings: &Settings, fabric: &Fabric) -> Result<Description, Error> {
    if settings.node != NodeName::default() && settings.link != LinkChoice::Local {
        return Err(Error::NoSubnet(settings.link));
    }
    let mut description = (links::assembly(settings).describe)(settings, fabric)?;
    settings.profile.apply(&mut description);
    faults::check(settings.faults.faults(), &description, &settings.devices.names())?;
    Ok(description)
}

/// Fails if something outside the fabric keeps the device from being opened, and says goodbye to the peers of
/// programs that died with it open. Only RoCE has such needs.
pub fn visit(settings: &Settings) -> Result<(), Error> {
    if settings.link != LinkChoice::Roce {
        return Ok(());
    }
    let fabric = Fabric::open(&settings.fabric.directory())?;
    let adapter = Adapter::new(describe_in(settings, &fabric)?, None, Box::new(|| ()));
    links::roce::visit(settings, fabric, adapter)
}

/// Opens a device, as a new member of the fabric.
pub fn open(settings: &Settings) -> Result<Device, Error> {
    let assembly = links::assembly(settings);
    let fabric = Fabric::open(&settings.fabric.directory())?;
    let description = describe_in(settings, &fabric)?;
    let mark = settings.traffic_mark.clone();
    let on_first_traffic = Box::new(move || mark.as_deref().into_iter().for_each(leave_mark));
    let adapter = Adapter::new(description, diagnosis::observer(settings), on_first_traffic);
    diagnosis::add_witness(settings, &fabric, &adapter)?;
    if let Some(file) = &settings.capture
        && let Some(capture) = Capture::open(file, false)?
    {
        capture.attach(&adapter);
    }
    let link = (assembly.open)(settings, fabric, adapter.clone())?;
    let device = Device::new(adapter, link);
    faults::apply(settings, &device)?;
    Ok(device)
}

fn leave_mark(path: &Path) {
    let _cancellation = ghostnic_host::cancellation::Postponed::begin();
    // If the file is gone, so is the run that asked.
    let _ = std::fs::File::options().append(true).open(path).and_then(|mut file| file.write_all(b"."));
}
