//! This machine's MPI: which it is, whether it takes device pointers, and how to start ranks.

pub(crate) mod find;
mod launch;
pub(crate) mod support;
pub(crate) mod world;

use std::{fmt, path::PathBuf};

use gpu_core::{Error, Result};
use serde::Serialize;

use self::{find::Installation, support::Support};
pub use self::{
    find::{Family, Launcher},
    support::Answer,
    world::World,
};
use crate::{parallel, prober::Prober, protocol::Question};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Mpi {
    /// What a rank passes to [`World::init`].
    pub library: PathBuf,
    pub launcher: Option<Launcher>,
    /// Such as `Open MPI`.
    pub implementation: Option<String>,
    pub version: Option<String>,
    pub built_with_cuda: Answer,
    /// What `MPIX_Query_cuda_support` says after `MPI_Init`.
    pub cuda_at_run_time: Answer,
    /// `NAME=VALUE` to set, if it is built with CUDA and that is switched off.
    pub switch: Option<String>,
    /// Why `cuda_at_run_time` is unknown.
    pub fault: Option<String>,
}

impl Mpi {
    /// `None` if the machine has no MPI library. An error if the search for one failed.
    pub fn probe(prober: &Prober) -> Result<Option<Self>> {
        let found: Option<Installation> = prober.ask(&Question::FindMpi).map_err(|fault| {
            Error::machine(format!("MPI {fault}"))
                .hint("check that `mpirun --version` works, and that its library is installed")
        })?;
        Ok(found.map(|installation| Self::examine(prober, installation)))
    }

    fn examine(prober: &Prober, Installation { library, launcher }: Installation) -> Self {
        let describe = || {
            let banner: String =
                prober.ask(&Question::MpiBanner { library: library.clone() }).ok()?;
            let name = name_and_version(&banner);
            let support = prober.ask(&Question::MpiSupport { library: library.clone(), banner });
            Some((name, support.unwrap_or_default()))
        };
        // Before version 5, a lone Open MPI process would start a daemon, which needs ssh.
        let alone = prober.clone().envs([("OMPI_MCA_ess_singleton_isolated", "1")]);
        let (description, query) = parallel::both(describe, || {
            alone.ask(&Question::MpiQuery { library: library.clone() })
        });
        let ((implementation, version), Support { built, switch }) =
            description.unwrap_or_default();
        Self {
            library,
            launcher,
            implementation,
            version,
            // MPICH's configure also finds CUDA without being asked to.
            built_with_cuda: if query == Ok(true) { Answer::Yes } else { built },
            cuda_at_run_time: query.as_ref().ok().copied().into(),
            switch: switch.filter(|_| built == Answer::Yes),
            fault: query.err(),
        }
    }

    /// Whether it may be given device pointers. Unknown counts as no, and so does the yes that
    /// Open MPI 4 gives while it is switched off.
    pub fn is_cuda_aware(&self) -> bool {
        self.cuda_at_run_time == Answer::Yes && self.switch.is_none()
    }

    pub fn warnings(&self) -> Vec<Error> {
        let off = self.switch.as_ref().map(|switch| {
            Error::machine("MPI is built with CUDA, but that is switched off")
                .hint(format!("set {switch}, or add it to `env` in [workspace.metadata.gpu]"))
        });
        let unknown = self.fault.as_ref().map(|fault| {
            Error::machine(format!("MPI {fault}, so it counts as not CUDA-aware"))
                .hint("pass it host buffers, or install an MPI that is built with CUDA")
        });
        off.into_iter().chain(unknown).collect()
    }
}

/// From a banner that starts `Open MPI v5.0.8, package`, `MPICH Version: 4.3.1` or
/// `Intel(R) MPI Library 2021.11 for Linux`.
fn name_and_version(banner: &str) -> (Option<String>, Option<String>) {
    let words = banner.lines().next().unwrap_or_default().split([' ', '\t', ',', ':']);
    let mut name = Vec::new();
    let mut version = None;
    for word in words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("version")) {
        let number = word.trim_start_matches('v');
        if number.starts_with(|c: char| c.is_ascii_digit()) {
            version = Some(number.to_owned());
            break;
        }
        name.push(word);
    }
    ((!name.is_empty()).then(|| name.join(" ")), version)
}

impl fmt::Display for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.implementation.as_deref().unwrap_or("an unknown MPI"))?;
        self.version.iter().try_for_each(|version| write!(f, " {version}"))?;
        let Self { built_with_cuda: built, cuda_at_run_time: aware, .. } = self;
        let off = if self.switch.is_some() { ", switched off" } else { "" };
        write!(f, " (built with CUDA: {built}, reports CUDA at run time: {aware}{off})")
    }
}
