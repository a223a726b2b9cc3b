//! What every part of the benchmark works with: its folder, its programs and its inputs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::{
    measure::Timer,
    workload::{BuildTool, FLAGS},
};

pub(super) struct Benchmark<'a> {
    pub(super) sh: &'a Shell,
    pub(super) runs: u8,
    pub(super) cores: usize,
    /// Under `target`. Each part empties the folders that it uses in there.
    pub(super) folder: PathBuf,
    pub(super) repository: PathBuf,
    pub(super) command: PathBuf,
    pub(super) toolkit: PathBuf,
    pub(super) timer: Timer,
}

impl Benchmark<'_> {
    pub(super) fn empty_folder(&self, name: &str) -> Result<PathBuf> {
        self.sh.remove_path(self.folder.join(name))?;
        Ok(self.sh.create_dir(self.folder.join(name))?)
    }

    pub(super) fn write_crate(&self, root: &Path, manifest: &str, script: &str) -> Result<()> {
        let library = r#"include!(concat!(env!("OUT_DIR"), "/gpu.rs"));"#;
        self.sh.write_file(root.join("Cargo.toml"), manifest)?;
        self.sh.write_file(root.join("build.rs"), script)?;
        self.sh.write_file(root.join("src/lib.rs"), library)?;
        self.sh.copy_file(self.repository.join("gpu.lock"), root)?;
        // The peers use this machine's g++, so `lock` takes the repository's own out of the copy.
        let command = &self.command;
        Ok(cmd!(self.sh, "{command} lock --quiet --manifest-path {root}/Cargo.toml")
            .quiet()
            .run()?)
    }

    /// A project without cargo, whose gpu.toml has these tables.
    pub(super) fn write_project(&self, root: &Path, tables: &str) -> Result<()> {
        let policy = format!("toolkit = [12.9, 13.1]\narchs = [80, 90]\n{tables}");
        self.sh.write_file(root.join("gpu.toml"), policy)?;
        self.sh.copy_file(self.repository.join("gpu.lock"), root)?;
        Ok(self.in_crate(&self.command, root).args(["lock", "--quiet"]).run()?)
    }

    /// A crate with candle's sources, this config and the locked host compiler. Its build script has
    /// been compiled, and no kernel has.
    pub(super) fn candle_crate(&self, name: &str, config: &str) -> Result<PathBuf> {
        let (sh, root, candle) = (self.sh, self.empty_folder(name)?, self.candle()?);
        cmd!(sh, "cp -R {candle} {root}").quiet().run()?;
        let config = format!("flags = {FLAGS:?}\n{config}");
        let manifest =
            BuildTool::Ours.manifest(&self.repository, &config) + "host-compiler = 'gcc 11'";
        self.write_crate(&root, &manifest, "fn main() { gpu_build::build() }")?;
        self.compile_script(&root)?;
        Ok(root)
    }

    pub(super) fn compile_script(&self, root: &Path) -> Result<()> {
        let cargo = self.in_crate("cargo".as_ref(), root).args(["build", "--quiet"]);
        Ok(cargo.env("CARGO_GPU_KERNELS", "off").ignore_stderr().run()?)
    }

    /// Has cargo run the build script again.
    pub(super) fn touch_manifest(&self, root: &Path) -> Result<()> {
        let manifest = root.join("Cargo.toml");
        Ok(self.sh.write_file(&manifest, self.sh.read_file(&manifest)?)?)
    }

    /// The program in the crate's folder, with a cache that is the crate's alone.
    pub(super) fn in_crate(&self, program: &Path, root: &Path) -> Cmd<'_> {
        let command = self.sh.cmd("env").quiet().arg("-C").args([root, program]);
        command
            .env("CARGO_GPU_CACHE", root.join(".cache"))
            .env("CARGO_TARGET_DIR", self.folder.join("target"))
    }

    /// The `src` folder of candle-kernels, fetched from the crate registry.
    pub(super) fn candle(&self) -> Result<PathBuf> {
        let (sh, manifest) = (self.sh, self.empty_folder("fetch")?.join("Cargo.toml"));
        let text = "package.name = 'fetch'\nlib.path = 'lib.rs'\ndependencies.candle-kernels = '=0.11.1'\n[workspace]";
        sh.write_file(&manifest, text)?;
        let metadata =
            cmd!(sh, "cargo metadata -q --format-version 1 --manifest-path {manifest}").read()?;
        let metadata: serde_json::Value = metadata.parse()?;
        let packages = metadata["packages"].as_array().context("cargo listed no package")?;
        let candle = packages.iter().find(|package| package["name"] == "candle-kernels");
        let manifest = candle.and_then(|candle| candle["manifest_path"].as_str());
        Ok(PathBuf::from(manifest.context("cargo did not fetch candle")?).with_file_name("src"))
    }
}
