//! What every part of the benchmark works with: its folder, its programs and its inputs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::measure::Timer;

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
