//! Tells a source that is wrong from a machine on which no source compiles, by trying an empty kernel.

use std::path::Path;

use gpu_core::{Error, Result, join, missing, vars};

use crate::{
    cmd,
    command::Cmd,
    compiler::{self, HostCompiler},
    scratch::Scratch,
    setup::Setup,
    toolkit::Toolkit,
};

/// The first errors name the header at fault, and the rest repeat it.
const MOST_LINES: usize = 6;

/// Whether the crate's flags have `-allow-unsupported-compiler`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VersionCheck {
    Enforced,
    Waived,
}

/// Fails if the toolkit cannot use the host compiler, or the C library headers that it reads.
pub fn compile_empty_kernel(
    toolkit: &Toolkit,
    host_compiler: &HostCompiler,
    version_check: VersionCheck,
) -> Result<()> {
    match complaint_about_empty_kernel(toolkit, host_compiler, version_check)? {
        Some(said) => Err(blame_machine(toolkit, host_compiler, &said)),
        None => Ok(()),
    }
}

/// What nvcc says, if it fails.
fn complaint_about_empty_kernel(
    toolkit: &Toolkit,
    host_compiler: &HostCompiler,
    version_check: VersionCheck,
) -> Result<Option<String>> {
    let scratch = Scratch::new(&std::env::temp_dir())?;
    let source = scratch.file("empty.cu");
    fs_err::write(&source, "__global__ void empty() {}\n")?;
    let program = scratch.alias(&toolkit.root)?.join("bin/nvcc");
    let compiler = scratch.alias_compiler(&host_compiler.path)?;
    let mut nvcc = cmd!("{program} -ccbin {compiler} -ptx -Wno-deprecated-gpu-targets {source}")?;
    if version_check == VersionCheck::Waived {
        nvcc.arg("-allow-unsupported-compiler");
    }
    nvcc.current_dir(scratch.path()).env("TMPDIR", scratch.path());
    for variable in
        [vars::PREPEND_FLAGS, vars::APPEND_FLAGS].iter().chain(&vars::WITHHELD_FROM_NVCC)
    {
        nvcc.env_remove(variable);
    }
    let output = nvcc.capture()?;
    Ok((!output.status.success()).then_some(output.stderr))
}

fn blame_machine(toolkit: &Toolkit, host_compiler: &HostCompiler, said: &str) -> Error {
    let glibc = host_compiler.glibc();
    let culprit = match &glibc {
        Some(glibc) if said.contains("bits/mathcalls") => format!("the headers of glibc {glibc}"),
        _ => "this host compiler".to_owned(),
    };
    let hint = if host_compiler.locked.is_some() {
        "set `host-compiler` to another gcc, or run `cargo gpu sync` to repair the installed one"
            .to_owned()
    } else {
        format!(
            "{}; or lock a newer toolkit, or name another compiler in NVCC_CCBIN",
            compiler::how_to_lock()
        )
    };
    let first_lines = said.lines().filter(|line| !line.trim().is_empty()).take(MOST_LINES);
    Error::machine(format!("CUDA {} cannot use {culprit}", toolkit.release()))
        .note(format!("host compiler: {host_compiler}"))
        .notes(host_compiler.check(toolkit).err().map(|limit| limit.message))
        .note(format!("even an empty kernel fails:\n{}", join(first_lines, "\n")))
        .hint(hint)
}

/// Gives a compile error its real cause and a hint, where the cause is not the source's code.
pub fn explain(error: Error, setup: &Setup, version_check: VersionCheck) -> Error {
    let Setup { toolkit, host_compiler, locked, .. } = setup;
    let said = error.notes.join("\n");
    if let Some(header) = missing::header_in(&said) {
        if let Some(hint) = missing::how_to_build_with(header, locked.as_ref()) {
            return error.hint(hint);
        }
        if host_compiler.locked.is_some() && Path::new("/usr/include").join(header).is_file() {
            return error.note("the locked host compiler does not read this machine's headers").hint(
                "pin the package that has it in `libraries`, or add \"-idirafter /usr/include\" to `flags`",
            );
        }
    }
    // A trial that cannot be started says nothing about the error.
    if let Ok(Some(complaint)) = complaint_about_empty_kernel(toolkit, host_compiler, version_check)
        && is_same_failure(&complaint, &said)
    {
        return blame_machine(toolkit, host_compiler, &complaint);
    }
    let Err(limit) = host_compiler.check(toolkit) else { return error };
    let note = format!("{}, and `-allow-unsupported-compiler` let a newer one in", limit.message);
    let hint = limit.hint.map(|hint| format!("if the error is in a system header, {hint}"));
    Error { hint, ..error.note(note) }
}

/// The empty kernel is tried without the crate's flags, and those may work around its failure.
/// So the machine is at fault only if the source met one of the same errors.
fn is_same_failure(empty_kernel_output: &str, source_output: &str) -> bool {
    // An error may name a header, and the two runs reach the toolkit by different paths.
    let up_to_any_path = |line| str::split_once(line, "error: ")?.1.split('/').next();
    let errors: Vec<_> = empty_kernel_output.lines().filter_map(up_to_any_path).collect();
    errors.is_empty() || errors.iter().any(|error| source_output.contains(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_machine_is_not_blamed_for_an_error_that_only_the_source_has() {
        let empty =
            "/a/mathcalls.h(79): error: \"cospi\" differs (in /a/math.h)\n1 error in empty.cu";
        assert!(is_same_failure(
            empty,
            "/b/mathcalls.h(79): error: \"cospi\" differs (in /b/math.h)"
        ));
        assert!(!is_same_failure(empty, "a.cu(3): error: expected a \";\"\n1 error in a.cu"));
        assert!(is_same_failure("nvcc fatal : Failed to preprocess", "nvcc fatal : Failed"));
    }
}
