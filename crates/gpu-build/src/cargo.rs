//! What cargo tells a build script, and what the script tells cargo.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use gpu_core::{Error, Result, build_event::BuildEvent};
use gpu_host::env;
use itertools::Itertools;

/// The package whose build script this is.
#[derive(Debug)]
pub(crate) struct CargoPackage {
    pub(crate) name: String,
    /// Has no links in it, like the paths that compilers report.
    pub(crate) root: PathBuf,
    pub(crate) out_dir: PathBuf,
    /// These two as cargo spells them, which may be through a link.
    pub(crate) root_as_given: PathBuf,
    pub(crate) out_dir_as_given: PathBuf,
}

impl CargoPackage {
    pub(crate) fn from_environment() -> Result<Self> {
        let variable = |name| {
            env::path(name).ok_or_else(|| {
                Error::input(format!("{name} is not set")).hint("call gpu-build from build.rs")
            })
        };
        Ok(Self {
            name: variable("CARGO_PKG_NAME")?.to_string_lossy().into_owned(),
            root: fs_err::canonicalize(variable("CARGO_MANIFEST_DIR")?)?,
            out_dir: fs_err::canonicalize(variable("OUT_DIR")?)?,
            root_as_given: variable("CARGO_MANIFEST_DIR")?,
            out_dir_as_given: variable("OUT_DIR")?,
        })
    }

    /// Whether it is what `cargo package` made of a crate.
    pub(crate) fn is_packaged(&self) -> bool {
        self.root.join("Cargo.toml.orig").exists()
    }

    /// Cargo takes each path dependency under a workspace's root for a member.
    pub(crate) fn is_member_of(&self, workspace: &Path) -> bool {
        let is_inside = workspace.canonicalize().is_ok_and(|root| self.root.starts_with(root));
        is_inside && !self.is_fetched() && !self.is_packaged()
    }

    /// Whether cargo fetched it, so that whoever builds it cannot change it.
    pub(crate) fn is_fetched(&self) -> bool {
        // Cargo leaves `.cargo-ok` in what it unpacks or checks out, and a copy of that keeps the file.
        let is_cargos = |folder: &Path| {
            let home = folder.ancestors().nth(2).unwrap_or(folder);
            let is_in_cache = home.ends_with("registry/src") || home.ends_with("git/checkouts");
            is_in_cache && folder.join(".cargo-ok").exists()
        };
        self.root.join(".cargo-checksum.json").exists() || self.root.ancestors().any(is_cargos)
    }
}

/// Gives cargo one instruction for each line of `value`, so that no text can pose as another.
pub(crate) fn tell(key: &str, value: impl Display) {
    for line in value.to_string().lines().filter(|line| !line.trim().is_empty()) {
        println!("cargo::{key}={line}");
    }
}

pub(crate) fn watch_variables<'a>(names: impl IntoIterator<Item = &'a str>) {
    names.into_iter().for_each(|name| tell("rerun-if-env-changed", name));
}

/// Whether the profile is `release`, or inherits from it.
pub(crate) fn is_release() -> bool {
    env::text("PROFILE").as_deref() == Some("release")
}

pub(crate) fn features() -> Vec<String> {
    let enabled = env::text("CARGO_CFG_FEATURE").unwrap_or_default();
    enabled.split(',').filter(|name| !name.is_empty()).map(str::to_owned).sorted().collect()
}

pub(crate) fn has_feature(name: &str) -> bool {
    features().iter().any(|feature| feature == name.trim())
}

/// Fails the build.
pub(crate) fn fail(error: &Error) -> ! {
    let package = env::text("CARGO_PKG_NAME").unwrap_or_default();
    let root = env::path("CARGO_MANIFEST_DIR").unwrap_or_default();
    if gpu_host::events::send(&BuildEvent::Failed { package, root, error: error.clone() }) {
        tell("error", "its kernels were not built");
    } else {
        tell("error", error);
    }
    // `cargo::error` fails the build. A failing status would bury it under all else that we said.
    std::process::exit(0)
}

#[cfg(test)]
mod tests {
    use gpu_host::{files, scratch::Scratch};

    use super::*;

    #[test]
    fn a_users_own_crate_is_never_taken_for_a_fetched_one() {
        let is_fetched = |root: &str, marked: &str| {
            let folder = Scratch::new(&std::env::temp_dir()).unwrap();
            files::write_atomically(&folder.file(marked), b"").unwrap();
            let (root, out_dir, out_dir_as_given) = (folder.file(root), "".into(), "".into());
            CargoPackage {
                name: String::new(),
                root,
                root_as_given: "".into(),
                out_dir,
                out_dir_as_given,
            }
            .is_fetched()
        };
        assert!(is_fetched("registry/src/index/a-1", "registry/src/index/a-1/.cargo-ok"));
        assert!(is_fetched("git/checkouts/repo/rev/a", "git/checkouts/repo/rev/.cargo-ok"));
        assert!(is_fetched("vendor/a", "vendor/a/.cargo-checksum.json"));
        assert!(!is_fetched("registry/src/gpu/a", "Cargo.toml"));
        assert!(!is_fetched("copy", "copy/.cargo-ok"));
    }
}
