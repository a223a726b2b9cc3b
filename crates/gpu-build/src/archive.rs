//! Makes the static library, and tells cargo what to link.

use std::process::Command;

use gpu_core::{Error, Result, bindings, config::Output, receipt::BuiltModule, verify};
use gpu_host::{files, setup::Setup};

use crate::cargo::{self, Package};

/// Gives the functions that the library defines.
pub(crate) fn link(
    package: &Package,
    setup: &Setup,
    modules: &[BuiltModule],
) -> Result<Vec<String>> {
    if let Some(libraries) = &setup.libraries {
        cargo::tell(
            "rustc-link-search",
            format!("native={}", libraries.library_folder().display()),
        );
    }
    let objects: Vec<_> = modules.iter().filter(|it| it.output == Output::Static).collect();
    if objects.is_empty() {
        return Ok(Vec::new());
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
    let symbols = verify::distinct_symbols(&binutils(nm)?, &objects)?;
    ar.arg("crsD").arg(&archive);
    binutils(ar)?;

    for folder in [&package.out_dir, &setup.toolkit.lib] {
        cargo::tell("rustc-link-search", format!("native={}", folder.display()));
    }
    // Unbundled, cudart is linked once however many kernel crates a program has.
    let own = format!("static={name}");
    for library in [&own, "static:-bundle=cudart_static", "stdc++", "dl", "rt", "pthread"] {
        cargo::tell("rustc-link-lib", library);
    }
    Ok(symbols)
}
