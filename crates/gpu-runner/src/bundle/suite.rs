//! What there is to run: the modules and test programs of one build.
//!
//! A local run and a bundle share this. In a bundle it is the manifest, and its paths are relative.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use cargo_metadata::Artifact;
use gpu_core::{
    built::{BuiltModule, SkippedGroup},
    config::Output,
    gate::Gate,
    image::Shipped,
    target::Target,
    version::Version,
};
use gpu_sanitizer::Suppressions;
use serde::{Deserialize, Serialize};

use crate::{
    build::{self, Builder, Built},
    workspace::Workspace,
};

/// The name of the test target that holds smoke cases.
pub(crate) const SMOKE: &str = "smoke";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Suite {
    pub(crate) toolkit: Version,
    pub(crate) targets: Vec<Target>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) suppressions: Suppressions,
    pub(crate) modules: Vec<Module>,
    /// The groups that no target of the build suited.
    pub(crate) unbuilt: Vec<Unbuilt>,
    pub(crate) programs: Vec<Program>,
    /// Where a local build has shared libraries that its tests need.
    #[serde(skip)]
    pub(crate) library_folders: Vec<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Module {
    pub(crate) package: String,
    pub(crate) name: String,
    pub(crate) group: Option<String>,
    pub(crate) gate: Gate,
    pub(crate) output: Output,
    pub(crate) file: PathBuf,
    pub(crate) images: Vec<Held>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Held {
    #[serde(flatten)]
    pub(crate) shipped: Shipped,
    pub(crate) kernels: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Unbuilt {
    pub(crate) package: String,
    pub(crate) group: String,
    pub(crate) gate: Gate,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) package: String,
    /// `lib`, `bin`, `test`, `example` or `bench`.
    pub(crate) kind: String,
    pub(crate) target: String,
    pub(crate) file: PathBuf,
    /// Those that it holds, each as `package/module`.
    pub(crate) modules: Vec<String>,
    /// Its package's folder, where cargo would run it. A bundle has none.
    #[serde(skip)]
    pub(crate) folder: Option<PathBuf>,
}

impl Suite {
    pub(crate) fn new(workspace: &Workspace, builder: &Builder<'_>, built: &Built) -> Result<Self> {
        let (mut modules, mut unbuilt) = (Vec::new(), Vec::new());
        for found in &built.crates {
            modules.extend(found.built.modules.iter().map(|it| Module::new(&found.name, it)));
            let skipped = found.built.skipped.iter().filter(|it| it.missing_features.is_empty());
            unbuilt.extend(skipped.map(|SkippedGroup { name, gate, .. }| Unbuilt {
                package: found.name.clone(),
                group: name.clone(),
                gate: gate.clone(),
            }));
        }
        let mut programs: Vec<_> = built.artifacts.iter().filter_map(Program::new).collect();
        for found in build::executables::examine(&built.artifacts, &built.crates)? {
            let program = programs.iter_mut().find(|program| program.file == found.path);
            program.into_iter().for_each(|program| program.modules.clone_from(&found.modules));
        }
        // Cargo names them in the order that they happened to finish.
        programs.sort_by_key(Program::name);
        modules.sort_by(|a, b| a.package.cmp(&b.package));
        Ok(Self {
            toolkit: builder.setup.toolkit.release(),
            targets: builder.setup.selection.targets.clone(),
            env: workspace.project.policy.env.clone(),
            suppressions: workspace.read_manifest(Suppressions::from_manifest)?,
            modules,
            unbuilt,
            programs,
            library_folders: built.library_folders.clone(),
        })
    }

    /// No image of some module loads on a driver older than this.
    pub(crate) fn min_driver(&self) -> Version {
        let oldest = self.modules.iter().filter_map(|it| it.shipped().map(|it| it.driver).min());
        oldest.max().unwrap_or(self.toolkit.first_of_major())
    }
}

impl Module {
    fn new(package: &str, module: &BuiltModule) -> Self {
        let images = module.shipped().zip(&module.held);
        Self {
            package: package.to_owned(),
            name: module.name.clone(),
            group: module.group.clone(),
            gate: module.gate.clone(),
            output: module.output,
            file: module.artifact.clone(),
            images: images
                .map(|(shipped, held)| Held { shipped, kernels: held.kernels.clone() })
                .collect(),
        }
    }

    pub(crate) fn shipped(&self) -> impl Iterator<Item = Shipped> {
        self.images.iter().map(|held| held.shipped)
    }
}

impl Program {
    /// A proc macro's tests need the compiler's own libraries, and have no use for a GPU.
    fn new(artifact: &Artifact) -> Option<Self> {
        let target = &artifact.target;
        let file = artifact
            .executable
            .as_ref()
            .filter(|_| artifact.profile.test && !target.is_proc_macro())?;
        let kinds = [
            ("test", target.is_test()),
            ("bin", target.is_bin()),
            ("example", target.is_example()),
            ("bench", target.is_bench()),
        ];
        Some(Self {
            package: build::package_name(&artifact.package_id).to_owned(),
            kind: kinds.into_iter().find(|it| it.1).map_or("lib", |it| it.0).to_owned(),
            target: target.name.clone(),
            file: file.into(),
            modules: Vec::new(),
            folder: artifact.manifest_path.parent().map(Into::into),
        })
    }

    /// As nextest names it: `kernels`, `kernels::smoke` or `kernels::bin/demo`.
    pub(crate) fn name(&self) -> String {
        match self.kind.as_str() {
            "lib" => self.package.clone(),
            "test" => format!("{}::{}", self.package, self.target),
            kind => format!("{}::{kind}/{}", self.package, self.target),
        }
    }

    pub(crate) fn holds(&self, module: &Module) -> bool {
        self.modules.contains(&format!("{}/{}", module.package, module.name))
    }

    pub(crate) fn is_smoke(&self) -> bool {
        self.kind == "test" && self.target == SMOKE
    }
}
