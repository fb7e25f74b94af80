//! A way out of a failure, as a value: the edits to a spec that remove the cause.

use std::fmt;

use pep508_rs::{PackageName, Requirement};

/// Edits that work only together.
#[derive(Clone, Debug, PartialEq)]
pub struct Remedy(pub Vec<Edit>);

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Set(Setting, String),
    Unset(Setting),
    /// Adds to `pip.overrides`.
    Override(Requirement),
    /// Adds a rule's name to `stack.allow`.
    Allow(String),
    /// Removes the package from the spec, or from the file that lists it.
    RemovePackage(PackageName),
    /// Removes a card from `target.gpus`.
    RemoveGpu(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    TensorFlow,
    Python,
    Cuda,
    Cudnn,
    CudaFrom,
    Driver,
}

impl Setting {
    pub fn key(self) -> &'static str {
        match self {
            Self::TensorFlow => "tensorflow",
            Self::Python => "python",
            Self::Cuda => "cuda",
            Self::Cudnn => "cudnn",
            Self::CudaFrom => "cuda-from",
            Self::Driver => "driver",
        }
    }
}

/// As it follows the word "use".
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = Vec::new();
        let mut overrides = Vec::new();
        let mut removed = Vec::new();
        for edit in &self.0 {
            match edit {
                Edit::Set(setting, value) => parts.push(format!("{} = \"{value}\"", setting.key())),
                Edit::Unset(setting) => removed.push(format!("`{}`", setting.key())),
                Edit::Override(pin) => overrides.push(format!("\"{pin}\"")),
                Edit::Allow(rule) => {
                    parts.push(format!("allow = [\"{rule}\"] to go on at your own risk"))
                }
                Edit::RemovePackage(name) => removed.push(name.to_string()),
                Edit::RemoveGpu(name) => removed.push(name.clone()),
            }
        }
        if !overrides.is_empty() {
            parts.push(format!("overrides = [{}] in [pip]", overrides.join(", ")));
        }
        if !removed.is_empty() {
            parts.push(format!("a spec without {}", removed.join(", ")));
        }
        f.write_str(&parts.join(" and "))
    }
}
