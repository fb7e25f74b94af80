//! What `image.slim` leaves out of each wheel. The list is `slim.toml`.

use std::collections::BTreeSet;

use globset::{Glob, GlobSet};
use serde::{Deserialize, Serialize};

use crate::layer::Packing;
use crate::lockfile::{Lock, Package};
use crate::probe::LeftOut;
use crate::spec::Spec;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct List {
    cuda_users: Vec<String>,
    compilers: Vec<String>,
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(rename = "reason")]
    _reason: String,
    kind: Kind,
    /// The starts of their names.
    packages: Vec<String>,
    #[serde(default)]
    paths: Vec<String>,
    #[serde(default)]
    except: Vec<String>,
    /// Its file's name before `.so`.
    library: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Compile,
    Library,
    Symbols,
}

fn is_one_of(package: &Package, starts: &[String]) -> bool {
    starts.iter().any(|start| package.name.starts_with(start))
}

/// The entries that hold for one image.
#[derive(Default)]
pub struct Slim(Vec<Entry>);

impl Slim {
    pub fn of(spec: &Spec, lock: &Lock) -> Self {
        if !spec.image.slim {
            return Self::default();
        }
        let list: List = toml::from_str(include_str!("slim.toml")).expect("the list is valid");
        let has_cuda_user = lock
            .pip
            .iter()
            .any(|package| is_one_of(package, &list.cuda_users));
        let mut system = lock.base.apt.iter().chain(&lock.python);
        let may_compile = lock.base.image.is_some()
            || system.any(|package| is_compiler(package, &list.compilers));
        let named: Vec<String> = spec
            .pins
            .requirements()
            .map(|pin| pin.value.name.to_string())
            .collect();
        let is_opened = |library: &String| {
            let mut sonames = lock
                .stack
                .cuda
                .iter()
                .flat_map(|cuda| cuda.needs.libraries.values());
            sonames.any(|soname| soname.starts_with(&format!("{library}.so")))
        };
        let stays = |entry: &Entry| {
            let mut owners = lock
                .pip
                .iter()
                .filter(|package| is_one_of(package, &entry.packages));
            let is_nvidia_s = entry
                .packages
                .iter()
                .any(|start| start.starts_with("nvidia-"));
            let is_used = match entry.kind {
                Kind::Compile => may_compile,
                Kind::Symbols => spec.packing() != Packing::Zstd,
                Kind::Library => {
                    !spec.ops.is_empty()
                        || entry.library.as_ref().is_some_and(is_opened)
                        || owners.any(|owner| named.contains(&owner.name))
                }
            };
            is_used || is_nvidia_s && has_cuda_user
        };
        Self(
            list.entries
                .into_iter()
                .filter(|entry| !stays(entry))
                .collect(),
        )
    }

    /// What a layer of these packages leaves out.
    pub fn cut(&self, packages: &[Package]) -> Cut {
        let mut cut = Cut::default();
        for entry in &self.0 {
            let is_its = |package| is_one_of(package, &entry.packages);
            if !packages.iter().any(is_its) {
                continue;
            }
            if entry.kind == Kind::Symbols {
                cut.symbols.extend(entry.paths.clone());
            } else {
                cut.paths.extend(entry.paths.clone());
                cut.paths
                    .extend(entry.library.iter().map(|name| format!("*/{name}.so*")));
                cut.except.extend(entry.except.clone());
            }
        }
        cut
    }

    /// The libraries that are left out, for the gate to look for their users.
    pub fn libraries(&self, lock: &Lock) -> Vec<LeftOut> {
        let left_out = |entry: &Entry| {
            let owner = lock
                .pip
                .iter()
                .find(|package| is_one_of(package, &entry.packages))?;
            Some(LeftOut {
                library: entry.library.clone()?,
                package: owner.name.clone(),
            })
        };
        self.0.iter().filter_map(left_out).collect()
    }
}

/// Debian's `gcc-12-base` holds only documents, and comes with any C++ library.
fn is_compiler(package: &Package, compilers: &[String]) -> bool {
    is_one_of(package, compilers) && !package.name.ends_with("-base")
}

/// Patterns of paths as a wheel's RECORD has them.
#[derive(Default, Serialize)]
pub struct Cut {
    pub paths: BTreeSet<String>,
    pub except: BTreeSet<String>,
    /// These stay, without their symbol tables.
    pub symbols: BTreeSet<String>,
}

impl Cut {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.symbols.is_empty()
    }

    /// Says whether a path is left out.
    pub fn matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let paths = compiled(&self.paths);
        let except = compiled(&self.except);
        move |path| paths.is_match(path) && !except.is_match(path)
    }

    /// Says whether a path loses its symbol table.
    pub fn symbols_matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let paths = compiled(&self.symbols);
        move |path| paths.is_match(path)
    }
}

fn compiled(patterns: &BTreeSet<String>) -> GlobSet {
    let globs = patterns
        .iter()
        .map(|text| Glob::new(text).expect("the list is valid"));
    GlobSet::new(globs).expect("the list is valid")
}
