//! One build tool, with its own copy of a workload's sources.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, cmd};

use super::{
    setup::Bench,
    workload::{FLAGS, Product, Tool, Workload},
};

pub(super) struct Contender<'a> {
    pub(super) bench: &'a Bench<'a>,
    pub(super) tool: Tool,
    pub(super) workload: &'a Workload,
    /// Holds `root`, the outputs and the caches.
    pub(super) home: PathBuf,
    pub(super) root: PathBuf,
    pub(super) archs: &'a [u32],
    pub(super) is_release: bool,
}

impl Contender<'_> {
    pub(super) fn write_project(&self) -> Result<()> {
        let (sh, Workload { product, files, .. }) = (self.bench.sh, self.workload);
        let files: Vec<_> = files.iter().map(|name| format!("src/{name}.cu")).collect();
        let write = |name, text: String| sh.write_file(self.root.join(name), text);
        if let Tool::Cmake(_) = self.tool {
            let (kind, property) = match product {
                Product::Ptx => ("OBJECT", "CUDA_PTX_COMPILATION"),
                Product::Fatbin => ("OBJECT", "CUDA_FATBIN_COMPILATION"),
                Product::Static => ("STATIC", "POSITION_INDEPENDENT_CODE"),
            };
            let (files, flags) = (files.join(" "), FLAGS.join(" "));
            return Ok(write(
                "CMakeLists.txt",
                format!(
                    "cmake_minimum_required(VERSION 3.27)\nproject(kernels CUDA)\nadd_library(kernels {kind} {files})\n\
                 target_compile_options(kernels PRIVATE {flags})\nset_property(TARGET kernels PROPERTY {property} ON)\n"
                ),
            )?);
        }
        // Without `watch`, cudaforge misses an edit to a header.
        let cudaforge = format!(
            "cudaforge::KernelBuilder::new().source_files({files:?}).watch([\"src/cuda_utils.cuh\"]).args({:?})",
            &FLAGS[..3]
        );
        let main = match (self.tool, product) {
            (Tool::Ours, _) => "gpu_build::build()".to_owned(),
            (_, Product::Static) => format!(
                "{cudaforge}.arg(\"-Xcompiler=-fPIC\").build_lib(out.clone() + \"/libk.a\").unwrap(); std::fs::write(out + \"/gpu.rs\", \"\").unwrap()"
            ),
            _ => format!("{cudaforge}.build_ptx().unwrap().write(out + \"/gpu.rs\").unwrap()"),
        };
        write(
            "build.rs",
            format!(
                "#![allow(unused)] fn main() {{ let out = std::env::var(\"OUT_DIR\").unwrap(); {main} }}"
            ),
        )?;
        write("src/lib.rs", "include!(concat!(env!(\"OUT_DIR\"), \"/gpu.rs\"));".to_owned())?;
        let config =
            format!("sources = {files:?}\nflags = {FLAGS:?}\noutput = '{}'", product.name());
        write("Cargo.toml", self.tool.manifest(&self.bench.repository, &config))?;
        Ok(sh.copy_file(self.bench.repository.join("gpu.lock"), &self.root)?)
    }

    fn outputs_folder(&self) -> PathBuf {
        let profile = if self.is_release { "release" } else { "debug" };
        match self.tool {
            Tool::Cmake(_) => self.home.join("build"),
            _ => self.bench.folder.join("target").join(profile).join("build"),
        }
    }

    /// The folders of this tool's build script runs. Its compiled script is in another.
    fn run_folders(&self) -> Vec<PathBuf> {
        let folders = self.bench.sh.read_dir(self.outputs_folder()).unwrap_or_default();
        let is_own = |it: &PathBuf| {
            it.join("out").exists()
                && it.join("out/gpu.stamp").exists() == (self.tool == Tool::Ours)
        };
        folders
            .into_iter()
            .filter(|it| {
                it.file_name().is_some_and(|it| it.to_string_lossy().starts_with("kernels-"))
                    && is_own(it)
            })
            .collect()
    }

    /// Forgets the kernels' outputs, and keeps the compiled Rust dependencies.
    pub(super) fn clean(&self) -> Result<()> {
        let sh = self.bench.sh;
        if let Tool::Cmake(_) = self.tool {
            return Ok(sh.remove_path(self.outputs_folder())?);
        }
        for folder in self.run_folders() {
            sh.remove_path(
                self.outputs_folder()
                    .with_file_name(".fingerprint")
                    .join(folder.file_name().unwrap_or_default()),
            )?;
            sh.remove_path(folder)?;
        }
        Ok(())
    }

    pub(super) fn empty_cache(&self) -> Result<()> {
        self.stop_server();
        self.bench.sh.remove_path(self.home.join("cache"))?;
        if self.tool == Tool::Cmake(Some("sccache")) {
            self.program("sccache").arg("--start-server").ignore_stdout().ignore_stderr().run()?;
        }
        Ok(())
    }

    pub(super) fn stop_server(&self) {
        if self.tool == Tool::Cmake(Some("sccache")) {
            // It fails when none is running.
            let _ =
                self.program("sccache").arg("--stop-server").ignore_stdout().ignore_stderr().run();
        }
    }

    /// The command to time. CMake is configured first, off the clock.
    pub(super) fn build(&self) -> Result<Cmd<'_>> {
        let (jobs, folder) = (format!("-j{}", self.bench.cores), self.outputs_folder());
        let archs: Vec<_> = self.archs.iter().map(u32::to_string).collect();
        let Tool::Cmake(launcher) = self.tool else {
            let program =
                if self.tool == Tool::Ours { self.bench.command.clone() } else { "cargo".into() };
            let command = self
                .program(program)
                .args(["build", &jobs, "--manifest-path"])
                .arg(self.root.join("Cargo.toml"));
            return Ok(command
                .args(self.is_release.then_some("--release"))
                .env("CUDA_COMPUTE_CAP", archs.join(",")));
        };
        let virtual_only = if self.workload.product == Product::Ptx { "-virtual" } else { "" };
        let configure =
            self.program("cmake").args(["-GNinja", "-S"]).arg(&self.root).arg("-B").arg(&folder);
        configure
            .arg(format!("-DCMAKE_CUDA_ARCHITECTURES={}{virtual_only}", archs.join("-real;")))
            .arg(format!("-DCMAKE_CUDA_COMPILER_LAUNCHER={}", launcher.unwrap_or_default()))
            .ignore_stdout()
            .run()?;
        Ok(self.program("ninja").args([&jobs, "-C"]).arg(folder))
    }

    fn program(&self, program: impl AsRef<Path>) -> Cmd<'_> {
        let caches = ["CARGO_GPU_CACHE", "SCCACHE_DIR", "CCACHE_DIR"]
            .map(|name| (name, self.home.join("cache")));
        let command = self
            .bench
            .sh
            .cmd(program)
            .quiet()
            .envs(caches)
            .env("CARGO_TARGET_DIR", self.bench.folder.join("target"));
        // A server of its own, so that the developer's is neither used nor stopped.
        command
            .env("SCCACHE_SERVER_UDS", self.home.join("socket"))
            .env("CUDAFORGE_THREADS", self.bench.cores.to_string())
    }

    /// Fails unless every output is there, for every arch, and one holds the latest edit.
    pub(super) fn check_current(&self, marker: &str) -> Result<()> {
        let (sh, ending) = (self.bench.sh, format!("*.{}", self.workload.product.ending()));
        let folders = if let Tool::Cmake(_) = self.tool {
            vec![self.outputs_folder().join("CMakeFiles/kernels.dir")]
        } else {
            self.run_folders()
        };
        let listing = cmd!(sh, "find {folders...} -name {ending}").read()?;
        ensure!(
            listing.lines().count() == self.workload.files.len(),
            "{} made:\n{listing}",
            self.tool.name()
        );
        let mut dumps = String::new();
        for file in listing.lines() {
            let dump = match self.workload.product {
                Product::Ptx => sh.read_file(file)?,
                _ => cmd!(sh, "cuobjdump -res-usage {file}").read()?,
            };
            ensure!(
                self.archs.iter().all(|arch| dump.contains(&format!("sm_{arch}"))),
                "{file} lacks an arch"
            );
            dumps += &dump;
        }
        dumps
            .find(marker)
            .map(drop)
            .with_context(|| format!("what {} made is stale", self.tool.name()))
    }
}
