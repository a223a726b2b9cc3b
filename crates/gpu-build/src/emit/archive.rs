//! Gathers the objects of a crate into one static library.

use std::path::Path;

use gpu_core::{
    Result,
    built::{BuiltKernels, FUNCTION_MARK},
    config::Output,
    join,
    version::Version,
};
use gpu_host::{cmd, files};
use gpu_nvcc::binutils::run;

use super::artifacts;
use crate::{cargo::CargoPackage, verify::contents};

/// Each file is `lib{name}.a` in `OUT_DIR`.
pub(crate) struct Archive {
    pub(crate) name: String,
    /// Holds a mark for each function of the first: see [`FUNCTION_MARK`].
    pub(crate) marks_name: String,
}

/// `None` if the crate has no object. `own_runtime` is the release of a runtime that came with the crate.
pub(crate) fn make(
    package: &CargoPackage,
    compiler: &Path,
    built: &BuiltKernels,
    own_runtime: Option<Version>,
) -> Result<Option<Archive>> {
    let modules = built.modules.iter().filter(|module| module.output == Output::Static);
    let mut objects = Vec::from_iter(modules.map(|it| (it.artifact.as_path(), it.source.as_str())));
    objects.extend(built.host_objects.iter().map(|it| (it.artifact.as_path(), it.source.as_str())));
    if objects.is_empty() {
        return Ok(None);
    }
    let folder = package.out_dir.join(artifacts::FOLDER);
    let files = &Vec::from_iter(objects.iter().filter_map(|(file, _)| file.file_name()));
    let listing = run(cmd!("nm -APg {files...}")?, &folder)?;
    let functions = contents::distinct_symbols(&listing, &objects)?;
    fs_err::write(
        folder.join("marks.s"),
        marks(&functions) + &join(own_runtime.map(runtime_mark), ""),
    )?;
    run(cmd!("{compiler} -c marks.s -o marks.o")?, &folder)?;

    let name = format!("{}_kernels", package.name.replace('-', "_"));
    let archive = Archive { marks_name: format!("{name}_marks"), name };
    for (name, members) in
        [(&archive.name, files), (&archive.marks_name, &vec!["marks.o".as_ref()])]
    {
        let file = package.out_dir.join(format!("lib{name}.a"));
        // `ar` adds to an archive, and would keep the object of a source that is gone.
        files::remove(&file)?;
        run(cmd!("ar crsD {file} {members...}")?, &folder)?;
    }
    Ok(Some(archive))
}

/// The linker would give every crate the first runtime that it finds, and say nothing. It keeps one
/// group of each name, so this symbol is defined twice only if two crates differ in their release.
fn runtime_mark(release: Version) -> String {
    const MARK: &str = "prebuilt_crates_need_different_cuda_runtimes.install_a_toolkit";
    format!(
        ".section .rodata.gpu_runtime,\"aG\",%progbits,cuda_runtime_{release},comdat\n\
         .globl {MARK}\n.hidden {MARK}\n{MARK}: .byte 0\n"
    )
}

/// Assembler text that defines the marks. They are hidden, so a shared library exports none.
fn marks(functions: &[String]) -> String {
    let mut text =
        ".section .note.GNU-stack,\"\",%progbits\n.section .rodata.gpu_marks,\"a\"\n".to_owned();
    for function in functions.iter().filter(|name| !name.contains(['"', '\\', '@'])) {
        let mark = format!("\"{FUNCTION_MARK}{function}\"");
        text += &format!(".globl {mark}\n.hidden {mark}\n{mark}: .byte 0\n");
    }
    text
}
