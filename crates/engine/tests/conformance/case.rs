//! A test that is written once, and the trials that it becomes.

use std::any::type_name_of_val;
use std::fmt::Debug;
use std::sync::Arc;

use ghostnic_verbs::Transport;
use libtest_mimic::{Completion, Trial};

use crate::rig::{Feature, LINKS, Rig};

pub struct Case {
    name: String,
    needs: Vec<Feature>,
    every_variant: bool,
    run: Arc<dyn Fn(&Rig) + Send + Sync>,
}

/// `topic::function`.
fn name_of<F>(function: &F) -> &'static str {
    type_name_of_val(function).trim_start_matches("conformance::")
}

pub fn case(run: impl Fn(&Rig) + Send + Sync + 'static) -> Case {
    Case { name: name_of(&run).into(), needs: Vec::new(), every_variant: true, run: Arc::new(run) }
}

/// A case for each of `values`.
pub fn each<T: Copy + Debug + Send + Sync + 'static>(
    values: &[T],
    run: impl Fn(&Rig, T) + Copy + Send + Sync + 'static,
) -> Vec<Case> {
    let name = |value| format!("{}::{value:?}", name_of(&run));
    values.iter().map(|&value| Case { name: name(value), ..case(move |rig| run(rig, value)) }).collect()
}

/// A case for each of `transports`, skipped on a link that lacks it.
pub fn over(
    transports: &[Transport],
    run: impl Fn(&Rig, Transport) + Copy + Send + Sync + 'static,
) -> Vec<Case> {
    let cases = each(transports, run).into_iter().zip(transports);
    cases.map(|(case, &transport)| case.needs(Feature::Transport(transport))).collect()
}

pub fn all_need(feature: Feature, cases: Vec<Case>) -> Vec<Case> {
    cases.into_iter().map(|case| case.needs(feature)).collect()
}

pub fn all_once(cases: impl IntoIterator<Item = Case>) -> Vec<Case> {
    cases.into_iter().map(Case::once_per_link).collect()
}

impl Case {
    pub fn needs(mut self, feature: Feature) -> Self {
        self.needs.push(feature);
        self
    }

    /// For a case that no tier or placement can change.
    pub fn once_per_link(self) -> Self {
        Self { every_variant: false, ..self }
    }

    pub fn trials(self) -> Vec<Trial> {
        let most = if self.every_variant { usize::MAX } else { 1 };
        let variants = LINKS.iter().flat_map(|link| link.variants().take(most));
        variants
            .map(|variant| {
                let (needs, run) = (self.needs.clone(), self.run.clone());
                Trial::ignorable_test(format!("{variant}::{}", self.name), move || {
                    if let Some(reason) = needs.iter().find_map(|&need| variant.why_not(need)) {
                        return Ok(Completion::ignored_with(reason));
                    }
                    run(&Rig::new(variant));
                    Ok(Completion::Completed)
                })
            })
            .collect()
    }
}
