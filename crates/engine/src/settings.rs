//! The one place where the `GHOSTNIC_*` variables of a device are read.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use ghostnic_verbs::Observer;

use crate::{Error, Tiers};

/// Memory-backed, and the same for all of a user's sessions, which a runtime directory is not.
const HOME_OF_FABRICS: &str = "/dev/shm";
const LONGEST_NAME: usize = 200;

/// Which fabric to join.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FabricChoice {
    /// One of this user's, by a name in lower case.
    Named(String),
    Directory(PathBuf),
}

impl Default for FabricChoice {
    fn default() -> Self {
        Self::Named("default".into())
    }
}

impl FabricChoice {
    /// A fabric that nobody else has.
    pub fn fresh() -> Self {
        Self::Named(format!("isolated-{:016x}", ghostnic_host::random()))
    }

    pub fn directory(&self) -> PathBuf {
        match self {
            Self::Named(name) => {
                format!("{HOME_OF_FABRICS}/ghostnic-{}-{name}", rustix::process::geteuid().as_raw()).into()
            }
            Self::Directory(path) => path.clone(),
        }
    }

    /// Anything with a slash is a directory. Letter case in a name, and space around either, make no difference.
    pub fn from_os_str(text: &OsStr) -> Result<Self, Error> {
        use std::os::unix::ffi::OsStrExt;
        let bytes = text.as_bytes().trim_ascii();
        if bytes.contains(&b'/') || matches!(bytes, b"." | b"..") {
            return Ok(Self::Directory(OsStr::from_bytes(bytes).into()));
        }
        let name = String::from_utf8_lossy(bytes).to_lowercase();
        let allowed = |c: char| c.is_alphanumeric() || "._-".contains(c);
        if name.is_empty() || name.len() > LONGEST_NAME || !name.chars().all(allowed) {
            return Err(Error::FabricName(text.to_string_lossy().into()));
        }
        Ok(Self::Named(name))
    }
}

impl FromStr for FabricChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::from_os_str(text.as_ref())
    }
}

/// How to build a device.
#[derive(Clone, Default)]
pub struct Settings {
    pub fabric: FabricChoice,
    pub tiers: Tiers,
    /// An existing file that gets a byte when the device first carries traffic.
    pub traffic_mark: Option<PathBuf>,
    pub observer: Option<Arc<dyn Observer>>,
}

impl Settings {
    /// A variable that is empty or blank counts as unset.
    pub fn from_env() -> Result<Self, Error> {
        let variable =
            |name| env::var_os(name).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty());
        Ok(Self {
            fabric: variable("GHOSTNIC_FABRIC")
                .map_or_else(|| Ok(FabricChoice::default()), |text| FabricChoice::from_os_str(&text))?,
            tiers: variable("GHOSTNIC_TIERS").unwrap_or_default().to_string_lossy().parse()?,
            traffic_mark: variable("GHOSTNIC_TRAFFIC_MARK").map(PathBuf::from),
            observer: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fabric_is_read_as_people_type_it() {
        let parse = |text: &str| text.parse::<FabricChoice>().ok();
        assert_eq!(parse(" Lab-1\r\n"), Some(FabricChoice::Named("lab-1".into())));
        assert_eq!(parse("./My Lab "), Some(FabricChoice::Directory("./My Lab".into())));
        assert_eq!(parse("DEFAULT"), Some(FabricChoice::default()));
        assert_eq!([parse(""), parse("two words"), parse(&"x".repeat(201))], [None, None, None]);
    }
}
