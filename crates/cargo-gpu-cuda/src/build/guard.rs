//! Keeps what is packed or run the same as what was verified.
//!
//! A lock keeps other `cargo gpu` commands out of the target folder. Plain cargo does not take it,
//! so each file is stamped as well.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use gpu_core::{Error, vars};
use gpu_host::{
    env,
    file_lock::{Access, FileLock},
    files,
    files::near,
};

use crate::ui::Ui;

const LOCK_FILE: &str = ".cargo-gpu-lock";

/// Cargo marks a target folder only if it makes it, and searches for sources pass over a marked one.
const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

/// Dropping it releases the target folder.
pub(crate) struct OutputGuard {
    _lock: Option<FileLock>,
    stamps: BTreeMap<PathBuf, Option<String>>,
}

impl OutputGuard {
    pub(super) fn lock(target_folder: &Path, ui: &Ui) -> Result<Self, Error> {
        if env::is_on(vars::IN_BUILD) {
            let error = Error::input("the command of [build] starts another build of cargo gpu");
            return Err(error.hint("have it run cargo itself, which gets the same toolkit there"));
        }
        let lock = wait_for_lock(target_folder, ui);
        ui.cancel.check()?;
        // Some network file systems have no locks. The stamps still hold there.
        if let Err(error) = &lock {
            ui.warn(format!("the target folder cannot be locked: {error}"));
        }
        Ok(Self { _lock: lock.ok(), stamps: BTreeMap::new() })
    }

    /// Call it before the file is verified.
    pub(super) fn stamp(&mut self, file: &Path) {
        self.stamps.insert(file.to_owned(), read_stamp(file));
    }

    pub(crate) fn check_unchanged(&self) -> Result<(), Error> {
        match self.stamps.iter().find(|(file, stamp)| read_stamp(file) != **stamp) {
            Some((file, _)) => Err(Error::check(format!(
                "{} changed after it was verified",
                near(file).display()
            ))
            .hint(
                "another cargo may have rebuilt it; wait until that ends, or pass `--target-dir`",
            )),
            None => Ok(()),
        }
    }
}

fn read_stamp(file: &Path) -> Option<String> {
    file.metadata().ok().map(|metadata| files::stamp(&metadata))
}

/// It polls, since Ctrl-C may by now only set a flag.
fn wait_for_lock(target_folder: &Path, ui: &Ui) -> io::Result<FileLock> {
    if !target_folder.exists() {
        files::write_atomically(&target_folder.join("CACHEDIR.TAG"), CACHE_TAG.as_bytes())?;
    }
    let lock = FileLock::open(&target_folder.join(LOCK_FILE))?;
    if !lock.try_take(Access::Exclusive)? {
        ui.status("Waiting", format!("for another cargo gpu in {}", near(target_folder).display()));
        while !lock.try_take(Access::Exclusive)? && ui.cancel.check().is_ok() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    Ok(lock)
}
