//! Finds custom ops: C++ files that register an op, and Python code that loads a library beside them.

use std::path::Path;

use super::Drafter;
use super::outline::Op;
use crate::project::code::{Module, paths};
use crate::project::is_aside;
use crate::util::events;
use crate::util::image_paths::APP;
use crate::util::text::{list, slug};
use crate::util::text_file::read_text;

const MAX_DEPTH: usize = 6;

impl Drafter<'_> {
    pub(super) fn add_ops(&mut self) {
        let code = self.code;
        let mut sources = paths(self.folder, MAX_DEPTH);
        sources.retain(|path| [".cc", ".cpp", ".cu"].iter().any(|end| path.ends_with(end)));
        for file in code
            .files
            .iter()
            .filter(|file| file.names.contains("method.load_op_library"))
        {
            for library in &file.libraries {
                let Some(op) = self.op_for(file, library, &sources) else {
                    continue;
                };
                if self.outline.ops.iter().all(|other| other.name != op.name) {
                    self.guessed(format!(
                        "the op that {} loads, from {}",
                        file.path,
                        list(&op.sources)
                    ));
                    self.outline.ops.push(op);
                }
            }
        }
        let compilers = code
            .files
            .iter()
            .filter(|file| file.runs_nvcc && file.path != "setup.py");
        if let Some(file) = compilers.into_iter().next() {
            events::warn(format!(
                "{} runs nvcc, and the image has no compiler. Build its kernels with [[ops]], \
                 or name a base that has nvcc in [base]",
                file.path
            ));
        }
    }

    /// The library's path is from the folder of the file that loads it, or else from the top.
    fn op_for(&self, loader: &Module, library: &str, all_sources: &[String]) -> Option<Op> {
        let library = library.trim_start_matches("./").trim_start_matches('/');
        let beside = Path::new(&loader.path).with_file_name(library);
        [beside.as_path(), Path::new(library)]
            .into_iter()
            .find_map(|place| {
                let stem = place.file_stem()?.to_str()?;
                let core = stem
                    .trim_start_matches("lib")
                    .trim_matches('_')
                    .trim_end_matches("_so");
                let mut sources = all_sources.to_vec();
                sources.retain(|path| {
                    Path::new(path).parent() == place.parent() && !is_aside(name_of(path))
                });
                // A folder may hold the sources of several libraries.
                let is_own = |path: &String| name_of(path).starts_with(core);
                if loader.libraries.len() > 1
                    || sources.iter().filter(|it| self.registers_op(it)).count() > 1
                        && sources.iter().any(is_own)
                {
                    sources.retain(is_own);
                }
                sources
                    .iter()
                    .any(|path| self.registers_op(path))
                    .then(|| Op {
                        name: slug(core).replace('-', "_"),
                        dest: format!("{APP}/{}", place.display()),
                        sources,
                    })
            })
    }

    fn registers_op(&self, path: &str) -> bool {
        read_text(&self.folder.join(path)).is_ok_and(|text| text.contains("REGISTER_OP"))
    }
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
