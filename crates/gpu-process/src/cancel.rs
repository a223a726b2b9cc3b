//! Lets Ctrl-C end the command only after it has killed its children and removed its files.

use std::{
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst},
    },
};

use gpu_core::Error;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    low_level,
};
use tempfile::TempDir;

/// Whether the user has asked the command to stop. The default is never cancelled.
#[derive(Debug, Clone, Default)]
pub struct Cancel(Arc<State>);

#[derive(Debug, Default)]
struct State {
    /// The last one that arrived, or 0.
    signal: AtomicI32,
    deferring_first: Arc<AtomicUsize>,
    deferring_all: Arc<AtomicUsize>,
}

/// While there is one, a signal does not end the process, and [`Cancel::check`] fails instead.
#[derive(Debug)]
pub struct Deferral(Arc<AtomicUsize>);

/// A folder that only its owner can read, and that Ctrl-C does not leave behind.
#[derive(Debug)]
pub struct TemporaryFolder {
    folder: TempDir,
    _deferral: Deferral,
}

impl Cancel {
    /// A signal that this process was started to ignore, as by `nohup`, stays ignored.
    pub fn on_signals() -> Self {
        let cancel = Self::default();
        for signal in [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| !is_ignored(*signal)) {
            let state = Arc::clone(&cancel.0);
            let handler = move || {
                if !state.defers(signal) {
                    let _ = low_level::emulate_default_handler(signal);
                }
            };
            // SAFETY: the handler uses only atomics and a function that is async-signal-safe.
            // Registering fails only for signals that cannot be caught.
            let _ = unsafe { low_level::register(signal, handler) };
        }
        cancel
    }

    pub fn check(&self) -> Result<(), Error> {
        if self.0.signal.load(SeqCst) == 0 { Ok(()) } else { Err(Error::machine("interrupted")) }
    }

    /// Puts off the first signal. A second one still ends the process at once.
    pub fn defer(&self) -> Deferral {
        Deferral::new(&self.0.deferring_first)
    }

    /// Puts off every signal. People press Ctrl-C twice, and `timeout` and CI runners send two
    /// signals, but a rented pod must still be released.
    pub fn defer_all(&self) -> Deferral {
        Deferral::new(&self.0.deferring_all)
    }

    /// Ends the process by the signal that was put off, if there was one.
    pub fn resume(&self) {
        if let signal @ 1.. = self.0.signal.load(SeqCst) {
            let _ = low_level::emulate_default_handler(signal);
        }
    }

    pub fn temporary_folder(&self) -> io::Result<TemporaryFolder> {
        let _deferral = self.defer();
        let folder = gpu_host::files::private_folder_in(&std::env::temp_dir())?;
        Ok(TemporaryFolder { folder, _deferral })
    }
}

impl State {
    /// Notes the signal, and says whether the process goes on.
    fn defers(&self, signal: i32) -> bool {
        let is_first = self.signal.swap(signal, SeqCst) == 0;
        self.deferring_all.load(SeqCst) > 0 || is_first && self.deferring_first.load(SeqCst) > 0
    }
}

impl Deferral {
    fn new(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, SeqCst);
        Self(Arc::clone(count))
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl TemporaryFolder {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the process outlives a first and a second signal.
    fn outlives<T>(hold: impl Fn(&Cancel) -> T) -> [bool; 2] {
        let cancel = Cancel::default();
        let _held = hold(&cancel);
        assert!(cancel.check().is_ok());
        let outlives = [SIGINT, SIGTERM].map(|signal| cancel.0.defers(signal));
        assert!(cancel.check().is_err());
        outlives
    }

    #[test]
    fn a_signal_is_put_off_only_while_there_is_something_to_clean_up() {
        assert_eq!(outlives(|cancel| drop(cancel.defer())), [false, false]);
        assert_eq!(outlives(Cancel::temporary_folder), [true, false]);
        assert_eq!(outlives(Cancel::defer_all), [true, true]);
    }
}
