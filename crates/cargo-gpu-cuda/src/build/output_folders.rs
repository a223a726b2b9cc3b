//! Where cargo put a build.
//!
//! Cargo promises a folder for each profile, and nothing of how it lays out the inside of that.

use std::path::{Path, PathBuf};

pub(crate) struct OutputFolders {
    /// For final artifacts.
    pub(super) target: PathBuf,
    /// For all else. It is the target folder too, unless cargo's `build-dir` keeps it apart.
    pub(super) build: Option<PathBuf>,
    /// The name of the profile's folder.
    profile: String,
}

impl OutputFolders {
    pub(super) fn new(target: PathBuf, build: Option<PathBuf>, profile: &str) -> Self {
        let profile = match profile {
            "dev" | "test" => "debug",
            "bench" => "release",
            name => name,
        };
        Self { target, build, profile: profile.to_owned() }
    }

    /// The profile's folders for the platform of `file`, which cargo built: first the one that
    /// holds it, spelled as it is, and then the one for final artifacts if that is another.
    pub(super) fn profile_folders(&self, file: &Path) -> Option<Vec<PathBuf>> {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let target = real(&self.target);
        let roots = [Some(target.clone()), self.build.as_deref().map(real)];
        let root = file.ancestors().find(|folder| roots.contains(&Some(real(folder))))?;
        // A folder for the platform comes before it, if a target is named.
        let inside = file.strip_prefix(root).ok()?.ancestors();
        let profile = inside.filter(|folder| folder.ends_with(&self.profile)).last()?;
        let mut folders = vec![root.join(profile)];
        folders.extend((real(root) != target).then(|| target.join(profile)));
        Some(folders)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profiles_folders_are_found_in_either_layout() {
        let folders = |build: Option<&str>, profile, file: &str| {
            let outputs = OutputFolders::new("/t".into(), build.map(Into::into), profile);
            let folders = outputs.profile_folders(file.as_ref()).unwrap();
            gpu_core::join(folders.iter().map(|folder| folder.display()), " ")
        };
        assert_eq!(folders(None, "dev", "/t/debug/deps/a-1"), "/t/debug");
        assert_eq!(folders(None, "test", "/t/debug/build/debug/1/out/a-1"), "/t/debug");
        assert_eq!(
            folders(Some("/t/b"), "bench", "/t/b/triple/release/build/a/1/out/a-1"),
            "/t/b/triple/release /t/triple/release"
        );
    }
}
