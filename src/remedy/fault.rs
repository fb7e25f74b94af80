//! Something that is wrong with an image, with what is known of how to mend it.

use std::cmp::Ordering;
use std::fmt;

use pep508_rs::PackageName;

use super::{Edit, Remedy};

#[derive(Clone, Debug, Default)]
pub struct Fault {
    /// The id of the check that found it.
    pub check: String,
    /// False for one that was found in code that has not run, which gives only a warning.
    pub is_fatal: bool,
    /// The error, in one line. Two faults with one summary are the same fault.
    pub summary: String,
    /// The calls in the user's own code that led to it, the outermost first.
    pub calls: Vec<Line>,
    /// What it means, in plain words, if a known message says so.
    pub cause: Option<String>,
    /// The likeliest first. Each is enough by itself.
    pub remedies: Vec<Remedy>,
    /// What to do, where no edit of the spec is known to help.
    pub advice: Option<String>,
    /// The module that was not found.
    pub absent: Option<String>,
    /// The package that lacks a name which the code uses.
    pub owner: Option<PackageName>,
    /// The packages whose code was running, the innermost first.
    pub suspects: Vec<PackageName>,
    /// The package that the `imports` check was importing.
    pub imported: Option<PackageName>,
    /// Whether other versions of the packages could make a difference.
    pub depends_on_versions: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub file: String,
    pub number: u32,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.number)
    }
}

impl Fault {
    /// The summary, after its place in the user's code.
    pub fn headline(&self) -> String {
        match self.calls.last() {
            Some(line) => format!("{line}: {}", self.summary),
            None => self.summary.clone(),
        }
    }

    pub fn next_step(&self) -> Option<String> {
        let searched = self.owner.as_ref().or(self.suspects.first());
        let search = searched.filter(|_| self.depends_on_versions).map(|name| {
            let how = ", and `imgforge build --fix` looks for one";
            // A search through TensorFlow's releases is made only for a fault that stops the job.
            let is_searched = self.is_fatal || name.as_ref() != "tensorflow";
            format!(
                "another version of {name} may work{}",
                if is_searched { how } else { "" }
            )
        });
        let mut steps = match self.remedies.is_empty() {
            true => Vec::from_iter(self.advice.clone().or(search)),
            false => vec![Remedy::one_of(&self.remedies)],
        };
        if let Some(name) = self.imported.clone().filter(|_| self.remedies.is_empty()) {
            let skip = Remedy::from(Edit::SkipImport(name));
            steps.push(format!("if the job does not import it, {skip}"));
        }
        let all = Vec::from_iter(self.cause.iter().cloned().chain(steps));
        (!all.is_empty()).then(|| all.join("; "))
    }

    pub fn involves(&self, name: &PackageName) -> bool {
        self.owner.as_ref() == Some(name) || self.suspects.contains(name)
    }

    /// Whether the job came further to this fault than to `other`. The first call in which they
    /// differ decides, since a later line of one function runs later.
    pub fn compare_progress(&self, other: &Self) -> Ordering {
        let mut pairs = self.calls.iter().zip(&other.calls);
        match pairs.find(|(own, other)| own != other) {
            Some((own, other)) if own.file == other.file => own.number.cmp(&other.number),
            _ => Ordering::Equal,
        }
    }
}
