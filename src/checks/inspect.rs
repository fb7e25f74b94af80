//! The static stage: the checks that only read the image's files.

use anyhow::{Context, Result};

use super::cudnn::Cudnn;
use super::installation::{Installation, Installed};
use super::{left_out, libraries};
use crate::compat::facts::Facts;
use crate::compat::{CompatTable, Fit, Needs};
use crate::probe::{Card, Check, ProbeSettings};
use crate::remedy::{Edit, Fault, Remedy};
use crate::util::text::list;
use crate::util::version::Dotted;

/// An image that names no card is rehearsed on those of these that its stack is for.
const USUAL_CARDS: [&str; 3] = ["T4", "A100", "H100"];

/// What was seen, or the cause and its fix.
type Outcome = Result<String, String>;

#[derive(Default)]
pub struct Inspection {
    pub checks: Vec<Check>,
    pub warnings: Vec<String>,
    /// What the installed build needs, with the path of each library that it finds. Nothing for a
    /// CPU image.
    pub cuda: Option<Needs>,
    /// The cards to rehearse on.
    pub cards: Vec<Card>,
}

/// `wants_cuda` is nothing where the image does not say.
pub fn inspect(
    installation: &Installation,
    table: &CompatTable,
    settings: &ProbeSettings,
    wants_cuda: Option<bool>,
) -> Result<Inspection> {
    let tensorflows = installation.tensorflows();
    let tensorflow = *tensorflows
        .first()
        .context("TensorFlow is in the image, but no RECORD of a wheel lists it")?;
    let facts = Facts::read(&Installed(installation.rootfs, tensorflow))
        .context("cannot read the image's TensorFlow")?;
    let series = facts
        .series(table, Vec::new(), None)
        .context("cannot test the image's TensorFlow")?;
    let mut needs = facts
        .cuda
        .as_ref()
        .filter(|_| wants_cuda != Some(false))
        .map(|_| table.needs(&series, &facts.version));
    let resolve = |needs: &Option<Needs>| {
        libraries::resolve(
            installation,
            tensorflow,
            table,
            needs.as_ref(),
            &settings.imports,
        )
    };
    let mut found = resolve(&needs);
    let mut inspection = Inspection::default();

    // `pip install tensorflow` gives the GPU build to people who want no GPU, too.
    let has_cuda = !found.cuda.is_empty()
        || installation
            .distributions
            .iter()
            .any(|distribution| distribution.name.starts_with("nvidia-cu"))
        || installation
            .config
            .variable("NVIDIA_VISIBLE_DEVICES")
            .is_some();
    if wants_cuda.is_none() && !has_cuda && needs.take_if(|needs| !needs.linked).is_some() {
        found = resolve(&needs);
        found
            .warnings
            .push("the image has no CUDA library at all, so it is tested as a CPU image".into());
    }
    left_out::find_users(installation, &settings.left_out, &mut found);
    inspection.warnings = found.warnings;

    let names = list(
        tensorflows
            .iter()
            .map(|distribution| format!("{} {}", distribution.name, distribution.version)),
    );
    let alone = match (tensorflows.len(), wants_cuda) {
        (2.., _) => Err(format!(
            "{names} overwrite each other's files; install one of them alone"
        )),
        (_, Some(true)) if facts.cuda.is_none() => Err(format!(
            "{names} is a CPU build, and a GPU was asked for; \
             use the GPU build's wheel, or set cuda = \"none\""
        )),
        _ => Ok(format!(
            "{names}, a {} build",
            if facts.cuda.is_some() { "GPU" } else { "CPU" }
        )),
    };
    let resolved = match found.faults.is_empty() {
        true => Ok(format!(
            "all that Python and TensorFlow need is found, with {} CUDA libraries",
            found.cuda.len()
        )),
        false => Err(found.faults.join("\n")),
    };
    let libraries = match resolved {
        Ok(_) if !found.opened_tensorflow => {
            Check::not_run("libraries", "no native library of TensorFlow was found")
        }
        Err(detail) if !found.lacking.is_empty() => {
            let edits = found.lacking.iter().cloned().map(Edit::AddAptWith);
            let fault = Fault {
                summary: format!("the image lacks {}", list(&found.lacking)),
                remedies: vec![Remedy(edits.collect())],
                advice: Some("add the package that has it, or bring it with [[files]]".into()),
                ..Fault::default()
            };
            Check::failed("libraries", detail, vec![fault])
        }
        outcome => Check::of("libraries", outcome),
    };
    inspection.checks = vec![Check::of("one-tensorflow", alone), libraries];
    let Some(mut needs) = needs else {
        return Ok(inspection);
    };

    let cudnn = Cudnn {
        installation,
        table,
        settings,
        tensorflow: &facts.version,
        needs: &needs,
    };
    let outcome = cudnn.check(found.cuda.get("cudnn"), &mut inspection.warnings);
    inspection.checks.push(Check::of("cudnn-version", outcome));
    let cudnn_version = found
        .cuda
        .get("cudnn")
        .and_then(|path| cudnn.version_of(path));
    let is_claimed = |card: &Card| {
        table.claims(
            &series,
            &facts.version,
            cudnn_version.as_ref(),
            &card.capability,
        )
    };
    if settings.gpus.is_empty() {
        inspection.cards = cards(table, &USUAL_CARDS.map(String::from));
        inspection.cards.retain(is_claimed);
    } else {
        inspection.cards = cards(table, &settings.gpus);
        let outcome = architecture(table, &needs, &settings.gpus);
        inspection
            .checks
            .push(Check::of("gpu-architecture", outcome));
    }
    if needs.xla_tools {
        inspection
            .checks
            .push(Check::of("xla-tools", xla_tools(installation, table)));
    }
    needs.libraries.extend(found.cuda);
    Ok(Inspection {
        cuda: Some(needs),
        ..inspection
    })
}

/// One for each capability.
fn cards(table: &CompatTable, names: &[String]) -> Vec<Card> {
    let mut cards: Vec<Card> = Vec::new();
    for name in names {
        if let Some(capability) = table.capability(name)
            && cards.iter().all(|card| card.capability != capability)
        {
            let name = name.to_uppercase();
            cards.push(Card { name, capability });
        }
    }
    cards
}

fn architecture(table: &CompatTable, needs: &Needs, gpus: &[String]) -> Outcome {
    let holds = format!("the wheel holds {}", list(&needs.gpu_targets));
    let fit = |name: &String| match table
        .capability(name)
        .map(|card| (Fit::of(&needs.gpu_targets, &card), card))
    {
        Some((Fit::MachineCode, _)) => Ok(format!("; machine code for {name}")),
        Some((Fit::Ptx, _)) => Ok(format!("; only PTX for {name}")),
        Some((Fit::None, card)) => Err(format!(
            "{holds}, and no code for {name} (capability {card}); use another release"
        )),
        None => Err(format!(
            "the compatibility table has no GPU `{name}`; upgrade imgforge"
        )),
    };
    Ok(format!(
        "{holds}{}",
        gpus.iter().map(fit).collect::<Result<String, _>>()?
    ))
}

fn xla_tools(installation: &Installation, table: &CompatTable) -> Outcome {
    let rootfs = installation.rootfs;
    let flags = installation
        .config
        .variable("XLA_FLAGS")
        .unwrap_or_default()
        .split_whitespace();
    let mut homes: Vec<String> = flags
        .filter_map(|flag| flag.strip_prefix("--xla_gpu_cuda_data_dir="))
        .map(Into::into)
        .collect();
    homes.extend(
        rootfs
            .list("/usr/local")
            .iter()
            .filter(|name| name.starts_with("cuda"))
            .map(|name| format!("/usr/local/{name}")),
    );
    homes.push(format!("{}/nvidia/cuda_nvcc", installation.site));
    let in_homes = |path: &'static str| homes.iter().map(move |home| format!("{home}/{path}"));
    let exists = |path: &String| rootfs.file(path).is_some();
    let fix =
        "XLA needs it for every `fit` on a GPU; install NVIDIA's cuda-nvcc of the image's CUDA";
    let Some(libdevice) = in_homes("nvvm/libdevice/libdevice.10.bc").find(exists) else {
        return Err(format!(
            "there is no nvvm/libdevice/libdevice.10.bc under {}: {fix}",
            list(&homes)
        ));
    };
    let Some(ptxas) = installation
        .path()
        .map(|folder| format!("{folder}/ptxas"))
        .chain(in_homes("bin/ptxas"))
        .find(exists)
    else {
        return Err(format!(
            "there is no ptxas on PATH or under {}: {fix}",
            list(&homes)
        ));
    };
    let bytes = rootfs.read(&ptxas).unwrap_or_default();
    let is_it = |version: &&Dotted| {
        memchr::memmem::find(&bytes, format!("V{version}").as_bytes()).is_some()
    };
    match table.behaviour.broken_ptxas.iter().find(is_it) {
        Some(version) => Err(format!(
            "{ptxas} is ptxas {version}, which XLA refuses; install a later cuda-nvcc"
        )),
        None => Ok(format!("{ptxas} and {libdevice}")),
    }
}
