//! A build, and a machine that has been found fit to run it.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use gpu_bundle::{TestBuild, TestProgram};
use gpu_core::{machine::Driver, vars};

use crate::{listener::RunListener, machine::Machine};

pub struct Testbed<'a> {
    pub listener: &'a dyn RunListener,
    pub build: &'a TestBuild,
    pub machine: Machine,
    pub driver: Driver,
    /// There is one if the suite sanitizes.
    pub sanitizer: Option<PathBuf>,
    /// Where the sanitizer's logs go. It is absolute.
    pub log_folder: &'a Path,
    /// Gets the JUnit files that a command asks pytest for. A remote has none.
    pub users_folder: Option<&'a Path>,
}

impl Testbed<'_> {
    /// `line`, with all that cargo would give `program`, and set so that no smoke case is skipped.
    pub(crate) fn command(&self, line: &[OsString], program: &TestProgram) -> Result<Command> {
        let mut command = self.machine.variables.command(&line[0])?;
        program.cargo.apply(command.args(&line[1..]))?;
        command.env(vars::REQUIRE, "1").env("CARGO_PKG_NAME", &program.package);
        for name in [vars::SMOKE_LIST, vars::SMOKE_OUTCOME, vars::SMOKE_CONTROL] {
            command.env_remove(name);
        }
        if let Some(folder) = &program.folder {
            command.current_dir(folder);
        }
        Ok(command)
    }
}
