//! What a file holds: parts, their containers, and the images in those.

use std::{collections::BTreeSet, fmt, ops::Range};

use gpu_core::{
    image::{Image, Shipped},
    version::Version,
};
use serde::Serialize;

use crate::portability::LinkedBinary;

/// The first driver that reads the compression that came with `--compress-mode`.
pub(crate) const FIRST_WITH_ZSTD: Version = Version::new(12, 4);

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FileContents {
    pub name: String,
    pub format: FileFormat,
    /// The file itself, or those of its members that have device code.
    pub parts: Vec<FilePart>,
    /// Its shared libraries and programs, with or without device code.
    pub binaries: Vec<LinkedBinary>,
}

impl FileContents {
    /// How many containers count in a verdict.
    pub(crate) fn containers_with_kernels(&self) -> usize {
        self.parts.iter().flat_map(FilePart::with_kernels).count()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileFormat {
    Fatbin,
    Cubin,
    Ptx,
    Object,
    SharedLibrary,
    Executable,
    Archive,
    Wheel,
}

/// A file, or a member of an archive or wheel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FilePart {
    /// A member is named as linkers name it: `libk.a(k.o)`.
    pub name: String,
    pub format: FileFormat,
    /// Whether the part was expanded from a wheel, so that its bytes are not those of the file.
    pub zipped: bool,
    pub containers: Vec<Container>,
    #[serde(skip)]
    pub binary: BinaryName,
    /// Whether it is one of NVIDIA's shared libraries, which choose their kernels at run time.
    #[serde(skip)]
    pub is_nvidia_library: bool,
}

/// What a part is linked into: the archive that it is a member of, or else the part itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BinaryName {
    /// As a part is named: `k.whl(k/libk.a)`.
    pub(crate) whole: String,
    /// `libk.a`.
    pub file_name: String,
}

impl FilePart {
    /// The containers that count in a verdict.
    pub(crate) fn with_kernels(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.has_kernels)
    }
}

/// The images that the driver picks one of: a fatbin, or a bare cubin or PTX text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Container {
    /// Where it lies in the file or, for a zipped part, in the wheel's member.
    pub bytes: Range<u64>,
    /// False only if every image was read and defines no function.
    pub has_kernels: bool,
    /// Whether it is yet to be device-linked.
    pub relocatable: bool,
    /// Whether it lies among plain data, where CUDA's runtime does not register it.
    #[serde(skip)]
    pub embedded: bool,
    pub entries: Vec<ContainerEntry>,
}

impl Container {
    pub(crate) fn images(&self) -> BTreeSet<Image> {
        self.entries.iter().filter_map(|entry| entry.image()).collect()
    }

    /// The same, with the drivers that its images would need if zstd were no obstacle.
    pub(crate) fn without_zstd(&self) -> Self {
        let mut container = self.clone();
        for entry in &mut container.entries {
            if let ContainerEntry::Image { shipped, isa, compression: Compression::Zstd, .. } =
                entry
                && shipped.driver == FIRST_WITH_ZSTD
            {
                shipped.driver =
                    isa.map_or(shipped.driver.first_of_major(), Version::first_with_isa);
            }
        }
        container
    }

    /// The reasons why the verdict on it may be unknown.
    pub(crate) fn unknown_reasons(&self) -> BTreeSet<String> {
        let reason_for = |entry: &ContainerEntry| match entry {
            ContainerEntry::Image { suffix_hidden, .. } => {
                suffix_hidden.then(|| "may be an `a` target".to_owned())
            }
            undecoded => Some(undecoded.to_string()),
        };
        let unlinked = self.relocatable.then(|| "not device-linked".to_owned());
        self.entries.iter().filter_map(reason_for).chain(unlinked).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum ContainerEntry {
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
    /// Host code for link-time optimisation, whose data cannot be searched for device code.
    Bitcode,
    /// An entry of a kind or an encoding that this reader does not know.
    Unknown,
}

impl ContainerEntry {
    pub fn image(self) -> Option<Image> {
        match self {
            Self::Image { shipped, .. } => Some(shipped.image),
            _ => None,
        }
    }
}

impl fmt::Display for ContainerEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image { shipped, suffix_hidden: true, .. } => write!(f, "{}?", shipped.image),
            Self::Image { shipped, .. } => shipped.image.fmt(f),
            Self::LtoIr => f.write_str("LTO IR"),
            Self::Concatenated => f.write_str("concatenated images"),
            Self::Bitcode => f.write_str("LLVM bitcode"),
            Self::Unknown => f.write_str("an unknown kind of image"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Compression {
    None,
    Lz4,
    Zstd,
}
