//! The things that a result depends on, as they were when it was made, and the cache key they give.

use gpu_core::digest::Digest;
use serde::{Deserialize, Serialize};

/// Goes up whenever a stored result would mean something else to this code.
pub(crate) const CACHE_FORMAT: &str = "6";

/// A relative path starts at the package's folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// A value that the build worked out, by its name for people, such as "the toolkit".
    Setting(String),
    /// An environment variable that the compilers read.
    Variable(String),
    /// The version of the program of this name on `PATH`.
    Program(String),
    /// A file's content, or its absence.
    File(String),
    /// The names of the headers under a folder. A new one can shadow an old one.
    HeadersUnder(String),
    /// The names of the sources under a folder.
    SourcesUnder(String),
    /// The names directly in a folder that the host compiler searches by itself.
    NamesIn(String),
    /// Cargo has to watch it, but its effect is in another input.
    WatchedVariable(String),
    /// Cargo has to watch it, but its effect is in another input.
    WatchedPath(String),
}

impl Subject {
    pub(crate) fn path_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Setting(_) | Self::Variable(_) | Self::Program(_) | Self::WatchedVariable(_) => {
                None
            }
            Self::File(path)
            | Self::HeadersUnder(path)
            | Self::SourcesUnder(path)
            | Self::NamesIn(path)
            | Self::WatchedPath(path) => Some(path),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Input {
    pub subject: Subject,
    /// `None` if it may have changed while it was in use, so that it never counts as current.
    pub digest: Option<Digest>,
    /// File metadata that, while it stays the same, spares reading the file again.
    pub stamp: Option<String>,
}

impl Input {
    pub fn new(subject: Subject, digest: Digest) -> Self {
        Self { subject, digest: Some(digest), stamp: None }
    }

    pub fn setting(name: &str, value: impl AsRef<[u8]>) -> Self {
        Self::new(Subject::Setting(name.to_owned()), Digest::new(value))
    }

    /// A setting that is a list of values.
    pub fn settings(name: &str, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::new(Subject::Setting(name.to_owned()), Digest::from_parts(values))
    }

    pub fn variable(name: &str) -> Self {
        let value = gpu_host::env::text(name).unwrap_or_default();
        Self::new(Subject::Variable(name.to_owned()), Digest::new(value))
    }

    pub fn watched(subject: Subject) -> Self {
        Self::new(subject, Digest::new(""))
    }

    /// What to tell people when it is no longer as it was.
    pub fn describe_change(&self) -> String {
        let folder = |path: &str| if path.is_empty() { "." } else { path }.to_owned();
        match &self.subject {
            Subject::HeadersUnder(path) | Subject::NamesIn(path) => {
                format!("a header came or went under {}", folder(path))
            }
            Subject::SourcesUnder(path) => format!("a source came or went under {}", folder(path)),
            Subject::Program(name) => format!("the version of {name} changed"),
            Subject::Setting(name)
            | Subject::Variable(name)
            | Subject::File(name)
            | Subject::WatchedVariable(name)
            | Subject::WatchedPath(name) => format!("{name} changed"),
        }
    }
}

/// The name under which the cache keeps the result of these inputs.
pub fn key(inputs: &[Input]) -> Digest {
    let parts = Vec::from_iter(inputs.iter().map(|input| (&input.subject, &input.digest)));
    let json = serde_json::to_string(&parts).expect("JSON can hold any text");
    Digest::from_parts([&json, CACHE_FORMAT, env!("CARGO_PKG_VERSION")])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_follows_each_name_and_value_and_not_the_stamp() {
        let toolkit = Input::setting("the toolkit", "12.9");
        let key_of = |input: &Input| key(std::slice::from_ref(input));
        assert_ne!(key_of(&toolkit), key_of(&Input::setting("the toolkit", "13.1")));
        assert_ne!(key_of(&toolkit), key_of(&Input::setting("a flag", "12.9")));
        let as_file = Input { subject: Subject::File("the toolkit".into()), ..toolkit.clone() };
        assert_ne!(key_of(&toolkit), key_of(&as_file));
        assert_eq!(key_of(&toolkit), key_of(&Input { stamp: Some("1".into()), ..toolkit.clone() }));
    }
}
