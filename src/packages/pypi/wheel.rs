//! Installs a wheel as the wheel format says, with its members still pointing into the zip.
//! `templates/install_wheels.py` does the same for the Dockerfile, and a test compares the two.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;

use super::strip::stripped;
use super::wheel_of;
use crate::layer::{Access, FileTree, Node, Zip};
use crate::lockfile::Package;
use crate::packages::BuildEnv;
use crate::packages::entry_points::scripts;
use crate::plan::Cut;
use crate::store::Store;
use crate::util::digest::Digest;
use crate::util::image_paths::{PYTHON, site_packages};
use crate::util::text::list;
use crate::util::version::Dotted;

/// Where a member goes, relative to site-packages, as RECORD has it.
pub(super) fn destination(member: &str, name: &str, python: &Dotted) -> Result<String> {
    let [folder, scheme, rest] = member.splitn(3, '/').collect::<Vec<_>>()[..] else {
        return Ok(member.into());
    };
    Ok(match scheme {
        _ if !folder.ends_with(".data") => member.into(),
        "purelib" | "platlib" => rest.into(),
        "scripts" => format!("../../../bin/{rest}"),
        "headers" => format!(
            "../../../include/python{}/{name}/{rest}",
            python.major_minor()
        ),
        "data" => format!("../../../{rest}"),
        other => bail!("its .data folder holds `{other}`, which the wheel format does not have"),
    })
}

pub(super) fn absolute(destination: &str, python: &Dotted) -> String {
    match destination.strip_prefix("../../../") {
        Some(rest) => format!("{PYTHON}/{rest}"),
        None => format!("{}/{destination}", site_packages(python)),
    }
}

/// The files of packages, installed.
pub fn installed(env: BuildEnv, packages: &[Package]) -> Result<FileTree> {
    installed_without(env, packages, &Cut::default())
}

/// RECORD lists only the files that stay.
pub fn installed_without(env: BuildEnv, packages: &[Package], cut: &Cut) -> Result<FileTree> {
    let python = env.python_version()?;
    let mut contents = FileTree::default();
    for package in packages {
        let (_, wheel) = wheel_of(env, package)?;
        let mut install = || {
            let zip = Zip::open(&wheel)?;
            for (path, (node, _)) in files(env.sources.store(), &zip, &package.name, &python, cut)?
            {
                contents.insert(&absolute(&path, &python), node)?;
            }
            anyhow::Ok(())
        };
        install().with_context(|| format!("cannot install {}", package.file))?;
    }
    Ok(contents)
}

/// Each file by its destination, with its hash for RECORD.
fn files(
    store: &Store,
    zip: &Zip,
    name: &str,
    python: &Dotted,
    cut: &Cut,
) -> Result<BTreeMap<String, (Node, String)>> {
    let is_left_out = cut.matcher();
    let loses_symbols = cut.symbols_matcher();
    let in_info = |file: &str| {
        zip.find(|path| {
            path.split_once('/')
                .is_some_and(|(top, rest)| top.ends_with(".dist-info") && rest == file)
        })
    };
    let tops = zip
        .members
        .iter()
        .filter_map(|member| Some(member.name.split_once('/')?.0));
    let infos: BTreeSet<&str> = tops.filter(|top| top.ends_with(".dist-info")).collect();
    ensure!(
        infos.len() < 2,
        "it holds more than one distribution: {}",
        list(infos)
    );
    let record = in_info("RECORD").context("it has no .dist-info/RECORD")?;
    let format = zip.text(in_info("WHEEL").context("it has no .dist-info/WHEEL")?)?;
    let is_known = format.lines().any(|it| it.starts_with("Wheel-Version: 1."));
    ensure!(is_known, "its Wheel-Version is not 1");
    let text = zip.text(record)?;
    let rows = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
        .into_records();
    let hashes: BTreeMap<String, String> = rows
        .flatten()
        .filter_map(|row| Some((row.get(0)?.into(), row.get(1)?.into())))
        .collect();

    let made = |bytes: Vec<u8>, executable: bool| {
        let hash =
            base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(Digest::of(&bytes).bytes());
        (
            if executable {
                Node::program(bytes)
            } else {
                Node::text(bytes)
            },
            format!("sha256={hash}"),
        )
    };
    let shebang = format!("#!{PYTHON}/bin/python\n");
    let mut files = BTreeMap::new();
    for member in zip
        .members
        .iter()
        .filter(|member| member.name != record.name)
    {
        let path = destination(&member.name, name, python)?;
        if is_left_out(&path) {
            continue;
        }
        let mut file = (
            zip.node(member)?,
            hashes.get(&member.name).cloned().unwrap_or_default(),
        );
        if loses_symbols(&path)
            && let (Node::File { data, .. }, hash) = &mut file
            && let Some(smaller) = stripped(store, zip, member)?
        {
            *data = smaller;
            // RECORD may go without a hash, which would take one more pass over gigabytes.
            hash.clear();
        }
        if is_script(&member.name)
            && let Node::File { access, data } = &mut file.0
        {
            *access = Access::PROGRAM;
            let mut start = Vec::new();
            std::io::Read::read_to_end(&mut std::io::Read::take(data.open()?, 8), &mut start)?;
            if start == b"#!python" {
                let bytes = data.bytes()?;
                let body = bytes
                    .splitn(2, |byte| *byte == b'\n')
                    .nth(1)
                    .unwrap_or_default();
                file = made([shebang.as_bytes(), body].concat(), true);
            }
        }
        files.insert(path, file);
    }
    let entry_points = match in_info("entry_points.txt") {
        Some(member) => zip.text(member)?,
        None => String::new(),
    };
    for (script, text) in scripts(&entry_points, PYTHON) {
        files.insert(format!("../../../bin/{script}"), made(text.into(), true));
    }
    files.insert(
        record.name.replace("/RECORD", "/INSTALLER"),
        made(b"imgforge\n".into(), false),
    );

    let mut rows = csv::WriterBuilder::new()
        .terminator(csv::Terminator::Any(b'\n'))
        .from_writer(Vec::new());
    for (path, (node, hash)) in &files {
        rows.write_record([
            path,
            hash,
            &node.data().map_or(0, |data| data.size()).to_string(),
        ])?;
    }
    rows.write_record([&record.name, "", ""])?;
    files.insert(record.name.clone(), made(rows.into_inner()?, false));
    Ok(files)
}

fn is_script(member: &str) -> bool {
    member
        .split_once('/')
        .is_some_and(|(top, rest)| top.ends_with(".data") && rest.starts_with("scripts/"))
}
