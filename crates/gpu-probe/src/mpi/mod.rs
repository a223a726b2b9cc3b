//! This machine's MPI: which it is, whether it takes device pointers, and how to start ranks.

pub(crate) mod find;
mod launch;
pub(crate) mod support;
pub(crate) mod world;

use std::{fmt, path::PathBuf};

use gpu_core::{Error, Result};
use gpu_process::parallel;
use serde::Serialize;

use self::{find::MpiInstallation, support::CudaSupport};
pub use self::{find::MpiLauncher, support::CudaAnswer, world::MpiWorld};
use crate::{prober::Prober, protocol::Question};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Mpi {
    /// What a rank passes to [`MpiWorld::init`].
    pub library: PathBuf,
    pub launcher: Option<MpiLauncher>,
    /// Such as `Open MPI`.
    pub implementation: Option<String>,
    pub version: Option<String>,
    pub built_with_cuda: CudaAnswer,
    /// What `MPIX_Query_cuda_support` says after `MPI_Init`.
    pub cuda_at_run_time: CudaAnswer,
    /// `NAME=VALUE` to set, if it is built with CUDA and that is switched off.
    pub switch: Option<String>,
    /// Why `cuda_at_run_time` is unknown.
    pub fault: Option<String>,
}

impl Mpi {
    /// `None` if the machine has no MPI library. An error if the search for one failed.
    pub fn probe(prober: &Prober) -> Result<Option<Self>> {
        let found: Option<MpiInstallation> = prober.ask(&Question::FindMpi).map_err(|fault| {
            Error::machine(format!("MPI {fault}"))
                .hint("check that `mpirun --version` works, and that its library is installed")
        })?;
        Ok(found.map(|installation| Self::examine(prober, installation)))
    }

    fn examine(prober: &Prober, MpiInstallation { library, launcher }: MpiInstallation) -> Self {
        let describe = || {
            let banner = prober.ask::<String>(&Question::MpiBanner { library: library.clone() });
            let banner = banner.ok()?;
            let support = Question::MpiSupport { library: library.clone(), banner: banner.clone() };
            Some((banner, prober.ask(&support).unwrap_or_default()))
        };
        // Before version 5, a lone Open MPI process would start a daemon, which needs ssh.
        let alone = prober.clone().envs([("OMPI_MCA_ess_singleton_isolated", "1")]);
        let query = || alone.ask(&Question::MpiQuery { library: library.clone() });
        let (description, query) = parallel::join(describe, query);
        let (banner, CudaSupport { built, switch }) = description.unwrap_or_default();
        let (implementation, version) = name_and_version(&banner);
        Self {
            library,
            launcher,
            implementation,
            version,
            // MPICH's configure also finds CUDA without being asked to.
            built_with_cuda: if query == Ok(true) { CudaAnswer::Yes } else { built },
            cuda_at_run_time: query.as_ref().ok().copied().into(),
            switch: switch.filter(|_| built == CudaAnswer::Yes),
            fault: query.err(),
        }
    }

    /// Whether it takes device pointers. Open MPI 4 says yes even while CUDA is switched off.
    pub fn is_cuda_aware(&self) -> bool {
        self.cuda_at_run_time == CudaAnswer::Yes && self.switch.is_none()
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

/// Reads a banner that starts with `Open MPI v5.0.8, package`, `MPICH Version: 4.3.1` or
/// `Intel(R) MPI Library 2021.11 for Linux`.
fn name_and_version(banner: &str) -> (Option<String>, Option<String>) {
    let words = banner.lines().next().unwrap_or_default().split([' ', '\t', ',', ':']);
    let mut words = words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("version"));
    let is_number = |word: &str| word.trim_start_matches('v').starts_with(char::is_numeric);
    let name: Vec<_> = words.clone().take_while(|word| !is_number(word)).collect();
    let version = words.nth(name.len()).map(|word| word.trim_start_matches('v').to_owned());
    ((!name.is_empty()).then(|| name.join(" ")), version)
}

impl fmt::Display for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.implementation.as_deref().unwrap_or("an unknown MPI");
        let title = gpu_core::join([name].into_iter().chain(self.version.as_deref()), " ");
        let Self { built_with_cuda: built, cuda_at_run_time: reports, .. } = self;
        let off = if self.switch.is_some() { ", switched off" } else { "" };
        write!(f, "{title} (built with CUDA: {built}, reports CUDA at run time: {reports}{off})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_and_version_are_read_from_each_banner() {
        for (banner, name, version) in [
            ("Open MPI v5.0.8, package: Open MPI", "Open MPI", "5.0.8"),
            ("MPICH Version:\t4.3.1\nMPICH Release date: 2025", "MPICH", "4.3.1"),
            ("Intel(R) MPI Library 2021.11 for Linux", "Intel(R) MPI Library", "2021.11"),
        ] {
            assert_eq!(name_and_version(banner), (Some(name.into()), Some(version.into())));
        }
        assert_eq!(name_and_version(""), (None, None));
    }

    #[test]
    fn only_a_yes_that_is_not_switched_off_is_cuda_aware() {
        let mpi = |cuda_at_run_time, switch: Option<&str>| Mpi {
            library: PathBuf::new(),
            launcher: None,
            implementation: None,
            version: None,
            built_with_cuda: CudaAnswer::Yes,
            cuda_at_run_time,
            switch: switch.map(str::to_owned),
            fault: None,
        };
        assert!(mpi(CudaAnswer::Yes, None).is_cuda_aware());
        assert!(!mpi(CudaAnswer::Yes, Some("ON=1")).is_cuda_aware());
        assert!(!mpi(CudaAnswer::No, None).is_cuda_aware());
        assert!(!mpi(CudaAnswer::Unknown, None).is_cuda_aware());
    }
}
