//! Spells paths without the folders that differ between machines and checkouts.

use std::path::Path;

use gpu_host::store::Store;

/// Stands for the project's root. No real path is spelled so, since it holds a NUL.
const ANY_PROJECT: &str = "/\0project";

#[derive(Debug, Clone)]
pub struct PortablePaths {
    store: Store,
    project: Option<String>,
}

impl PortablePaths {
    /// `project` is for a builder that names the project's files by their absolute paths.
    pub fn new(store: &Store, project: Option<&Path>) -> Self {
        let project = project.filter(|root| root.parent().is_some()).and_then(Path::to_str);
        Self { store: store.clone(), project: project.map(str::to_owned) }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn project(&self) -> Option<&str> {
        self.project.as_deref()
    }

    /// The text with a mark in place of the store's folder and the project's.
    pub fn portable(&self, text: &str) -> String {
        self.without_project(&self.store.portable(text))
    }

    /// Undoes [`Self::portable`] for a path.
    pub(crate) fn local(&self, path: &str) -> String {
        self.with_project(&self.store.local(path))
    }

    pub fn without_project(&self, text: &str) -> String {
        let Some(root) = &self.project else { return text.to_owned() };
        let mut parts = text.split(root.as_str());
        let mut marked = parts.next().unwrap_or_default().to_owned();
        for after in parts {
            let word = marked.rsplit([' ', '"', '=', ':', '\n']).next().unwrap_or_default();
            let is_whole =
                !word.contains('/') && (after.is_empty() || after.starts_with(['/', '=', '\n']));
            marked.extend([if is_whole { ANY_PROJECT } else { root }, after]);
        }
        marked
    }

    /// Undoes [`Self::without_project`].
    pub fn with_project(&self, text: &str) -> String {
        self.project
            .as_ref()
            .map_or_else(|| text.to_owned(), |root| text.replace(ANY_PROJECT, root))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_in_one_checkout_becomes_that_path_in_another() {
        let store = Store::at("/a/store".into());
        let [first, second] =
            ["/a", "/b c"].map(|root| PortablePaths::new(&store, Some(root.as_ref())));
        for (path, moved) in [
            ("/a/k.cu", "/b c/k.cu"),
            ("/a", "/b c"),
            ("/a/store/cuda.h", "/a/store/cuda.h"),
            ("/ab/k.cu", "/ab/k.cu"),
            ("/usr/a/k.cu", "/usr/a/k.cu"),
        ] {
            assert_eq!(second.local(&first.portable(path)), moved);
        }
        assert_eq!(first.portable("-I/a\n-I/a/inc"), second.portable("-I/b c\n-I/b c/inc"));
    }
}
