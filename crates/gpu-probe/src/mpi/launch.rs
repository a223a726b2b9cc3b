//! The `mpirun` command line for two ranks on this machine.

use std::{ffi::OsStr, os::unix::process::CommandExt, path::Path, process::Command};

use gpu_core::{Error, Result};

use super::{Mpi, find::MpiFamily};

impl Mpi {
    /// The command that starts two ranks of `program` here, with `env` added for both. The caller
    /// appends the program's arguments. None may be a lone `:`, which `mpirun` takes as its own.
    pub fn two_ranks(
        &self,
        program: &Path,
        env: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<Command> {
        let launcher = self.launcher.as_ref().ok_or_else(|| {
            Error::machine("there is no `mpirun` on PATH")
                .note(format!("the MPI library is {}", self.library.display()))
                .hint("install its programs, or add their folder to PATH")
        })?;
        // Ranks on the launcher's own machine inherit its variables, so no flag has to pass them.
        let mpirun = &launcher.path;
        let mut command = gpu_host::cmd!("{mpirun}")?;
        command.envs(env);
        // Naming the host keeps the ranks here inside a batch job that has several.
        match launcher.family {
            Some(MpiFamily::OpenMpi) => {
                command.args(["--host", "localhost:2", "--oversubscribe", "--bind-to", "none"]);
                command.arg("--allow-run-as-root");
                // Open MPI 4 puts its own folder ahead of the pinned libraries in LD_LIBRARY_PATH,
                // if it was built to do so or is started by its full path.
                command.arg0("mpirun").arg("--noprefix");
            }
            Some(MpiFamily::Mpich) => {
                command.args(["-hosts", "localhost", "-launcher", "fork", "-genvall"]);
            }
            None => {}
        }
        command.args(["-n", "2"]).arg(std::path::absolute(program)?);
        Ok(command)
    }
}
