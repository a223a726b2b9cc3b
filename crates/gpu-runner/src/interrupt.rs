//! Lets Ctrl-C end the command only after it has killed its children and removed its files.

use std::sync::{
    Once,
    atomic::{AtomicI32, AtomicUsize, Ordering},
};

use anyhow::{Context, Result};
use gpu_core::Error;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    low_level,
};
use tempfile::TempDir;

/// The last signal, or 0.
static RECEIVED: AtomicI32 = AtomicI32::new(0);
/// How many [`SignalShield`]s there are.
static SHIELDS: AtomicUsize = AtomicUsize::new(0);

/// From now on the first signal only sets a flag. A second one ends the process at once.
pub(crate) fn defer() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            let handler = move || {
                let is_second = RECEIVED.swap(signal, Ordering::SeqCst) != 0;
                if is_second && SHIELDS.load(Ordering::SeqCst) == 0 {
                    let _ = low_level::emulate_default_handler(signal);
                }
            };
            // SAFETY: the handler uses only atomics and a function that is async-signal-safe.
            // Registering fails only for signals that cannot be caught.
            let _ = unsafe { low_level::register(signal, handler) };
        }
    });
}

/// While there is one, a second signal is put off too. People press Ctrl-C twice, and `timeout`
/// and CI runners send two signals, but a rented pod must still be released.
pub(crate) struct SignalShield(());

impl SignalShield {
    pub(crate) fn raise() -> Self {
        defer();
        SHIELDS.fetch_add(1, Ordering::SeqCst);
        Self(())
    }
}

impl Drop for SignalShield {
    fn drop(&mut self) {
        SHIELDS.fetch_sub(1, Ordering::SeqCst);
    }
}

fn received() -> Option<i32> {
    Some(RECEIVED.load(Ordering::SeqCst)).filter(|signal| *signal != 0)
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
