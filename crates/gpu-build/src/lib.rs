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
//! group that was built. With `launchers` in the manifest, that file has a typed function for each
//! kernel. With `prebuilt`, the crate's users need no toolkit.
//!
//! This crate never uses the network, installs nothing and never writes `gpu.lock`: `cargo gpu`
//! does those.
#![warn(missing_docs)]

// A source passes these in order: plan, gpu-nvcc or prebuilt, verify, emit.
mod cargo;
mod compile;
mod context;
mod emit;
mod launchers;
mod plan;
mod prebuilt;
mod script;
mod trial;
mod verify;
mod watch;

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use gpu_core::{Error, Result};
use gpu_nvcc::flags::{self, Flags};

#[doc(hidden)]
pub use crate::trial::planned_calls;
use crate::{context::BuildContext, plan::modules};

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
    context: BuildContext,
    /// From `flag`, and not read yet, since a flag's value may come in the next call.
    waiting_flags: Vec<String>,
}

impl Build {
    /// Reads the manifest and the lock, and finds the toolkit and the targets.
    ///
    /// Like every method here, it reports a failure as [`build`] does.
    #[expect(clippy::new_without_default, reason = "it reads the machine, and may end the process")]
    pub fn new() -> Self {
        gpu_host::events::forward_command_lines();
        Self { context: or_fail(BuildContext::read()), waiting_flags: Vec::new() }
    }

    /// The compute capabilities that are built for, oldest first: 8.6 is 86, and `90a` is 90.
    ///
    /// Empty in a build without kernels.
    pub fn archs(&self) -> Vec<u32> {
        let Some(selection) = self.context.selection() else { return Vec::new() };
        let targets = or_fail(modules::crate_targets(&self.context.config, selection));
        let mut archs: Vec<_> = targets.iter().map(|target| target.arch.sm.0).collect();
        archs.dedup();
        archs
    }

    /// The toolkit's release as major and minor, such as `(12, 9)`.
    ///
    /// On a machine with no toolkit it is that of the prebuilt kernels. `None` in a build without
    /// kernels.
    pub fn toolkit(&self) -> Option<(u32, u32)> {
        let release = self.context.release()?;
        Some((release.major, release.minor))
    }

    /// Compiles this file too, with the crate's own flags and `output`.
    ///
    /// It is for a source that the script generates, and may be in `OUT_DIR`. A relative path
    /// starts at the package's folder.
    pub fn source(&mut self, file: impl AsRef<Path>) -> &mut Self {
        let (file, root) = (file.as_ref(), &self.context.package.root);
        let spelled = file.strip_prefix(root).or_else(|_| file.strip_prefix(".")).unwrap_or(file);
        self.context.added_sources.push(gpu_host::files::with_slashes(spelled));
        self
    }

    /// Leaves out the sources that match, as the manifest's `exclude` does.
    pub fn exclude(&mut self, pattern: &str) -> &mut Self {
        self.context.config.exclude.0.push(pattern.to_owned());
        self
    }

    /// Searches this folder for headers, after those of the manifest.
    pub fn include(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        or_fail(self.flags().preprocess("-I", &folder.as_ref().to_string_lossy()));
        self
    }

    /// Defines a macro in every source. The value may be any one line of text.
    pub fn define(&mut self, name: &str, value: impl std::fmt::Display) -> &mut Self {
        or_fail(flags::check_macro_name(name));
        or_fail(self.flags().preprocess("-D", &format!("{name}={value}")));
        self
    }

    /// Passes a flag to nvcc for every source, under the rules of the manifest's `flags`.
    ///
    /// A flag and its value may come in one call, or in two.
    pub fn flag(&mut self, flag: &str) -> &mut Self {
        self.waiting_flags.push(flag.to_owned());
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
        file_name.clone_into(&mut self.context.bindings_file);
        self
    }

    /// Compiles, verifies and embeds the kernels. A build script may do so once.
    pub fn build(&self) {
        static HAS_BUILT: AtomicBool = AtomicBool::new(false);
        if HAS_BUILT.swap(true, Ordering::Relaxed) {
            cargo::fail(&Error::input("build.rs builds the kernels twice, and the second would replace the first")
                .hint("build once, and give the sources that differ a group in [package.metadata.gpu.groups]"));
        }
        or_fail(script::run(&self.context, &self.read_waiting_flags()));
    }

    /// All flags so far, so that the next one comes after them.
    fn flags(&mut self) -> &mut Flags {
        let waiting = self.read_waiting_flags();
        self.waiting_flags.clear();
        self.context.added_flags.extend(&waiting);
        &mut self.context.added_flags
    }

    fn read_waiting_flags(&self) -> Flags {
        or_fail(Flags::from_manifest(self.waiting_flags.iter().map(String::as_str)))
    }
}

fn or_fail<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| cargo::fail(&error))
}
