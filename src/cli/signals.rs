//! The program's signals, and its panics.

use std::time::Duration;

use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::util::interrupt::{self, Interrupt};

/// As a shell reports a program that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;
/// As any Rust program exits after a panic.
const PANICKED: i32 = 101;
const CLEANING: Duration = Duration::from_secs(20);
/// Linux's SI_KERNEL, which a signal from the terminal has.
const FROM_KERNEL: i32 = 0x80;

pub fn handle() {
    let heeded = interrupt::PASSED_ON
        .into_iter()
        .filter(|signal| !is_ignored(*signal));
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(heeded).expect("these can be handled");
    std::thread::spawn(move || {
        for info in signals.forever() {
            let interrupt = Interrupt {
                signal: info.si_signo,
                is_typed: info.si_code == FROM_KERNEL,
            };
            if !interrupt::give_to_job(interrupt) {
                interrupt::clean_up();
                std::process::exit(INTERRUPTED);
            }
        }
    });
}

/// The release build does not unwind, so nothing else would remove containers and half-written files.
pub fn clean_up_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        // The thread that has panicked may hold a lock that the cleaning needs.
        let (done, wait) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            interrupt::clean_up();
            done.send(())
        });
        let _ = wait.recv_timeout(CLEANING);
        std::process::exit(PANICKED);
    }));
}

/// As under `nohup`.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: the struct is plain numbers, and with no new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
