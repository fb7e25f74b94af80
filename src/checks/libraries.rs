//! The `libraries` check: what Python, TensorFlow and the spec's packages need resolves by the
//! loader's rules.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::installation::{Distribution, Installation, folder_of, name_of};
use super::loader::{Missing, Process};
use crate::compat::{CompatTable, Needs};
use crate::util::text::list;

const ENTRY_POINTS: [&str; 2] = [
    "python/_pywrap_tensorflow_internal.so",
    "python/_pywrap_tensorflow.so",
];

#[derive(Default)]
pub struct Libraries {
    /// Where TensorFlow finds each CUDA library, by its short name.
    pub cuda: BTreeMap<String, String>,
    /// Whether there was a native library of TensorFlow to start from.
    pub opened_tensorflow: bool,
    pub faults: Vec<String>,
    /// The libraries of the system that those faults are about.
    pub lacking: BTreeSet<String>,
    pub warnings: Vec<String>,
}

/// `named` are the distributions that must load.
pub fn resolve(
    installation: &Installation,
    tensorflow: &Distribution,
    table: &CompatTable,
    needs: Option<&Needs>,
    named: &[String],
) -> Libraries {
    let mut process = Process::new(installation);
    let mut missing = Vec::new();
    let mut found = Libraries::default();
    // A program's `$ORIGIN` is where its file really is.
    let python = installation
        .rootfs
        .file(&installation.python)
        .map(|found| found.path)
        .unwrap_or_default();
    let python = process.open(&python, None, &mut missing);
    // One that is no ELF file is a script, which starts the real one.
    missing.retain(|_| python.is_some());
    let entry = ENTRY_POINTS
        .iter()
        .find_map(|ending| tensorflow.ending(ending));
    let entry = entry.and_then(|entry| process.open(entry, python.as_deref(), &mut missing));
    found.opened_tensorflow = entry.is_some();
    let opener = process.loaded("libtensorflow_framework.so").or(entry);
    for (name, soname) in needs.iter().flat_map(|needs| &needs.libraries) {
        let Some(library) = process.open(
            soname,
            opener.as_deref().or(python.as_deref()),
            &mut missing,
        ) else {
            continue;
        };
        if name == "cudnn" {
            for part in cudnn_parts(installation, table, soname, &library.path) {
                process.open(&part, Some(&library), &mut missing);
            }
        }
        found.cuda.insert(name.clone(), library.path.clone());
    }

    let all = installation
        .distributions
        .iter()
        .flat_map(Distribution::libraries);
    let elsewhere: HashMap<&str, &str> = all.map(|path| (name_of(path), folder_of(path))).collect();
    found.explain(table, missing, &elsewhere);
    let mut unused = Vec::new();
    for distribution in &installation.distributions {
        // Packages load each other's libraries by path before they need them by name.
        let lacks = |path: &str| {
            let mut missing = Vec::new();
            process.clone().open(path, python.as_deref(), &mut missing);
            missing.retain(|Missing { name, .. }| {
                !name.contains('/') && !elsewhere.contains_key(name.as_str())
            });
            missing
        };
        let (others, modules): (Vec<_>, Vec<_>) = distribution
            .libraries()
            .partition(|path| name_of(path).starts_with("lib"));
        let lacked_by_module: Vec<_> = modules.into_iter().map(lacks).collect();
        let no_module_loads = !lacked_by_module.is_empty()
            && lacked_by_module.iter().all(|missing| !missing.is_empty());
        let mut missing: Vec<Missing> = lacked_by_module.into_iter().flatten().collect();
        if no_module_loads && named.contains(&distribution.name) {
            for library in &mut missing {
                library.by.clone_from(&distribution.name);
            }
            found.explain(table, missing, &elsewhere);
            continue;
        }
        missing.extend(others.into_iter().flat_map(lacks));
        let names: BTreeSet<String> = missing.into_iter().map(|library| library.name).collect();
        if !names.is_empty() {
            unused.push(format!("{} ({})", distribution.name, list(names)));
        }
    }
    if !unused.is_empty() && found.faults.is_empty() {
        found.warnings.push(format!(
            "optional parts of these need libraries that the image lacks: {}",
            unused.join("; ")
        ));
    }
    found
}

/// The libraries that cuDNN opens: those of its major, and any more that its wheel has brought.
fn cudnn_parts(
    installation: &Installation,
    table: &CompatTable,
    soname: &str,
    path: &str,
) -> BTreeSet<String> {
    let major = soname.rsplit('.').next().unwrap_or_default();
    let of_major = table.cudnn_parts.get(major).into_iter().flatten();
    let mut parts = BTreeSet::from_iter(of_major.map(|part| format!("libcudnn_{part}.so.{major}")));
    for wheel in installation.owners(path) {
        let names = wheel.libraries().map(name_of);
        parts.extend(
            names
                .filter(|name| name.starts_with("libcudnn_"))
                .map(String::from),
        );
    }
    parts
}

impl Libraries {
    fn explain(
        &mut self,
        table: &CompatTable,
        mut missing: Vec<Missing>,
        elsewhere: &HashMap<&str, &str>,
    ) {
        let mut seen = BTreeSet::new();
        missing.retain(|library| seen.insert(library.name.clone()));
        let explain = |Missing { name, by }: Missing| {
            let known = table.library(&name);
            let title = known.map_or(name.clone(), |known| format!("{} ({name})", known.name));
            let by = if by.contains("tensorflow") {
                "TensorFlow"
            } else {
                &by
            };
            match (elsewhere.get(name.as_str()), known) {
                (Some(folder), _) => format!(
                    "{by} cannot find {title}, though it is in {folder}; \
                 put that folder in /etc/ld.so.conf.d or LD_LIBRARY_PATH"
                ),
                (None, Some(known)) => {
                    format!("{by} needs {title}, which the image lacks; {}", known.fix)
                }
                (None, None) => {
                    self.lacking.insert(name);
                    format!("{by} needs {title}, which the image lacks")
                }
            }
        };
        self.faults.extend(missing.into_iter().map(explain));
    }
}
