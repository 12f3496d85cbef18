//! A device's place in the subnet. Only the local link has one.

use std::str::FromStr;

use ghostnic_host::fabric::{Fabric, LONGEST_NODE_NAME, Member};
use ghostnic_verbs::{Description, LinkState, PortStatus};

use crate::{Error, LinkChoice, Settings};

/// The name of a node, in lower case. The default is the host itself, whose name is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeName(String);

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NodeName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_lowercase();
        let allowed = |c: char| c.is_alphanumeric() || "._-".contains(c);
        if name.is_empty() || name.len() > LONGEST_NODE_NAME || !name.chars().all(allowed) {
            return Err(Error::NodeName(text.into()));
        }
        Ok(Self(name))
    }
}

/// The settings' fabric, opened but not joined.
pub fn fabric(settings: &Settings) -> Result<Fabric, Error> {
    Ok(Fabric::open(&settings.fabric.directory())?)
}

/// The port of a device that need not be open. `device` is the settings' description.
pub fn port_status(settings: &Settings, device: &Description) -> Result<PortStatus, Error> {
    let status = PortStatus::of(
        fabric(settings)?.port(device.port.lid).unwrap_or(&device.port.untouched_record()),
        device,
        device.node_guid,
    );
    let is_unplugged = status.link == LinkState::Up && settings.faults.has_port_down(&device.name);
    Ok(PortStatus { link: if is_unplugged { LinkState::Polling } else { status.link }, ..status })
}

/// Joins the fabric on the device's adapter, in order to send and receive management datagrams.
pub fn join_subnet(settings: &Settings) -> Result<(Member, Description), Error> {
    if settings.link != LinkChoice::Local {
        return Err(Error::NoSubnet(settings.link));
    }
    let fabric = fabric(settings)?;
    let description = crate::describe_in(settings, &fabric)?;
    Ok((fabric.join(description.port.lid)?, description))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_read_as_people_type_it() {
        let parse = |text: &str| text.parse::<NodeName>().ok().map(|name| name.0);
        assert_eq!(parse(" Rack1-N02.lab\r\n").as_deref(), Some("rack1-n02.lab"));
        assert_eq!(
            [parse(""), parse("two words"), parse("a\"b"), parse(&"x".repeat(49))],
            [const { None }; 4]
        );
    }
}
