//! C's types, as far as Rust has to know them.

use std::collections::BTreeMap;

use gpu_core::symbol;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// CUDA has only 64-bit platforms.
pub const POINTER_SIZE: u64 = 8;

/// A type, with its typedefs resolved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum CType {
    Void,
    Number(Number),
    Pointer {
        to: Box<CType>,
        is_const: bool,
    },
    Array {
        of: Box<CType>,
        length: u64,
    },
    /// A struct, union or enum, by its name in [`Definitions`].
    Named(String),
    /// A parameter or result of a class that C++ passes by its address, though the source says by value.
    IndirectClass(String),
    Function(Box<Signature>),
    /// Words for a reader, such as "`long double`".
    Unknown(String),
}

/// The sizes are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Number {
    Bool,
    /// Whether it has a sign depends on the platform.
    Char,
    Signed(u64),
    Unsigned(u64),
    /// `size_t`.
    Size,
    /// `ptrdiff_t` or `ssize_t`.
    SignedSize,
    Float(u64),
}

impl Number {
    /// For the typedefs that Rust has a type of their own for.
    pub(super) fn from_typedef(name: &str) -> Option<Self> {
        match name {
            "size_t" | "_ZSt6size_t" => Some(Self::Size),
            "ptrdiff_t" | "_ZSt9ptrdiff_t" | "ssize_t" => Some(Self::SignedSize),
            _ => None,
        }
    }

    pub fn size(self) -> u64 {
        match self {
            Self::Bool | Self::Char => 1,
            Self::Size | Self::SignedSize => POINTER_SIZE,
            Self::Signed(size) | Self::Unsigned(size) | Self::Float(size) => size,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// With their names, which may be empty.
    pub parameters: Vec<(String, CType)>,
    pub is_variadic: bool,
    pub result: CType,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub size: u64,
    pub align: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub layout: Layout,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    Struct(Vec<Field>),
    Enum {
        integer: Number,
        values: Vec<(String, i128)>,
    },
    /// The reason completes "It is opaque, since".
    Opaque(String),
    /// Opaque too, and host code may not copy its bytes.
    Class(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub offset: u64,
    pub c_type: CType,
}

/// By the name in C++, such as `ns::Tile<float, 4>`. An error says why not even the size is known.
pub type Definitions = BTreeMap<String, Result<Definition, String>>;

impl CType {
    pub fn layout(&self, definitions: &Definitions) -> Option<Layout> {
        let aligned_to = |size| Some(Layout { size, align: size });
        match self {
            Self::Number(number) => aligned_to(number.size()),
            Self::Pointer { .. } => aligned_to(POINTER_SIZE),
            Self::Array { of, length } => {
                let Layout { size, align } = of.layout(definitions)?;
                Some(Layout { size: size.checked_mul(*length)?, align })
            }
            Self::Named(name) => Some(definitions.get(name)?.as_ref().ok()?.layout),
            Self::Void | Self::IndirectClass(_) | Self::Function(_) | Self::Unknown(_) => None,
        }
    }

    /// What an array of any rank holds, or the type itself.
    pub fn element(&self) -> &Self {
        match self {
            Self::Array { of, .. } => of.element(),
            other => other,
        }
    }
}

pub(super) const IS_UNION: &str = "it is a union";
pub(super) const HAS_BIT_FIELDS: &str = "it has bit-fields";
pub(super) const IS_POLYMORPHIC: &str = "it has virtual functions or a virtual base";
pub(super) const IS_A_LIBRARYS: &str =
    "its fields are a library's own, and differ between releases";

pub(super) fn is_of_a_library(name: &str) -> bool {
    ["std::", "cuda::", "thrust::", "cub::"].iter().any(|namespace| name.starts_with(namespace))
}

/// The name in [`Definitions`] of what the front end calls `struct TAG`.
pub fn name_of_tag(tag: &str) -> String {
    stable_name(&symbol::readable(tag))
}

/// The name without the namespaces that differ between folders, toolkits and targets.
pub(super) fn stable_name(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let is_incidental = |part: &&str| {
        ["__", "_INTERNAL_", "_V_", "THRUST_", "CUB_"].iter().any(|start| part.starts_with(start))
            && part.ends_with(':')
            && !part.contains(['<', '>', ' '])
    };
    let parts = name.split_inclusive("::").filter(|part| !is_incidental(part));
    // The demangler writes a template's `3UL` with a cast.
    parts.collect::<String>().replace("(unsigned long)", "").split_whitespace().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_has_one_name_in_every_folder_and_toolkit() {
        for (tag, name) in [
            ("Shape", "Shape"),
            ("__half2", "__half2"),
            ("_ZN2ns3VecIfLi4EEE", "ns::Vec<float, 4>"),
            ("_ZN36_GLOBAL__N__ddecbe3d_4_b_cu_3b36b60f1PE", "P"),
            ("_ZN4cuda3std3__45arrayIiLm3EEE", "cuda::std::array<int, 3>"),
        ] {
            assert_eq!(name_of_tag(tag), name);
        }
    }
}
