//! Makes the static library, and tells cargo what to link.

use std::process::Command;

use gpu_core::{Error, Result, config::Output, receipt::BuiltModule};
use gpu_host::{files, setup::Setup};

use crate::cargo::{self, Package};

pub(crate) fn link(package: &Package, setup: &Setup, modules: &[BuiltModule]) -> Result<()> {
    if let Some(libraries) = &setup.libraries {
        cargo::tell(
            "rustc-link-search",
            format!("native={}", libraries.library_folder().display()),
        );
    }
    let objects: Vec<_> = modules.iter().filter(|it| it.output == Output::Static).collect();
    if objects.is_empty() {
        return Ok(());
    }
    let name = format!("{}_kernels", package.name.replace('-', "_"));
    let archive = package.out_dir.join(format!("lib{name}.a"));
    // `ar` adds to an archive, and would keep the object of a source that is gone.
    files::remove(&archive)?;
    let mut ar = Command::new("ar");
    ar.arg("crsD").arg(&archive).args(objects.iter().map(|module| &module.artifact));
    let failed = |why: String| {
        Error::machine("`ar` could not make the static library")
            .note(why)
            .hint("check that binutils is installed, and that the disk has room")
    };
    let output = ar.output().map_err(|error| failed(error.to_string()))?;
    if !output.status.success() {
        return Err(failed(String::from_utf8_lossy(&output.stderr).into_owned()));
    }

    for folder in [&package.out_dir, &setup.toolkit.lib] {
        cargo::tell("rustc-link-search", format!("native={}", folder.display()));
    }
    // Unbundled, cudart is linked once however many kernel crates a program has.
    let own = format!("static={name}");
    for library in [&own, "static:-bundle=cudart_static", "stdc++", "dl", "rt", "pthread"] {
        cargo::tell("rustc-link-lib", library);
    }
    Ok(())
}
