//! Tells the project's cargo configs from the user's own, whose `[env]` stays out of bundles.

use std::path::{Path, PathBuf};

use gpu_host::{cmd, command::Cmd, env, project::repository_root};

/// Whether the config is in the project's repository and git does not ignore it, or in the
/// workspace at `root` if that is in no repository. Cargo's home is the user's own, wherever it is.
pub(super) fn is_shared(config: &Path, root: &Path) -> bool {
    let config = real(config);
    let homes = [env::path("CARGO_HOME"), std::env::home_dir().map(|home| home.join(".cargo"))];
    let project = real(repository_root(root));
    let repository = repository_root(&config);
    let is_in_repository = repository != config;
    // A project can be inside cargo's home, as a checkout of a git dependency is.
    let is_in_home = |home: PathBuf| config.starts_with(&home) && !project.starts_with(&home);
    config.starts_with(&project)
        && !homes.iter().flatten().map(|home| real(home)).any(is_in_home)
        && (!is_in_repository || git_would_add(repository, &config))
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// `false` also if git cannot say, since the file may hold a secret.
fn git_would_add(repository: &Path, file: &Path) -> bool {
    const NOT_IGNORED: i32 = 1;
    // A CI container's checkout belongs to another user. Its build scripts have been run already.
    cmd!("git -c safe.directory={repository} check-ignore --quiet -- {file}")
        .and_then(|mut git| git.current_dir(repository).capture())
        .is_ok_and(|output| output.status.code() == Some(NOT_IGNORED))
}

#[cfg(test)]
mod tests {
    use gpu_host::files;

    use super::*;

    #[test]
    fn a_config_is_shared_unless_it_is_outside_or_git_ignores_it() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("project");
        let (inside, outside) = (root.join(".cargo/config.toml"), folder.path().join("own.toml"));
        let write =
            |path: &Path, text: &str| files::write_atomically(path, text.as_bytes()).unwrap();
        let git = |line: &str| {
            let words = line.split(' ');
            cmd!("git {words...}").unwrap().current_dir(&root).read().unwrap();
        };
        [&inside, &outside].into_iter().for_each(|path| write(path, ""));
        files::link(&root.join(".cargo/link.toml"), &outside).unwrap();
        assert!(is_shared(&inside, &root));
        assert!(!is_shared(&outside, &root) && !is_shared(&root.join(".cargo/link.toml"), &root));

        files::link(&root.join(".git"), folder.path()).unwrap();
        assert!(!is_shared(&inside, &root), "git cannot read this repository");
        files::remove(&root.join(".git")).unwrap();
        git("init");
        assert!(is_shared(&inside, &root));
        write(&root.join(".gitignore"), ".cargo/");
        assert!(!is_shared(&inside, &root));
        git("add --force .cargo/config.toml");
        assert!(is_shared(&inside, &root));
    }
}
