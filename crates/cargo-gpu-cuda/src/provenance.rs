//! Where this program came from, so that a workflow or a new crate can take the same code.

use std::path::{Path, PathBuf};

const PACKAGE: &str = env!("CARGO_PKG_NAME");
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Provenance {
    Git {
        url: String,
        revision: String,
    },
    /// The folder of this package in a checkout.
    Checkout(PathBuf),
    Registry,
}

impl Provenance {
    pub(crate) fn of_this_program() -> Self {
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
        let start = format!("\"{PACKAGE} {VERSION} (git+");
        let source =
            record.lines().find_map(|line| line.strip_prefix(&start))?.rsplit_once(")\"")?.0;
        let (url, revision) = source.rsplit_once('#')?;
        Some(Self::Git { url: url.split('?').next()?.to_owned(), revision: revision.to_owned() })
    }

    /// What follows `cargo install`.
    pub(crate) fn install_arguments(&self) -> Vec<String> {
        let words: &[&str] = match self {
            Self::Git { url, revision } => &["--git", url, "--rev", revision, PACKAGE],
            Self::Checkout(folder) => &["--path", &folder.to_string_lossy()],
            Self::Registry => &["--version", VERSION, PACKAGE],
        };
        words.iter().map(ToString::to_string).collect()
    }

    /// The keys of a dependency on one of our libraries.
    pub(crate) fn dependency(&self, library: &str) -> Vec<(&'static str, String)> {
        match self {
            Self::Git { url, revision } => vec![("git", url.clone()), ("rev", revision.clone())],
            Self::Checkout(folder) => {
                vec![("path", folder.with_file_name(library).display().to_string())]
            }
            Self::Registry => vec![("version", VERSION.to_owned())],
        }
    }

    /// Whether another machine could not install from there.
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Checkout(_))
            || matches!(self, Self::Git { url, .. } if url.starts_with("file:"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_install_is_read_from_cargos_record() {
        let line = |source| format!("[v1]\n\"{PACKAGE} {VERSION} ({source})\" = [\"cargo-gpu\"]\n");
        assert_eq!(
            Provenance::from_git_record(&line("git+https://example.com/gpu?branch=dev#0123abc")),
            Some(Provenance::Git {
                url: "https://example.com/gpu".into(),
                revision: "0123abc".into()
            })
        );
        assert_eq!(Provenance::from_git_record(&line("path+file:///src/gpu")), None);
    }
}
