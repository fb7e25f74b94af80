//! What the pipeline reports while it works. `cli` decides how it is shown.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

#[non_exhaustive]
pub enum Event<'a> {
    /// The tasks that follow belong to this stage.
    Stage(Stage),
    /// `bytes` is the size of the work, where that is known.
    Started {
        task: u64,
        title: &'a str,
        bytes: Option<u64>,
    },
    Advanced {
        task: u64,
        bytes: u64,
    },
    Ended {
        task: u64,
        succeeded: bool,
    },
    Note(&'a str),
    Warning(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Stage {
    Lock,
    Build,
    Test,
    /// Writing, loading or pushing the image.
    Deliver,
}

type Listener = Box<dyn Fn(Event) + Send + Sync>;
static LISTENER: OnceLock<Listener> = OnceLock::new();

pub fn listen(listener: Listener) {
    LISTENER.get_or_init(|| listener);
}

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Does work whose result may be thrown away, so that only its tasks are worth reporting.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_QUIET.swap(true, Ordering::Relaxed);
    let result = work();
    IS_QUIET.store(before, Ordering::Relaxed);
    result
}

fn emit(event: Event) {
    let is_news = matches!(event, Event::Stage(_) | Event::Note(_) | Event::Warning(_));
    if is_news && IS_QUIET.load(Ordering::Relaxed) {
        return;
    }
    if let Some(listener) = LISTENER.get() {
        listener(event);
    }
}

pub fn stage(stage: Stage) {
    emit(Event::Stage(stage));
}

pub fn note(text: impl AsRef<str>) {
    emit(Event::Note(text.as_ref()));
}

/// For what several parts of one run may find.
pub fn note_once(text: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if !IS_QUIET.load(Ordering::Relaxed) && SAID.lock().unwrap().insert(text.clone()) {
        note(text);
    }
}

pub fn warn(text: impl AsRef<str>) {
    emit(Event::Warning(text.as_ref()));
}

/// A piece of work in progress.
#[derive(Clone, Copy)]
pub struct Task(u64);

impl Task {
    pub fn advance(&self, bytes: u64) {
        emit(Event::Advanced {
            task: self.0,
            bytes,
        });
    }
}

/// Reports the start and the end of `work`.
pub fn task<T>(
    title: &str,
    bytes: Option<u64>,
    work: impl FnOnce(&Task) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let task = NEXT.fetch_add(1, Ordering::Relaxed);
    emit(Event::Started { task, title, bytes });
    let result = work(&Task(task));
    emit(Event::Ended {
        task,
        succeeded: result.is_ok(),
    });
    result
}
