//! Compiles a crate's CUDA kernels from `build.rs`, verifies them with cuobjdump, and embeds them.
//!
//! Mark the crate with a `[package.metadata.gpu]` table, and call [`build`] from `main`:
//!
//! ```no_run
//! gpu_build::build();
//! ```
//!
//! Then `include!(concat!(env!("OUT_DIR"), "/gpu.rs"));` gives one item for each source, named by
//! its stem in upper case: `&[u8]` for a fatbin, and `&str` for PTX. A static library is linked in.
//! `cfg(gpu_kernels)` is set when kernels were compiled, and `cfg(gpu_group = "name")` for each
//! group that was built.
//!
//! This crate never uses the network, installs nothing and never writes `gpu.lock`: `cargo gpu`
//! does those.
#![warn(missing_docs)]

mod archive;
mod cargo;
mod compile;
mod events;
mod link;
mod script;
mod situation;

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use gpu_core::{Error, Result, flags, flags::Flags};

use crate::{cargo::Package, situation::Situation};

/// Builds the kernels as the manifest describes them.
///
/// On a failure it tells cargo the cause, which fails the build, and ends the process.
pub fn build() {
    Build::new().build();
}

/// A build that starts from the manifest, for what TOML cannot say.
///
/// ```no_run
/// let mut build = gpu_build::Build::new();
/// if let Some(folder) = std::env::var_os("DEP_CUTLASS_INCLUDE") {
///     build.include(folder);
/// }
/// if build.archs().iter().any(|arch| *arch < 80) {
///     build.define("NO_BF16", "1");
/// }
/// build.build();
/// ```
#[derive(Debug)]
pub struct Build {
    package: Package,
    situation: Situation,
    flags: Flags,
    bindings: String,
}

impl Build {
    /// Reads the manifest and the lock, and finds the toolkit and the targets.
    ///
    /// Like every method here, it reports a failure as [`build`] does.
    #[expect(clippy::new_without_default, reason = "it reads the machine, and may end the process")]
    pub fn new() -> Self {
        let package = or_fail(Package::from_environment());
        let situation = or_fail(Situation::read(&package));
        Self { package, situation, flags: Flags::default(), bindings: "gpu.rs".to_owned() }
    }

    /// The compute capabilities that are built for, oldest first: 8.6 is 86, and `90a` is 90.
    ///
    /// Empty in a build without kernels.
    pub fn archs(&self) -> Vec<u32> {
        let targets = self.situation.setup.iter().flat_map(|setup| &setup.selection.targets);
        let mut archs: Vec<_> = targets.map(|target| target.arch.sm.0).collect();
        archs.dedup();
        archs
    }

    /// The toolkit's release as major and minor, such as `(12, 9)`.
    ///
    /// `None` in a build without kernels.
    pub fn toolkit(&self) -> Option<(u32, u32)> {
        let release = self.situation.setup.as_ref().ok()?.toolkit.release();
        Some((release.major, release.minor))
    }

    /// Leaves out the sources that match, as the manifest's `exclude` does.
    pub fn exclude(&mut self, pattern: &str) -> &mut Self {
        self.situation.config.exclude.0.push(pattern.to_owned());
        self
    }

    /// Searches this folder for headers, after those of the manifest.
    pub fn include(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        or_fail(self.flags.preprocess("-I", &folder.as_ref().to_string_lossy()));
        self
    }

    /// Defines a macro in every source. The value may be any one line of text.
    pub fn define(&mut self, name: &str, value: impl std::fmt::Display) -> &mut Self {
        or_fail(flags::check_macro_name(name));
        or_fail(self.flags.preprocess("-D", &format!("{name}={value}")));
        self
    }

    /// Passes a flag to nvcc for every source, under the rules of the manifest's `flags`.
    pub fn flag(&mut self, flag: &str) -> &mut Self {
        self.flags.extend(&or_fail(Flags::of_crate([flag])));
        self
    }

    /// Gives the generated file in `OUT_DIR` another name than `gpu.rs`.
    pub fn bindings(&mut self, file_name: &str) -> &mut Self {
        if Path::new(file_name).file_name() != Some(file_name.as_ref()) {
            cargo::fail(
                &Error::input(format!("`{file_name}` is not a file name"))
                    .hint("name a file with no folder, such as \"ptx.rs\""),
            );
        }
        file_name.clone_into(&mut self.bindings);
        self
    }

    /// Compiles, verifies and embeds the kernels. A build script may do so once.
    pub fn build(&self) {
        static HAS_BUILT: AtomicBool = AtomicBool::new(false);
        if HAS_BUILT.swap(true, Ordering::Relaxed) {
            cargo::fail(&Error::input("build.rs builds the kernels twice, and the second would replace the first")
                .hint("build once, and give the sources that differ a group in [package.metadata.gpu.groups]"));
        }
        or_fail(script::run(self));
    }
}

fn or_fail<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| cargo::fail(&error))
}
