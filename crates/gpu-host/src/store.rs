//! The per-user store: installed packages, remembered probes and the compile cache.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use gpu_core::{
    Error, Result,
    digest::Digest,
    lock::{self, LockedToolkit, Package},
    vars,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{env, files};

/// Stands for the store's folder. No real path is spelled so, since it holds a NUL.
const ANY_STORE: &str = "/\0store/";

const DOWNLOADS: &str = ".packages";

#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
    /// The folder as it was named, and as a compiler that follows links names it. Each ends in `/`.
    spellings: Vec<String>,
}

/// A folder that one set of packages is installed into.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefix(pub PathBuf);

impl Prefix {
    /// Written last, so an install that was cut short is never used.
    pub fn marker(&self) -> PathBuf {
        self.0.join(".complete")
    }

    pub fn is_complete(&self) -> bool {
        self.marker().is_file()
    }

    /// Taken while it is installed. It lies beside the folder, and stays there.
    pub fn lock_file(&self) -> PathBuf {
        self.0.with_file_name(self.name() + ".lock")
    }

    /// Holds its packages until the install is complete.
    pub fn download_folder(&self) -> PathBuf {
        self.0.with_file_name(self.name() + DOWNLOADS)
    }

    /// The prefix that this folder holds the downloads of, or else itself.
    pub fn owner(&self) -> Self {
        let name = self.name();
        Self(self.0.with_file_name(name.strip_suffix(DOWNLOADS).unwrap_or(&name)))
    }

    fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The store may be a folder that the user keeps other things in. Ours have a name that ends in
    /// a digest, and a marker or a lock file.
    fn is_ours(&self) -> bool {
        let owner = self.owner();
        let is_digest = |text: &str| {
            text.len() == 16 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        owner.name().rsplit_once('-').is_some_and(|(_, end)| is_digest(end))
            && self.0.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
            && (self.is_complete() || owner.lock_file().is_file())
    }

    /// Records the use, so that pruning keeps it. The record is renewed once an hour at most.
    pub fn mark_used(&self) {
        if self.unused_for().is_some_and(|time| time > Duration::from_secs(3600)) {
            // A store that cannot be written cannot be pruned either.
            let _ = files::set_modified(&self.marker(), SystemTime::now());
        }
    }

    /// `None` unless it is complete.
    pub fn unused_for(&self) -> Option<Duration> {
        Some(self.marker().metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
    }

    /// In a prefix of pinned libraries: links to those alone, without conda's libstdc++ or stubs.
    pub fn library_folder(&self) -> PathBuf {
        self.0.join("pinned")
    }

    /// In a prefix of a host compiler: the program that is usually called `name`.
    pub fn compiler_program(&self, name: &str) -> PathBuf {
        self.0.join(format!("bin/{}-conda-linux-gnu-{name}", std::env::consts::ARCH))
    }
}

impl Store {
    /// Creates nothing.
    pub fn locate() -> Result<Self> {
        let user_cache =
            || env::path("XDG_CACHE_HOME").or(Some(std::env::home_dir()?.join(".cache")));
        let root = env::path(vars::HOME).or_else(|| Some(user_cache()?.join("cargo-gpu")));
        let root = root.ok_or_else(|| {
            Error::machine("there is no home folder for the store")
                .hint(format!("set {}", vars::HOME))
        })?;
        Ok(Self::at(std::path::absolute(root)?))
    }

    pub fn at(root: PathBuf) -> Self {
        let spelled = |path: &Path| path.join("").to_string_lossy().into_owned();
        let mut spellings = vec![spelled(&root)];
        // The first build names the store before it has made it.
        let real = root.ancestors().find_map(|above| {
            Some(above.canonicalize().ok()?.join(root.strip_prefix(above).ok()?))
        });
        spellings.extend(real.as_deref().map(spelled));
        Self { root, spellings }
    }

    /// The text with a mark in place of the store's folder, so that it is the same on any machine.
    pub fn portable(&self, text: &str) -> String {
        self.spellings
            .iter()
            .fold(text.to_owned(), |text, spelling| replace_folder(&text, spelling))
    }

    /// Undoes [`Self::portable`] for a path.
    pub fn local(&self, path: &str) -> String {
        path.strip_prefix(ANY_STORE)
            .map_or(path.to_owned(), |rest| self.spellings[0].clone() + rest)
    }

    /// The path from the store's folder on, if it lies there.
    pub fn inner_path<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        self.spellings.iter().find_map(|folder| path.strip_prefix(folder).ok())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn toolkits(&self) -> PathBuf {
        self.root.join("toolkits")
    }

    pub fn toolkit(&self, locked: &LockedToolkit) -> Prefix {
        self.prefix("toolkits", &locked.release.to_string(), &locked.packages)
    }

    /// `None` if no host compiler is locked.
    pub fn host_compiler(&self, locked: &LockedToolkit) -> Option<Prefix> {
        let prefix = || self.prefix("compilers", "gcc", &locked.host_compiler);
        (!locked.host_compiler.is_empty()).then(prefix)
    }

    /// `None` if no library is pinned.
    pub fn libraries(&self, locked: &LockedToolkit) -> Option<Prefix> {
        let prefix = || self.prefix("libraries", &locked.release.to_string(), &locked.libraries);
        (!locked.libraries.is_empty()).then(prefix)
    }

    /// Named by content, so two locks share a prefix exactly when they pin the same files.
    pub fn prefix(&self, kind: &str, label: &str, packages: &[Package]) -> Prefix {
        Prefix(self.root.join(kind).join(format!("{label}-{}", lock::identity(packages).short())))
    }

    /// Every folder that an install or a build made, also one that was cut short.
    pub fn installs(&self) -> Vec<Prefix> {
        let kinds = ["toolkits", "compilers", "libraries", "environments", "tools", "ledgers"];
        let folders = kinds.into_iter().flat_map(|kind| files::children(&self.root.join(kind), ""));
        folders.map(Prefix).filter(Prefix::is_ours).collect()
    }

    /// Holds what the nvcc wrapper has recorded for the project with this root.
    pub fn ledger(&self, project: &Path) -> Prefix {
        let digest = Digest::new(project.as_os_str().as_encoded_bytes());
        Prefix(self.root.join("ledgers").join(format!("project-{}", digest.short())))
    }

    /// The channel's index, as the solver keeps it.
    pub fn index(&self) -> PathBuf {
        self.root.join("index")
    }

    /// Calls `probe`, or repeats its answer from a time when `files` were as they are now.
    pub fn remembered<T: Serialize + DeserializeOwned>(
        &self,
        files: &[PathBuf],
        probe: impl FnOnce() -> Result<T, String>,
    ) -> Result<T, String> {
        let stamp = |file: &PathBuf| {
            file.metadata().map(|metadata| files::stamp(&metadata)).unwrap_or_default()
        };
        let facts = files.iter().map(|file| format!("{} {}", file.display(), stamp(file)));
        let key = Digest::from_parts(facts.chain([env!("CARGO_PKG_VERSION").to_owned()]));
        let memo = self.root.join("probes").join(key.short());
        if let Some(answer) =
            std::fs::read(&memo).ok().and_then(|json| serde_json::from_slice(&json).ok())
        {
            return Ok(answer);
        }
        let answer = probe()?;
        if let Ok(json) = serde_json::to_vec(&answer) {
            // A store that cannot be written only makes the next run probe again.
            let _ = files::write_atomically(&memo, &json);
        }
        Ok(answer)
    }
}

/// Marks `folder` only where a path starts, since `/cache/` is also a part of `/home/cache/`.
fn replace_folder(text: &str, folder: &str) -> String {
    let mut parts = text.split(folder);
    let mut replaced = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let word = replaced.rsplit([' ', '"', '=', ':', '\n']).next().unwrap_or_default();
        replaced.push_str(if word.contains('/') { folder } else { ANY_STORE });
        replaced.push_str(part);
    }
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_behind_a_link_knows_its_real_folder_before_it_is_made() {
        let folder = tempfile::tempdir().unwrap();
        let (link, real) = (folder.path().join("link"), folder.path().canonicalize().unwrap());
        files::link(&link, &real).unwrap();
        let header = real.join("store/a.h").display().to_string();
        assert_eq!(Store::at(link.join("store")).portable(&header), format!("{ANY_STORE}a.h"));
    }

    #[test]
    fn a_path_in_one_store_becomes_that_path_in_another() {
        let (ours, theirs) = (Store::at("/store".into()), Store::at("/home/b/my cache".into()));
        let moved = |path| theirs.local(&ours.portable(path));
        assert_eq!(moved("/store/toolkits/a.h"), "/home/b/my cache/toolkits/a.h");
        for elsewhere in ["/usr/store/a.h", "/store-2/a.h", "src/a.h"] {
            assert_eq!(moved(elsewhere), elsewhere);
        }
        assert_eq!(
            ours.portable("gcc -I/store/a --sysroot=/store/b"),
            theirs.portable("gcc -I/home/b/my cache/a --sysroot=/home/b/my cache/b")
        );
    }
}
