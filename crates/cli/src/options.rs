//! The options that `run` and `env` share, and the variables that stand for them.

use std::env;
use std::ffi::OsString;

use clap::Args;
use ghostnic_engine::{FabricChoice, Settings};

use crate::failure::Failure;

pub const FABRIC: &str = "GHOSTNIC_FABRIC";
pub const ISOLATED: &str = "GHOSTNIC_ISOLATED";
pub const REQUIRE_TRAFFIC: &str = "GHOSTNIC_REQUIRE_TRAFFIC";
pub const TRAFFIC_MARK: &str = "GHOSTNIC_TRAFFIC_MARK";

#[derive(Args)]
pub struct FabricOptions {
    /// Where programs meet: a name, or a directory if it has a slash [env: GHOSTNIC_FABRIC]
    #[arg(long, value_name = "NAME|DIR")]
    fabric: Option<OsString>,
    /// Use a fresh fabric that no other program is on [env: GHOSTNIC_ISOLATED]
    #[arg(long, conflicts_with = "fabric")]
    isolated: bool,
}

impl FabricOptions {
    /// The variables' settings, overridden by the options. `isolate` supplies a fresh fabric if one is wanted.
    pub fn settings(
        &self,
        isolate: impl FnOnce() -> Result<FabricChoice, Failure>,
    ) -> Result<Settings, Failure> {
        let mut settings = Settings::from_env()?;
        if let Some(fabric) = &self.fabric {
            settings.fabric = FabricChoice::from_os_str(fabric)?;
        } else if self.isolated || switch(ISOLATED)? {
            settings.fabric = isolate()?;
        }
        Ok(settings)
    }
}

/// Reads a variable that stands for an option without a value.
pub fn switch(name: &str) -> Result<bool, Failure> {
    let value = env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Failure::new(format!("{name} is '{}'; set it to 1 or 0", value.display()))),
    }
}
