//! Lets Ctrl-C end the command only after it has killed its children and removed its files.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use anyhow::{Context, Result};
use gpu_core::Error;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    flag, low_level,
};
use tempfile::TempDir;

static RECEIVED: OnceLock<Arc<AtomicUsize>> = OnceLock::new();

/// From now on the first signal only sets a flag. A second one ends the process at once.
pub(crate) fn defer() {
    RECEIVED.get_or_init(|| {
        let (received, is_second) =
            (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            // These fail only for signals that cannot be caught.
            let _ = flag::register_conditional_default(signal, Arc::clone(&is_second));
            let _ = flag::register(signal, Arc::clone(&is_second));
            let _ = flag::register_usize(signal, Arc::clone(&received), signal as usize);
        }
        received
    });
}

fn received() -> Option<i32> {
    let signal = RECEIVED.get()?.load(Ordering::SeqCst) as i32;
    (signal != 0).then_some(signal)
}

pub fn check() -> Result<(), Error> {
    received().map_or(Ok(()), |_| Err(Error::machine("interrupted")))
}

/// Ends the process by the signal that was put off, if there was one.
pub fn resume() {
    if let Some(signal) = received() {
        let _ = low_level::emulate_default_handler(signal);
    }
}

/// A temporary folder that Ctrl-C does not leave behind.
pub(crate) fn scratch_folder() -> Result<TempDir> {
    defer();
    tempfile::Builder::new()
        .prefix("cargo-gpu-")
        .tempdir()
        .context("cannot make a folder in TMPDIR")
}
