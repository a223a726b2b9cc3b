//! What a build made, as a table for people and a document for programs.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use gpu_core::{
    arch::Arch,
    built::BuiltModule,
    config::{ByteSize, Output},
    image::Code,
    join,
    target::Target,
    version::Version,
};
use gpu_host::files::near;
use gpu_runner::report::table::Table;
use serde::Serialize;

use super::{executables::Executable, prepared::Prepared, verified::VerifiedBuild};
use crate::cargo::CompilerRun;

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct BuildReport<'a> {
    toolkit: ToolkitUsed<'a>,
    targets: &'a [Target],
    targets_from: String,
    quick: bool,
    modules: Vec<ModuleRow<'a>>,
    skipped: Vec<SkippedRow<'a>>,
    oldest_driver: OldestDriver,
    executables: &'a [Executable],
    compiler_warnings: Vec<&'a String>,
    jobs: &'a [CompilerRun],
    pub(crate) bundle: Option<WrittenBundle>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct WrittenBundle {
    pub(crate) path: PathBuf,
    pub(crate) size: u64,
    pub(crate) glibc: Option<Version>,
    pub(crate) min_driver: Version,
}

#[derive(Serialize)]
struct ToolkitUsed<'a> {
    nvcc: &'a str,
    path: &'a PathBuf,
}

#[derive(Serialize)]
struct ModuleRow<'a> {
    package: &'a str,
    name: &'a str,
    source: &'a str,
    group: &'a Option<String>,
    output: Output,
    artifact: &'a PathBuf,
    sass: BTreeSet<Arch>,
    ptx: BTreeSet<Arch>,
    kernels: BTreeSet<&'a str>,
    registers: Option<u32>,
    stack: Option<u32>,
    size: u64,
}

#[derive(Serialize)]
struct SkippedRow<'a> {
    package: &'a str,
    group: &'a str,
    reason: String,
}

/// As the CUDA release that the driver supports. `None` if some module has no code of that kind.
#[derive(Serialize)]
struct OldestDriver {
    sass: Option<Version>,
    jit: Option<Version>,
}

impl<'a> BuildReport<'a> {
    pub(crate) fn new(prepared: &'a Prepared<'_>, built: &'a VerifiedBuild) -> Self {
        let (toolkit, selection) = (&prepared.setup.toolkit, &built.selection);
        let (mut modules, mut skipped) = (Vec::new(), Vec::new());
        for found in &built.packages {
            let package = &found.name;
            modules
                .extend(found.built.modules.iter().map(|module| ModuleRow::new(package, module)));
            for group in &found.built.skipped {
                skipped.push(SkippedRow { package, group: &group.name, reason: group.reason() });
            }
        }
        Self {
            toolkit: ToolkitUsed { nvcc: &toolkit.facts.nvcc, path: &toolkit.root },
            targets: &selection.targets,
            targets_from: selection.origin.to_string(),
            quick: prepared.setup.is_quick,
            modules,
            skipped,
            oldest_driver: OldestDriver {
                sass: oldest_driver(built, Code::Sass),
                jit: oldest_driver(built, Code::Ptx),
            },
            executables: &built.executables,
            compiler_warnings: built
                .packages
                .iter()
                .flat_map(|found| &found.built.warnings)
                .collect(),
            jobs: &built.jobs,
            bundle: None,
        }
    }
}

fn oldest_driver(built: &VerifiedBuild, code: Code) -> Option<Version> {
    let mut oldest = None;
    for module in built.modules() {
        let images = module.shipped().filter(|shipped| shipped.image.code == code);
        oldest = oldest.max(Some(images.map(|shipped| shipped.driver).max()?));
    }
    oldest
}

impl<'a> ModuleRow<'a> {
    fn new(package: &'a str, module: &'a BuiltModule) -> Self {
        let images = |code| module.held.iter().filter(move |held| held.image.code == code);
        Self {
            package,
            name: &module.name,
            source: &module.source,
            group: &module.group,
            output: module.output,
            artifact: &module.artifact,
            sass: images(Code::Sass).map(|held| held.image.arch).collect(),
            ptx: images(Code::Ptx).map(|held| held.image.arch).collect(),
            kernels: module.kernels(),
            registers: images(Code::Sass).map(|held| held.registers).max(),
            stack: images(Code::Sass).map(|held| held.stack).max(),
            size: module.size,
        }
    }
}

impl fmt::Display for BuildReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_one_package = self.modules.windows(2).all(|pair| pair[0].package == pair[1].package);
        let short = |name: &str| match name.split_once('/') {
            Some((_, module)) if is_one_package => module.to_owned(),
            _ => name.to_owned(),
        };
        let or_dash = |text: String| if text.is_empty() { "-".to_owned() } else { text };
        let archs =
            |archs: &BTreeSet<Arch>| or_dash(join(archs.iter().map(|arch| arch.bare()), " "));

        let mut table =
            Table::new(["module", "SASS", "PTX", ">kernels", ">registers", ">stack", ">size"]);
        for module in &self.modules {
            table.row([
                short(&format!("{}/{}", module.package, module.name)),
                archs(&module.sass),
                archs(&module.ptx),
                module.kernels.len().to_string(),
                or_dash(join(module.registers, "")),
                or_dash(join(module.stack.map(|bytes| ByteSize(bytes.into())), "")),
                ByteSize(module.size).to_string(),
            ]);
        }
        writeln!(f, "{table}\n")?;
        for SkippedRow { package, group, reason } in &self.skipped {
            writeln!(f, "skipped group `{}`: {reason}", short(&format!("{package}/{group}")))?;
        }
        for Executable { path, modules } in self.executables {
            let kept = if modules.is_empty() {
                "no module".to_owned()
            } else {
                join(modules.iter().map(|name| short(name)), ", ")
            };
            writeln!(f, "{} holds {kept}", near(path).display())?;
        }
        if let Some(WrittenBundle { path, size, glibc, .. }) = &self.bundle {
            let needs =
                join(glibc.map(|glibc| format!(", which needs glibc {glibc} or newer")), "");
            writeln!(f, "wrote {} ({}){needs}", path.display(), ByteSize(*size))?;
        }
        let ways = [(self.oldest_driver.sass, "for SASS"), (self.oldest_driver.jit, "for JIT")];
        let ways: Vec<_> = ways
            .iter()
            .filter_map(|(driver, way)| Some(format!("{} {way}", driver.as_ref()?.as_driver())))
            .collect();
        match ways.as_slice() {
            [] => write!(
                f,
                "oldest driver: that of CUDA {}, since some modules are PTX alone",
                self.toolkit.nvcc
            ),
            _ => write!(f, "oldest driver: {}", ways.join(", ")),
        }
    }
}
