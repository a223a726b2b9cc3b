//! Gathers the objects of a crate into one static library.

use gpu_core::{
    Result,
    built::{BuiltModule, FUNCTION_MARK},
    config::Output,
};
use gpu_host::{cmd, compiler::HostCompiler, files};
use gpu_nvcc::binutils::run;

use super::artifacts;
use crate::{cargo::CargoPackage, verify::contents};

/// Each file is `lib{name}.a` in `OUT_DIR`.
pub(crate) struct Archive {
    pub(crate) name: String,
    /// Holds a mark for each function of the first: see [`FUNCTION_MARK`].
    pub(crate) marks_name: String,
}

/// `None` if no module is an object.
pub(crate) fn make(
    package: &CargoPackage,
    compiler: &HostCompiler,
    modules: &[BuiltModule],
) -> Result<Option<Archive>> {
    let objects: Vec<_> = modules.iter().filter(|module| module.output == Output::Static).collect();
    if objects.is_empty() {
        return Ok(None);
    }
    let folder = package.out_dir.join(artifacts::FOLDER);
    let files = &Vec::from_iter(objects.iter().filter_map(|module| module.artifact.file_name()));
    let listing = run(cmd!("nm -APg {files...}")?, &folder)?;
    let functions = contents::distinct_symbols(&listing, &objects)?;
    fs_err::write(folder.join("marks.s"), marks(&functions))?;
    let compiler = &compiler.path;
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
