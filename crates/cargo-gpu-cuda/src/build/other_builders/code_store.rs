//! Keeps a copy of each piece of device code that was found, and what cuobjdump said of it.
//!
//! A builder may delete its objects, and reading a large library again would slow every build.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use gpu_core::{
    digest::Digest,
    dump::{self, DumpedImage},
    image::Image,
};
use gpu_host::{cmd, command::Cmd, environment::Environment, files};
use gpu_wrapper::{
    device_code::{self, CodeFormat, DeviceCode, Fingerprint},
    ledger::Ledger,
};
use serde::{Serialize, de::DeserializeOwned};

/// Each edit leaves new code here, and any of it can be taken from its artifact again.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// A file can change again within one tick of the file system's clock, and keep its stamp.
const COARSEST_TICK: Duration = Duration::from_secs(2);

pub(crate) struct CodeStore {
    ledger: Ledger,
}

impl CodeStore {
    pub(crate) fn open(ledger: Ledger) -> Self {
        for file in files::children(&ledger.code_folder(), "") {
            let age = file.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if age > Some(KEPT_FOR) {
                let _ = files::remove(&file);
            }
        }
        Self { ledger }
    }

    /// The device code in a file. What is `known` gets a copy here.
    pub(super) fn scan(
        &self,
        file: &Path,
        known: &BTreeSet<Fingerprint>,
    ) -> Result<Vec<DeviceCode>> {
        let metadata = fs_err::metadata(file)?;
        let key =
            [file.display().to_string(), files::stamp(&metadata), serde_json::to_string(known)?];
        let memo = self.path(&Digest::from_parts(key), "scan");
        let has_copy =
            |code: &DeviceCode| !known.contains(&code.fingerprint) || is_kept(&self.copy(code));
        if let Some(found) = read::<Vec<_>>(&memo).filter(|found| found.iter().all(has_copy)) {
            return Ok(found);
        }
        self.ledger.create()?;
        let found = device_code::find(file, known, |code, bytes| {
            if !has_copy(code) {
                files::write_atomically(&self.copy(code), bytes)?;
            }
            Ok(())
        })?;
        if files::change_time(&metadata).elapsed().is_ok_and(|age| age > COARSEST_TICK) {
            write(&memo, &found)?;
        }
        Ok(found)
    }

    pub(super) fn copy(&self, code: &DeviceCode) -> PathBuf {
        let ending = match code.format {
            CodeFormat::Fatbin => "fatbin",
            CodeFormat::Cubin => "cubin",
            CodeFormat::Ptx => "ptx",
        };
        self.path(&code.fingerprint.digest, ending)
    }

    /// cuobjdump reads only a fatbin, so a bare `image` is packed into one.
    pub(super) fn as_fatbin(
        &self,
        code: &DeviceCode,
        image: Option<Image>,
        environment: &Environment,
    ) -> Result<PathBuf> {
        let fatbin = self.path(&code.fingerprint.digest, "fatbin");
        if !is_kept(&fatbin) {
            let kind = if code.format == CodeFormat::Ptx { "ptx" } else { "elf" };
            let arch = image.context("its arch cannot be read")?.arch.bare().to_string();
            // fatbinary would split a path at a comma.
            let folder = files::private_folder_in(&self.ledger.code_folder())?;
            files::link(&folder.path().join("image"), &self.copy(code))?;
            let bin = environment.bin();
            let mut pack = cmd!(
                "{bin}/fatbinary -64 --create=packed --image3=kind={kind},sm={arch},file=image"
            )?;
            pack.current_dir(folder.path()).read()?;
            fs_err::rename(folder.path().join("packed"), &fatbin)?;
        }
        Ok(fatbin)
    }

    pub(super) fn dump(
        &self,
        fatbin: &Path,
        environment: &Environment,
    ) -> Result<Vec<DumpedImage>> {
        let memo = fatbin.with_extension("dump");
        if let Some(images) = read(&memo) {
            return Ok(images);
        }
        let (bin, options) = (environment.bin(), dump::ARGUMENTS);
        let images = dump::parse(&cmd!("{bin}/cuobjdump {options...} {fatbin}")?.read()?);
        write(&memo, &images)?;
        Ok(images)
    }

    /// Whether ptxas has accepted the PTX of this code.
    pub(super) fn is_checked(&self, code: &DeviceCode) -> bool {
        is_kept(&self.path(&code.fingerprint.digest, "checked"))
    }

    pub(super) fn mark_checked(&self, code: &DeviceCode) -> Result<()> {
        write(&self.path(&code.fingerprint.digest, "checked"), &())
    }

    pub(crate) fn keep_cubin(&self, cubin: &[u8]) -> Result<PathBuf> {
        self.ledger.create()?;
        let path = self.path(&gpu_cache::hashing::digest(cubin), "cubin");
        if !is_kept(&path) {
            files::write_atomically(&path, cubin)?;
        }
        Ok(path)
    }

    fn path(&self, digest: &Digest, ending: &str) -> PathBuf {
        self.ledger.code_folder().join(format!("{digest}.{ending}"))
    }
}

/// Whether the file is there. It is then kept for as long again.
fn is_kept(file: &Path) -> bool {
    files::set_modified(file, SystemTime::now()).is_ok()
}

fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&is_kept(file).then(|| std::fs::read(file))?.ok()?).ok()
}

fn write(file: &Path, value: &impl Serialize) -> Result<()> {
    Ok(files::write_atomically(file, &serde_json::to_vec(value)?)?)
}
