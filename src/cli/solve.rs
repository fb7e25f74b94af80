//! `imgforge solve`.

use anyhow::Result;
use serde_json::json;

use super::{Global, SpecPath};
use crate::compat::{self, CudaFrom};
use crate::version::list;

#[derive(clap::Args)]
pub struct Solve {
    #[command(flatten)]
    spec: SpecPath,
}

impl Solve {
    pub fn run(&self, global: &Global) -> Result<()> {
        let (spec, matrix) = (self.spec.load()?, global.matrix()?);
        let mut solution = compat::solve(&matrix, &crate::lock::wants(&spec, &matrix)?)?;
        let (stack, cuda) = (&solution.stack, solution.stack.cuda.as_ref());
        solution.warnings.extend(crate::lock::cuda_to_bring(&spec, stack));
        solution.warnings.iter().for_each(crate::events::warn);
        let summary = json!({
            "tensorflow": stack.tensorflow,
            "distribution": stack.distribution,
            "python": stack.python,
            "cuda": cuda.map(|cuda| &cuda.version),
            "cudnn": cuda.map(|cuda| &cuda.cudnn),
            "cuda_from": cuda.map(|cuda| cuda.from),
            "min_driver": cuda.map(|cuda| &cuda.min_driver),
            "warnings": solution.warnings,
        });
        global.show(&summary, || {
            let width = solution.reasons.iter().map(|(_, value, _)| value.len()).max().unwrap_or(0);
            solution.reasons.iter().for_each(|(name, value, why)| say!("{name:10}  {value:width$}  {why}"));
            if !solution.rules.is_empty() {
                say!("{:10}  {}", "rules", list(solution.rules.iter().map(|(rule, _)| &rule.name)));
            }
            if let Some(cuda) = cuda.filter(|cuda| cuda.from == CudaFrom::Base) {
                say!("{:10}  {}", "sonames", list(cuda.needs.libraries.values()));
            }
        })
    }
}
