//! Finds the line on which a job died, for a log whose failure no message explains.

use std::sync::LazyLock;

use regex::Regex;

use super::knowledge::{KNOWLEDGE, Message};
use super::wording::quote;
use super::{Finding, Severity};

const TRACEBACK: &str = "Traceback (most recent call last)";
const EXCEPTION_FIX: &str = "search for these words, and read the last frames of the traceback";
const WRAPPER_FIX: &str = "this only reports a failure: find the job's own log, and give all of it";
/// The rank of an exception that only reports another failure: below every fatal line.
const WRAPPER: usize = usize::MAX;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("our patterns are valid")
}

/// An exception with a usual name. The first group is what stands before it.
static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r#"^(|.*?[ \t"|>:\]])((?:[a-zA-Z0-9_]+\.)*(?:[A-Z][a-zA-Z0-9_]*Error|[a-zA-Z0-9_]*Exception)"#,
        r"(?: \(see above for traceback\))?(?:: .*|:? *))$"
    ))
});
/// An exception with any name, which only its place in a traceback gives away.
static ANY_EXCEPTION: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(?:[a-zA-Z0-9_.]+\.[a-zA-Z0-9_]+|[A-Z][a-z]+[A-Z][a-zA-Z]+)(?:: .*)?$")
});
/// What may stand before an exception that has no traceback: pytest's mark, a rank or a container.
static MARGIN: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:E|.*[|\]]:?|[0-9TZ:. -]+)?[ \t]*$"));
static WRAPS_ANOTHER: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"^[^ ]+: +(?:Traceback|Graph execution error|in user code|[0-9]+ root error|",
        r"Exception encountered when calling|Failed to import |initialization failed)|",
        r"^[^ ]*(?:CalledProcess|ChildFailed|ExecuteUserScript|Algorithm|UnexpectedStatus)E"
    ))
});

struct Candidate {
    line: u64,
    quote: String,
    fix: &'static str,
    /// The lower, the more it tells.
    rank: usize,
}

#[derive(Default)]
pub struct Fatal {
    /// The last exception that no message explains.
    exception: Option<Candidate>,
    /// The most telling of the other fatal lines, which may all follow from a known error.
    crash: Option<Candidate>,
    /// The column of the traceback that is being read, which is the width of the platform's prefix.
    traceback: Option<usize>,
    /// The line of a traceback whose exception has not come, as in a log that was cut short.
    unfinished: Option<u64>,
    /// Python said that it ignores the next exception, as it does with those of destructors.
    is_ignored: bool,
    was_explained: bool,
    /// The next exception was raised while the last one was handled.
    is_chained: bool,
    /// A failed graph gives its reason far below the exception, on the line before the node's name.
    is_in_graph_error: bool,
    graph_reason: Option<Candidate>,
}

impl Fatal {
    /// Notes a line that matches the fatal line of this rank in `messages.toml`.
    pub fn note_crash(&mut self, words: &str, number: u64, rank: usize) {
        let fix = match KNOWLEDGE.fatal_lines.get(rank) {
            Some(fatal) => &fatal.fix,
            None => WRAPPER_FIX,
        };
        if self.crash.as_ref().is_none_or(|crash| rank < crash.rank) {
            self.crash = Some(Candidate::new(words, number, fix, rank));
        }
    }

    /// Follows Python's tracebacks. `messages` are those that match the line.
    pub fn read(&mut self, line: &str, number: u64, messages: &[&Message]) {
        // A warning says that the job goes on, so it does not account for an exception.
        let is_explained = messages
            .iter()
            .any(|message| message.severity != Severity::Warning);
        let is_deadly = messages.iter().any(|message| message.is_deadly());
        if self.is_in_graph_error {
            self.read_graph_error(line, number, is_deadly);
        }
        if line.contains("Exception ignored ") {
            self.is_ignored = true;
        } else if line.contains("the above exception") || line.contains("The above exception") {
            self.is_chained = true;
        } else if let Some(column) = line.find(TRACEBACK) {
            self.traceback = Some(column);
            self.unfinished = (!self.is_ignored).then_some(number);
        } else if let Some(exception) = self.exception_in(line) {
            self.note_exception(exception, number, is_explained);
        } else if is_deadly && self.is_just_after_exception(number) {
            // The exception's text goes on over several lines.
            self.exception = None;
            self.was_explained = true;
        } else if self.traceback.is_none() && line.contains("\", line ") {
            self.traceback = line.find("  File \"");
        }
    }

    fn is_just_after_exception(&self, number: u64) -> bool {
        let exception = self.exception.as_ref();
        exception.is_some_and(|exception| number - exception.line <= 2)
    }

    fn exception_in<'a>(&self, line: &'a str) -> Option<&'a str> {
        let may_be_named = line.contains("Error") || line.contains("Exception");
        if may_be_named && let Some(found) = EXCEPTION.captures(line) {
            let before = found[1].trim_end();
            let is_code = before.ends_with("raise") || before.ends_with("except");
            // A metric such as `MeanAbsoluteError: 0.25` has a number for its text.
            let text = found[2].split_once(": ").map(|(_, text)| text.trim());
            let has_text = text.is_some_and(|text| text.parse::<f64>().is_err());
            let stands_alone = has_text && MARGIN.is_match(&found[1]);
            if !is_code && (self.traceback.is_some() || stands_alone) {
                return found.get(2).map(|exception| exception.as_str());
            }
        }
        let rest = line.get(self.traceback?..)?;
        ANY_EXCEPTION.is_match(rest).then_some(rest)
    }

    fn note_exception(&mut self, exception: &str, number: u64, is_explained: bool) {
        self.traceback = None;
        self.unfinished = None;
        let is_chained = std::mem::take(&mut self.is_chained);
        if std::mem::take(&mut self.is_ignored) {
            return;
        }
        self.was_explained = is_explained || (is_chained && self.was_explained);
        if self.was_explained {
            if is_chained {
                self.exception = None;
            }
        } else if WRAPS_ANOTHER.is_match(exception) {
            self.is_in_graph_error = exception.contains("Graph execution error");
            self.note_crash(exception, number, WRAPPER);
        } else {
            self.exception = Some(Candidate::new(exception, number, EXCEPTION_FIX, 0));
        }
    }

    fn read_graph_error(&mut self, line: &str, number: u64, is_explained: bool) {
        if is_explained {
            self.is_in_graph_error = false;
        } else if line.contains("[[") && line.contains("]]") {
            self.is_in_graph_error = false;
            self.exception = self.graph_reason.take();
        } else if !line.trim().is_empty() {
            self.graph_reason = Some(Candidate::new(line, number, EXCEPTION_FIX, 0));
        }
    }

    /// `is_death_known` says that the log has a finding of which a job dies.
    pub fn finding(mut self, is_death_known: bool) -> Option<Finding> {
        if let Some(number) = self.unfinished {
            self.note_crash(TRACEBACK, number, WRAPPER);
        }
        let crash = self.crash.filter(|_| !is_death_known);
        let fatal = match (self.exception, crash) {
            (Some(exception), Some(crash)) if crash.rank == 0 && crash.is_far_below(&exception) => {
                crash
            }
            (exception, crash) => exception.or(crash)?,
        };
        Some(Finding {
            id: "unknown".to_owned(),
            severity: Severity::Error,
            cause: format!(
                "the job failed on a line that doctor does not know: {}",
                fatal.quote
            ),
            fix: fatal.fix.to_owned(),
            line: Some(fatal.line),
            ..Finding::default()
        })
    }
}

impl Candidate {
    fn new(words: &str, line: u64, fix: &'static str, rank: usize) -> Self {
        /// Where a string ends, in a line of JSON.
        static FIELD_END: LazyLock<Regex> =
            LazyLock::new(|| regex(r#"", ?"[a-zA-Z_@]+":|"\}+,? *$"#));
        let end = FIELD_END.find(words).map_or(words.len(), |end| end.start());
        Self {
            line,
            quote: quote(&words[..end]),
            fix,
            rank,
        }
    }

    /// A job that logs this much after an exception has outlived it.
    fn is_far_below(&self, other: &Self) -> bool {
        self.line > other.line + 20
    }
}
