//! What there is to run: the modules and test programs of one build.
//!
//! A local run and a bundle share this. In a bundle it is the manifest, and its paths are relative.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
};

use gpu_core::{
    Error,
    built::BuiltModule,
    config::{Output, TestScripts},
    gate::Gate,
    image::Shipped,
    machine::Gpu,
    target::Target,
    version::Version,
};
use gpu_sanitizer::{SanitizerArgs, Suppressions};
use serde::{Deserialize, Serialize};

use crate::cargo_env::CargoEnv;
use crate::sources::CarriedSources;

/// The name of the test target that holds smoke cases.
pub const SMOKE: &str = "smoke";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct TestBuild {
    pub toolkit: Version,
    pub targets: Vec<Target>,
    pub env: BTreeMap<String, String>,
    pub suppressions: Suppressions,
    pub sanitizer_args: SanitizerArgs,
    /// Empty unless the kernels have line numbers.
    pub sources: CarriedSources,
    pub modules: Vec<TestModule>,
    /// The groups that no target of the build suited.
    pub unbuilt: Vec<UnbuiltGroup>,
    pub programs: Vec<TestProgram>,
    /// Of the packages that have any.
    pub doctests: Vec<Doctests>,
    /// Globs for the tests that provoke a fault or a refusal on purpose.
    pub expect_faults: Vec<String>,
    pub scripts: TestScripts,
    /// It is not stored. An open bundle has one that names the files that it carries.
    #[serde(skip)]
    pub origin: BuildOrigin,
}

/// Where a build is on the machine that made it.
#[derive(Debug, Clone, Default)]
pub struct BuildOrigin {
    /// The workspace's root.
    pub root: PathBuf,
    /// Cargo's target and build folders, with links resolved.
    pub output_folders: Vec<PathBuf>,
    /// The `test-files` key.
    pub test_files: Vec<String>,
    /// More files for the tests, from the root: the artifacts of `[build]`.
    pub files: Vec<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TestModule {
    pub package: String,
    pub name: String,
    pub group: Option<String>,
    pub gate: Gate,
    pub output: Output,
    pub file: PathBuf,
    pub images: Vec<ModuleImage>,
    /// The libraries and programs of the artifacts that have it in them.
    pub holders: Vec<ModuleHolder>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ModuleHolder {
    pub file_name: String,
    /// As the watcher takes it.
    pub fingerprint: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModuleImage {
    #[serde(flatten)]
    pub shipped: Shipped,
    pub kernels: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnbuiltGroup {
    pub package: String,
    pub group: String,
    pub gate: Gate,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Doctests {
    pub package: String,
    pub names: Vec<String>,
    /// Compiles and runs them. A bundle has none.
    #[serde(skip)]
    pub rustdoc: Option<TestProgram>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct TestProgram {
    pub package: String,
    /// `lib`, `bin`, `test`, `example`, `bench`, `doc` or `command`.
    pub kind: String,
    pub target: String,
    pub file: PathBuf,
    /// Those that it holds, each as `package/module`.
    pub modules: Vec<String>,
    /// Its package's folder, where cargo would run it. A bundle has one only with `test-files`.
    pub folder: Option<PathBuf>,
    pub cargo: CargoEnv,
    /// False for a target with `harness = false`.
    pub uses_libtest: bool,
    /// The words of `target.<triple>.runner` in cargo's config. The first is the program.
    pub runner: Vec<PathBuf>,
    /// What cargo gives rustdoc, if `file` is rustdoc.
    #[serde(skip)]
    pub rustdoc_arguments: Vec<OsString>,
}

impl BuildOrigin {
    /// All that tests may read, from the root.
    pub fn files_for_tests(&self) -> Result<BTreeSet<PathBuf>, Error> {
        let mut files = crate::data_files::find(self)?;
        for file in &self.files {
            if !crate::archive::is_inside(file) {
                let error =
                    Error::input(format!("the artifact {} is outside the project", file.display()));
                return Err(
                    error.hint("have the command of [build] copy it in, so that tests can get it")
                );
            }
            files.insert(file.clone());
        }
        Ok(files)
    }

    /// A link from the target folder into the store or the system is not an output.
    pub(crate) fn is_output(&self, path: &Path) -> bool {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        self.output_folders.iter().any(|folder| real.starts_with(folder))
    }
}

impl TestBuild {
    /// Those that are meant to run on this GPU.
    pub fn modules_for(&self, gpu: &Gpu) -> impl Iterator<Item = &TestModule> {
        self.modules.iter().filter(|module| module.gate.admits(gpu.arch))
    }

    /// No image of some module loads on a driver older than this.
    pub fn min_driver(&self) -> Version {
        let oldest = self
            .modules
            .iter()
            .filter_map(|module| module.shipped().map(|image| image.driver).min());
        oldest.max().unwrap_or(self.toolkit.first_of_major())
    }

    /// The oldest driver that loads every image, PTX included, whichever GPU it has.
    pub fn driver_for_every_image(&self) -> Version {
        let images = self.modules.iter().flat_map(TestModule::shipped);
        images.map(|image| image.driver).fold(self.min_driver(), Version::max)
    }
}

impl TestModule {
    pub fn new(package: &str, module: &BuiltModule) -> Self {
        let images = module.shipped().zip(&module.held);
        Self {
            package: package.to_owned(),
            name: module.name.clone(),
            group: module.group.clone(),
            gate: module.gate.clone(),
            output: module.output,
            file: module.artifact.clone(),
            images: images
                .map(|(shipped, held)| ModuleImage { shipped, kernels: held.kernels.clone() })
                .collect(),
            holders: Vec::new(),
        }
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.package, self.name)
    }

    pub fn shipped(&self) -> impl Iterator<Item = Shipped> {
        self.images.iter().map(|held| held.shipped)
    }
}

impl TestProgram {
    /// As nextest names it: `kernels`, `kernels::smoke` or `kernels::bin/demo`.
    pub fn name(&self) -> String {
        match self.kind.as_str() {
            "lib" | "command" => self.package.clone(),
            "test" => format!("{}::{}", self.package, self.target),
            "doc" => format!("{}::doc", self.package),
            kind => format!("{}::{kind}/{}", self.package, self.target),
        }
    }

    /// The words that start it, as cargo would, with these arguments for its harness.
    pub fn command_line(&self, arguments: &[String]) -> Vec<OsString> {
        let mut line = Vec::from_iter(self.runner.iter().map(OsString::from));
        line.push(self.file.clone().into());
        if !self.is_doctests() {
            line.extend(arguments.iter().map(OsString::from));
            return line;
        }
        line.extend_from_slice(&self.rustdoc_arguments);
        // Each doctest is a process of its own, and they run one at a time as other tests do.
        let is_set = arguments.iter().any(|word| word == "--test-threads");
        let serial = (!is_set).then_some("--test-threads=1");
        let arguments = arguments.iter().map(String::as_str).chain(serial);
        line.extend(arguments.map(|word| format!("--test-args={word}").into()));
        line
    }

    pub fn is_doctests(&self) -> bool {
        self.kind == "doc"
    }

    pub fn holds(&self, module: &TestModule) -> bool {
        self.modules.contains(&module.full_name())
    }

    pub fn is_smoke(&self) -> bool {
        self.kind == "test" && self.target == SMOKE
    }
}
