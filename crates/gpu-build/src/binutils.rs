//! Runs the programs of binutils, which make a static library.

use std::{path::Path, process::Command};

use gpu_core::{Error, Result};

/// Gives what the program prints.
pub(crate) fn run(command: &mut Command, folder: &Path) -> Result<String> {
    let why = match command.current_dir(folder).output() {
        Ok(output) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::machine(format!(
        "`{}` failed on the static library",
        command.get_program().display()
    ))
    .note(why)
    .hint("check that binutils is installed, and that the disk has room"))
}
