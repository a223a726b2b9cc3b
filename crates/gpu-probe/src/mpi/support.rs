//! Learns whether an MPI was built with CUDA, and whether a setting turns that off.
//! Runs in the child.

use std::{fmt, path::Path, process::Command};

use gpu_host::env;
use serde::{Deserialize, Serialize};

use crate::foreign;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Yes,
    No,
    #[default]
    Unknown,
}

impl From<Option<bool>> for Answer {
    fn from(known: Option<bool>) -> Self {
        known.map_or(Self::Unknown, |yes| if yes { Self::Yes } else { Self::No })
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Yes => "yes",
            Self::No => "no",
            Self::Unknown => "unknown",
        })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Support {
    pub built: Answer,
    /// What to set, if the setting is off now.
    pub switch: Option<String>,
}

/// `banner` is what `MPI_Get_library_version` gave.
pub(crate) fn of(library: &Path, banner: &str) -> Support {
    if banner.contains("Open MPI") { open_mpi(library) } else { mpich(banner) }.unwrap_or_default()
}

fn open_mpi(library: &Path) -> Option<Support> {
    // The one on PATH may describe another installation.
    let folders = library.ancestors().filter(|it| it.ends_with("lib") || it.ends_with("lib64"));
    let mut programs = folders.map(|folder| folder.with_file_name("bin/ompi_info"));
    let program = programs.find(|program| env::is_program(program))?;
    let info = foreign::stdout_of(Command::new(program).args(["--parsable", "--all"]));
    let flag = |name: &str| {
        let key = format!(":param:{name}:value:");
        info.lines().find_map(|line| line.split_once(&key)?.1.parse::<bool>().ok())
    };
    let is_off = flag("opal_cuda_support") == Some(false);
    Some(Support {
        built: flag("mpi_built_with_cuda_support").into(),
        switch: is_off.then(|| "OMPI_MCA_opal_cuda_support=true".to_owned()),
    })
}

/// MPICH and those derived from it list the options of their `configure`.
fn mpich(banner: &str) -> Option<Support> {
    const SWITCH: &str = "MPIR_CVAR_ENABLE_GPU";
    let (_, options) = banner.lines().find_map(|line| line.split_once(" configure"))?;
    let built = options.split_whitespace().any(|option| {
        let (name, value) = option.split_once('=').unwrap_or((option, "yes"));
        ["--with-cuda", "--enable-cuda"].contains(&name) && value != "no"
    });
    // In a build with CUDA it is on unless it is set.
    let is_off = env::text(SWITCH).is_some() && !env::is_on(SWITCH);
    Some(Support { built: Some(built).into(), switch: is_off.then(|| format!("{SWITCH}=1")) })
}
