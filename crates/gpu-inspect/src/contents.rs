//! What a file holds: parts, their containers, and the images in those.

use std::{collections::BTreeSet, fmt, ops::Range};

use gpu_core::{
    image::{Image, Shipped},
    version::Version,
};
use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Contents {
    pub name: String,
    pub format: Format,
    /// The file itself, or those of its members that have device code.
    pub parts: Vec<Part>,
}

impl Contents {
    /// How many containers count in a verdict.
    pub(crate) fn containers_with_kernels(&self) -> usize {
        self.parts.iter().flat_map(Part::with_kernels).count()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Fatbin,
    Cubin,
    Ptx,
    Object,
    SharedLibrary,
    Executable,
    Archive,
    Wheel,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fatbin => "fatbin",
            Self::Cubin => "cubin",
            Self::Ptx => "PTX",
            Self::Object => "object",
            Self::SharedLibrary => "shared library",
            Self::Executable => "executable",
            Self::Archive => "archive",
            Self::Wheel => "wheel",
        })
    }
}

/// A file, or a member of an archive or wheel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Part {
    /// A member is named as linkers name it: `libk.a(k.o)`.
    pub name: String,
    pub format: Format,
    /// Whether the part was expanded from a wheel, so that its bytes are not those of the file.
    pub zipped: bool,
    pub containers: Vec<Container>,
}

impl Part {
    /// The containers that count in a verdict.
    pub(crate) fn with_kernels(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.has_kernels)
    }
}

/// The images that the driver picks one of: a fatbin, or a bare cubin or PTX text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Container {
    /// Where it lies in the file or, for a zipped part, in the wheel's member.
    pub bytes: Range<u64>,
    /// False only if every image was read and defines no function.
    pub has_kernels: bool,
    /// Whether it is yet to be device-linked.
    pub relocatable: bool,
    pub entries: Vec<Entry>,
}

impl Container {
    /// What can make the verdict on it unknown, in words.
    pub(crate) fn doubts(&self) -> BTreeSet<String> {
        let of_entries = self.entries.iter().filter_map(|entry| match entry {
            Entry::Image { suffix_hidden, .. } => suffix_hidden.then(|| "suffix hidden".to_owned()),
            undecoded => Some(undecoded.to_string()),
        });
        of_entries.chain(self.relocatable.then(|| "not device-linked".to_owned())).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Entry {
    Image {
        #[serde(flatten)]
        shipped: Shipped,
        /// The ISA of PTX.
        isa: Option<Version>,
        compression: Compression,
        /// A bare cubin does not say whether it is for the plain, `a` or `f` target.
        suffix_hidden: bool,
    },
    LtoIr,
    /// Images that `--concat` packed into one entry.
    Concatenated,
    /// An entry whose kind or encoding is not on record.
    Unknown,
}

impl Entry {
    pub fn image(self) -> Option<Image> {
        match self {
            Self::Image { shipped, .. } => Some(shipped.image),
            _ => None,
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image { shipped, suffix_hidden: true, .. } => write!(f, "{}?", shipped.image),
            Self::Image { shipped, .. } => shipped.image.fmt(f),
            Self::LtoIr => f.write_str("LTO IR"),
            Self::Concatenated => f.write_str("concatenated images"),
            Self::Unknown => f.write_str("an unknown kind of image"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    Lz4,
    Zstd,
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}
