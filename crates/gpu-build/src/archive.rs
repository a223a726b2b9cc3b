//! Gathers the objects of a crate into one static library.

use std::process::Command;

use gpu_core::{Error, Result, bindings, config::Output, receipt::BuiltModule, verify};
use gpu_host::files;

use crate::cargo::Package;

pub(crate) struct Archive {
    /// Its file is `lib{name}.a` in `OUT_DIR`.
    pub(crate) name: String,
    /// The functions that it defines, sorted.
    pub(crate) functions: Vec<String>,
}

/// `None` if no module is an object.
pub(crate) fn make(package: &Package, modules: &[BuiltModule]) -> Result<Option<Archive>> {
    let objects: Vec<_> = modules.iter().filter(|it| it.output == Output::Static).collect();
    if objects.is_empty() {
        return Ok(None);
    }
    let name = format!("{}_kernels", package.name.replace('-', "_"));
    let archive = package.out_dir.join(format!("lib{name}.a"));
    // `ar` adds to an archive, and would keep the object of a source that is gone.
    files::remove(&archive)?;
    let folder = package.out_dir.join(bindings::FOLDER);
    let binutils = |mut command: Command| {
        let files = objects.iter().filter_map(|module| module.artifact.file_name());
        let output = command.args(files).current_dir(&folder).output();
        let why = match output {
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
    };
    let (mut nm, mut ar) = (Command::new("nm"), Command::new("ar"));
    nm.arg("-APg");
    let functions = verify::distinct_symbols(&binutils(nm)?, &objects)?;
    ar.arg("crsD").arg(&archive);
    binutils(ar)?;
    Ok(Some(Archive { name, functions }))
}
