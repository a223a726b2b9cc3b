//! The `mpirun` command line for two ranks on this machine.

use std::{ffi::OsStr, os::unix::process::CommandExt, path::Path, process::Command};

use gpu_core::{Error, Result};

use super::{Family, Mpi};

impl Mpi {
    /// Starts two ranks of `program` here, with `env` added to the variables of both. The caller
    /// appends the program's arguments, of which none may be a lone `:`, as that starts another.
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
        // Ranks on the launcher's own machine inherit its variables, so no value is an argument.
        let mut command = Command::new(&launcher.path);
        command.envs(env);
        // Naming the host keeps the ranks here inside a batch job that has several.
        match launcher.family {
            Some(Family::OpenMpi) => {
                command.args(["--host", "localhost:2", "--oversubscribe", "--bind-to", "none"]);
                command.arg("--allow-run-as-root");
                // Version 4 puts its own folder ahead of the pinned libraries in LD_LIBRARY_PATH,
                // if it was built to or is started by its full path.
                command.arg0("mpirun").arg("--noprefix");
            }
            Some(Family::Mpich) => {
                command.args(["-hosts", "localhost", "-launcher", "fork", "-genvall"]);
            }
            None => {}
        }
        command.args(["-n", "2"]).arg(std::path::absolute(program)?);
        Ok(command)
    }
}
