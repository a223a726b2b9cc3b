//! Works out what `cargo test` would give each test program. Cargo has no way to print it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use cargo_metadata::{Artifact, BuildScript, Package};
use gpu_core::{Error, built, vars};
use gpu_host::env;
use gpu_runner::{
    cargo_env::{CargoEnv, CargoValue, CargoVariable},
    host::machine::LIBRARY_PATH,
};
use toml_edit::DocumentMut;

use super::verified::VerifiedBuild;
use crate::{cargo, workspace::Workspace};

/// Cargo overwrites the first in `[env]`. With the others, a test would run on another GPU than
/// the one that was checked and that the report names.
const NOT_FROM_CONFIG: [&str; 3] = [LIBRARY_PATH, "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"];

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
        let config = cargo_config2::Config::load().context("cannot read cargo's config")?;
        let shared = shared_variables(&workspace.project.root)?;
        let mut configured = BTreeMap::new();
        for (name, entry) in &config.env {
            if !NOT_FROM_CONFIG.contains(&name.as_str()) && name != vars::RUNPOD_KEY {
                let value = CargoValue::Text(entry.value.to_string_lossy().into_owned());
                let (force, is_personal) = (entry.force, !shared.contains(name));
                configured.insert(name.clone(), CargoVariable { value, force, is_personal });
            }
        }
        let rust_libraries = rust_libraries(config.rustc().into())?;
        Ok(Self { workspace, verified, configured, rust_libraries })
    }

    /// `file` is the executable of `test`.
    pub(super) fn env_of(&self, test: &Artifact, file: &Path) -> Result<CargoEnv> {
        // The file is in `deps` or `examples`.
        let profile =
            file.ancestors().nth(2).context("a test program is in no profile's folder")?;
        // Of two values for one name, the later one wins.
        let mut forced = Vec::new();
        if let Some(script) = self.script_of(test, file, profile) {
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
        let mut library_folders = library_folders(searched.map(|entry| entry.as_str()), profile);
        library_folders.push(self.rust_libraries.clone());
        Ok(CargoEnv { variables, library_folders })
    }

    /// A script runs again if its package is also a build dependency. The program's dep-info file
    /// then says which run it was compiled with, if it used `OUT_DIR`.
    fn script_of(&self, test: &Artifact, file: &Path, profile: &Path) -> Option<&BuildScript> {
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

/// The names in `[env]` whose values come from a config in the project's repository, or in the
/// workspace if it is in none. Cargo's home is the user's own, wherever it is.
fn shared_variables(root: &Path) -> Result<Vec<String>> {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let project =
        real(root.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(root));
    let homes = [env::path("CARGO_HOME"), std::env::home_dir().map(|home| home.join(".cargo"))];
    let homes: Vec<_> = homes.iter().flatten().map(|home| real(home)).collect();
    let here = std::env::current_dir()?;
    // The nearest config comes first, and its value wins.
    let mut is_shared = BTreeMap::new();
    for file in cargo_config2::Walk::new(&here) {
        let folder = real(file.parent().unwrap_or(&file));
        let is_projects = folder.starts_with(&project) && !homes.contains(&folder);
        let config = cargo_config2::de::Config::load_file(&file);
        for name in config.context("cannot read cargo's config")?.env.into_keys() {
            is_shared.entry(name).or_insert(is_projects);
        }
    }
    Ok(is_shared.into_iter().filter_map(|(name, is_shared)| is_shared.then_some(name)).collect())
}

fn rust_libraries(mut rustc: Command) -> Result<PathBuf, Error> {
    let unusable = |why: &str| {
        Error::machine("rustc cannot say where its libraries are")
            .note(why.trim())
            .hint("check that `rustc --print target-libdir` works")
    };
    let output = rustc.args(["--print", "target-libdir"]).output();
    let output = output.map_err(|error| unusable(&error.to_string()))?;
    if !output.status.success() {
        return Err(unusable(&String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}

/// The metadata's reader turns `1.85` into `1.85.0`, and cargo does not.
fn rust_version_as_written(manifest: &str, root_manifest: &str) -> Option<String> {
    let read = |text: &str, keys: &[&str]| {
        let document: DocumentMut = text.parse().ok()?;
        let item = keys.iter().try_fold(document.as_item(), |item, key| item.get(key))?;
        item.as_str().map(str::to_owned)
    };
    read(manifest, &["package", "rust-version"])
        .or_else(|| read(root_manifest, &["workspace", "package", "rust-version"]))
}

/// `searched` has the `rustc-link-search` values of all build scripts. The link to the toolkit's
/// libraries is left out, since the host's own path has those.
fn library_folders<'a>(searched: impl Iterator<Item = &'a str>, profile: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = searched
        .map(|entry| match entry.split_once('=') {
            Some(("native" | "crate" | "dependency" | "framework" | "all", folder)) => {
                folder.into()
            }
            _ => entry.into(),
        })
        .collect();
    folders
        .retain(|folder| folder.starts_with(profile) && !folder.ends_with(built::LIBRARY_FOLDER));
    folders.sort();
    folders.dedup();
    folders.extend([profile.to_owned(), profile.join("deps")]);
    folders
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_search_folders_in_the_profiles_folder_are_on_the_library_path() {
        let searched =
            ["native=/t/debug/z", "/t/debug/a=b", "/opt", "/t/other", "/t/debug/.gpu-libraries"];
        assert_eq!(
            library_folders(searched.into_iter(), Path::new("/t/debug")),
            ["/t/debug/a=b", "/t/debug/z", "/t/debug", "/t/debug/deps"].map(PathBuf::from)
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
