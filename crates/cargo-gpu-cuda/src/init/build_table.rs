//! Proposes `[build]` for a CMake, setuptools, scikit-build or maturin project. It does no IO.

use toml_edit::{Array, Table, value};

use super::{policy, toml_file::TomlFile};

const WHEELS: &str = "dist/*.whl";

/// CMake keeps the compiler and the archs of its first run unless it is given others.
const CMAKE: &str = "cmake -S . -B build -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_CUDA_COMPILER=\"$CUDACXX\" -DCMAKE_CUDA_ARCHITECTURES=\"$CUDAARCHS\"\n\
    cmake --build build --parallel \"$(nproc)\"\n";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Proposal {
    pub(super) builder: &'static str,
    command: &'static str,
    artifacts: Vec<String>,
}

/// What pytest reads in a project's root, besides the tests.
const PYTEST_FILES: [&str; 4] = ["conftest.py", "pyproject.toml", "pytest.ini", "setup.cfg"];

impl Proposal {
    /// `read` gives the text of a file in the project's root.
    pub(super) fn detect(read: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let (pyproject, setup) = (read("pyproject.toml"), read("setup.py"));
        let backend = pyproject.as_deref().and_then(|text| {
            gpu_core::config::read_key::<String>(text, "", "build-system.build-backend").ok()?
        });
        let wheel =
            |builder, command| Some(Self { builder, command, artifacts: vec![WHEELS.to_owned()] });
        // An extension has to be compiled against the PyTorch that will load it.
        let has_torch =
            [&setup, &pyproject].into_iter().flatten().any(|text| text.contains("torch"));
        let pip = if has_torch {
            "pip wheel . --no-deps --no-build-isolation -w dist"
        } else {
            "pip wheel . --no-deps -w dist"
        };
        match backend.as_deref() {
            Some("maturin") => wheel("maturin", "maturin build --release --out dist"),
            Some(backend) if backend.starts_with("scikit_build") => wheel("scikit-build", pip),
            _ if setup.as_ref().is_some_and(|text| text.contains("skbuild")) => {
                wheel("scikit-build", pip)
            }
            _ if setup.is_some() => wheel("setuptools", pip),
            _ => Some(Self {
                builder: "CMake",
                command: CMAKE,
                artifacts: cmake_artifacts(&read("CMakeLists.txt")?),
            }),
        }
    }

    /// Gives what the user should look at.
    pub(super) fn add_to(&self, file: &mut TomlFile) -> String {
        let table = format!("{}build", policy::prefix(file));
        file.add(&table, Table::new());
        file.add(&format!("{table}.command"), value(self.command));
        file.add(&format!("{table}.artifacts"), value(Array::from_iter(&self.artifacts)));
        format!("this is a {} project: check `command` and `artifacts` in [{table}]", self.builder)
    }
}

/// Adds `[test]` for a wheel whose tests are in a folder of their own.
pub(super) fn add_pytest(proposal: &Proposal, file: &mut TomlFile, exists: impl Fn(&str) -> bool) {
    let folder = ["tests", "test"].into_iter().find(|folder| exists(folder));
    let Some(folder) = folder.filter(|_| proposal.artifacts == [WHEELS]) else { return };
    let prefix = policy::prefix(file);
    if file.has(&format!("{prefix}test")) {
        return;
    }
    let files = [folder].into_iter().chain(PYTEST_FILES.into_iter().filter(|name| exists(name)));
    file.add(&format!("{prefix}test-files"), value(Array::from_iter(files)));
    file.add(&format!("{prefix}test"), Table::new());
    let setup = format!("pip install --no-deps --target site {WHEELS}");
    file.add(&format!("{prefix}test.setup"), value(setup));
    file.add(&format!("{prefix}test.command"), value(format!("PYTHONPATH=site pytest {folder}")));
}

/// The files of the targets that list a `.cu` file. Where none does, a build that finds nothing
/// names the files that hold kernels.
fn cmake_artifacts(lists: &str) -> Vec<String> {
    let code = gpu_core::join(lists.lines().filter_map(|line| line.split('#').next()), "\n");
    let mut artifacts = Vec::new();
    for (name, arguments) in code.split(')').filter_map(|call| call.split_once('(')) {
        let words = Vec::from_iter(arguments.split_whitespace().map(|word| word.trim_matches('"')));
        let Some(target) = words.first().filter(|target| !target.contains('$')) else { continue };
        let file = match (name.trim().to_lowercase().as_str(), words.get(1).copied()) {
            _ if !words.iter().any(|word| word.ends_with(".cu")) => continue,
            ("add_executable", _) => (*target).to_owned(),
            ("add_library", Some("SHARED" | "MODULE")) => format!("lib{target}.so"),
            ("add_library", Some("OBJECT" | "INTERFACE")) => continue,
            ("add_library", _) => format!("lib{target}.a"),
            _ => continue,
        };
        artifacts.push(format!("build/**/{file}"));
    }
    if artifacts.is_empty() { vec!["build/**/*.so".to_owned()] } else { artifacts }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(files: &[(&str, &str)]) -> Option<Proposal> {
        Proposal::detect(|name| {
            files.iter().find(|(file, _)| *file == name).map(|(_, text)| (*text).to_owned())
        })
    }

    #[test]
    fn a_python_projects_backend_decides_although_it_has_cmake_files() {
        let cmake = ("CMakeLists.txt", "");
        for (file, builder) in [
            (("pyproject.toml", "build-system.build-backend = 'maturin'"), "maturin"),
            (
                ("pyproject.toml", "[build-system]\r\nbuild-backend = 'scikit_build_core.build'"),
                "scikit-build",
            ),
            (("setup.py", "from setuptools import setup"), "setuptools"),
            (("pyproject.toml", "[tool.ruff]"), "CMake"),
        ] {
            assert_eq!(detect(&[cmake, file]).unwrap().builder, builder);
        }
        assert_eq!(detect(&[("Makefile", "")]), None);
    }

    #[test]
    fn only_a_pytorch_extension_is_built_without_isolation() {
        let is_isolated =
            |setup| !detect(&[("setup.py", setup)]).unwrap().command.contains("isolation");
        assert!(is_isolated("import numpy") && !is_isolated("import torch"));
    }

    #[test]
    fn cmakes_artifacts_are_the_targets_with_cuda_sources() {
        let lists = "add_library(k SHARED\n  \"a.cu\")\n# add_library(old a.cu)\nadd_library(cpu a.cpp)\n\
            ADD_EXECUTABLE (app main.cu)\nadd_library(s a.cu)\nadd_library(${NAME} a.cu)";
        assert_eq!(cmake_artifacts(lists), ["build/**/libk.so", "build/**/app", "build/**/libs.a"]);
    }
}
