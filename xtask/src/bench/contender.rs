//! One build tool, with its own copy of a workload's sources.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, cmd};

use super::{
    setup::Benchmark,
    workload::{BuildTool, FLAGS, OutputKind, SCCACHE, Workload},
};

pub(super) struct Contender<'a> {
    pub(super) bench: &'a Benchmark<'a>,
    pub(super) tool: BuildTool,
    pub(super) workload: &'a Workload,
    /// Holds `root`, the outputs and the caches.
    pub(super) home: PathBuf,
    pub(super) root: PathBuf,
    pub(super) archs: &'a [u32],
    /// `debug` or `release`, as cargo names their folders.
    pub(super) profile: &'static str,
}

impl Contender<'_> {
    pub(super) fn write_project(&self) -> Result<()> {
        let (sh, root, product) = (self.bench.sh, &self.root, self.workload.product);
        let files: Vec<_> = self.workload.sources().collect();
        if self.tool == BuildTool::Wrapped {
            let build = format!("ninja -j{} -C build", self.bench.cores);
            let table = format!("[build]\ncommand = '{build}'\nartifacts = 'build/libkernels.a'");
            self.bench.write_project(root, &table)?;
        }
        if self.tool.uses_cmake() {
            return Ok(sh.write_file(root.join("CMakeLists.txt"), cmake_lists(product, &files))?);
        }
        let script = match self.tool {
            BuildTool::Ours => "fn main() { gpu_build::build() }".to_owned(),
            _ => cudaforge_script(product, &files, self.workload.header),
        };
        let config =
            format!("sources = {files:?}\nflags = {FLAGS:?}\noutput = '{}'", product.name());
        self.bench.write_crate(root, &self.tool.manifest(&self.bench.repository, &config), &script)
    }

    fn outputs_folder(&self) -> PathBuf {
        match self.tool {
            BuildTool::Cmake(_) | BuildTool::Wrapped => self.root.join("build"),
            _ => self.bench.folder.join("target").join(self.profile).join("build"),
        }
    }

    /// The folders where this tool's build script has run. Only ours leaves a stamp.
    fn run_folders(&self) -> Vec<PathBuf> {
        let mut folders = self.bench.sh.read_dir(self.outputs_folder()).unwrap_or_default();
        folders.retain(|folder| {
            folder.file_name().unwrap_or_default().to_string_lossy().starts_with("kernels-")
                && folder.join("out").exists()
                && folder.join("out/gpu.stamp").exists() == (self.tool == BuildTool::Ours)
        });
        folders
    }

    /// Deletes the kernels' outputs, and keeps the compiled Rust dependencies.
    pub(super) fn clean(&self) -> Result<()> {
        let sh = self.bench.sh;
        if self.tool.uses_cmake() {
            return Ok(sh.remove_path(self.outputs_folder())?);
        }
        let fingerprints = self.outputs_folder().with_file_name(".fingerprint");
        for folder in self.run_folders() {
            sh.remove_path(fingerprints.join(folder.file_name().unwrap_or_default()))?;
            sh.remove_path(folder)?;
        }
        Ok(())
    }

    pub(super) fn empty_cache(&self) -> Result<()> {
        self.stop_server();
        self.bench.sh.remove_path(self.home.join("cache"))?;
        if self.tool == SCCACHE {
            self.program("sccache").arg("--start-server").ignore_stdout().ignore_stderr().run()?;
        }
        Ok(())
    }

    pub(super) fn stop_server(&self) {
        if self.tool == SCCACHE {
            // It fails when none is running.
            let _ =
                self.program("sccache").arg("--stop-server").ignore_stdout().ignore_stderr().run();
        }
    }

    /// The command to time. CMake is configured here, so that step is not timed.
    pub(super) fn build(&self) -> Result<Cmd<'_>> {
        let (jobs, folder) = (format!("-j{}", self.bench.cores), self.outputs_folder());
        let archs: Vec<_> = self.archs.iter().map(u32::to_string).collect();
        if !self.tool.uses_cmake() {
            let program =
                if self.tool == BuildTool::Ours { &self.bench.command } else { Path::new("cargo") };
            return Ok(self
                .program(program)
                .args(["build", &jobs, "--manifest-path"])
                .arg(self.root.join("Cargo.toml"))
                .args((self.profile == "release").then_some("--release"))
                .env("CUDA_COMPUTE_CAP", archs.join(",")));
        }
        let ours = |subcommand| {
            let command = self.program("env").arg("-C").args([&self.root, &self.bench.command]);
            command.args([subcommand, "--arch", &archs.join(",")])
        };
        let (cmake, launcher) = match self.tool {
            BuildTool::Cmake(launcher) => (self.program("cmake"), launcher),
            _ => (ours("exec").args(["--", "cmake"]), None),
        };
        let virtual_only = if self.workload.product == OutputKind::Ptx { "-virtual" } else { "" };
        cmake
            .args(["-GNinja", "-S"])
            .args([&self.root, Path::new("-B"), &folder])
            .arg(format!("-DCMAKE_CUDA_ARCHITECTURES={}{virtual_only}", archs.join("-real;")))
            .arg(format!("-DCMAKE_CUDA_COMPILER_LAUNCHER={}", launcher.unwrap_or_default()))
            .ignore_stdout()
            .run()?;
        if self.tool == BuildTool::Wrapped {
            return Ok(ours("build"));
        }
        Ok(self.program("ninja").args([&jobs, "-C"]).arg(folder))
    }

    fn program(&self, program: impl AsRef<Path>) -> Cmd<'_> {
        let (sh, cache) = (self.bench.sh, self.home.join("cache"));
        sh.cmd(program)
            .quiet()
            .envs(["CARGO_GPU_CACHE", "SCCACHE_DIR", "CCACHE_DIR"].map(|name| (name, &cache)))
            .env("CARGO_TARGET_DIR", self.bench.folder.join("target"))
            // A server of its own, so that the developer's is neither used nor stopped.
            .env("SCCACHE_SERVER_UDS", self.home.join("socket"))
            .env("CUDAFORGE_THREADS", self.bench.cores.to_string())
    }

    /// Fails unless every output is there, for every arch, and one holds the kernel `marker`.
    pub(super) fn check_current(&self, marker: &str) -> Result<()> {
        let (sh, tool) = (self.bench.sh, self.tool.name());
        let pattern = format!("*.{}", self.workload.product.extension());
        let folders = if self.tool.uses_cmake() {
            vec![self.outputs_folder().join("CMakeFiles/kernels.dir")]
        } else {
            self.run_folders()
        };
        let outputs = cmd!(sh, "find {folders...} -name {pattern} -not -name marks.o").read()?;
        ensure!(outputs.lines().count() == self.workload.files.len(), "{tool} made:\n{outputs}");
        let mut has_marker = false;
        for file in outputs.lines() {
            let dump = match self.workload.product {
                OutputKind::Ptx => sh.read_file(file)?,
                _ => cmd!(sh, "cuobjdump -res-usage {file}").read()?,
            };
            for arch in self.archs {
                ensure!(dump.contains(&format!("sm_{arch}")), "{file} lacks sm_{arch}");
            }
            has_marker |= dump.contains(marker);
        }
        ensure!(has_marker, "what {tool} made is stale");
        Ok(())
    }
}

fn cmake_lists(product: OutputKind, files: &[String]) -> String {
    let (kind, property) = match product {
        OutputKind::Ptx => ("OBJECT", "CUDA_PTX_COMPILATION"),
        OutputKind::Fatbin => ("OBJECT", "CUDA_FATBIN_COMPILATION"),
        OutputKind::Static => ("STATIC", "POSITION_INDEPENDENT_CODE"),
    };
    let (files, flags) = (files.join(" "), FLAGS.join(" "));
    format!(
        "cmake_minimum_required(VERSION 3.27)
        project(kernels CUDA)
        add_library(kernels {kind} {files})
        target_compile_options(kernels PRIVATE {flags})
        set_property(TARGET kernels PROPERTY {property} ON)"
    )
}

/// Without `watch`, cudaforge misses an edit to a header.
fn cudaforge_script(product: OutputKind, files: &[String], header: &str) -> String {
    let build = if product == OutputKind::Static {
        r#"builder.arg("-Xcompiler=-fPIC").build_lib(out.clone() + "/libk.a").unwrap();
        std::fs::write(out + "/gpu.rs", "").unwrap();"#
    } else {
        r#"builder.build_ptx().unwrap().write(out + "/gpu.rs").unwrap();"#
    };
    let flags = &FLAGS[..3];
    format!(
        r#"fn main() {{
            let out = std::env::var("OUT_DIR").unwrap();
            let builder = cudaforge::KernelBuilder::new()
                .source_files({files:?}).watch([{header:?}]).args({flags:?});
            {build}
        }}"#
    )
}
