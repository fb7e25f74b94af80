//! Stubs: empty wheels that a solver takes in place of a package. One stands for a package that
//! counts as installed, or for an sdist that is not built yet.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use lazy_regex::regex;
use pep440_rs::Version;
use pep508_rs::{PackageName, Requirement};

use super::PipTask;
use crate::layer::Zip;

pub const MARK: &str = "+imgforge";

/// A version that meets the same requirements as `real`, and that no index has.
pub fn version(real: &Version) -> String {
    format!("{}{MARK}", real.clone().without_local())
}

/// The text of a file of requirements.
pub fn lines(requirements: &[Requirement]) -> String {
    requirements
        .iter()
        .map(|line| format!("{line}\n"))
        .collect()
}

/// The text of the task's constraints, and of those that hold each stand-in to its stub.
pub fn constraints(task: &PipTask) -> String {
    let stand_ins = task.stand_ins.iter();
    let held = stand_ins.map(|(name, real)| format!("{name}=={}\n", version(real)));
    lines(&task.constraints) + &held.collect::<String>()
}

/// The version that a stub's stands for.
pub fn real_version(version: &str) -> Option<&str> {
    version.strip_suffix(MARK)
}

/// The files of an empty distribution, by their paths in site-packages.
pub fn dist_info(
    name: &str,
    version: &str,
    requires_python: Option<&str>,
) -> Vec<(String, String)> {
    let folder = format!("{}-{version}.dist-info", name.replace('-', "_"));
    let python = requires_python
        .map(|bound| format!("Requires-Python: {}\n", bound.replace('\n', " ")))
        .unwrap_or_default();
    let files = vec![
        (
            format!("{folder}/METADATA"),
            format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{python}"),
        ),
        (
            format!("{folder}/WHEEL"),
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py2-none-any\nTag: py3-none-any\n"
                .into(),
        ),
    ];
    with_record(&folder, files)
}

fn with_record(folder: &str, mut files: Vec<(String, String)>) -> Vec<(String, String)> {
    let record: String = files
        .iter()
        .map(|(path, _)| format!("{path},,\n"))
        .collect();
    files.push((
        format!("{folder}/RECORD"),
        format!("{record}{folder}/RECORD,,\n"),
    ));
    files
}

/// A stub's file name and bytes.
pub fn wheel(
    name: &PackageName,
    real: &Version,
    requires_python: Option<&str>,
) -> Result<(String, Vec<u8>)> {
    let version = version(real);
    let files = dist_info(name.as_ref(), &version, requires_python);
    Ok((file_name(name, real), zip(files)?))
}

/// Puts a wheel where a solver will read it. pip before 24.1 took a requirement with a malformed
/// version, and uv refuses the whole wheel for one. Such a wheel is shown with that version removed.
pub fn show(wheel: &Path, place: &Path) -> Result<()> {
    let archive = Zip::open(wheel)?;
    let member = archive.find(|name| name.ends_with(".dist-info/METADATA"));
    let member = member.context("a wheel has no METADATA")?;
    let metadata = archive.text(member)?;
    let line = regex!(r"(?m)^Requires-Dist: *(([\w.-]+ *(?:\[.*?\])?)[^;\r\n]*(;[^\r\n]*)?)");
    let mended = line.replace_all(&metadata, |found: &regex::Captures| {
        let (whole, marker) = (&found[1], found.get(3).map_or("", |it| it.as_str()));
        match whole.contains('@') || whole.parse::<Requirement>().is_ok() {
            true => found[0].to_owned(),
            false => format!("Requires-Dist: {}{marker}", &found[2]),
        }
    });
    if mended == metadata {
        return Ok(fs_err::os::unix::fs::symlink(wheel, place)?);
    }
    let folder = member.name.trim_end_matches("/METADATA");
    let wheel_file = archive.find(|name| name == format!("{folder}/WHEEL"));
    let wheel_file = wheel_file.context("a wheel has no WHEEL")?;
    let files = vec![
        (member.name.clone(), mended.into()),
        (wheel_file.name.clone(), archive.text(wheel_file)?),
    ];
    Ok(fs_err::write(place, zip(with_record(folder, files))?)?)
}

fn zip(files: Vec<(String, String)>) -> Result<Vec<u8>> {
    let mut zip = rawzip::ZipArchiveWriter::new(Vec::new());
    for (path, text) in files {
        // uv refuses a stored member whose size follows it.
        let (mut entry, config) = zip
            .new_file(path.as_str())
            .compression_method(rawzip::CompressionMethod::DEFLATE)
            .start()?;
        let mut data = config.wrap(flate2::write::DeflateEncoder::new(
            &mut entry,
            flate2::Compression::fast(),
        ));
        data.write_all(text.as_bytes())?;
        let (deflate, descriptor) = data.finish()?;
        deflate.finish()?;
        entry.finish(descriptor)?;
    }
    Ok(zip.finish()?)
}

pub fn file_name(name: &PackageName, real: &Version) -> String {
    let name = name.as_dist_info_name();
    format!("{name}-{}-py2.py3-none-any.whl", version(real))
}

pub fn write(
    folder: &Path,
    name: &PackageName,
    real: &Version,
    requires_python: Option<&str>,
) -> Result<()> {
    let (file, bytes) = wheel(name, real, requires_python)?;
    Ok(fs_err::write(folder.join(file), bytes)?)
}
