//! A CUDA toolkit in a folder, in NVIDIA's, conda's, pip's or Debian's layout.

use std::path::{Path, PathBuf};

use gpu_core::{lock::PartVersions, version::Version};

use super::facts::ToolkitFacts;
use crate::{env, environment, store::Store};

const PROGRAMS: [&str; 4] = ["nvcc", "ptxas", "fatbinary", "cuobjdump"];

#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display)]
#[display("CUDA {} at {}", facts.nvcc, root.display())]
pub struct Toolkit {
    /// With links resolved: nvcc finds its headers from the path that it was called by.
    pub root: PathBuf,
    pub include: PathBuf,
    /// Holds cudart. In a conda prefix this is not the folder with conda's libstdc++.
    pub lib: PathBuf,
    pub facts: ToolkitFacts,
}

impl Toolkit {
    /// The error says what is wrong with the folder.
    pub fn open(folder: &Path, store: &Store) -> Result<Self, String> {
        let nvcc = folder.join("bin/nvcc").canonicalize().map_err(|_| "it has no bin/nvcc")?;
        let root = nvcc.ancestors().nth(2).unwrap_or(folder).to_owned();
        let original = environment::unwrapped(&root);
        if original != root {
            return Self::open(&original, store);
        }
        let program = |name: &str| root.join("bin").join(name);
        if let Some(name) = PROGRAMS.iter().find(|name| !env::is_program(&program(name))) {
            return Err(format!("it has no {name}"));
        }
        let holding = |folders: &[String], file: &str| {
            let mut folders = folders.iter().map(|folder| root.join(folder));
            folders.find(|folder| folder.join(file).exists()).ok_or(format!("it has no {file}"))
        };
        let nvvm = holding(&["nvvm/bin".into(), "lib/nvidia-cuda-toolkit/bin".into()], "cicc")?;
        let include = holding(&layouts("include", &["include"]), "cuda_runtime.h")?;
        let debian = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let lib = holding(&layouts("lib", &["lib64", "lib", &debian]), "libcudart_static.a")?;

        let mut files = PROGRAMS.map(program).to_vec();
        files.extend([nvvm.join("cicc"), lib.join("libcudart_static.a")]);
        files.extend([include.join("cuda_runtime_api.h"), include.join("crt/host_config.h")]);
        let facts =
            store.remembered(&files, || ToolkitFacts::probe(&root, &nvvm, &include, &lib))?;
        Ok(Self { root, include, lib, facts })
    }

    pub fn release(&self) -> Version {
        self.facts.support.release
    }

    pub fn part_versions(&self) -> PartVersions {
        let ToolkitFacts { ptxas, nvvm, cudart, .. } = self.facts.clone();
        PartVersions { ptxas, nvvm, cudart }
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.root.join("bin").join(name)
    }

    /// Whether its folders are those of the whole system, as in Debian's package.
    pub fn is_among_system_files(&self) -> bool {
        self.root == Path::new("/usr")
    }
}

/// The places of a toolkit's `kind` folder: the per-target ones, and then `others`.
pub fn layouts(kind: &str, others: &[&str]) -> Vec<String> {
    let mut places = vec![format!("targets/{}-linux/{kind}", std::env::consts::ARCH)];
    if cfg!(target_arch = "aarch64") {
        places.push(format!("targets/sbsa-linux/{kind}"));
    }
    places.extend(others.iter().map(ToString::to_string));
    places
}
