//! Turns package requirements into exact files.

use gpu_core::{Error, Result, config::Platform, digest::Digest, lock::Package};
use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::{
    ChannelConfig, Gateway, GatewayError, RepoData, SourceConfig, fetch::CacheAction,
};
use rattler_solve::{SolverImpl, SolverTask, resolvo::Solver};

use crate::{
    channel,
    installer::Installer,
    mirror::CHANNEL,
    solution::{Solution, Solved},
};

/// What every machine that shares a lock is taken to have. CUDA 13 needs this glibc.
const SYSTEM: [(&str, &str); 3] = [("__unix", "0"), ("__linux", "4.18"), ("__glibc", "2.28")];

impl Installer<'_> {
    /// Solves conda `specs`, keeping to the `preferred` packages where they still fit.
    /// Requirements that nothing meets are an input error. The result is sorted.
    pub fn solve(
        &self,
        specs: &[String],
        platform: Platform,
        preferred: &[Package],
    ) -> Result<Vec<Package>> {
        Ok(self.index(specs, platform)?.solve(specs, preferred)?.packages())
    }

    /// Fetches all that could take part in solving `specs`.
    pub(crate) fn index(&self, specs: &[String], platform: Platform) -> Result<Index> {
        let (specs, channel) = (parse(specs)?, self.mirror()?.channel(CHANNEL));
        let what = format!("the index of {CHANNEL}");
        let mut reader = match self.index_reader.take() {
            Some(reader) => reader,
            None => {
                self.listener.starting(if self.is_offline { "Reading" } else { "Fetching" }, &what);
                self.new_reader(true)?
            }
        };
        let read = |reader: &IndexReader| {
            let subdirs = [subdir(platform), Subdir::NoArch];
            let query = reader.gateway.query([channel.clone()], subdirs, specs.clone());
            self.wait_for(&what, query.recursive(true).execute())
        };
        let mut available = read(&reader)?;
        let lacks_a_shard = available.as_ref().is_err_and(|error| {
            self.shard_refusals.has_any() || matches!(error, GatewayError::ShardNotCached(_))
        });
        if lacks_a_shard && reader.uses_shards {
            reader = self.new_reader(false)?;
            available = read(&reader)?;
        }
        self.index_reader.replace(Some(reader));
        let available = available.map_err(|error| {
            self.is_unreachable.set(channel::is_unreachable(&error));
            let error = channel::explain(&format!("cannot read {what}"), &error);
            if self.is_offline { error.hint("run it once without `--offline`") } else { error }
        })?;
        Ok(Index(available.repodata))
    }

    fn new_reader(&self, uses_shards: bool) -> Result<IndexReader> {
        fs_err::create_dir_all(self.store.index())?;
        let cache_action =
            if self.is_offline { CacheAction::ForceCacheOnly } else { CacheAction::CacheOrFetch };
        let default =
            SourceConfig { cache_action, sharded_enabled: uses_shards, ..SourceConfig::default() };
        let gateway = Gateway::builder()
            .with_client(self.client.clone())
            .with_cache_dir(self.store.index())
            .with_channel_config(ChannelConfig { default, ..ChannelConfig::default() })
            .finish();
        Ok(IndexReader { gateway, uses_shards })
    }
}

/// Remembers the parts of the index that it has read.
pub(crate) struct IndexReader {
    gateway: Gateway,
    uses_shards: bool,
}

/// A part of the channel's index.
pub(crate) struct Index(Vec<RepoData>);

impl Index {
    pub(crate) fn has(&self, package: &str) -> bool {
        self.records().any(|record| record.package_record.name.as_normalized() == package)
    }

    /// Of two `preferred` packages with one name, the first counts.
    pub(crate) fn solve(&self, specs: &[String], preferred: &[Package]) -> Result<Solution> {
        let is_preferred = |record: &&RepoDataRecord| {
            let name = record.package_record.name.as_normalized();
            let package = preferred.iter().find(|package| package.name == name);
            package.is_some_and(|package| package.file == record.identifier.to_file_name())
        };
        let task = SolverTask {
            specs: parse(specs)?,
            locked_packages: self.records().filter(is_preferred).collect(),
            virtual_packages: SYSTEM.into_iter().filter_map(virtual_package).collect(),
            ..SolverTask::from_iter(&self.0)
        };
        let solution = Solver.solve(task).map_err(|error| {
            Error::input(format!("{CHANNEL} cannot meet the requirements")).note(error.to_string())
        })?;
        let mut chosen: Vec<_> = solution.records.iter().map(solved).collect::<Result<_>>()?;
        chosen.sort_by(|one, other| one.package.cmp(&other.package));
        Ok(Solution(chosen))
    }

    fn records(&self) -> impl Iterator<Item = &RepoDataRecord> {
        self.0.iter().flat_map(RepoData::iter)
    }
}

fn parse(specs: &[String]) -> Result<Vec<MatchSpec>> {
    let parse_one = |spec: &String| {
        MatchSpec::from_str(spec, ParseStrictness::Lenient)
            .map_err(|error| Error::input(format!("`{spec}` is not a requirement: {error}")))
    };
    specs.iter().map(parse_one).collect()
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

fn solved(record: &RepoDataRecord) -> Result<Solved> {
    let (file, facts) = (record.identifier.to_file_name(), &record.package_record);
    let sha256 = facts.sha256.ok_or_else(|| {
        Error::machine(format!("the mirror's index gives no sha256 for {file}"))
            .hint("use another mirror")
    })?;
    let package = Package {
        name: facts.name.as_normalized().to_owned(),
        version: facts.version.to_string(),
        channel: CHANNEL.to_owned(),
        subdir: facts.subdir.clone(),
        size: facts.size.unwrap_or_default(),
        sha256: Digest::from(<[u8; 32]>::from(sha256)),
        file,
    };
    let package_name =
        |spec: &String| spec.split([' ', '=', '<', '>', '[']).next().map(str::to_owned);
    Ok(Solved { package, needs: facts.depends.iter().filter_map(package_name).collect() })
}
