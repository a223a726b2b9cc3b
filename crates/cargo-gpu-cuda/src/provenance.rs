//! Where this program came from, so that a workflow or a new crate can take the same code.

use std::path::{Path, PathBuf};

use gpu_matrix::ToolSource;
use toml_edit::DocumentMut;

const PACKAGE: &str = env!("CARGO_PKG_NAME");
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The release workflow writes it into the manifest. It is empty in a build from a checkout.
const REPOSITORY: &str = env!("CARGO_PKG_REPOSITORY");

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Provenance {
    Git {
        /// It holds no password or token, since it is written into files that get committed.
        url: String,
        revision: String,
        /// Whether a password or a token was taken out of `url`.
        had_credentials: bool,
    },
    /// The folder of this package in a checkout.
    Checkout(PathBuf),
    /// A published crate, or the prebuilt program of the same release.
    Registry,
}

impl Provenance {
    pub(crate) fn detect() -> Self {
        // `cargo install` keeps its record beside the `bin` folder.
        let record = std::env::current_exe().ok().and_then(|program| {
            std::fs::read_to_string(program.ancestors().nth(2)?.join(".crates.toml")).ok()
        });
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
        let is_checkout = folder.with_file_name("gpu-build").is_dir();
        let other = if is_checkout { Self::Checkout(folder.to_owned()) } else { Self::Registry };
        record.and_then(|record| Self::from_git_record(&record)).unwrap_or(other)
    }

    /// From a line such as `"cargo-gpu-cuda 0.1.0 (git+URL?branch=main#REVISION)" = [...]`.
    fn from_git_record(record: &str) -> Option<Self> {
        let start = format!("\"{PACKAGE} {VERSION} (");
        let line = record.lines().find_map(|line| line.strip_prefix(&start))?;
        Self::from_git_source(line.rsplit_once(")\"")?.0)
    }

    /// The git repository that a workspace takes `gpu-build` from, which has this package too.
    fn from_cargo_lock(text: &str) -> Option<Self> {
        let lock: DocumentMut = text.parse().ok()?;
        let mut packages = lock.get("package")?.as_array_of_tables()?.iter();
        let gpu_build = packages.find(|package| {
            package.get("name").and_then(|name| name.as_str()) == Some("gpu-build")
        })?;
        Self::from_git_source(gpu_build.get("source")?.as_str()?)
    }

    fn from_git_source(source: &str) -> Option<Self> {
        let (url, revision) = source.strip_prefix("git+")?.rsplit_once('#')?;
        let typed = url.split('?').next()?;
        let url = without_credentials(typed);
        Some(Self::Git { had_credentials: url != typed, url, revision: revision.to_owned() })
    }

    /// Where a CI runner should take the tool from. If it could not reach this source, it may well
    /// reach the one in the workspace's Cargo.lock, which every build needs anyway.
    pub(crate) fn for_runners(self, cargo_lock: &str) -> Self {
        let is_public = |source: &Self| source.why_unreachable().is_none();
        if is_public(&self) {
            return self;
        }
        Self::from_cargo_lock(cargo_lock).filter(is_public).unwrap_or(self)
    }

    /// Why a stranger's machine cannot install from there, as far as the address shows that.
    pub(crate) fn why_unreachable(&self) -> Option<String> {
        match self {
            Self::Checkout(folder) => {
                Some(format!("{}, which a runner will not have", folder.display()))
            }
            Self::Git { url, .. } if self.is_local() => {
                Some(format!("{url}, which a runner will not have"))
            }
            Self::Git { url, .. } if is_ssh(url) => {
                Some(format!("{url}, for which a runner needs an ssh key"))
            }
            Self::Git { url, had_credentials: true, .. } => {
                Some(format!("{url}, with a password or token that the workflow leaves out"))
            }
            Self::Git { .. } | Self::Registry => None,
        }
    }

    pub(crate) fn tool_source(&self) -> ToolSource {
        let words: &[&str] = match self {
            Self::Git { url, revision, .. } => &["--git", url, "--rev", revision, PACKAGE],
            Self::Checkout(folder) => &["--path", &folder.to_string_lossy()],
            Self::Registry => &["--version", VERSION, PACKAGE],
        };
        let is_release = *self == Self::Registry && !REPOSITORY.is_empty();
        ToolSource {
            install: words.iter().map(ToString::to_string).collect(),
            prebuilt: is_release.then(|| ToolSource::release_folder(REPOSITORY, VERSION)),
            is_local: self.is_local(),
        }
    }

    /// The keys of a dependency on one of our libraries.
    pub(crate) fn dependency(&self, library: &str) -> Vec<(&'static str, String)> {
        match self {
            Self::Git { url, revision, .. } => {
                vec![("git", url.clone()), ("rev", revision.clone())]
            }
            Self::Checkout(folder) => {
                vec![("path", folder.with_file_name(library).display().to_string())]
            }
            Self::Registry => vec![("version", VERSION.to_owned())],
        }
    }

    fn is_local(&self) -> bool {
        matches!(self, Self::Checkout(_))
            || matches!(self, Self::Git { url, .. } if url.starts_with("file:"))
    }
}

fn is_ssh(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, _)| scheme.contains("ssh"))
}

/// Over ssh the user's name is kept. Over https it goes too, since a token may stand in its place.
fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    match authority.rsplit_once('@') {
        Some((credentials, host)) if is_ssh(url) => {
            let user = credentials.split_once(':').map_or(credentials, |(user, _)| user);
            format!("{scheme}://{user}@{host}{path}")
        }
        Some((_, host)) => format!("{scheme}://{host}{path}"),
        None => url.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn installed_from(source: &str) -> Option<Provenance> {
        let record = format!("[v1]\n\"{PACKAGE} {VERSION} ({source})\" = [\"cargo-gpu\"]\n");
        Provenance::from_git_record(&record)
    }

    fn git(url: &str) -> Provenance {
        installed_from(&format!("git+{url}?branch=dev#0123abc")).unwrap()
    }

    #[test]
    fn a_git_install_is_read_from_cargos_record() {
        let install = git("https://example.com/gpu").tool_source().install;
        assert_eq!(install, ["--git", "https://example.com/gpu", "--rev", "0123abc", PACKAGE]);
        assert_eq!(installed_from("path+file:///src/gpu"), None);
    }

    #[test]
    fn no_token_reaches_a_workflow_a_manifest_or_a_warning() {
        for (typed, kept) in [
            ("https://me:SECRET@example.com/gpu", "https://example.com/gpu"),
            ("https://SECRET@example.com:8443/a@b", "https://example.com:8443/a@b"),
            ("ssh://git:SECRET@example.com/gpu", "ssh://git@example.com/gpu"),
        ] {
            let source = git(typed);
            assert_eq!(source.tool_source().install[1], kept);
            assert_eq!(source.dependency("gpu-build")[0].1, kept);
            assert!(source.why_unreachable().unwrap().starts_with(kept));
        }
    }

    #[test]
    fn a_source_that_a_runner_cannot_reach_gives_way_to_a_public_one_in_cargo_lock() {
        let lock = |url: &str| {
            format!("[[package]]\nname = 'gpu-build'\nsource = 'git+{url}?branch=dev#0123abc'")
        };
        let (public, private) = ("https://example.com/public", "ssh://git@example.com/gpu");
        for own in [Provenance::Checkout("/src".into()), git("file:///src"), git(private)] {
            assert_eq!(own.for_runners(&lock(public)), git(public));
        }
        let fork = "https://example.com/fork";
        assert_eq!(git(fork).for_runners(&lock(public)), git(fork));
        for useless in [lock(private), "[[package]]\nname = 'gpu-build'".into(), "[".into()] {
            assert_eq!(git("file:///src").for_runners(&useless), git("file:///src"));
        }
    }
}
