//! What a project asks to have locked besides the toolkit: libraries, and a host compiler.

use std::{fmt, str::FromStr};

use derive_more::Display;
use serde::{Deserialize, Deserializer, de};

use super::values::Shorthand;
use crate::{Error, Result, catalog::KnownLibrary};

/// A key of `libraries`: an everyday name such as `cublas`, or the name of any conda package.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Display)]
pub struct LibraryName(String);

impl LibraryName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn package(&self) -> &str {
        KnownLibrary::named(&self.0).map_or(&self.0, |library| library.package)
    }
}

impl FromStr for LibraryName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !is_plain {
            return Err(Error::input(format!("{text:?} cannot name a library"))
                .hint("use a name such as `cublas`, or the name of a conda-forge package"));
        }
        Ok(Self(name))
    }
}

serde_as_text!(LibraryName);

/// The leading parts of a version: `2` is met by any 2.x, `9.10` by any 9.10.x, and `*` by all.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
#[display("{}", _0.as_deref().unwrap_or("*"))]
pub struct VersionPrefix(Option<String>);

impl VersionPrefix {
    pub fn is_met_by(&self, version: &str) -> bool {
        self.0
            .as_ref()
            .is_none_or(|prefix| format!("{version}.").starts_with(&format!("{prefix}.")))
    }

    /// The requirement on `package`, as conda spells it.
    pub fn conda_spec(&self, package: &str) -> String {
        match &self.0 {
            Some(prefix) => format!("{package} {prefix}.*"),
            None => package.to_owned(),
        }
    }
}

impl FromStr for VersionPrefix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let version = text.trim().trim_end_matches(".*");
        let is_number = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        if version == "*" {
            Ok(Self(None))
        } else if version.split('.').all(is_number) {
            Ok(Self(Some(version.to_owned())))
        } else {
            Err(Error::input(format!("`{text}` is not a library version"))
                .hint("write its leading numbers, such as \"2\" or \"9.10\", or \"*\" for any"))
        }
    }
}

serde_as_text!(VersionPrefix);

/// A value of `libraries`: `"9"`, or `{ version = "9", headers-only = true }`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LibraryRequirement {
    pub version: VersionPrefix,
    pub headers_only: bool,
}

impl<'de> Deserialize<'de> for LibraryRequirement {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        struct Table {
            version: VersionPrefix,
            #[serde(default)]
            headers_only: bool,
        }

        let expected = "a version, or a table with `version` and `headers-only`";
        match Shorthand::read(input, expected)? {
            Shorthand::One(version) => Ok(Self { version, headers_only: false }),
            Shorthand::Table(Table { version, headers_only }) => Ok(Self { version, headers_only }),
            Shorthand::List(_) => Err(de::Error::invalid_type(de::Unexpected::Seq, &expected)),
        }
    }
}

/// As TOML.
impl fmt::Display for LibraryRequirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.headers_only {
            write!(f, "{{ version = \"{}\", headers-only = true }}", self.version)
        } else {
            write!(f, "\"{}\"", self.version)
        }
    }
}

/// The value of `host-compiler`, such as `gcc 11`.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
#[display("gcc {gcc}")]
pub struct CompilerRequirement {
    pub gcc: VersionPrefix,
}

impl CompilerRequirement {
    /// Every supported toolkit accepts this gcc, and it knows C++20.
    pub const USUAL: &str = "gcc 11";
}

impl FromStr for CompilerRequirement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let version = lower.strip_prefix("gcc").or_else(|| lower.strip_prefix("g++"));
        match version.map(|version| version.trim_start_matches([' ', '-', '@']).parse()) {
            Some(Ok(gcc @ VersionPrefix(Some(_)))) => Ok(Self { gcc }),
            _ => Err(Error::input(format!("`{text}` is not a compiler that can be locked")).hint(
                format!(
                    "write gcc and its version, such as \"{}\"; name any other compiler in NVCC_CCBIN",
                    Self::USUAL
                ),
            )),
        }
    }
}

serde_as_text!(CompilerRequirement);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_prefix_ends_at_a_dot() {
        let is_met =
            |prefix: &str, version| prefix.parse::<VersionPrefix>().unwrap().is_met_by(version);
        assert!(is_met("9.1", "9.1.0") && is_met("9.1.*", "9.1") && is_met("*", "2024a"));
        assert!(!is_met("9.1", "9.10.2"));
    }

    #[test]
    fn a_library_goes_by_its_everyday_name_or_its_package() {
        let package =
            |name: &str| name.parse::<LibraryName>().map(|name| name.package().to_owned());
        assert_eq!(package("cuRAND").unwrap(), "libcurand-dev");
        assert_eq!(package("zlib").unwrap(), "zlib");
        assert!(package("other::zlib").is_err() && package("zlib >1").is_err());
    }

    #[test]
    fn a_host_compiler_is_gcc_with_a_version() {
        for text in ["gcc 11", " GCC-11 ", "g++11", "gcc@11"] {
            assert_eq!(text.parse::<CompilerRequirement>().unwrap().to_string(), "gcc 11");
        }
        for text in ["gcc", "gcc *", "clang 18", "11", "/usr/bin/g++"] {
            assert!(text.parse::<CompilerRequirement>().is_err(), "{text}");
        }
    }
}
