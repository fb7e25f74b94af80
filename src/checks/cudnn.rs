//! The `cudnn-version` check: the image has one cuDNN, which suits TensorFlow and the cards.

use pep440_rs::Version;

use super::installation::{Installation, folder_of, name_of};
use crate::compat::facts::cudnn_header_version;
use crate::compat::{CompatTable, Needs};
use crate::probe::ProbeSettings;
use crate::util::text::list;
use crate::util::version::Dotted;

pub struct Cudnn<'a> {
    pub installation: &'a Installation<'a>,
    pub table: &'a CompatTable,
    pub settings: &'a ProbeSettings,
    pub tensorflow: &'a Version,
    pub needs: &'a Needs,
}

impl Cudnn<'_> {
    /// `found` is where TensorFlow finds the library. Gives what was seen, or the cause and its
    /// fix.
    pub fn check(
        &self,
        found: Option<&String>,
        warnings: &mut Vec<String>,
    ) -> Result<String, String> {
        let needs = self.needs;
        let wanted = format!("TensorFlow needs {}", needs.cudnn_wanted());
        let Some(file) = found.and_then(|path| self.installation.rootfs.file(path)) else {
            return Err(format!(
                "{wanted}, and finds no {}",
                needs.libraries["cudnn"]
            ));
        };
        let owners = self.installation.owners(&file.path);
        if owners.len() > 1 && !self.allows("one-cuda") {
            let names = list(owners.iter().map(|owner| &owner.name));
            return Err(format!(
                "{names} each write {}, so one of their users gets the wrong cuDNN; \
                    `imgforge lock --update` chooses packages that share one",
                file.path
            ));
        }
        let Some(version) = self.version_of(&file.path) else {
            return Ok(format!(
                "{} has the right major; `cudnn-load` reads its minor",
                file.path
            ));
        };
        if !needs.accepts_cudnn(&version) {
            return Err(format!(
                "the image has cuDNN {version}, and {wanted}: the first convolution would fail; \
                    install cuDNN {}",
                needs.cudnn
            ));
        }
        self.suit_cards(&version)?;
        // A lock has given this warning already.
        if self.settings.checks.is_none() {
            warnings.extend(
                self.table
                    .cudnn_doubt(self.tensorflow, &version.major_minor()),
            );
        }
        Ok(format!("cuDNN {version}; {wanted}"))
    }

    fn allows(&self, rule: &str) -> bool {
        self.settings.allow.iter().any(|allowed| allowed == rule)
    }

    /// From the file's name, its wheel or its header.
    pub fn version_of(&self, path: &str) -> Option<Dotted> {
        let path = &self.installation.rootfs.file(path)?.path;
        let named = Dotted::leading(name_of(path).trim_start_matches("libcudnn.so.")).ok();
        let of_wheel = || Dotted::leading(&self.installation.owners(path).first()?.version).ok();
        let of_header = |name| {
            cudnn_header_version(
                &self
                    .installation
                    .rootfs
                    .text(&format!("{}/../include/{name}", folder_of(path)))?,
            )
        };
        named
            .filter(|version| version.parts().len() > 1)
            .or_else(of_wheel)
            .or_else(|| {
                ["cudnn_version.h", "cudnn.h"]
                    .into_iter()
                    .find_map(of_header)
            })
    }

    fn suit_cards(&self, version: &Dotted) -> Result<(), String> {
        let rules = self
            .table
            .rules
            .iter()
            .filter(|rule| rule.applies_to(self.tensorflow) && !self.allows(&rule.name));
        for rule in rules {
            for card in &self.settings.gpus {
                if self
                    .table
                    .capability(card)
                    .is_some_and(|capability| rule.refuses_cudnn(&capability, version))
                {
                    return Err(format!(
                        "cuDNN {version} does not suit {card}: {} (rule `{}`); \
                    `imgforge lock --update` chooses one that does",
                        rule.reason, rule.name
                    ));
                }
            }
        }
        Ok(())
    }
}
