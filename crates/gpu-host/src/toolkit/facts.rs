//! Asks a toolkit's programs and headers what they are and what they support.

use std::{io, path::Path, process::Command};

use gpu_core::{arch::Arch, join, target_selection::Support, vars, version::Version};
use serde::{Deserialize, Serialize};

use crate::{cmd, command::Cmd, files, scratch::Scratch};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolkitFacts {
    pub nvcc: String,
    pub ptxas: String,
    pub nvvm: String,
    pub cudart: String,
    pub newest_gcc: Option<u32>,
    pub support: Support,
    /// Equal for two copies of one toolkit, wherever they are.
    pub identity: String,
}

impl ToolkitFacts {
    pub(super) fn probe(
        root: &Path,
        nvvm: &Path,
        include: &Path,
        lib: &Path,
    ) -> Result<Self, String> {
        let program = |name| root.join("bin").join(name);
        let ask = |name, flag: &str| {
            let program = program(name);
            output(cmd!("{program} {flag}"))
        };
        let version_of = |name| version(name, &ask(name, "--version")?);
        let (nvcc, ptxas, cuobjdump) =
            (version_of("nvcc")?, version_of("ptxas")?, version_of("cuobjdump")?);
        let release = Version::leading(&nvcc).ok_or("its nvcc gives no version")?;
        if release < Version::OLDEST_TOOLKIT {
            return Err(format!(
                "it is CUDA {release}, and the oldest that is supported is {}",
                Version::OLDEST_TOOLKIT
            ));
        }

        // Only ptxas lists the `a` and `f` names, and only nvcc knows which it has dropped.
        let plain: Vec<_> = archs(&ask("nvcc", "--list-gpu-code")?).collect();
        let all = ask("ptxas", "--help")?;
        let archs = archs(&all).filter(|arch| plain.contains(&arch.sm.into())).collect();

        let cicc = nvvm.join("cicc");
        let nvvm =
            version("nvvm", &empty_ptx(&cicc, *plain.first().ok_or("its nvcc lists no arch")?)?)?;
        let programs = ["nvcc", "ptxas", "fatbinary", "cuobjdump"].map(program);
        let sizes = programs
            .iter()
            .chain([&cicc])
            .map(|file| file.metadata().map_or(0, |metadata| metadata.len()));
        Ok(Self {
            identity: format!("{nvcc} {ptxas} {nvvm} {cuobjdump} {}", join(sizes, " ")),
            cudart: cudart(include, lib)?,
            newest_gcc: number_after(&include.join("crt/host_config.h"), "#if __GNUC__ >"),
            support: Support { release, archs },
            nvcc,
            ptxas,
            nvvm,
        })
    }
}

fn output(command: io::Result<Command>) -> Result<String, String> {
    let mut command = command.map_err(|error| error.to_string())?;
    command.env_remove(vars::PREPEND_FLAGS).env_remove(vars::APPEND_FLAGS);
    command.read().map_err(|error| error.message)
}

/// From `Cuda compilation tools, release 12.9, V12.9.86`.
fn version(part: &str, banner: &str) -> Result<String, String> {
    let found = banner.split_once(", V").and_then(|(_, rest)| rest.split_whitespace().next());
    found.map(str::to_owned).ok_or(format!("its {part} gives no version"))
}

fn archs(text: &str) -> impl Iterator<Item = Arch> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("sm_")).filter_map(|word| word.parse().ok())
}

/// cicc has no `--version`, but signs the PTX of an empty file.
fn empty_ptx(cicc: &Path, arch: Arch) -> Result<String, String> {
    let failed = |error: io::Error| format!("its cicc cannot be run on a test file: {error}");
    let folder = Scratch::new(&std::env::temp_dir()).map_err(|error| error.message)?;
    let (source, ptx) = (folder.path().join("empty.ci"), folder.path().join("empty.ptx"));
    fs_err::write(&source, "\n").map_err(failed)?;
    let arch = arch.bare().to_string();
    output(cmd!("{cicc} -arch compute_{arch} {source} -o {ptx}"))?;
    fs_err::read_to_string(ptx).map_err(failed)
}

/// The whole version where the library's name has it, and else the header's release.
fn cudart(include: &Path, lib: &Path) -> Result<String, String> {
    let code = number_after(&include.join("cuda_runtime_api.h"), "#define CUDART_VERSION");
    let release = Version::from_code(code.ok_or("its cuda_runtime_api.h gives no version")?);
    let named = files::children(lib, &format!("libcudart.so.{release}.")).pop();
    let whole = named.and_then(|path| Some(path.to_str()?.rsplit_once(".so.")?.1.to_owned()));
    Ok(whole.unwrap_or(release.to_string()))
}

fn number_after(header: &Path, label: &str) -> Option<u32> {
    let text = String::from_utf8_lossy(&std::fs::read(header).ok()?).into_owned();
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}
