//! Works out what a project lacks, or a crate to be a kernel crate. It writes nothing itself.

mod build_table;
mod old_builder;
mod policy;
mod port;
mod recording;
mod sources;
mod toml_file;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;
use cargo_metadata::{DependencyKind, Package};
use glob::Pattern;
use gpu_bundle::SMOKE;
use gpu_core::Error;
use gpu_host::{driver, files::near, project::POLICY_FILE};
use gpu_install::{Installer, NewLock};
use toml_edit::{Array, Table, Value, value};

pub(crate) use self::recording::Recording;
use self::{
    build_table::Proposal,
    old_builder::BuildDependency,
    sources::{SourceSurvey, has_code},
    toml_file::TomlFile,
};
use crate::{
    cuda_sources,
    project::LoadedProject,
    provenance::Provenance,
    workspace::{Workspace, has_script},
};

const CONFIG: &str = "package.metadata.gpu";

/// Where .cu files are seldom the crate's own kernels.
const NOT_KERNELS: [&str; 5] = ["benches/", "examples/", "tests/", "third_party/", "vendor/"];

/// Without it, launches that name no stream would move to the legacy default stream.
const CUDAFORGE_FLAG: &str = "--default-stream=per-thread";

const EXAMPLE: [(&str, &str); 4] = [
    ("src/scale.cu", include_str!("template/scale.cu")),
    ("src/gpu.rs", include_str!("template/gpu.rs.txt")),
    ("src/launchers.rs", include_str!("template/launchers.rs.txt")),
    ("tests/smoke.rs", include_str!("template/smoke.rs.txt")),
];

pub(crate) struct InitPlan {
    /// New files, and then manifests that grow.
    pub(crate) files: Vec<(PathBuf, String)>,
    pub(crate) lock: NewLock,
    /// What is left for the user to type.
    pub(crate) steps: Vec<String>,
    pub(crate) next_command: String,
}

impl InitPlan {
    pub(crate) fn without_cargo(project: &LoadedProject, installer: &Installer) -> Result<Self> {
        let mut file = TomlFile::open(&project.root.join(POLICY_FILE))?;
        let mut proposal = None;
        if project.policy.build.is_none() {
            proposal = Some(propose(&project.root).ok_or_else(|| {
                Error::input("this folder has no Cargo.toml, CMakeLists.txt or setup.py").hint(
                    format!(
                        "run it in the project's root, or write a [build] table in {POLICY_FILE}"
                    ),
                )
            })?);
        }
        Self::for_policy(&mut file, project, proposal, installer)
    }

    /// Only the workspace's policy, and its `[build]` if maturin builds the package.
    pub(crate) fn for_workspace(workspace: &Workspace, installer: &Installer) -> Result<Self> {
        let project = &workspace.project;
        let mut file = TomlFile::open(&project.root.join("Cargo.toml"))?;
        Self::for_policy(&mut file, project, maturin_proposal(project), installer)
    }

    fn for_policy(
        file: &mut TomlFile,
        project: &LoadedProject,
        proposal: Option<Proposal>,
        installer: &Installer,
    ) -> Result<Self> {
        let old = project.lock()?.map(|file| file.lock);
        let lock = policy::fill_in_and_lock(file, old.as_ref(), driver::probe(), installer)?;
        let steps = Vec::from_iter(proposal.iter().map(|proposal| proposal.add_to(file)));
        if let Some(proposal) = &proposal {
            build_table::add_pytest(proposal, file, |name| project.root.join(name).exists());
        }
        let next_command = "cargo gpu build".to_owned();
        Ok(Self { files: Vec::from_iter(file.edit()), lock, steps, next_command })
    }

    /// `recording` is of the package's old builder, if it has one that could be run.
    pub(crate) fn for_crate(
        workspace: &Workspace,
        package: &Package,
        recording: Option<&Recording<'_>>,
        installer: &Installer,
    ) -> Result<Self> {
        let folder = package_folder(package);
        let mut edit = CrateEdit {
            folder,
            manifest: TomlFile::open(package.manifest_path.as_ref())?,
            files: Vec::new(),
            steps: Vec::new(),
        };
        let mut sources = cuda_sources::all(folder);
        let is_auxiliary = |file: &String| NOT_KERNELS.iter().any(|start| file.starts_with(start));
        if !sources.iter().all(is_auxiliary) {
            sources.retain(|file| !is_auxiliary(file));
        }
        let dependencies = build_dependencies(package);
        match recording {
            _ if edit.manifest.has(CONFIG) => {}
            Some(recording) => {
                let written = recording.port.write(&mut edit.manifest, &sources, &globs(&sources));
                edit.steps.push(format!("the kernels are {}", gpu_core::join_first(written, 5)));
            }
            None if sources.is_empty() => edit.add_example()?,
            None => edit.configure(&sources, &dependencies),
        }
        let features = edit.add_gpu_build(package, &dependencies);
        edit.add_build_script(package, &features)?;
        let flag = features.first().map(|feature| format!(" --features {feature}"));
        let next_command = format!("cargo gpu build{}", flag.unwrap_or_default());

        let root_path = workspace.metadata.workspace_root.join("Cargo.toml");
        let mut manifests = vec![edit.manifest];
        if root_path != package.manifest_path {
            manifests.insert(0, TomlFile::open(root_path.as_ref())?);
        }
        let old = workspace.project.lock()?.map(|file| file.lock);
        let lock =
            policy::fill_in_and_lock(&mut manifests[0], old.as_ref(), driver::probe(), installer)?;
        let changed = manifests.iter().filter_map(TomlFile::edit);
        Ok(Self {
            files: edit.files.into_iter().chain(changed).collect(),
            lock,
            steps: edit.steps,
            next_command,
        })
    }
}

/// Whether a build script of the package compiles its CUDA today, by other means than gpu-build.
pub(crate) fn has_old_builder(package: &Package) -> bool {
    package.metadata.get("gpu").is_none()
        && has_script(package)
        && !cuda_sources::all(package_folder(package)).is_empty()
}

pub(crate) fn lacks_table_for_maturin(project: &LoadedProject) -> bool {
    maturin_proposal(project).is_some()
}

fn maturin_proposal(project: &LoadedProject) -> Option<Proposal> {
    propose(&project.root)
        .filter(|found| found.builder == "maturin" && project.policy.build.is_none())
}

fn propose(root: &Path) -> Option<Proposal> {
    Proposal::detect(|name| {
        Some(String::from_utf8_lossy(&std::fs::read(root.join(name)).ok()?).into_owned())
    })
}

fn package_folder(package: &Package) -> &Path {
    package.manifest_path.parent().unwrap_or(&package.manifest_path).as_std_path()
}

/// Those that turn the old builder on, or else one that is named for CUDA.
fn old_builders_features(package: &Package) -> Vec<String> {
    let features = old_builder::features(&build_dependencies(package), &package.features);
    let named = package.features.keys().filter(|name| *name == "cuda").cloned();
    if features.is_empty() { named.collect() } else { features }
}

/// One for each folder at the top that has sources.
fn globs(sources: &[String]) -> BTreeSet<String> {
    let pattern = |file: &String| {
        file.split_once('/')
            .map_or("*.cu".to_owned(), |(top, _)| format!("{}/**/*.cu", Pattern::escape(top)))
    };
    sources.iter().map(pattern).collect()
}

fn build_dependencies(package: &Package) -> Vec<BuildDependency<'_>> {
    let for_build = package.dependencies.iter().filter(|used| used.kind == DependencyKind::Build);
    for_build
        .map(|used| BuildDependency {
            package: &used.name,
            key: used.rename.as_ref().unwrap_or(&used.name),
            is_optional: used.optional,
        })
        .collect()
}

struct CrateEdit<'a> {
    folder: &'a Path,
    manifest: TomlFile,
    files: Vec<(PathBuf, String)>,
    steps: Vec<String>,
}

impl CrateEdit<'_> {
    fn add_example(&mut self) -> Result<()> {
        for (name, text) in EXAMPLE {
            let path = self.folder.join(name);
            if path.symlink_metadata().is_ok() || path.with_extension("").is_dir() {
                return Err(Error::input(format!(
                    "the example kernel needs the name {name}, which is taken"
                ))
                .hint("rename that, or put a .cu file of your own in the crate, and run it again")
                .into());
            }
            self.files.push((path, text.to_owned()));
        }
        self.manifest.add(&format!("{CONFIG}.require"), value(Array::from_iter(["scale"])));
        self.manifest.add(&format!("{CONFIG}.launchers"), value("src/launchers.rs"));
        // `cuda-12000` names only what every supported driver has.
        let features =
            Array::from_iter(["std", "driver", "nvrtc", "dynamic-loading", "cuda-12000"]);
        let cudarc: [(_, Value); 3] = [
            ("version", "0.19.10".into()),
            ("default-features", false.into()),
            ("features", features.into()),
        ];
        if self.manifest.has("dependencies.cudarc") {
            self.steps.push("your cudarc is kept; src/gpu.rs needs 0.19, with the features `driver` and `nvrtc`".to_owned());
        }
        self.manifest.add_dependency("dependencies.cudarc", cudarc);
        self.manifest.add_dependency(
            "dev-dependencies.gpu-smoke",
            Provenance::detect().dependency("gpu-smoke"),
        );
        self.manifest.add_test(SMOKE);
        self.steps.push(
            "to launch the kernel from your code, add `mod gpu;` and call `gpu::scale`".to_owned(),
        );
        Ok(())
    }

    fn configure(&mut self, sources: &[String], dependencies: &[BuildDependency<'_>]) {
        let patterns = globs(sources);
        self.steps.push(format!("the kernels are {}", gpu_core::join(&patterns, ", ")));
        self.manifest.add(CONFIG, Table::new());
        self.manifest.add(&format!("{CONFIG}.sources"), value(Array::from_iter(patterns)));
        if self.folder.join("include").is_dir() {
            self.manifest.add(&format!("{CONFIG}.include"), value(Array::from_iter(["include"])));
        }
        if dependencies.iter().any(|used| used.package == "cudaforge") {
            self.manifest
                .add(&format!("{CONFIG}.flags"), value(Array::from_iter([CUDAFORGE_FLAG])));
            self.steps
                .push(format!("cudaforge always passes {CUDAFORGE_FLAG}, so `flags` keeps it"));
        }
        let read = |file: &Path| {
            Some(String::from_utf8_lossy(&std::fs::read(self.folder.join(file)).ok()?).into_owned())
        };
        let SourceSurvey { only_included, has_launch } = sources::survey(sources, read);
        if !only_included.is_empty() {
            let names = gpu_core::join(&only_included, ", ");
            self.steps.push(format!("other sources include {names}, so `exclude` leaves that out"));
            let patterns = Array::from_iter(only_included.into_iter().map(Pattern::escape));
            self.manifest.add(&format!("{CONFIG}.exclude"), value(patterns));
        }
        if has_launch {
            self.manifest.add(&format!("{CONFIG}.output"), value("static"));
            self.steps.push("the sources launch kernels, so they become a static library: declare its functions in `extern \"C\"`".to_owned());
        } else {
            self.steps.push(
                "to reach the fatbins, add `include!(concat!(env!(\"OUT_DIR\"), \"/gpu.rs\"));`"
                    .to_owned(),
            );
        }
    }

    /// Adds gpu-build. Gives the features that turn it on, if it is optional.
    fn add_gpu_build(
        &mut self,
        package: &Package,
        dependencies: &[BuildDependency<'_>],
    ) -> Vec<String> {
        let features = old_builder::features(dependencies, &package.features);
        let source = Provenance::detect().dependency("gpu-build");
        let mut fields: Vec<_> =
            source.into_iter().map(|(key, text)| (key, Value::from(text))).collect();
        if !features.is_empty() {
            fields.push(("optional", true.into()));
        }
        self.manifest.add_dependency("build-dependencies.gpu-build", fields);
        for feature in &features {
            self.manifest.add_to_feature(feature, "dep:gpu-build");
        }
        features
    }

    fn add_build_script(&mut self, package: &Package, features: &[String]) -> Result<()> {
        let call = old_builder::call(features);
        let own = package.targets.iter().find(|target| target.is_custom_build());
        let path =
            own.map_or(self.folder.join("build.rs"), |target| target.src_path.clone().into());
        if !path.exists() {
            self.files.push((path, format!("fn main() {{\n    {}\n}}\n", call.join("\n    "))));
        } else {
            let script = String::from_utf8_lossy(&fs_err::read(&path)?).into_owned();
            let old_lines = old_builder::lines_to_replace(&script).into_iter().map(|lines| {
                let (first, last) = lines.into_inner();
                if first == last {
                    format!("line {first}")
                } else {
                    format!("lines {first} to {last}")
                }
            });
            let (old_lines, path) = (gpu_core::join(old_lines, " and "), near(&path).display());
            let these = if call.len() == 1 { "this line" } else { "these lines" };
            let step = match old_lines.as_str() {
                "" => format!("add {these} to `main` in {path}, in place of any that compile CUDA"),
                _ => format!("replace {old_lines} of {path} with {these}"),
            };
            if !has_code(&script, "gpu_build::") {
                self.steps.push(format!("{step}:\n  {}", call.join("\n  ")));
            }
        }
        if own.is_none() && self.manifest.has("package.build") {
            self.steps.push("remove `build = false` from [package]".to_owned());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gpu_core::config::{Kernels, read_key};

    use super::*;

    #[test]
    fn only_a_crate_from_cudaforge_gets_the_per_thread_default_stream() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("Cargo.toml");
        fs_err::write(&path, "[package]\nname = 'a'\n").unwrap();
        let flags_after = |package| {
            let manifest = TomlFile::open(&path).unwrap();
            let mut edit =
                CrateEdit { folder: folder.path(), manifest, files: Vec::new(), steps: Vec::new() };
            let builder = BuildDependency { package, key: "renamed", is_optional: false };
            edit.configure(&["src/a.cu".to_owned()], &[builder]);
            let text = edit.manifest.text();
            Kernels::from_manifest(&text, "Cargo.toml").unwrap();
            read_key::<Vec<String>>(&text, "Cargo.toml", "package.metadata.gpu.flags").unwrap()
        };
        assert_eq!(flags_after("cudaforge").unwrap(), ["--default-stream=per-thread"]);
        assert_eq!(flags_after("cc"), None);
    }
}
