//! What a build made, as a table for people and a document for programs.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use anyhow::Result;
use gpu_core::{
    arch::Arch,
    built::BuiltModule,
    config::{ByteSize, Output},
    image::Code,
    join,
    target::Target,
    version::Version,
};
use serde::Serialize;

use super::{
    Builder, Built,
    executables::{self, Executable},
};
use crate::{
    cargo::Job,
    ui::{self, Table},
};

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Report<'a> {
    toolkit: Toolkit<'a>,
    targets: &'a [Target],
    targets_from: String,
    modules: Vec<Module<'a>>,
    skipped: Vec<Skipped<'a>>,
    oldest_driver: OldestDriver,
    executables: Vec<Executable>,
    compiler_warnings: Vec<&'a String>,
    jobs: &'a [Job],
    pub(crate) bundle: Option<Bundled>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Bundled {
    pub(crate) path: PathBuf,
    pub(crate) size: u64,
    pub(crate) glibc: Option<Version>,
    pub(crate) min_driver: Version,
}

#[derive(Serialize)]
struct Toolkit<'a> {
    nvcc: &'a str,
    path: &'a PathBuf,
}

#[derive(Serialize)]
struct Module<'a> {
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
struct Skipped<'a> {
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

impl<'a> Report<'a> {
    pub(crate) fn new(builder: &'a Builder<'_>, built: &'a Built) -> Result<Self> {
        let (toolkit, selection) = (&builder.setup.toolkit, &builder.setup.selection);
        let all = || {
            built
                .crates
                .iter()
                .flat_map(|it| it.built.modules.iter().map(|module| (&it.name, module)))
        };
        let oldest = |code| {
            let of = |module: &BuiltModule| {
                module.shipped().filter(|it| it.image.code == code).map(|it| it.driver).max()
            };
            all().map(|(_, module)| of(module)).collect::<Option<Vec<_>>>()?.into_iter().max()
        };
        let skipped = built.crates.iter().flat_map(|it| {
            it.built.skipped.iter().map(|group| Skipped {
                package: &it.name,
                group: &group.name,
                reason: group.reason(),
            })
        });
        Ok(Self {
            toolkit: Toolkit { nvcc: &toolkit.facts.nvcc, path: &toolkit.root },
            targets: &selection.targets,
            targets_from: selection.origin.to_string(),
            modules: all().map(|(package, module)| Module::new(package, module)).collect(),
            skipped: skipped.collect(),
            oldest_driver: OldestDriver { sass: oldest(Code::Sass), jit: oldest(Code::Ptx) },
            executables: executables::examine(&built.artifacts, &built.crates)?,
            compiler_warnings: built.crates.iter().flat_map(|it| &it.built.warnings).collect(),
            jobs: &built.jobs,
            bundle: None,
        })
    }

    pub(crate) fn summary(built: &Built) -> String {
        let modules = || built.crates.iter().flat_map(|found| &found.built.modules);
        let kernels =
            gpu_core::count(modules().map(|module| module.kernels().len()).sum(), "kernel");
        format!("{kernels} in {}, with cuobjdump", gpu_core::count(modules().count(), "module"))
    }
}

impl<'a> Module<'a> {
    fn new(package: &'a str, module: &'a BuiltModule) -> Self {
        let of = |code| module.held.iter().filter(move |held| held.image.code == code);
        Self {
            package,
            name: &module.name,
            source: &module.source,
            group: &module.group,
            output: module.output,
            artifact: &module.artifact,
            sass: of(Code::Sass).map(|held| held.image.arch).collect(),
            ptx: of(Code::Ptx).map(|held| held.image.arch).collect(),
            kernels: module.kernels(),
            registers: of(Code::Sass).map(|held| held.registers).max(),
            stack: of(Code::Sass).map(|held| held.stack).max(),
            size: module.size,
        }
    }
}

impl fmt::Display for Report<'_> {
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
        for Skipped { package, group, reason } in &self.skipped {
            writeln!(f, "skipped group `{}`: {reason}", short(&format!("{package}/{group}")))?;
        }
        for Executable { path, modules } in &self.executables {
            let kept = if modules.is_empty() {
                "no module".to_owned()
            } else {
                join(modules.iter().map(|it| short(it)), ", ")
            };
            writeln!(f, "{} holds {kept}", ui::near(path).display())?;
        }
        if let Some(Bundled { path, size, glibc, .. }) = &self.bundle {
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
