//! Installs exact packages into a prefix of the store, solving nothing.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use gpu_core::{Error, Result, config::Platform, lock::Package};
use gpu_host::{
    environment,
    file_lock::{Access, FileLock},
    files,
    store::Prefix,
};
use rattler::package_cache::PackageCache;
use rattler_conda_types::{
    PackageRecord, PrefixRecord, RepoDataRecord, VersionWithSource, package::DistArchiveIdentifier,
};

use crate::{
    channel,
    installer::{Installer, POLL_INTERVAL},
    reporter::{ByteCounter, DownloadProgress},
    solve,
};

impl Installer<'_> {
    /// Makes `prefix` hold the packages, which `what` names for people. A complete prefix is
    /// left alone if it `is_sound`. One that was cut short, in any way, is never taken as complete.
    pub fn install(
        &self,
        what: &str,
        (prefix, packages): (&Prefix, &[Package]),
        is_sound: impl Fn() -> bool,
        progress: Arc<dyn DownloadProgress>,
    ) -> Result<()> {
        if self.is_offline {
            return Err(Error::machine(format!("{what} is not installed, and the network is off"))
                .hint("run `cargo gpu sync` once without `--offline` or `--frozen`"));
        }
        let records: Vec<_> =
            packages.iter().map(|package| self.record(package)).collect::<Result<_>>()?;
        let turn = FileLock::open(&prefix.lock_file())?;
        self.wait_for(&format!("another install of {what}"), async {
            while !turn.try_take(Access::Exclusive)? {
                progress.waiting();
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            std::io::Result::Ok(())
        })??;
        if prefix.is_complete() && is_sound() {
            return Ok(());
        }
        files::remove(&prefix.marker())?;
        files::remove(&prefix.0)?;

        // Downloads outlive a failed install, so that the next one goes on from there.
        let downloads = prefix.download_folder();
        let installer = rattler::install::Installer::new()
            .with_package_cache(PackageCache::new(&downloads))
            .with_download_client(self.client.clone())
            .with_target_platform(solve::subdir(Platform::detect()?))
            .with_execute_link_scripts(false)
            .with_reporter(ByteCounter::new(progress));
        self.wait_for(what, installer.install(&prefix.0, records))?
            .map_err(|error| channel::explain(&format!("cannot install {what}"), &error))?;
        link_libraries(prefix)?;
        files::write_atomically(&prefix.marker(), b"")?;
        Ok(files::remove(&downloads)?)
    }

    fn record(&self, package: &Package) -> Result<RepoDataRecord> {
        let channel = self.mirror()?.channel(&package.channel);
        let make = || {
            let identifier = DistArchiveIdentifier::try_from_filename(&package.file)?;
            let version: VersionWithSource = package.version.parse().ok()?;
            let build = identifier.identifier.build_string.parse().ok()?;
            let mut record = PackageRecord::new(package.name.parse().ok()?, version, build);
            record.subdir.clone_from(&package.subdir);
            record.size = Some(package.size);
            record.sha256 = Some(rattler_digest::parse_digest_from_hex::<rattler_digest::Sha256>(
                package.sha256.as_str(),
            )?);
            let url =
                channel.platform_url(package.subdir.parse().ok()?).join(&package.file).ok()?;
            Some(RepoDataRecord {
                package_record: record,
                identifier,
                url,
                channel: Some(package.channel.clone()),
            })
        };
        make().ok_or_else(|| {
            Error::input(format!("gpu.lock is damaged: `{}` is not a conda package", package.file))
                .hint("restore it from version control, or delete it and run `cargo gpu lock`")
        })
    }
}

/// Gathers the prefix's libraries, so that one folder can go on the loader's path.
fn link_libraries(prefix: &Prefix) -> Result<()> {
    for (name, file) in environment::loadable_libraries(prefix) {
        let from_prefix = file.strip_prefix(&prefix.0).unwrap_or(&file);
        files::link(&prefix.library_folder().join(name), &Path::new("..").join(from_prefix))?;
    }
    Ok(())
}

/// A file of the packages that an installed prefix no longer has.
pub fn lost_file(prefix: &Prefix, packages: &[Package]) -> Option<PathBuf> {
    let lost_from = |package: &Package| {
        let stem = package.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        let listing = prefix.0.join(format!("conda-meta/{stem}.json"));
        let Ok(record) = PrefixRecord::from_path(&listing) else { return Some(listing) };
        let mut files = record.files.iter().map(|file| prefix.0.join(file));
        files.find(|file| file.symlink_metadata().is_err())
    };
    packages.iter().find_map(lost_from)
}
