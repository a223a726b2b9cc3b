//! The kernels' source text, so that a finding can show its line on a machine that has only a bundle.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// A larger file is generated, and is left out.
const LARGEST_SOURCE: u64 = 1 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CarriedSources {
    /// The checkout's folder on the machine that built the kernels.
    root: Option<PathBuf>,
    /// By the path that the compiler recorded.
    texts: BTreeMap<String, String>,
}

impl CarriedSources {
    pub fn read(root: PathBuf, files: impl IntoIterator<Item = PathBuf>) -> Self {
        let small = files
            .into_iter()
            .filter(|file| file.metadata().is_ok_and(|it| it.len() <= LARGEST_SOURCE));
        let texts = small.filter_map(|file| Some((file.to_str()?.to_owned(), read_text(&file)?)));
        Self { root: Some(root), texts: texts.collect() }
    }

    /// The carried text, or else that of the file on this machine.
    pub fn text(&self, path: &str) -> Option<String> {
        self.texts.get(path).cloned().or_else(|| read_text(path.as_ref()))
    }

    /// The path from the checkout's root on, which is the same on every runner.
    pub fn path_for_ci(&self, path: &str) -> String {
        let relative = self.root.as_ref().and_then(|root| Path::new(path).strip_prefix(root).ok());
        relative.map_or(path.into(), Path::to_string_lossy).into_owned()
    }
}

fn read_text(file: &Path) -> Option<String> {
    let bytes = file.is_file().then(|| std::fs::read(file).ok())??;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_outlasts_its_file_and_keeps_its_place_in_the_checkout() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("k.cu");
        std::fs::write(&file, "text").unwrap();
        let sources = CarriedSources::read(folder.path().to_owned(), [file.clone()]);
        drop(folder);
        assert_eq!(sources.text(file.to_str().unwrap()).unwrap(), "text");
        assert_eq!(sources.path_for_ci(file.to_str().unwrap()), "k.cu");
        assert_eq!(sources.path_for_ci("/elsewhere/k.cu"), "/elsewhere/k.cu");
    }
}
