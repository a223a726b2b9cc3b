//! Works out what a crate lacks to be a kernel crate. It writes nothing itself.

mod manifest;
mod policy;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;
use cargo_metadata::Package;
use gpu_cache::listing;
use gpu_core::Error;
use gpu_host::driver;
use gpu_install::{Installer, NewLock};
use gpu_runner::{paths::near, test_build::SMOKE};
use toml_edit::{Array, Table, Value, value};

use self::manifest::CargoManifest;
use crate::{provenance::Provenance, workspace::Workspace};

const CONFIG: &str = "package.metadata.gpu";

/// Where .cu files are seldom the crate's own kernels.
const NOT_KERNELS: [&str; 5] = ["benches/", "examples/", "tests/", "third_party/", "vendor/"];

const EXAMPLE: [(&str, &str); 3] = [
    ("src/scale.cu", include_str!("template/scale.cu")),
    ("src/gpu.rs", include_str!("template/gpu.rs.txt")),
    ("tests/smoke.rs", include_str!("template/smoke.rs.txt")),
];

pub(crate) struct InitPlan {
    /// New files, and then manifests that grow.
    pub(crate) files: Vec<(PathBuf, String)>,
    pub(crate) lock: NewLock,
    /// What is left for the user to type.
    pub(crate) steps: Vec<String>,
}

impl InitPlan {
    pub(crate) fn new(
        workspace: &Workspace,
        package: &Package,
        installer: &Installer,
    ) -> Result<Self> {
        let folder = package.manifest_path.parent().unwrap_or(&package.manifest_path).as_std_path();
        let mut edit = CrateEdit {
            folder,
            manifest: CargoManifest::open(package.manifest_path.as_ref())?,
            files: Vec::new(),
            steps: Vec::new(),
        };
        let mut sources = listing::sources(folder, "").files;
        let is_own = |file: &String| {
            Path::new(file).ancestors().skip(1).all(|parent| {
                parent == Path::new("") || !folder.join(parent).join("Cargo.toml").exists()
            })
        };
        sources.retain(|file| file.ends_with(".cu") && is_own(file));
        let is_aside = |file: &String| NOT_KERNELS.iter().any(|start| file.starts_with(start));
        if !sources.iter().all(is_aside) {
            sources.retain(|file| !is_aside(file));
        }
        match (edit.manifest.has(CONFIG), sources.is_empty()) {
            (true, _) => {}
            (false, true) => edit.add_example()?,
            (false, false) => edit.configure(&sources)?,
        }
        edit.add_build_script(package)?;

        let root_path = workspace.metadata.workspace_root.join("Cargo.toml");
        let mut manifests = vec![edit.manifest];
        if root_path != package.manifest_path {
            manifests.insert(0, CargoManifest::open(root_path.as_ref())?);
        }
        let old = workspace.project.lock()?.map(|file| file.lock);
        let lock = policy::settle(&mut manifests[0], old.as_ref(), driver::probe(), installer)?;
        let changed = manifests
            .iter()
            .filter(|manifest| manifest.is_changed())
            .map(|manifest| (manifest.path.clone(), manifest.text()));
        Ok(Self { files: edit.files.into_iter().chain(changed).collect(), lock, steps: edit.steps })
    }
}

struct CrateEdit<'a> {
    folder: &'a Path,
    manifest: CargoManifest,
    files: Vec<(PathBuf, String)>,
    steps: Vec<String>,
}

impl CrateEdit<'_> {
    fn add_example(&mut self) -> Result<()> {
        for (name, text) in EXAMPLE {
            let path = self.folder.join(name);
            if path.symlink_metadata().is_ok() || path.with_extension("").is_dir() {
                return Err(Error::input(format!(
                    "the example needs the name {name}, which is taken"
                ))
                .hint("rename that, or put a .cu file of your own in the crate, and run it again")
                .into());
            }
            self.files.push((path, text.to_owned()));
        }
        self.manifest.add(&format!("{CONFIG}.require"), value(Array::from_iter(["scale"])));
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
            Provenance::of_this_program().dependency("gpu-smoke"),
        );
        self.manifest.add_test(SMOKE);
        self.steps.push(
            "to launch the kernel from your code, add `mod gpu;` and call `gpu::scale`".to_owned(),
        );
        Ok(())
    }

    fn configure(&mut self, sources: &[String]) -> Result<()> {
        let pattern = |file: &String| {
            file.split_once('/')
                .map_or("*.cu".to_owned(), |(top, _)| format!("{}/**/*.cu", literal(top)))
        };
        let patterns: BTreeSet<_> = sources.iter().map(pattern).collect();
        self.steps.push(format!("the kernels are {}", gpu_core::join(&patterns, ", ")));
        self.manifest.add(CONFIG, Table::new());
        self.manifest.add(&format!("{CONFIG}.sources"), value(Array::from_iter(patterns)));
        if self.folder.join("include").is_dir() {
            self.manifest.add(&format!("{CONFIG}.include"), value(Array::from_iter(["include"])));
        }
        let texts: Vec<_> = sources
            .iter()
            .map(|file| fs_err::read(self.folder.join(file)))
            .collect::<Result<_, _>>()?;
        if texts.iter().any(|text| has_code(text, "<<<")) {
            self.manifest.add(&format!("{CONFIG}.output"), value("static"));
            self.steps.push("the sources launch kernels, so they become a static library: declare its functions in `extern \"C\"`".to_owned());
        } else {
            self.steps.push(
                "to reach the fatbins, add `include!(concat!(env!(\"OUT_DIR\"), \"/gpu.rs\"));`"
                    .to_owned(),
            );
        }
        Ok(())
    }

    fn add_build_script(&mut self, package: &Package) -> Result<()> {
        self.manifest.add_dependency(
            "build-dependencies.gpu-build",
            Provenance::of_this_program().dependency("gpu-build"),
        );
        let own = package.targets.iter().find(|target| target.is_custom_build());
        let path =
            own.map_or(self.folder.join("build.rs"), |target| target.src_path.clone().into());
        if !path.exists() {
            self.files.push((path, include_str!("template/build.rs.txt").to_owned()));
        } else if !has_code(&fs_err::read(&path)?, "gpu_build::") {
            self.steps.push(format!(
                "add this line to `main` in {}:\n  gpu_build::build();",
                near(&path).display()
            ));
        }
        if own.is_none() && self.manifest.has("package.build") {
            self.steps.push("remove `build = false` from [package]".to_owned());
        }
        Ok(())
    }
}

/// Whether `words` are in the text, outside the usual forms of comment.
fn has_code(text: &[u8], words: &str) -> bool {
    String::from_utf8_lossy(text).lines().map(str::trim_start).any(|line| {
        !line.starts_with("* ")
            && line
                .split("//")
                .flat_map(|part| part.split("/*"))
                .next()
                .is_some_and(|code| code.contains(words))
    })
}

/// The pattern that matches this name alone.
fn literal(name: &str) -> String {
    name.chars()
        .map(|c| if "*?[]".contains(c) { format!("[{c}]") } else { c.to_string() })
        .collect()
}
