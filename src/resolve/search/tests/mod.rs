//! The search, on the real compatibility table and an index in memory.

mod memory;
mod remedies;

use std::sync::LazyLock;
use std::sync::atomic::Ordering;

use anyhow::Result;

use super::{Attempt, Found, Locking, Search};
use crate::compat::{CompatTable, Stack};
use crate::packages::pypi::Versions;
use crate::spec::Spec;
use crate::util::error::describe;
use crate::util::version::Dotted;
use memory::Memory;

static TABLE: LazyLock<CompatTable> = LazyLock::new(|| CompatTable::load(None).unwrap());

fn search(spec: &str, index: &Memory, kept: Option<&Stack>) -> Result<Found<(Stack, Versions)>> {
    let spec = &Spec::from_text("spec.toml".into(), spec.into())?;
    let search = Search {
        spec,
        table: &TABLE,
        glibc: &Dotted::new(2, 36),
        solver: index,
        index,
    };
    let lock = |attempt: &Attempt| {
        let answer = attempt.trial(&attempt.with_rules(attempt.task_with_cuda()?))?;
        Ok(match answer.versions() {
            Ok(versions) => Locking::Locked((attempt.solution.stack.clone(), versions)),
            Err(conflict) => Locking::Conflict {
                conflict,
                direct_needs: Vec::new(),
            },
        })
    };
    search.run(&spec.wants(&TABLE)?, kept, &lock)
}

/// `stack` has lines for `[stack]`, and `packages` has requirements with spaces between them.
fn spec(stack: &str, packages: &str) -> String {
    let packages = Vec::from_iter(packages.split_whitespace());
    format!("[stack]\ncuda = 'none'\n{stack}\n[pip]\npackages = {packages:?}\n")
}

/// As `2.20.0 3.11 pandas=2.1`, without TensorFlow's distributions and pip.
fn summary((stack, versions): &(Stack, Versions)) -> String {
    let mut words = vec![stack.tensorflow.to_string(), stack.python.to_string()];
    for (name, version) in versions {
        if name.as_ref() != "pip" && !TABLE.distributions.contains(&name.to_string()) {
            words.push(format!("{name}={version}"));
        }
    }
    words.join(" ")
}

struct Case {
    name: &'static str,
    stack: &'static str,
    packages: &'static str,
    index: &'static [&'static str],
    lock: &'static str,
    /// Words of the note or the warning. With none, the search must say nothing.
    says: &'static str,
}

const CASES: &[Case] = &[
    Case {
        name: "the newest of everything, where nothing is in the way",
        stack: "tensorflow = '<2.21'",
        packages: "tool",
        index: &[
            "tool 1 2020-01-01",
            "tool 2 2025-01-01: part",
            "part 3 2024-01-01",
        ],
        lock: "2.20.0 3.13 part=3 tool=2",
        says: "",
    },
    Case {
        name: "an older Python, for a pin's wheel",
        stack: "tensorflow = '<2.21'",
        packages: "native==1",
        index: &["native 1 2022-01-01 3.9 3.10"],
        lock: "2.20.0 3.10 native=1",
        says: "Python 3.13 has no wheel of native==1 (spec.toml:5)",
    },
    Case {
        name: "an older TensorFlow, for a Python that only it has",
        stack: "tensorflow = '<2.21'",
        packages: "native==1",
        index: &["native 1 2020-01-01 3.8"],
        lock: "2.13.1 3.8 native=1",
        says: "held back to 2.13.1 on 3.8",
    },
    Case {
        name: "Python 3 without a wheel comes before Python 2 with one",
        stack: "tensorflow = '1.15'",
        packages: "native",
        index: &["native 1 2018-01-01 2.7 3.6"],
        lock: "1.15.5 3.6 native=1",
        says: "held back to 1.15.5 on 3.6",
    },
    Case {
        name: "an older TensorFlow, for what a package needs",
        stack: "tensorflow = '<2.21'",
        packages: "addon",
        index: &["addon 1 2023-01-01: tensorflow<=2.12.1"],
        lock: "2.12.1 3.11 addon=1",
        says: "later stacks conflict with addon (spec.toml:5)",
    },
    Case {
        name: "a rule bounds a package that has no pin",
        stack: "tensorflow = '2.14'",
        packages: "numpy",
        index: &["numpy 1.26.4 2024-02-05", "numpy 2.0.0 2024-06-16"],
        lock: "2.14.1 3.11 numpy=1.26.4",
        says: "",
    },
    Case {
        name: "a tied package stays under its ceiling",
        stack: "tensorflow = '2.20'",
        packages: "numpy",
        index: &["numpy 2.1.0 2024-08-18", "numpy 2.999.0 2026-01-01"],
        lock: "2.20.0 3.13 numpy=2.1.0",
        says: "",
    },
    Case {
        name: "a package that needs more lifts the ceiling",
        stack: "tensorflow = '2.20'",
        packages: "eager",
        index: &[
            "eager 1 2026-01-01: numpy>=2.999",
            "numpy 2.1.0 2024-08-18",
            "numpy 2.999.0 2026-01-01",
        ],
        lock: "2.20.0 3.13 eager=1 numpy=2.999.0",
        says: "",
    },
    Case {
        name: "as-of gives that day's TensorFlow and packages",
        stack: "tensorflow = 'latest'\nas-of = '2021-02-23'",
        packages: "tool",
        index: &["tool 1 2021-01-01", "tool 2 2021-03-01"],
        lock: "2.4.1 3.8 tool=1",
        says: "",
    },
    Case {
        name: "an exact pin is exempt from as-of, and the rest is not",
        stack: "tensorflow = '2.4.1'\nas-of = '2021-02-23'",
        packages: "tool==2 other",
        index: &[
            "tool 2 2021-03-01",
            "other 1 2021-01-01",
            "other 2 2021-02-28",
        ],
        lock: "2.4.1 3.8 other=1 tool=2",
        says: "",
    },
    Case {
        name: "as-of moves to the pin's day if its dependencies need that",
        stack: "tensorflow = '2.4.1'\nas-of = '2021-02-23'",
        packages: "tool==2",
        index: &[
            "tool 2 2021-06-01: part>=2",
            "part 2 2021-05-01",
            "part 3 2021-07-01",
        ],
        lock: "2.4.1 3.8 part=2 tool=2",
        says: "as-of 2021-02-23 gives way: TensorFlow or a pin needs packages of 2021-06-01",
    },
    Case {
        name: "a companion is from its TensorFlow's time",
        stack: "tensorflow = '2.4.1'\nas-of = '2022-06-01'",
        packages: "tf-agents",
        index: &["tf-agents 0.7 2021-01-08", "tf-agents 0.13 2022-05-19"],
        lock: "2.4.1 3.8 tf-agents=0.7",
        says: "",
    },
    Case {
        name: "an older TensorFlow sooner than an outdated package",
        stack: "tensorflow = '<2.21'",
        packages: "addon",
        index: &[
            "addon 0.1 2017-01-01",
            "addon 2 2024-01-01: tensorflow<=2.15.1",
        ],
        lock: "2.15.1 3.11 addon=2",
        says: "held back to 2.15.1",
    },
    Case {
        name: "an outdated package as the last resort",
        stack: "tensorflow = '2.20'",
        packages: "addon",
        index: &[
            "addon 0.1 2017-01-01",
            "addon 2 2024-01-01: tensorflow<=2.15.1",
        ],
        lock: "2.20.0 3.13 addon=0.1",
        says: "addon can only be 0.1, of 2017-01-01, though it has 2",
    },
];

#[test]
fn each_case_gives_its_lock() {
    for Case {
        name,
        stack,
        packages,
        index,
        lock,
        says,
    } in CASES
    {
        let found = search(&spec(stack, packages), &Memory::of(index), None);
        let found = found.unwrap_or_else(|error| panic!("{name}: {}", describe(&error)));
        assert_eq!(summary(&found.lock), *lock, "{name}");
        let said = Vec::from_iter(found.held_back.into_iter().chain(found.warnings)).join("\n");
        assert!(
            said.contains(says) && said.is_empty() == says.is_empty(),
            "{name}: {said}"
        );
    }
}

#[test]
fn the_locked_stack_is_kept_with_one_run_of_the_solver() {
    let index = Memory::of(&["tool 1 2020-01-01"]);
    let (kept, _) = search(&spec("tensorflow = '2.15'", ""), &index, None)
        .unwrap()
        .lock;
    index.solves.store(0, Ordering::Relaxed);
    let found = search(&spec("tensorflow = 'latest'", "tool"), &index, Some(&kept)).unwrap();
    assert_eq!(summary(&found.lock), "2.15.1 3.11 tool=1");
    assert_eq!(index.solves.into_inner(), 1);
}

#[test]
fn with_no_stack_each_line_is_named_with_its_nearest_version() {
    let index = Memory::of(&[
        "app 1 2024-01-01: part>=2",
        "part 1 2023-01-01",
        "part 2 2023-06-01",
        "part 3 2024-01-01",
    ]);
    let refused = search(
        &spec("tensorflow = '2.20'", "app part==1 pandsa"),
        &index,
        None,
    );
    insta::assert_snapshot!(describe(&refused.err().unwrap()));
}

#[test]
fn nccl_is_the_one_that_the_release_was_built_with_unless_a_package_needs_a_later() {
    let index = Memory::of(&[
        "nvidia-nccl-cu12 2.27.3 2025-06-01",
        "nvidia-nccl-cu12 2.30.7 2026-06-01",
    ]);
    let nccl = |packages: &str| {
        let spec = format!("[stack]\ntensorflow = '2.20'\n[pip]\npackages = [{packages}]\n");
        let (_, versions) = search(&spec, &index, None).unwrap().lock;
        versions[&"nvidia-nccl-cu12".parse().unwrap()].to_string()
    };
    assert_eq!(nccl(""), "2.25.1");
    assert_eq!(nccl("'nvidia-nccl-cu12>=2.30'"), "2.30.7");
}
