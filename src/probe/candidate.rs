//! An image that is to be tested or published, with what it says of itself.

use super::{CheckPlan, ProbeSettings, Report, Supplies};
use crate::oci::Image;
use crate::spec::Level;

#[derive(Clone)]
pub struct Candidate {
    pub image: Image,
    /// Nothing for an image that imgforge had no part in.
    pub settings: Option<ProbeSettings>,
    /// Nothing where the image comes without its spec.
    pub supplies: Option<Supplies>,
}

impl Candidate {
    /// The level that it was built with.
    pub fn level(&self) -> Level {
        self.settings
            .as_ref()
            .map(|settings| settings.level)
            .unwrap_or_default()
    }

    /// The one answer to this question. Ours carry it. Of any other image, only a test can tell.
    pub fn is_for_gpu(&self, reports: &[Report]) -> bool {
        match &self.settings {
            Some(settings) => settings.cuda.is_some(),
            None => reports.iter().any(|report| report.cuda),
        }
    }

    /// The checks that it needs.
    pub fn check_plan(&self, reports: &[Report]) -> CheckPlan {
        match &self.settings {
            Some(ProbeSettings {
                checks: Some(carried),
                ..
            }) => carried.clone(),
            Some(settings) => CheckPlan::new(settings),
            None => CheckPlan::of_foreign_image(self.is_for_gpu(reports)),
        }
    }
}
