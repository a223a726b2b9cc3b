//! `[package.metadata.gpu]`: what a kernel crate compiles.

use std::{collections::BTreeMap, str::FromStr};

use derive_more::Display;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    budget::BudgetList,
    read::read_key,
    values::{ByteSize, Define, List},
};
use crate::{
    Error, Result,
    arch::{Arch, Sm},
    did_you_mean,
    gate::Gate,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display)]
#[display("{}", self.name())]
pub enum Output {
    #[default]
    Fatbin,
    Ptx,
    Static,
}

impl Output {
    fn name(self) -> &'static str {
        match self {
            Self::Fatbin => "fatbin",
            Self::Ptx => "ptx",
            Self::Static => "static",
        }
    }
}

impl FromStr for Output {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Fatbin, Self::Ptx, Self::Static];
        all.into_iter().find(|output| output.name().eq_ignore_ascii_case(text.trim())).ok_or_else(
            || {
                Error::input(format!("`{text}` is not an output"))
                    .hint(did_you_mean(text, all.map(Self::name)))
            },
        )
    }
}

serde_as_text!(Output);

/// An item of `link`: what follows `-l` on a linker's command line.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkedLibrary(pub String);

deserialize_via!(String => LinkedLibrary);

impl TryFrom<String> for LinkedLibrary {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let name = text.trim();
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c));
        if !is_plain {
            return Err(Error::input(format!("{text:?} cannot name a library to link"))
                .hint("write \"cublas\" for libcublas.so, with no `-l` and no folder"));
        }
        Ok(Self(name.to_owned()))
    }
}

/// A Rust file in the package, spelled from the package's folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LaunchersFile(pub String);

deserialize_via!(String => LaunchersFile);

impl TryFrom<String> for LaunchersFile {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let Some(path) = in_package(&text).filter(|path| path.ends_with(".rs")) else {
            return Err(Error::input(format!("{text:?} is not a Rust file in the package"))
                .hint("write it as \"src/launchers.rs\""));
        };
        Ok(Self(path.to_owned()))
    }
}

/// A folder in the package, spelled from the package's folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PrebuiltFolderName(pub String);

deserialize_via!(String => PrebuiltFolderName);

impl TryFrom<String> for PrebuiltFolderName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let path = in_package(&text).map(|path| path.trim_end_matches('/'));
        // Cargo never packages `target`.
        let is_shipped =
            |path: &&str| !["", ".", "target"].contains(&path.split('/').next().unwrap_or(path));
        path.filter(is_shipped).map(|path| Self(path.to_owned())).ok_or_else(|| {
            Error::input(format!("{text:?} is not a folder that ships with the package"))
                .hint("write it as \"prebuilt\"")
        })
    }
}

fn in_package(text: &str) -> Option<&str> {
    let path = text.trim().trim_start_matches("./");
    let leaves_package = path.starts_with('/') || path.split('/').any(|part| part == "..");
    (!leaves_package && !path.contains(['\\', '\n', '\0'])).then_some(path)
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Kernels {
    pub sources: Option<List<String>>,
    pub exclude: List<String>,
    pub include: List<String>,
    pub defines: BTreeMap<String, Define>,
    pub flags: List<String>,
    pub output: Output,
    pub link: List<LinkedLibrary>,
    pub require: List<String>,
    pub min_arch: Option<Sm>,
    /// Whether device code may call across sources.
    pub rdc: bool,
    pub optional: bool,
    /// What one compiler process may need, for deciding how many run at once.
    pub job_memory: Option<ByteSize>,
    /// By a glob of kernel names.
    pub budgets: BTreeMap<String, BudgetList>,
    /// The Rust file to keep the launchers in.
    pub launchers: Option<LaunchersFile>,
    /// The folder to keep the compiled kernels in, for the crate's users.
    pub prebuilt: Option<PrebuiltFolderName>,
    pub groups: BTreeMap<String, Group>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Group {
    pub sources: List<String>,
    #[serde(default)]
    pub exclude: List<String>,
    #[serde(default)]
    pub include: List<String>,
    #[serde(default)]
    pub defines: BTreeMap<String, Define>,
    #[serde(default)]
    pub flags: List<String>,
    pub output: Option<Output>,
    #[serde(default)]
    pub link: List<LinkedLibrary>,
    #[serde(default)]
    pub require: List<String>,
    #[serde(default)]
    pub only: List<Arch>,
    pub min_arch: Option<Sm>,
    pub max_arch: Option<Sm>,
    pub rdc: Option<bool>,
    #[serde(default)]
    pub features: List<String>,
    #[serde(default)]
    pub budgets: BTreeMap<String, BudgetList>,
}

impl Group {
    pub fn gate(&self) -> Gate {
        Gate { only: self.only.to_vec(), min: self.min_arch, max: self.max_arch }
    }
}

impl Kernels {
    /// `None` if the manifest does not mark a kernel crate.
    pub fn from_manifest(text: &str, file: &str) -> Result<Option<Self>> {
        let Some(kernels) = read_key::<Self>(text, file, "package.metadata.gpu")? else {
            return Ok(None);
        };
        for (name, group) in &kernels.groups {
            let checked = check_group(name, group).and_then(|()| check_features(group, text, file));
            checked.map_err(|error| error.note(format!("in {file}")))?;
        }
        Ok(Some(kernels))
    }
}

/// A group that waits for a feature which does not exist would be skipped for ever.
fn check_features(group: &Group, text: &str, file: &str) -> Result<()> {
    type Names = BTreeMap<String, IgnoredAny>;
    if group.features.is_empty() {
        return Ok(());
    }
    // An optional dependency is a feature too.
    let mut known = Names::new();
    for key in ["features", "dependencies", "build-dependencies"] {
        known.extend(read_key::<Names>(text, file, key)?.unwrap_or_default());
    }
    let targets: Option<BTreeMap<String, BTreeMap<String, Names>>> =
        read_key(text, file, "target")?;
    for tables in targets.unwrap_or_default().into_values() {
        known.extend(tables.into_values().flatten());
    }
    let Some(unknown) = group.features.iter().find(|name| !known.contains_key(name.trim())) else {
        return Ok(());
    };
    let hint = if known.is_empty() {
        "declare it in [features]".to_owned()
    } else {
        did_you_mean(unknown, known.keys().map(String::as_str))
    };
    Err(Error::input(format!("a group needs the feature `{unknown}`, which the crate lacks"))
        .hint(hint))
}

fn check_group(name: &str, group: &Group) -> Result<()> {
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_') {
        return Err(Error::input(format!("{name:?} cannot name a group"))
            .hint("use letters, digits, `-` and `_`, since the name goes into a cfg"));
    }
    match (group.min_arch, group.max_arch) {
        (Some(min), Some(max)) if min > max => {
            Err(Error::input(format!("group `{name}` has min-arch {min} above max-arch {max}"))
                .hint("swap them"))
        }
        (Some(_), _) | (_, Some(_)) if !group.only.is_empty() => {
            Err(Error::input(format!("group `{name}` has both `only` and an arch range"))
                .hint("keep `only`, or keep `min-arch` and `max-arch`"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(table: &str) -> Result<Kernels> {
        let text = format!("\u{feff}[package.metadata.gpu]\r\n{table}\r\n");
        Kernels::from_manifest(&text, "Cargo.toml").map(Option::unwrap)
    }

    #[test]
    fn a_mistyped_key_gets_its_line_and_the_nearest_key() {
        insta::assert_snapshot!(read("soruces = []").unwrap_err(), @r"
        unknown key `soruces`
          Cargo.toml:2: soruces = []
          hint: did you mean `sources`?
        ");
    }

    #[test]
    fn numbers_in_defines_keep_their_spelling() {
        let defines = read("defines = { A = 1.50, B = 0xFF, C = 1_000 }").unwrap().defines;
        let expected = ["1.50", "0xFF", "1000"].map(|text| Define::Text(text.to_owned()));
        assert_eq!(defines.into_values().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn values_may_be_loose() {
        let kernels =
            read("output = ' PTX '\ngroups.g = { sources = 'a.cu', min-arch = 8.0 }").unwrap();
        assert_eq!(kernels.output, Output::Ptx);
        assert_eq!(*kernels.groups["g"].sources, ["a.cu"]);
        assert_eq!(kernels.groups["g"].min_arch, Some(Sm(80)));
    }

    #[test]
    fn the_launchers_go_in_a_rust_file_of_the_package() {
        let file = |path: &str| read(&format!("launchers = '{path}'")).map(|read| read.launchers);
        assert_eq!(file(" ./src/l.rs").unwrap().unwrap().0, "src/l.rs");
        for path in ["../l.rs", "/l.rs", "src", "src/a.cu", "src\\l.rs", ""] {
            assert!(file(path).is_err(), "{path}");
        }
    }

    #[test]
    fn a_wrong_type_or_group_is_refused() {
        for (table, words) in [
            ("optional = 'yes'", "expected a boolean"),
            ("sources = { a = 'b' }", "expected a string or a list"),
            ("groups.g = { sources = 'a', features = 'flsh' }", "`flsh`, which the crate lacks"),
            ("groups.g = { sources = 'a', min-arch = 90, max-arch = 80 }", "above max-arch"),
            ("groups.g = { sources = 'a', only = 90, max-arch = 90 }", "has both `only`"),
            ("groups.'a b'.sources = 'a'", "cannot name a group"),
        ] {
            assert!(read(table).unwrap_err().message.contains(words), "{table}");
        }
    }

    #[test]
    fn a_bad_value_keeps_its_own_hint() {
        let error = read("output = 'fatbn'").unwrap_err();
        assert_eq!(error.hint.unwrap(), "did you mean `fatbin`?");
    }
}
