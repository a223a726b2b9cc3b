//! `manifest.json`: what the folder holds, and what that was compiled from.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use gpu_core::{
    Error, Result, config::Output, digest::Digest, dump::DumpedImage, join,
    resources::KernelResources, target::Target, version::Version,
};
use serde::{Deserialize, Serialize};

use crate::sources::{SourceHashes, text_digest};

pub const FILE_NAME: &str = "manifest.json";
const FORMAT: u32 = 1;
const WRITER: &str = "cargo gpu build; do not edit this folder";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub variants: Vec<Variant>,
    /// By the digest of what each holds once it is decompressed.
    pub files: BTreeMap<Digest, StoredFile>,
}

/// A file of the folder, which is compressed with Zstandard.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct StoredFile {
    pub name: String,
    pub sha256: Digest,
    pub decompressed_size: usize,
}

/// The crate's kernels for one set of features, and on one platform if they include host code.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Variant {
    /// For people. What the features did is in the groups and their flags.
    pub features: Vec<String>,
    /// Rust's name for it.
    pub platform: Option<String>,
    pub archs: Vec<Target>,
    pub toolkit: Version,
    /// The versions of nvcc and of the pinned libraries.
    pub versions: Vec<String>,
    /// Of the crate's table, its build script and the names of all its sources. Packaging changes
    /// those, so this is for the author's builds alone.
    pub settings: Digest,
    pub sources: SourceHashes,
    pub groups: Vec<Group>,
    /// The archives of CUDA's runtime that a static library needs, by what follows `-l`.
    pub runtime: BTreeMap<String, Digest>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Group {
    pub recipe: Recipe,
    pub modules: Vec<Module>,
    pub host_objects: Vec<HostObject>,
}

/// All that decides a group's code, besides the archs, the toolkit and what is in the files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    /// `None` for the crate's own sources.
    pub group: Option<String>,
    pub sources: Vec<String>,
    pub output: Output,
    pub rdc: bool,
    pub flags: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Module {
    pub name: String,
    /// One, except with `rdc`.
    pub sources: Vec<String>,
    pub content: Digest,
    pub min_driver: Version,
    /// As cuobjdump found them.
    pub images: Vec<DumpedImage>,
    pub figures: Vec<KernelResources>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostObject {
    pub name: String,
    pub source: String,
    pub content: Digest,
}

/// What a build script leaves in `OUT_DIR` for the command, which writes the folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Draft {
    pub variant: Variant,
    /// Where each content is.
    pub artifacts: BTreeMap<Digest, PathBuf>,
}

impl Draft {
    /// It holds a `Result` of a draft, whose error says why the kernels cannot be prebuilt.
    pub const FILE_NAME: &str = "gpu-prebuilt.json";
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Document<'a> {
    format: u32,
    written_by: String,
    /// Of the file's text without this value.
    checksum: String,
    #[serde(flatten)]
    content: &'a Manifest,
}

/// Why a manifest cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ManifestFault {
    NewerFormat(u32),
    Damaged,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, ManifestFault> {
        let value = |key: &str| {
            let line =
                text.lines().find_map(|line| line.trim().strip_prefix(&format!("\"{key}\":")));
            line.map(|value| value.trim_matches([' ', '"', ','])).ok_or(ManifestFault::Damaged)
        };
        if let Ok(format) = value("format")?.parse()
            && format > FORMAT
        {
            return Err(ManifestFault::NewerFormat(format));
        }
        let checksum = value("checksum")?;
        if text_digest(text.replacen(checksum, "", 1).as_bytes()).as_str() != checksum {
            return Err(ManifestFault::Damaged);
        }
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|_| ManifestFault::Damaged)
    }

    pub fn to_text(&self) -> Result<String> {
        let text = |checksum: &str| {
            let (written_by, checksum) = (WRITER.to_owned(), checksum.to_owned());
            let document = Document { format: FORMAT, written_by, checksum, content: self };
            let json = serde_json::to_string_pretty(&document);
            json.map(|json| json + "\n").map_err(|error| Error::input(error.to_string()))
        };
        text(text_digest(text("")?.as_bytes()).as_str())
    }

    /// Whether this is a manifest that the command wrote, however it has been damaged since.
    pub fn is_ours(text: &str) -> bool {
        text.contains(WRITER)
    }
}

impl Variant {
    pub fn group(&self, name: Option<&String>) -> Option<&Group> {
        self.groups.iter().find(|group| group.recipe.group.as_ref() == name)
    }

    pub fn contents(&self) -> BTreeSet<&Digest> {
        let modules = self.groups.iter().flat_map(|group| &group.modules).map(|it| &it.content);
        let objects = self.groups.iter().flat_map(|it| &it.host_objects).map(|it| &it.content);
        modules.chain(objects).chain(self.runtime.values()).collect()
    }

    /// Such as "the features `a`, `b` on x86_64-unknown-linux-gnu".
    pub fn describe(&self) -> String {
        let platform = join(self.platform.iter().map(|name| format!(" on {name}")), "");
        describe_features(&self.features) + &platform
    }
}

pub fn describe_features(features: &[String]) -> String {
    match features {
        [] => "no feature".to_owned(),
        [only] => format!("the feature `{only}`"),
        _ => format!("the features `{}`", features.join("`, `")),
    }
}

impl Group {
    pub fn has_host_code(&self) -> bool {
        self.recipe.output == Output::Static || !self.host_objects.is_empty()
    }
}

impl Recipe {
    /// Such as "group `flash`".
    pub fn describe(&self) -> String {
        self.group.as_ref().map_or("the crate".to_owned(), |name| format!("group `{name}`"))
    }

    /// How this one differs from the one that was prebuilt.
    pub fn difference_from(&self, prebuilt: &Self) -> Option<String> {
        let owner = self.describe();
        let lists =
            [("source", &self.sources, &prebuilt.sources), ("flag", &self.flags, &prebuilt.flags)];
        for (noun, now, then) in lists {
            if let Some(new) = now.iter().find(|item| !then.contains(item)) {
                return Some(format!(
                    "{owner} has the {noun} `{new}`, and they were built without it"
                ));
            }
            if let Some(gone) = then.iter().find(|item| !now.contains(item)) {
                return Some(format!(
                    "{owner} lacks the {noun} `{gone}`, and they were built with it"
                ));
            }
        }
        (self != prebuilt).then(|| format!("{owner} has another `output`, `rdc` or order of flags"))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use gpu_core::target;

    use super::*;

    /// With one fatbin for each of these groups, which has the images of sm_80 and sm_90.
    pub(crate) fn variant(groups: &[&str]) -> Variant {
        let archs = target::parse_fixed("80 90").unwrap();
        let images = target::images(&archs).into_iter();
        let images =
            images.map(|image| DumpedImage { image, kernels: Vec::new(), registers: 0, stack: 0 });
        let group = |name: &&str| Group {
            recipe: Recipe {
                group: Some((*name).to_owned()),
                sources: vec![format!("{name}.cu")],
                output: Output::Fatbin,
                rdc: false,
                flags: vec!["-DA=1".to_owned(), "-O3".to_owned()],
            },
            modules: vec![Module {
                name: (*name).to_owned(),
                sources: vec![format!("{name}.cu")],
                content: Digest::new(name),
                min_driver: Version::new(12, 0),
                images: images.clone().collect(),
                figures: Vec::new(),
            }],
            host_objects: Vec::new(),
        };
        Variant {
            features: groups.iter().map(|name| (*name).to_owned()).collect(),
            platform: None,
            archs,
            toolkit: Version::new(12, 9),
            versions: Vec::new(),
            settings: Digest::new(""),
            sources: SourceHashes::default(),
            groups: groups.iter().map(group).collect(),
            runtime: BTreeMap::new(),
        }
    }

    #[test]
    fn a_manifest_survives_a_checkout_and_no_edit() {
        let manifest = Manifest { variants: vec![variant(&["a"])], files: BTreeMap::new() };
        let text = manifest.to_text().unwrap();
        assert_eq!(
            Manifest::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))),
            Ok(manifest)
        );
        for damaged in [&text.replace("-DA=1", "-DA=2"), &text[..text.len() / 2], ""] {
            assert_eq!(Manifest::parse(damaged), Err(ManifestFault::Damaged));
        }
        let newer = text.replace("\"format\": 1", "\"format\": 2");
        assert_eq!(Manifest::parse(&newer), Err(ManifestFault::NewerFormat(2)));
    }

    #[test]
    fn a_recipe_says_what_differs() {
        let prebuilt = variant(&["a"]).groups.remove(0).recipe;
        let with = |flags: &[&str]| {
            let flags = flags.iter().map(|flag| (*flag).to_owned()).collect();
            Recipe { flags, ..prebuilt.clone() }.difference_from(&prebuilt).unwrap_or_default()
        };
        assert_eq!(with(&["-DA=1", "-O3"]), "");
        assert!(with(&["-DA=2", "-O3"]).starts_with("group `a` has the flag `-DA=2`"));
        assert!(with(&["-O3"]).contains("lacks the flag `-DA=1`"));
        assert!(with(&["-O3", "-DA=1"]).contains("order"));
    }
}
