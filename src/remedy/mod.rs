//! A way out of a failure, as a value: the edits to a spec that remove the cause. The gate, `doctor`
//! and `lock` make remedies, and `build --fix` applies them.

mod apply;
mod fault;

use std::fmt;

use pep508_rs::{PackageName, Requirement};
use serde::{Deserialize, Serialize};

pub use fault::{Fault, Line};

/// The releases whose own `tf.keras` is Keras 2.
pub const BEFORE_KERAS_3: &str = "<2.16";

/// Edits that work only together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remedy(pub Vec<Edit>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Edit {
    Set(Setting, String),
    Unset(Setting),
    /// Adds to `pip.packages`.
    AddPip(String),
    /// Adds to `pip.overrides`.
    Override(Requirement),
    /// Adds to `pip.exclude`.
    RemovePackage(PackageName),
    AddApt(String),
    /// Adds the Debian package that has a library or a program. It must be looked up, and replaced
    /// by `AddApt`, before it can be applied.
    AddAptWith(String),
    SetEnv(String, String),
    /// Adds a folder to `PYTHONPATH`.
    AddPath(String),
    /// Adds to `app.writable`.
    Writable(String),
    /// Adds to `smoke.skip-imports`.
    SkipImport(PackageName),
    /// Adds a rule's name to `stack.allow`.
    Allow(String),
    /// Removes a card from `target.gpus`.
    RemoveGpu(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Setting {
    #[serde(rename = "tensorflow")]
    TensorFlow,
    Python,
    Cuda,
    Cudnn,
    CudaFrom,
    AsOf,
    Driver,
    MaxSize,
}

impl Setting {
    pub fn key(self) -> &'static str {
        match self {
            Self::TensorFlow => "tensorflow",
            Self::Python => "python",
            Self::Cuda => "cuda",
            Self::Cudnn => "cudnn",
            Self::CudaFrom => "cuda-from",
            Self::AsOf => "as-of",
            Self::Driver => "driver",
            Self::MaxSize => "max-size",
        }
    }

    fn table(self) -> &'static str {
        match self {
            Self::Driver => "target",
            Self::MaxSize => "app",
            _ => "stack",
        }
    }
}

impl From<Edit> for Remedy {
    fn from(edit: Edit) -> Self {
        Self(vec![edit])
    }
}

impl Remedy {
    /// Has `tf.keras` be Keras 2 on TensorFlow 2.16 and later.
    pub fn legacy_keras() -> Self {
        Self(vec![
            Edit::AddPip("tf-keras".into()),
            Edit::SetEnv("TF_USE_LEGACY_KERAS".into(), "1".into()),
        ])
    }

    pub fn before_keras_3() -> Self {
        Self::tensorflow(BEFORE_KERAS_3)
    }

    pub fn tensorflow(range: impl ToString) -> Self {
        Edit::Set(Setting::TensorFlow, range.to_string()).into()
    }

    pub fn sets(&self, setting: Setting) -> bool {
        let is_it = |edit: &Edit| matches!(edit, Edit::Set(own, _) if *own == setting);
        self.0.iter().any(is_it)
    }

    /// One sentence for remedies of which each is enough by itself.
    pub fn one_of(remedies: &[Self]) -> String {
        let mut text = String::new();
        for remedy in remedies {
            let own = remedy.to_string();
            if text.is_empty() {
                text = own;
            } else if text.starts_with("use ") {
                text += &format!(", or {}", own.trim_start_matches("use "));
            } else {
                text += &format!(", or {own}");
            }
        }
        text
    }
}

/// What to do, as an order.
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut lines = Vec::new();
        let mut removed = Vec::new();
        let mut orders = Vec::new();
        let [mut overrides, mut excluded, mut pip, mut apt] = [const { Vec::new() }; 4];
        for edit in &self.0 {
            match edit {
                Edit::Set(setting, value) => lines.push(format!("{} = \"{value}\"", setting.key())),
                Edit::Unset(setting) => removed.push(format!("`{}`", setting.key())),
                Edit::AddPip(pin) => pip.push(format!("\"{pin}\"")),
                Edit::Override(pin) => overrides.push(format!("\"{pin}\"")),
                Edit::RemovePackage(name) => excluded.push(format!("\"{name}\"")),
                Edit::AddApt(name) => apt.push(format!("\"{name}\"")),
                Edit::AddAptWith(file) => apt.push(format!("the Debian package that has {file}")),
                Edit::SetEnv(name, value) => {
                    orders.push(format!("add {name} = \"{value}\" to [image] env"))
                }
                Edit::AddPath(folder) => {
                    orders.push(format!("add {folder} to PYTHONPATH in [image] env"))
                }
                Edit::Writable(folder) => {
                    orders.push(format!("add \"{folder}\" to [app] writable"))
                }
                Edit::SkipImport(name) => {
                    orders.push(format!("add skip-imports = [\"{name}\"] to [smoke]"))
                }
                Edit::Allow(rule) => {
                    lines.push(format!("allow = [\"{rule}\"] to go on at your own risk"))
                }
                Edit::RemoveGpu(name) => removed.push(name.clone()),
            }
        }
        for (key, items) in [("overrides", overrides), ("exclude", excluded)] {
            if !items.is_empty() {
                lines.push(format!("{key} = [{}] in [pip]", items.join(", ")));
            }
        }
        if !removed.is_empty() {
            lines.push(format!("a spec without {}", removed.join(", ")));
        }
        for (table, items) in [("apt", apt), ("pip", pip)] {
            if !items.is_empty() {
                orders.insert(0, format!("add {} to [{table}] packages", items.join(", ")));
            }
        }
        if !lines.is_empty() {
            orders.insert(0, format!("use {}", lines.join(" and ")));
        }
        f.write_str(&orders.join(" and "))
    }
}
