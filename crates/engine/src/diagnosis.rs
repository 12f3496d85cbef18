//! Gives a device what `--check` and `--explain` need.

use std::sync::Arc;

use ghostnic_diagnose::check::Checker;
use ghostnic_diagnose::explain::Explainer;
use ghostnic_host::fabric::Fabric;
use ghostnic_verbs::Observer;
use ghostnic_verbs::link::Adapter;

use crate::{Error, Settings};

pub fn observer(settings: &Settings) -> Option<Arc<dyn Observer>> {
    let checker = || settings.check.then(|| Checker::new(settings.check_log.clone()) as _);
    settings.observer.clone().or_else(checker)
}

pub fn add_witness(settings: &Settings, fabric: &Fabric, adapter: &Adapter) -> Result<(), Error> {
    let explainer = Explainer::new(fabric, settings.explain)
        .map_err(ghostnic_verbs::Error::system("make the fabric's directory for explanations"))?;
    adapter.set_witness(Box::new(explainer));
    Ok(())
}
