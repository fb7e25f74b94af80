//! Shows events on stderr. A terminal gets bars that clear themselves. A log gets a line for each
//! stage, and one whenever it has been silent for a while. `--verbose` adds a line for each task.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::util::events::{Event, Stage};
use crate::util::text::{list_first, redact, size};

/// How long a log may stay silent. Someone is usually watching a lock, and a build takes minutes.
const LOCK_SILENCE: Duration = Duration::from_secs(5);
const OTHER_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Quiet,
    Usual,
    Verbose,
}

struct Progress {
    detail: Detail,
    bars: MultiProgress,
    start: Instant,
    last_line: Instant,
    stage: Option<Stage>,
    /// A stage is announced by its first task, so one that the cache makes needless has no line.
    is_announced: bool,
    /// By their ids, which is the order in which they started.
    running: BTreeMap<u64, Running>,
}

struct Running {
    title: String,
    bytes: Option<u64>,
    since: Instant,
    bar: ProgressBar,
}

pub fn complain(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", redact(text));
}

pub fn listener(detail: Detail) -> Box<dyn Fn(Event) + Send + Sync> {
    let progress = Arc::new(Mutex::new(Progress {
        detail,
        bars: MultiProgress::new(),
        start: Instant::now(),
        last_line: Instant::now(),
        stage: None,
        is_announced: true,
        running: BTreeMap::new(),
    }));
    let watched = progress.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_millis(500));
            watched.lock().unwrap().break_silence();
        }
    });
    Box::new(move |event| progress.lock().unwrap().show(event))
}

impl Progress {
    fn show(&mut self, event: Event) {
        match event {
            Event::Warning(text) => self.print(&format!("warning: {text}")),
            _ if self.detail == Detail::Quiet => {}
            Event::Note(text) => self.print(text),
            Event::Stage(stage) => self.is_announced &= self.stage.replace(stage) == Some(stage),
            Event::Started { task, title, bytes } => self.begin(task, title, bytes),
            Event::Advanced { task, bytes } => {
                if let Some(work) = self.running.get(&task) {
                    work.bar.inc(bytes);
                }
            }
            Event::Ended { task, succeeded } => self.end(task, succeeded),
        }
    }

    fn begin(&mut self, task: u64, title: &str, bytes: Option<u64>) {
        let is_log = self.bars.is_hidden();
        if self.running.is_empty() {
            self.last_line = Instant::now();
        }
        if let Some(stage) = self.stage.filter(|_| is_log && !self.is_announced) {
            self.is_announced = true;
            self.print_timed(match stage {
                Stage::Lock => "choosing versions",
                Stage::Build => "building the layers",
                Stage::Test => "testing the image",
                Stage::Deliver => "delivering the image",
            });
        }
        let work = Running {
            title: title.into(),
            bytes,
            since: Instant::now(),
            bar: match is_log {
                true => ProgressBar::hidden(),
                false => bar(&self.bars, title, bytes),
            },
        };
        self.running.insert(task, work);
    }

    fn end(&mut self, task: u64, succeeded: bool) {
        let Some(work) = self.running.remove(&task) else {
            return;
        };
        work.bar.finish_and_clear();
        if succeeded && self.detail == Detail::Verbose {
            let bytes = work.bytes.map(|bytes| format!("{} in ", size(bytes)));
            let seconds = work.since.elapsed().as_secs_f64();
            self.print_timed(&format!(
                "{}: {}{seconds:.1} s",
                work.title,
                bytes.unwrap_or_default()
            ));
        }
    }

    fn break_silence(&mut self) {
        let limit = match self.stage {
            Some(Stage::Lock) => LOCK_SILENCE,
            _ => OTHER_SILENCE,
        };
        if self.bars.is_hidden() && !self.running.is_empty() && self.last_line.elapsed() > limit {
            let latest_first = self.running.values().rev().map(|work| &work.title);
            self.print_timed(&format!("  still at work: {}", list_first(2, latest_first)));
        }
    }

    fn print_timed(&mut self, text: &str) {
        self.print(&format!(
            "[{:6.1}s] {text}",
            self.start.elapsed().as_secs_f64()
        ));
    }

    fn print(&mut self, text: &str) {
        self.last_line = Instant::now();
        self.bars.suspend(|| complain(text));
    }
}

fn bar(bars: &MultiProgress, title: &str, bytes: Option<u64>) -> ProgressBar {
    let template = match bytes {
        Some(_) => "{spinner} {msg:48!} [{bar:24}] {decimal_bytes}/{decimal_total_bytes}",
        None => "{spinner} {msg:48!} {elapsed}",
    };
    let style = ProgressStyle::with_template(template)
        .expect("the template is valid")
        .progress_chars("=> ");
    let bar = bars.add(
        ProgressBar::new(bytes.unwrap_or(0))
            .with_style(style)
            .with_message(redact(title)),
    );
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}
