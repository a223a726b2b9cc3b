//! Turns package requirements into exact files.

use gpu_core::{Error, Result, config::Platform, digest::Digest, lock::Package};
use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::{ChannelConfig, Gateway, SourceConfig, fetch::CacheAction};
use rattler_solve::{SolverImpl, SolverTask, resolvo::Solver};

use crate::{
    Installer,
    channel::{self, CHANNEL},
};

/// What every machine that shares a lock is taken to have. CUDA 13 needs this glibc.
const SYSTEM: [(&str, &str); 3] = [("__unix", "0"), ("__linux", "4.18"), ("__glibc", "2.28")];

impl Installer {
    /// Solves conda `specs`, keeping to the `preferred` packages where they still fit.
    /// Requirements that nothing meets are an input error. The result is sorted.
    pub fn solve(
        &self,
        specs: &[String],
        platform: Platform,
        preferred: &[Package],
    ) -> Result<Vec<Package>> {
        let parse = |spec: &String| {
            MatchSpec::from_str(spec, ParseStrictness::Lenient)
                .map_err(|error| Error::input(format!("`{spec}` is not a requirement: {error}")))
        };
        let specs: Vec<_> = specs.iter().map(parse).collect::<Result<_>>()?;
        let query = self
            .gateway()?
            .query(
                [self.mirror.channel(CHANNEL)],
                [subdir(platform), Subdir::NoArch],
                specs.clone(),
            )
            .recursive(true);
        let available = self.runtime.block_on(query.execute()).map_err(|error| {
            let error = channel::explain(&format!("cannot read the index of {CHANNEL}"), &error);
            if self.is_offline { error.hint("run it once without `--offline`") } else { error }
        })?;

        let records = available.repodata.iter().flat_map(|part| part.iter());
        let is_preferred = |record: &&RepoDataRecord| {
            let name = record.package_record.name.as_normalized();
            preferred
                .iter()
                .any(|it| it.name == name && it.file == record.identifier.to_file_name())
        };
        let task = SolverTask {
            specs,
            locked_packages: records.filter(is_preferred).collect(),
            virtual_packages: SYSTEM.into_iter().filter_map(virtual_package).collect(),
            ..SolverTask::from_iter(&available.repodata)
        };
        let solution = Solver.solve(task).map_err(|error| {
            Error::input(format!("{CHANNEL} cannot meet the requirements")).note(error.to_string())
        })?;
        let mut packages: Vec<_> = solution.records.iter().map(package).collect::<Result<_>>()?;
        packages.sort();
        Ok(packages)
    }

    fn gateway(&self) -> Result<Gateway> {
        fs_err::create_dir_all(self.store.index())?;
        let cache_action =
            if self.is_offline { CacheAction::ForceCacheOnly } else { CacheAction::CacheOrFetch };
        let default = SourceConfig { cache_action, ..SourceConfig::default() };
        Ok(Gateway::builder()
            .with_client(self.client.clone())
            .with_cache_dir(self.store.index())
            .with_channel_config(ChannelConfig { default, ..ChannelConfig::default() })
            .finish())
    }
}

pub(crate) fn subdir(platform: Platform) -> Subdir {
    match platform {
        Platform::Linux64 => Subdir::Linux64,
        Platform::LinuxAarch64 => Subdir::LinuxAarch64,
    }
}

fn virtual_package((name, version): (&str, &str)) -> Option<GenericVirtualPackage> {
    Some(GenericVirtualPackage {
        name: name.parse().ok()?,
        version: version.parse().ok()?,
        build_string: "0".parse().ok()?,
    })
}

fn package(record: &RepoDataRecord) -> Result<Package> {
    let (file, facts) = (record.identifier.to_file_name(), &record.package_record);
    let sha256 = facts.sha256.ok_or_else(|| {
        Error::machine(format!("the index gives no sha256 for {file}")).hint("use another mirror")
    })?;
    Ok(Package {
        name: facts.name.as_normalized().to_owned(),
        version: facts.version.to_string(),
        channel: CHANNEL.to_owned(),
        subdir: facts.subdir.clone(),
        size: facts.size.unwrap_or_default(),
        sha256: Digest::from(<[u8; 32]>::from(sha256)),
        file,
    })
}
