//! Runs the programs of binutils, which make a static library.

use std::{path::Path, process::Command};

use gpu_cache::{
    input::{Input, Subject},
    observer::Observer,
};
use gpu_core::Result;
use gpu_host::command::Cmd;

/// The versions of those programs, which are inputs of a static library.
pub(crate) fn versions(observer: &Observer) -> [Input; 3] {
    ["objcopy", "nm", "ar"].map(|name| version(observer, name))
}

pub(crate) fn version(observer: &Observer, program: &str) -> Input {
    observer.observe(Subject::Program(program.to_owned()))
}

/// Gives what the program prints.
pub fn run(mut command: Command, folder: &Path) -> Result<String> {
    command.current_dir(folder).read().map_err(|error| {
        error.hint("a static library needs binutils: check that it is installed, and that the disk has room")
    })
}
