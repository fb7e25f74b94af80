//! What happens when this process is told to stop. The program owns the signals.

use std::path::Path;
use std::sync::Mutex;

/// The signals that a job gets in our place. Schedulers warn of a job's end with the last two.
pub const PASSED_ON: [i32; 6] = [
    libc::SIGINT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

type Receiver = Box<dyn Fn(Interrupt) + Send>;

static CLEANUPS: Mutex<Vec<Box<dyn Fn() + Send>>> = Mutex::new(Vec::new());
static JOB: Mutex<Option<Receiver>> = Mutex::new(None);
static ON_FIRST: Mutex<Option<fn()>> = Mutex::new(None);

#[derive(Clone, Copy)]
pub struct Interrupt {
    pub signal: i32,
    /// Whether the terminal has sent it, to each process in the foreground.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub is_typed: bool,
}

/// Has `handle_signals` called once there is something to undo, or a job to pass them on to.
pub fn when_first_needed(handle_signals: fn()) {
    *ON_FIRST.lock().unwrap() = Some(handle_signals);
}

fn start_handling() {
    if let Some(handle_signals) = ON_FIRST.lock().unwrap().take() {
        handle_signals();
    }
}

/// Adds work for `clean_up`.
pub fn on_interrupt(cleanup: impl Fn() + Send + 'static) {
    CLEANUPS.lock().unwrap().push(Box::new(cleanup));
    start_handling();
}

/// For a temporary file among the user's. It may be gone by then.
pub fn remove_on_interrupt(file: &Path) {
    let file = file.to_owned();
    on_interrupt(move || drop(std::fs::remove_file(&file)));
}

pub fn clean_up() {
    for cleanup in CLEANUPS.lock().unwrap().iter() {
        cleanup();
    }
}

/// While it lives, signals go to a job, and this process goes on.
pub struct Passing(());

pub fn pass_on(receiver: impl Fn(Interrupt) + Send + 'static) -> Passing {
    *JOB.lock().unwrap() = Some(Box::new(receiver));
    start_handling();
    Passing(())
}

impl Drop for Passing {
    fn drop(&mut self) {
        *JOB.lock().unwrap() = None;
    }
}

/// Says whether there was a job to give it to.
pub fn give_to_job(interrupt: Interrupt) -> bool {
    let job = JOB.lock().unwrap();
    job.as_ref().map(|receiver| receiver(interrupt)).is_some()
}
