//! A project's records on disk, each in a file that is named after the call's output.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use gpu_core::{Error, Result, digest::Digest};
use gpu_host::{files, store::Prefix};

use crate::record::Record;

/// A record of another version is never read, so its output is compiled again.
const RECORD_PREFIX: &str = concat!("record-", env!("CARGO_PKG_VERSION"), "-");
const SETTINGS: &str = "settings.json";

#[derive(Debug, Clone)]
pub struct Ledger(Prefix);

/// The records of one build script, or of the calls that come from none.
#[derive(Debug, Clone)]
pub struct Section(PathBuf);

impl Ledger {
    pub(crate) fn at(prefix: Prefix) -> Self {
        prefix.mark_used();
        Self(prefix)
    }

    /// Makes it, so that pruning knows it. Command lines may hold secrets, so only its owner can read it.
    pub fn create(&self) -> Result<&Path> {
        if !self.0.is_complete() {
            fs_err::create_dir_all(&self.0.0)?;
            fs_err::set_permissions(
                &self.0.0,
                std::os::unix::fs::PermissionsExt::from_mode(0o700),
            )?;
            fs_err::write(self.0.marker(), "")?;
        }
        Ok(&self.0.0)
    }

    /// For copies of the code that builds have verified.
    pub fn code_folder(&self) -> PathBuf {
        self.0.0.join("code")
    }

    /// For the calls that a builder makes later, by itself.
    pub fn keep_settings(&self, json: &str) -> Result<()> {
        Ok(files::write_if_changed(&self.create()?.join(SETTINGS), json.as_bytes())?)
    }

    pub(crate) fn latest_settings(&self) -> Option<String> {
        std::fs::read_to_string(self.0.0.join(SETTINGS)).ok()
    }

    /// `out_dir` is the build script's `OUT_DIR`.
    pub fn section(&self, out_dir: Option<&Path>) -> Section {
        let name = out_dir.map_or(&[][..], |folder| folder.as_os_str().as_encoded_bytes());
        Section(self.0.0.join(format!("section-{}", Digest::new(name).short())))
    }

    pub fn sections(&self) -> impl Iterator<Item = Section> {
        files::children(&self.0.0, "section-").into_iter().map(Section)
    }
}

impl Section {
    pub fn records(&self) -> Vec<Record> {
        let read = |file| serde_json::from_slice(&std::fs::read(file).ok()?).ok();
        files::children(&self.0, RECORD_PREFIX).into_iter().filter_map(read).collect()
    }

    /// Replaces the record of the same output.
    pub(crate) fn add(&self, record: &Record) -> Result<()> {
        if fs_err::create_dir(&self.0).is_ok() {
            self.mark_verified()?;
        }
        let json = serde_json::to_vec(record).map_err(|error| Error::input(error.to_string()))?;
        Ok(files::write_atomically(&self.file(&record.output), &json)?)
    }

    pub fn remove(&self, output: &Path) -> Result<()> {
        Ok(files::remove(&self.file(output))?)
    }

    /// Deleting it makes every earlier record stale.
    pub fn stamp(&self) -> PathBuf {
        self.0.join("stamp")
    }

    pub fn mark_verified(&self) -> Result<()> {
        Ok(files::write_atomically(&self.stamp(), b"")?)
    }

    pub(crate) fn verified_at(&self) -> Option<SystemTime> {
        self.stamp().metadata().ok()?.modified().ok()
    }

    /// Notes a state that building again would not change.
    pub fn accept(&self, state: &Digest) -> Result<()> {
        Ok(files::write_if_changed(&self.0.join("accepted"), state.as_str().as_bytes())?)
    }

    pub fn has_accepted(&self, state: &Digest) -> bool {
        std::fs::read_to_string(self.0.join("accepted")).is_ok_and(|text| text == state.as_str())
    }

    fn file(&self, output: &Path) -> PathBuf {
        let digest = Digest::new(output.as_os_str().as_encoded_bytes());
        self.0.join(format!("{RECORD_PREFIX}{}", digest.short()))
    }
}
