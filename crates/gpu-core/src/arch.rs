//! GPU generations, and the archs that code is compiled for.

use std::str::FromStr;

use derive_more::Display;

use crate::{Error, Result, version::Version};

/// A GPU's compute capability, undotted: 8.6 is `Sm(86)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("sm_{_0}")]
pub struct Sm(pub u32);

impl Sm {
    pub fn new(major: u32, minor: u32) -> Self {
        Self(major * 10 + minor)
    }

    pub fn major(self) -> u32 {
        self.0 / 10
    }

    pub fn minor(self) -> u32 {
        self.0 % 10
    }

    /// Jetson parts share no SASS with the other GPUs of their major. sm_88 is counted with them,
    /// since the linker of 13.1 refuses sm_80 code for it.
    pub fn is_tegra(self) -> bool {
        matches!(self.0, 53 | 62 | 72 | 87 | 88 | 101 | 110)
    }

    /// Thor is sm_101 up to CUDA 12.9, and sm_110 from 13.0.
    pub(crate) fn current_name(self) -> Self {
        if self.0 == 101 { Self(110) } else { self }
    }

    /// The first release that knows this GPU, where that is on record.
    pub fn first_release(self) -> Option<Version> {
        let (major, minor) = match self.0 {
            50 | 52 | 53 | 60 | 61 | 62 | 70 | 72 | 75 => (10, 0),
            80 => (11, 0),
            86 => (11, 1),
            87 => (11, 4),
            89 | 90 => (11, 8),
            100 | 101 | 120 => (12, 8),
            103 | 121 => (12, 9),
            88 | 110 => (13, 0),
            107 => (13, 4),
            _ => return None,
        };
        Some(Version::new(major, minor))
    }
}

/// How widely code for an arch runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Variant {
    Plain,
    /// `f`: the later GPUs of the same family.
    Family,
    /// `a`: this GPU alone.
    Specific,
}

/// What code is compiled for, such as `sm_86`, `sm_100f` or `sm_90a`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("sm_{}", self.bare())]
pub struct Arch {
    pub sm: Sm,
    pub variant: Variant,
}

impl Arch {
    pub const fn plain(sm: u32) -> Self {
        Self { sm: Sm(sm), variant: Variant::Plain }
    }

    pub fn is_plain(self) -> bool {
        self.variant == Variant::Plain
    }

    pub fn suffix(self) -> &'static str {
        match self.variant {
            Variant::Plain => "",
            Variant::Family => "f",
            Variant::Specific => "a",
        }
    }

    /// `90a`: the name without `sm_` or `compute_`.
    pub fn bare(self) -> String {
        format!("{}{}", self.sm.0, self.suffix())
    }

    /// The first and, if it was dropped, the last release that compiles for this arch.
    /// `None` for an arch that is not on record; the toolkit itself has the last word.
    pub fn releases(self) -> Option<(Version, Option<Version>)> {
        let first = self.sm.first_release()?.max(match self.variant {
            Variant::Plain => Version::OLDEST_TOOLKIT,
            Variant::Specific if self.sm.0 >= 90 => Version::OLDEST_TOOLKIT,
            Variant::Family if self.sm.0 >= 100 => Version::new(12, 9),
            _ => return None,
        });
        let dropped = self.sm.0 < 75 || self.sm.0 == 101;
        Some((first, dropped.then_some(Version::new(12, 9))))
    }

    /// Whether the record says that `release` cannot compile for this arch.
    pub fn is_absent_from(self, release: Version) -> bool {
        self.releases().is_some_and(|(first, last)| {
            release < first || last.is_some_and(|last| release.major > last.major)
        })
    }
}

impl From<Sm> for Arch {
    fn from(sm: Sm) -> Self {
        Self::plain(sm.0)
    }
}

impl FromStr for Arch {
    type Err = Error;

    /// Reads `86`, `8.6`, `sm_86`, `SM86` and `compute_86`, each with an optional suffix.
    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let name = ["sm_", "sm", "compute_"]
            .iter()
            .find_map(|prefix| lower.strip_prefix(prefix))
            .unwrap_or(&lower);
        let (number, variant) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
            (Some(number), _) => (number, Variant::Specific),
            (_, Some(number)) => (number, Variant::Family),
            _ => (name, Variant::Plain),
        };
        let digits = match number.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}"),
            _ => number.to_owned(),
        };
        match digits.parse() {
            Ok(sm @ 20..=999) if !digits.starts_with(['+', '0']) => {
                Ok(Self { sm: Sm(sm), variant })
            }
            _ => Err(Error::input(format!("`{}` is not a GPU arch", text.trim()))
                .hint("write it as 86, 8.6, sm_86, 90a or 100f")),
        }
    }
}

impl FromStr for Sm {
    type Err = Error;

    /// A suffix is allowed, since `90a` names the same GPU as `90`.
    fn from_str(text: &str) -> Result<Self> {
        Ok(text.parse::<Arch>()?.sm)
    }
}

serde_as_text!(Sm);
serde_as_text!(Arch);
