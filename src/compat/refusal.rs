//! Why a spec has no solution: the smallest set of lines that conflict, and the nearest changes
//! that would solve it.

use std::collections::BTreeSet;

use anyhow::Result;
use pep508_rs::Requirement;

use super::rules::forbids;
use super::solve::{Candidate, Line, Problem};
use super::{CudaWanted, Fit, Rule, clash};
use crate::remedy::{Edit, Remedy, Setting};
use crate::util::error::{Failure, Place};
use crate::util::names::{exactly, known};
use crate::util::text::list;
use crate::util::version::{Dotted, minor_of};

type Judged<'a> = (Candidate<'a>, Vec<Line>);

pub(super) fn refuse(problem: &Problem) -> Result<Failure> {
    let all = judge_all(problem)?;
    if all.iter().any(|(_, broken)| broken.is_empty()) {
        return Ok(refused_by_markers(problem));
    }
    let conflict = smallest_conflict(&all);
    // The stack to explain with: the best of those that break the least of the conflict, in the
    // release asked for.
    let in_conflict = |fault: &&Line| conflict.iter().any(|line| touches(fault, line));
    let distance = |(_, broken): &&Judged| {
        let is_other_release = broken.iter().any(|line| match line {
            Line::Pin(index) => problem
                .table
                .is_tensorflow(&problem.wants.pins[*index].value),
            line => *line == Line::TensorFlow,
        });
        let faults = broken.iter().filter(in_conflict).count();
        (is_other_release, faults)
    };
    let Some((example, broken)) = all.iter().min_by_key(distance) else {
        return Ok(unknown_release(problem));
    };
    if conflict == [Line::TensorFlow] {
        return Ok(unknown_release(problem));
    }
    let mut failure = Failure::unsatisfiable(headline(problem, &conflict));
    failure.remedies = remedies(problem, &all, example);
    let mut ways_on = None;
    for line in &conflict {
        let is_broken = broken.iter().any(|other| touches(other, line));
        let (label, rule) = if is_broken {
            why(problem, example, *line)?
        } else {
            Default::default()
        };
        let (_, place) = describe(problem, *line);
        failure = failure.at(place, label);
        if let Some(rule) = rule {
            ways_on = ways_on.or(rule.ways_on.as_ref());
            if is_enough_to_allow(problem, rule)? {
                failure = failure.remedy(Remedy(vec![Edit::Allow(rule.name.clone())]));
            }
        }
    }
    if let Some(ways_on) = ways_on {
        failure = failure.hint(ways_on);
    }
    Ok(failure)
}

fn is_enough_to_allow(problem: &Problem, rule: &Rule) -> Result<bool> {
    let mut wants = problem.wants.clone();
    wants.allow.push(rule.name.clone());
    let all = judge_all(&Problem {
        wants: &wants,
        ..*problem
    })?;
    Ok(all.iter().any(|(_, broken)| broken.is_empty()))
}

/// `judge` passes over a pin of TensorFlow that holds for some Pythons alone.
fn refused_by_markers(problem: &Problem) -> Failure {
    let Problem { table, wants } = *problem;
    let mut failure =
        Failure::unsatisfiable("no release meets the pins of TensorFlow on any Python")
            .at(wants.tensorflow.place.clone(), "");
    for pin in wants
        .pins
        .iter()
        .filter(|pin| table.is_tensorflow(&pin.value))
    {
        failure = failure.at(pin.place.clone(), "");
    }
    failure.hint("use tensorflow = \"latest\", which the pins narrow")
}

/// The conflict in one sentence.
fn headline(problem: &Problem, conflict: &[Line]) -> String {
    let mut names = conflict.iter().map(|line| describe(problem, *line).0);
    let first = names.next().unwrap_or_default();
    let rest = names.collect::<Vec<_>>().join(" with ");
    if rest.is_empty() && problem.wants.wheel.is_some() {
        format!("{} cannot use {first}", problem.wants.tensorflow.value)
    } else if rest.is_empty() {
        format!("no TensorFlow release can use {first}")
    } else if conflict[0] == Line::TensorFlow {
        format!("{first} cannot use {rest}")
    } else {
        format!("no TensorFlow release can use {first} with {rest}")
    }
}

pub(super) fn judge_all<'a>(problem: &Problem<'a>) -> Result<Vec<Judged<'a>>> {
    let mut all = Vec::new();
    for (series, release) in problem.releases() {
        all.extend(problem.judge(series, release)?);
    }
    Ok(all)
}

/// The lines of the spec that must all stand for `broken` to be a fault.
fn lines_of(broken: &Line) -> Vec<Line> {
    match broken {
        Line::GpuAndDriver(index) => vec![Line::Driver, Line::Gpu(*index)],
        line => vec![*line],
    }
}

fn touches(broken: &Line, line: &Line) -> bool {
    lines_of(broken).contains(line)
}

/// A set of lines conflicts if every stack breaks one of them. Searches by growing size, and each
/// step takes its next line from a stack that is still unbroken, so the work does not grow with the
/// number of harmless lines.
pub(super) fn smallest_conflict(all: &[Judged]) -> Vec<Line> {
    fn search(
        stacks: &[&Vec<Line>],
        chosen: BTreeSet<Line>,
        size: usize,
    ) -> Option<BTreeSet<Line>> {
        let stands = |fault: &Line| lines_of(fault).iter().all(|line| chosen.contains(line));
        let Some(unbroken) = stacks.iter().find(|broken| !broken.iter().any(stands)) else {
            return Some(chosen);
        };
        for fault in *unbroken {
            let mut grown = chosen.clone();
            grown.extend(lines_of(fault));
            if grown.len() <= size
                && let Some(conflict) = search(stacks, grown, size)
            {
                return Some(conflict);
            }
        }
        None
    }
    let distinct: BTreeSet<_> = all.iter().map(|(_, broken)| broken).collect();
    let mut stacks = Vec::from_iter(distinct);
    stacks.sort_by_key(|broken| broken.len());
    let smallest = (1..).find_map(|size| search(&stacks, BTreeSet::new(), size));
    Vec::from_iter(smallest.unwrap_or_default())
}

fn unknown_release(problem: &Problem) -> Failure {
    let wanted = &problem.wants.tensorflow;
    let versions: Vec<_> = problem
        .releases()
        .map(|(_, release)| &release.version)
        .collect();
    if let Some((_, release)) = problem
        .releases()
        .find(|(_, release)| wanted.value.contains(&release.version))
    {
        let label = format!(
            "it is built for Python {}; images have {}",
            list(&release.pythons),
            list(&problem.table.pythons)
        );
        let failure =
            Failure::unsatisfiable(format!("no image can hold TensorFlow {}", wanted.value));
        return failure
            .at(wanted.place.clone(), label)
            .hint("use a wheel for one of those Pythons");
    }
    let label = format!("it has {} to {}", versions[versions.len() - 1], versions[0]);
    let message = format!("the compatibility table has no TensorFlow {}", wanted.value);
    let hint = "`imgforge compat` lists the releases; \
                if this one is newer, `imgforge lock` reads it from its wheel";
    Failure::unsatisfiable(message)
        .at(wanted.place.clone(), label)
        .hint(hint)
}

/// A line's name in a sentence, and its place.
fn describe(problem: &Problem, line: Line) -> (String, Place) {
    fn given<T: std::fmt::Display>(name: &str, given: Option<&super::Given<T>>) -> (String, Place) {
        given
            .map(|given| (format!("{name}{}", given.value), given.place.clone()))
            .unwrap_or_default()
    }
    let wants = problem.wants;
    match line {
        Line::TensorFlow => given("TensorFlow ", Some(&wants.tensorflow)),
        Line::Python => given("Python ", wants.python.as_ref()),
        Line::Cuda => given("CUDA ", wants.cuda.as_ref()),
        Line::Cudnn => given("cuDNN ", wants.cudnn.as_ref()),
        Line::CudaFrom => given("CUDA from ", wants.cuda_from.as_ref()),
        Line::Driver => given("driver ", wants.driver.as_ref()),
        Line::Gpu(index) | Line::GpuAndDriver(index) => {
            let card = &wants.gpus[index];
            let (name, _) = &card.value;
            (name.clone(), card.place.clone())
        }
        Line::Pin(index) => given("", Some(&wants.pins[index])),
    }
}

/// Why `example` breaks `line`, and the rule that says so, if one does.
fn why<'a>(
    problem: &Problem<'a>,
    example: &Candidate,
    line: Line,
) -> Result<(String, Option<&'a Rule>)> {
    let Candidate {
        series,
        release,
        gpu,
        ..
    } = example;
    let Problem { table, wants } = *problem;
    let tensorflow = format!("TensorFlow {}", minor_of(&release.version));
    let needs = table.needs(series, &release.version);
    let rule = match line {
        Line::Pin(index) => {
            let mut broken = problem.broken_pins(series, release, false)?;
            if let Some(gpu) = gpu {
                broken.extend(problem.pins_against_cuda(release, gpu.toolkit.version.major())?);
            }
            broken
                .into_iter()
                .find_map(|(pin, rule)| (pin == index).then_some(rule))
        }
        Line::Gpu(index) => problem
            .rules(release, false)
            .find(|rule| rule.refuses_gpu(series, &wants.gpus[index].value.1))
            .or_else(|| {
                // Where the wheel has no code for the card, another cuDNN would not help.
                let has_code =
                    Fit::of(&series.gpu_targets, &wants.gpus[index].value.1) != Fit::None;
                problem.against_cudnn(release, index, gpu.filter(|_| has_code)?.cudnn)
            }),
        _ => None,
    };
    let text = match (line, gpu, rule) {
        (_, _, Some(rule)) => rule.explain(&release.version),
        (Line::TensorFlow | Line::Pin(_), ..) => String::new(),
        (Line::Python, ..) => {
            let pythons = release
                .pythons
                .iter()
                .filter(|python| table.pythons.contains(python));
            format!(
                "TensorFlow {} can have Python {}",
                release.version,
                list(pythons)
            )
        }
        (_, None, _) if release.gpu.is_none() => "the wheel is a CPU build".to_owned(),
        (_, None, _) => "a CPU image has no use for this".to_owned(),
        (Line::Cuda, Some(gpu), _) => match wants.cuda.as_ref().map(|given| &given.value) {
            Some(CudaWanted::Version(version)) => {
                why_not_cuda(problem, example, version, &tensorflow, gpu.cudnn)
            }
            _ if release.cpu.is_none() => "the wheel is a GPU build".to_owned(),
            _ => "this makes a CPU image".to_owned(),
        },
        (Line::Cudnn, Some(gpu), _) => match &wants.cudnn {
            Some(given)
                if let Some(rule) = (0..wants.gpus.len())
                    .find_map(|card| problem.against_cudnn(release, card, &given.value)) =>
            {
                rule.explain(&release.version)
            }
            Some(given) if needs.accepts_cudnn(&given.value) => {
                format!(
                    "the compatibility table has no such cuDNN for CUDA {} from {}",
                    gpu.toolkit.version, gpu.from
                )
            }
            _ => format!(
                "{tensorflow} opens {}, and needs {}",
                needs.libraries["cudnn"],
                needs.cudnn_wanted()
            ),
        },
        (Line::CudaFrom, Some(gpu), _) => format!(
            "it has no CUDA {} with cuDNN {}",
            gpu.toolkit.version, gpu.cudnn
        ),
        (Line::Driver, Some(gpu), _) => {
            let toolkit = gpu.toolkit;
            let mut text = format!("CUDA {} needs driver {}", toolkit.version, toolkit.driver);
            if !wants.gpus.is_empty() {
                let ptx_driver = &toolkit.ptx_driver;
                text += &format!(", and {ptx_driver} to compile PTX for a newer card");
            }
            text
        }
        (Line::Gpu(index) | Line::GpuAndDriver(index), ..) => {
            let capability = &wants.gpus[index].value.1;
            let only = if Fit::of(&series.gpu_targets, capability) == Fit::Ptx {
                "only PTX"
            } else {
                "no code"
            };
            format!(
                "{tensorflow} has {only} for capability {capability}: it holds {}",
                list(&series.gpu_targets)
            )
        }
    };
    Ok((text, rule))
}

fn why_not_cuda(
    problem: &Problem,
    example: &Candidate,
    wanted: &Dotted,
    tensorflow: &str,
    cudnn: &Dotted,
) -> String {
    let table = problem.table;
    let built = &example.series.cuda;
    let toolkit = table
        .toolkits
        .iter()
        .rfind(|toolkit| toolkit.version.agrees(wanted));
    let (Some(toolkit), Some(own)) = (toolkit, table.toolkit(built)) else {
        return format!(
            "the compatibility table has CUDA {}",
            list(table.toolkits.iter().map(|toolkit| &toolkit.version))
        );
    };
    let differing = own
        .sonames
        .iter()
        .find(|(name, version)| toolkit.sonames.get(*name) != Some(version));
    match differing {
        Some((name, version)) => {
            let other = toolkit.sonames.get(name).map_or("", String::as_str);
            format!(
                "{tensorflow} opens lib{name}.so.{version}; CUDA {wanted} has lib{name}.so.{other}"
            )
        }
        None if toolkit.version < *built => {
            format!("{tensorflow} was built with CUDA {built}, and needs no older one")
        }
        None => format!("this source has no CUDA {wanted} with cuDNN {cudnn}"),
    }
}

/// For each smallest set of lines whose change would solve the spec, the nearest values to give
/// them.
fn remedies(problem: &Problem, all: &[Judged], example: &Candidate) -> Vec<Remedy> {
    let fewest = all
        .iter()
        .map(|(_, broken)| broken.len())
        .min()
        .unwrap_or(0);
    let kinds: BTreeSet<&Vec<Line>> = all
        .iter()
        .map(|(_, broken)| broken)
        .filter(|broken| broken.len() == fewest)
        .collect();
    let number = |candidate: &Candidate| {
        let minor = minor_of(&candidate.release.version);
        i64::from(minor.major() * 100 + minor.minor())
    };
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    // Keeping the release is the smaller change, so it comes first.
    kinds.sort_by_key(|lines| lines.contains(&Line::TensorFlow));
    let nearest = |lines: &Vec<Line>| {
        let stacks = all
            .iter()
            .filter(|(_, broken)| broken == lines)
            .map(|(candidate, _)| candidate);
        let stack = stacks.min_by_key(|candidate| (number(candidate) - number(example)).abs())?;
        let edits = lines.iter().map(|line| edit(problem, stack, *line));
        Some(Remedy(edits.collect()))
    };
    kinds.into_iter().take(4).filter_map(nearest).collect()
}

/// What `line` must become for `stack` to be the solution.
fn edit(problem: &Problem, stack: &Candidate, line: Line) -> Edit {
    let version = &stack.release.version;
    let is_last_patch = problem.releases().all(|(_, other)| {
        other.version <= *version || minor_of(&other.version) != minor_of(version)
    });
    let set = |setting, value: &dyn ToString| Edit::Set(setting, value.to_string());
    let wants = problem.wants;
    match (line, stack.gpu) {
        (Line::TensorFlow, _) if is_last_patch => set(Setting::TensorFlow, &minor_of(version)),
        (Line::TensorFlow, _) => set(Setting::TensorFlow, version),
        (Line::Python, _) => set(Setting::Python, stack.python),
        (Line::Cuda, None) => set(Setting::Cuda, &"none"),
        (Line::Cuda, Some(gpu)) => set(Setting::Cuda, &gpu.toolkit.version),
        (Line::Cudnn, Some(gpu)) => set(Setting::Cudnn, gpu.cudnn),
        (Line::CudaFrom, Some(gpu)) => set(Setting::CudaFrom, &gpu.from),
        (Line::Driver, Some(gpu)) => set(Setting::Driver, &gpu.toolkit.driver),
        (Line::GpuAndDriver(_), Some(gpu)) => set(Setting::Driver, &gpu.toolkit.ptx_driver),
        (Line::Cudnn, None) => Edit::Unset(Setting::Cudnn),
        (Line::CudaFrom, None) => Edit::Unset(Setting::CudaFrom),
        (Line::Driver, None) => Edit::Unset(Setting::Driver),
        (Line::Gpu(index) | Line::GpuAndDriver(index), _) => {
            Edit::RemoveGpu(wants.gpus[index].value.0.clone())
        }
        (Line::Pin(index), _) => match bound_on(problem, stack, index) {
            Some(bound) => Edit::Override(bound),
            None => Edit::RemovePackage(wants.pins[index].value.name.clone()),
        },
    }
}

/// What a pin must become for `stack`, unless the package cannot be there at all.
fn bound_on(problem: &Problem, stack: &Candidate, index: usize) -> Option<Requirement> {
    let Candidate {
        series, release, ..
    } = stack;
    let pin = &problem.wants.pins[index].value;
    if problem.table.is_tensorflow(pin) {
        return Some(exactly(known("tensorflow"), release.version.clone()));
    }
    let rules = problem.rules(release, false);
    let bounds = rules.flat_map(|rule| rule.bounds(problem.table, series, &release.version));
    let against = bounds.flatten().filter(|bound| clash(pin, bound));
    against.last().filter(|bound| !forbids(bound))
}
