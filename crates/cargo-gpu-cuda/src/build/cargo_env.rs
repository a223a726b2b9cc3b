//! Works out what `cargo test` would give each test program. Cargo has no way to print it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cargo_metadata::{Artifact, BuildScript, Package};
use gpu_bundle::{CargoEnv, CargoValue, CargoVariable};
use gpu_core::{Error, built, config::read_key, vars};
use gpu_host::{env, search_path::LIBRARY_PATH};
use itertools::{Itertools, chain};

use super::{shared_config::is_shared, verified::VerifiedBuild};
use crate::{
    cargo::{self, CargoConfig},
    workspace::Workspace,
};

/// Cargo overwrites the first in `[env]`. With the others, a test would run on another GPU than
/// the one that was checked and that the report names.
pub(super) const NOT_FROM_CONFIG: [&str; 3] =
    [LIBRARY_PATH, "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"];

/// What holds for all the test programs of one build.
pub(super) struct CargoFacts<'a> {
    workspace: &'a Workspace,
    verified: &'a VerifiedBuild,
    /// Cargo's `[env]`.
    configured: BTreeMap<String, CargoVariable>,
    /// The folder of Rust's own shared libraries.
    rust_libraries: PathBuf,
}

impl<'a> CargoFacts<'a> {
    pub(super) fn gather(workspace: &'a Workspace, verified: &'a VerifiedBuild) -> Result<Self> {
        let config = CargoConfig::load()?;
        let (mut configured, mut shared_files) = (BTreeMap::new(), BTreeMap::new());
        for (name, entry) in config.env() {
            if !NOT_FROM_CONFIG.contains(&name) && name != vars::RUNPOD_KEY {
                let is_shared = *shared_files
                    .entry(entry.file)
                    .or_insert_with(|| is_shared(entry.file, &workspace.project.root));
                let (value, force) = (CargoValue::Text(entry.value), entry.force);
                configured.insert(
                    name.to_owned(),
                    CargoVariable { value, force, is_personal: !is_shared },
                );
            }
        }
        let rust_libraries = config.ask_rustc("target-libdir", &[])?.into();
        Ok(Self { workspace, verified, configured, rust_libraries })
    }

    /// `file` is the executable of `test`.
    pub(super) fn test_env(&self, test: &Artifact, file: &Path) -> Result<CargoEnv> {
        let profiles = self.verified.folders.profile_folders(file).ok_or_else(|| {
            Error::machine(format!(
                "cargo built {} outside the target folder of this profile",
                file.display()
            ))
            .hint("update cargo gpu; this version does not know this cargo's folder layout")
        })?;
        // Of two values for one name, the later one wins.
        let mut forced = Vec::new();
        if let Some(script) = self.build_script_for(test, file, &profiles[0]) {
            forced.push(("OUT_DIR".to_owned(), script.out_dir.to_string()));
            forced.extend(script.env.iter().cloned());
        }
        forced.extend(self.package_variables(test)?);
        if test.target.is_test() || test.target.is_bench() {
            forced.extend(self.binaries_beside(test));
        }
        let cargo = env::path("CARGO").or_else(|| env::programs("cargo").next());
        forced.extend(cargo.map(|path| ("CARGO".to_owned(), path.display().to_string())));

        let mut variables = self.configured.clone();
        for (name, text) in forced {
            let value = CargoValue::Text(text);
            variables.insert(name, CargoVariable { value, force: true, is_personal: false });
        }
        let searched = self.verified.scripts.iter().flat_map(|script| &script.linked_paths);
        let searched = search_folders(searched.map(|entry| entry.as_str()), &profiles);
        // Cargo's own shared libraries are among the final artifacts, or where its messages say.
        let built = self.verified.artifacts.iter().filter(|built| !built.target.is_proc_macro());
        let files =
            built.flat_map(|built| &built.filenames).filter(|file| file.extension() == Some("so"));
        let files =
            files.map(|file| file.as_std_path()).filter(|file| file.starts_with(&profiles[0]));
        let folders = files.chain([file]).filter_map(Path::parent).map(Path::to_owned);
        let folders = chain!(searched, profiles.last().cloned(), folders).unique();
        let library_folders = folders.chain([self.rust_libraries.clone()]).collect();
        Ok(CargoEnv { variables, library_folders })
    }

    /// A script runs again if its package is also a build dependency. The program's dep-info file
    /// then says which run it was compiled with, if it used `OUT_DIR`.
    fn build_script_for(
        &self,
        test: &Artifact,
        file: &Path,
        profile: &Path,
    ) -> Option<&BuildScript> {
        let dep_info = std::fs::read_to_string(file.with_extension("d")).unwrap_or_default();
        let own =
            self.verified.scripts.iter().filter(|script| script.package_id == test.package_id);
        own.max_by_key(|script| {
            let folder = &script.out_dir;
            (dep_info.contains(folder.as_str()), folder.starts_with(profile), folder)
        })
    }

    fn binaries_beside(&self, test: &Artifact) -> impl Iterator<Item = (String, String)> {
        let binaries = self.verified.artifacts.iter().filter(|other| {
            other.package_id == test.package_id && other.target.is_bin() && !other.profile.test
        });
        binaries.filter_map(|binary| {
            let name = format!("CARGO_BIN_EXE_{}", binary.target.name);
            Some((name, binary.executable.as_ref()?.to_string()))
        })
    }

    fn package_variables(&self, test: &Artifact) -> Result<Vec<(String, String)>> {
        let is_own = |package: &&Package| package.id == test.package_id;
        let everything;
        let package = match self.workspace.metadata.packages.iter().find(is_own) {
            Some(member) => member,
            None => {
                everything = cargo::metadata(&self.workspace.project.flags, &["--all-features"])?;
                everything
                    .packages
                    .iter()
                    .find(is_own)
                    .context("cargo tested an unknown package")?
            }
        };
        let manifests =
            [&package.manifest_path, &self.workspace.metadata.workspace_root.join("Cargo.toml")];
        let [own, root] = manifests.map(|file| std::fs::read_to_string(file).unwrap_or_default());
        let rust_version = package.rust_version.as_ref().map(|parsed| {
            rust_version_as_written(&own, &root).unwrap_or_else(|| parsed.to_string())
        });
        let (version, manifest) = (&package.version, &package.manifest_path);
        let variables = [
            ("MANIFEST_DIR", manifest.parent().map(ToString::to_string)),
            ("MANIFEST_PATH", Some(manifest.to_string())),
            ("PKG_AUTHORS", Some(package.authors.join(":"))),
            ("PKG_DESCRIPTION", package.description.clone()),
            ("PKG_HOMEPAGE", package.homepage.clone()),
            ("PKG_LICENSE", package.license.clone()),
            ("PKG_LICENSE_FILE", package.license_file.as_ref().map(ToString::to_string)),
            ("PKG_NAME", Some(package.name.to_string())),
            ("PKG_README", package.readme.as_ref().map(ToString::to_string)),
            ("PKG_REPOSITORY", package.repository.clone()),
            ("PKG_RUST_VERSION", rust_version),
            ("PKG_VERSION", Some(version.to_string())),
            ("PKG_VERSION_MAJOR", Some(version.major.to_string())),
            ("PKG_VERSION_MINOR", Some(version.minor.to_string())),
            ("PKG_VERSION_PATCH", Some(version.patch.to_string())),
            ("PKG_VERSION_PRE", Some(version.pre.to_string())),
        ];
        Ok(variables
            .map(|(name, value)| (format!("CARGO_{name}"), value.unwrap_or_default()))
            .into())
    }
}

/// The metadata's reader turns `1.85` into `1.85.0`, and cargo does not.
fn rust_version_as_written(manifest: &str, root_manifest: &str) -> Option<String> {
    let read = |text, key| read_key(text, "Cargo.toml", key).ok().flatten();
    read(manifest, "package.rust-version")
        .or_else(|| read(root_manifest, "workspace.package.rust-version"))
}

/// `searched` has the `rustc-link-search` values of all build scripts. The link to the toolkit's
/// libraries is left out, since the machine's own path has those.
fn search_folders<'a>(
    searched: impl Iterator<Item = &'a str>,
    profiles: &[PathBuf],
) -> Vec<PathBuf> {
    let folders = searched.map(|entry| match entry.split_once('=') {
        Some(("native" | "crate" | "dependency" | "framework" | "all", folder)) => folder,
        _ => entry,
    });
    let is_wanted = |folder: &PathBuf| {
        profiles.iter().any(|profile| folder.starts_with(profile))
            && !folder.ends_with(built::LIBRARY_FOLDER)
    };
    folders.map(PathBuf::from).filter(is_wanted).sorted().dedup().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_search_folders_in_the_profiles_folder_are_on_the_library_path() {
        let searched =
            ["native=/t/debug/z", "/t/debug/a=b", "/opt", "/t/other", "/t/debug/.gpu-libraries"];
        assert_eq!(
            search_folders(searched.into_iter(), &["/t/debug".into()]),
            ["/t/debug/a=b", "/t/debug/z"].map(PathBuf::from)
        );
    }

    #[test]
    fn the_rust_version_is_the_packages_own_or_the_inherited_one() {
        let root = "workspace.package.rust-version = '1.80'";
        let written = |manifest| rust_version_as_written(manifest, root).unwrap();
        assert_eq!(written("package.rust-version = '1.85'"), "1.85");
        assert_eq!(written("package.rust-version.workspace = true"), "1.80");
    }
}
