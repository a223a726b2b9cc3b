//! Learns whether an MPI was built with CUDA, and whether that is switched off. Runs in the child.

use std::path::Path;

use gpu_host::env;
use serde::{Deserialize, Serialize};

use crate::foreign;

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::Display,
)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "lowercase")]
pub enum CudaAnswer {
    Yes,
    No,
    #[default]
    Unknown,
}

impl From<Option<bool>> for CudaAnswer {
    fn from(known: Option<bool>) -> Self {
        known.map_or(Self::Unknown, |yes| if yes { Self::Yes } else { Self::No })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct CudaSupport {
    pub built: CudaAnswer,
    /// What to set, if the setting is off now.
    pub switch: Option<String>,
}

/// `banner` is what `MPI_Get_library_version` gave.
pub(crate) fn detect(library: &Path, banner: &str) -> CudaSupport {
    if banner.contains("Open MPI") {
        return open_mpi(&ompi_info(library).unwrap_or_default());
    }
    // An MPICH that is built with CUDA has it on unless this is set.
    let name = "MPIR_CVAR_ENABLE_GPU";
    let is_off = env::text(name).is_some() && !env::is_on(name);
    CudaSupport {
        built: mpich_has_cuda(banner).into(),
        switch: is_off.then(|| format!("{name}=1")),
    }
}

/// Runs the `ompi_info` that came with `library`. The one on `PATH` may be of another installation.
fn ompi_info(library: &Path) -> Option<String> {
    let folders =
        library.ancestors().filter(|path| path.ends_with("lib") || path.ends_with("lib64"));
    let mut programs = folders.map(|folder| folder.with_file_name("bin/ompi_info"));
    let program = programs.find(|program| env::is_program(program))?;
    Some(foreign::read_stdout(gpu_host::cmd!("{program} --parsable --all")))
}

fn open_mpi(info: &str) -> CudaSupport {
    let flag = |name: &str| {
        let key = format!(":param:{name}:value:");
        info.lines().find_map(|line| line.split_once(&key)?.1.parse::<bool>().ok())
    };
    let is_off = flag("opal_cuda_support") == Some(false);
    let switch = is_off.then(|| "OMPI_MCA_opal_cuda_support=true".to_owned());
    CudaSupport { built: flag("mpi_built_with_cuda_support").into(), switch }
}

/// The banner of MPICH, and of those derived from it, lists the options of its `configure`.
fn mpich_has_cuda(banner: &str) -> Option<bool> {
    let (_, options) = banner.lines().find_map(|line| line.split_once(" configure"))?;
    Some(options.split_whitespace().any(|option| {
        let (name, value) = option.split_once('=').unwrap_or((option, "yes"));
        ["--with-cuda", "--enable-cuda"].contains(&name) && value != "no"
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_mpi_names_its_switch_only_while_it_is_off() {
        let support = |setting| {
            open_mpi(&format!(
                "mca:mpi:base:param:mpi_built_with_cuda_support:value:true\n\
                 mca:opal:base:param:opal_cuda_support:value:{setting}\n"
            ))
        };
        assert_eq!(support("false").built, CudaAnswer::Yes);
        assert_eq!(support("false").switch.unwrap(), "OMPI_MCA_opal_cuda_support=true");
        assert_eq!(support("true").switch, None);
        assert_eq!(open_mpi("").built, CudaAnswer::Unknown);
    }

    #[test]
    fn mpich_has_cuda_if_it_was_configured_with_it() {
        let has_cuda = |options| mpich_has_cuda(&format!("MPICH 4\nMPICH configure: {options}"));
        assert_eq!(has_cuda("--prefix=/opt --with-cuda=/opt/cuda"), Some(true));
        assert_eq!(has_cuda("--enable-cuda"), Some(true));
        assert_eq!(has_cuda("--with-cuda=no --with-cuda-sm=90"), Some(false));
        assert_eq!(mpich_has_cuda("another MPI"), None);
    }
}
