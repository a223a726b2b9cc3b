//! What a kernel's parameter is in Rust.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::symbol::SymbolName;
use gpu_nvcc::declarations::{kernels::split_name, types::name_of_tag};

/// A C type that Rust has too.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Scalar {
    /// As the front end spells it.
    c_names: &'static [&'static str],
    pub(super) rust: &'static str,
    size: u32,
}

#[rustfmt::skip]
const SCALARS: &[Scalar] = &[
    Scalar { c_names: &["__nv_bool"], rust: "bool", size: 1 },
    Scalar { c_names: &["char"], rust: "std::ffi::c_char", size: 1 },
    Scalar { c_names: &["signed char"], rust: "i8", size: 1 },
    Scalar { c_names: &["unsigned char"], rust: "u8", size: 1 },
    Scalar { c_names: &["short", "signed short"], rust: "i16", size: 2 },
    Scalar { c_names: &["unsigned short"], rust: "u16", size: 2 },
    Scalar { c_names: &["int", "signed", "signed int"], rust: "i32", size: 4 },
    Scalar { c_names: &["unsigned", "unsigned int"], rust: "u32", size: 4 },
    Scalar { c_names: &["long", "signed long", "long long", "signed long long"], rust: "i64", size: 8 },
    Scalar { c_names: &["unsigned long", "unsigned long long"], rust: "u64", size: 8 },
    Scalar { c_names: &["size_t", "_ZSt6size_t"], rust: "usize", size: 8 },
    Scalar { c_names: &["ptrdiff_t", "_ZSt9ptrdiff_t", "ssize_t"], rust: "isize", size: 8 },
    Scalar { c_names: &["float"], rust: "f32", size: 4 },
    Scalar { c_names: &["double"], rust: "f64", size: 8 },
    Scalar { c_names: &["struct __half"], rust: "half::f16", size: 2 },
    Scalar { c_names: &["struct __nv_bfloat16"], rust: "half::bf16", size: 2 },
    Scalar { c_names: &["struct __nv_fp8_e4m3"], rust: "float8::F8E4M3", size: 1 },
    Scalar { c_names: &["struct __nv_fp8_e5m2"], rust: "float8::F8E5M2", size: 1 },
];

/// Whether this mangled name has a hash of its source's path in it.
pub(super) fn has_no_linkage(symbol: &str) -> bool {
    ["_GLOBAL__N_", "_INTERNAL_", "__nv_static_"].iter().any(|mark| symbol.contains(mark))
}

const ARRAYS: &str = "arrays";
const FUNCTION_POINTER: &str = "a function pointer";
const UNNAMED: &str = "a type with no name";

impl Scalar {
    pub(super) fn named(c_name: &str) -> Option<&'static Self> {
        SCALARS.iter().find(|scalar| scalar.c_names.contains(&c_name))
    }

    /// The crate that has it, unless that is the standard library.
    pub(super) fn dependency(&self) -> Option<&'static str> {
        self.rust.split_once("::").map(|(name, _)| name).filter(|name| *name != "std")
    }
}

/// A value's type, or that of what a pointer points to.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ValueType {
    Scalar(&'static Scalar),
    /// A struct, union or enum, by its name in C++.
    Named(String),
    /// Words for a reader, such as "`void`".
    Unmapped(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Passing {
    /// Of so many bytes.
    ByValue(u32),
    ConstPointer,
    MutPointer,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Parameter {
    pub(super) name: String,
    pub(super) passing: Passing,
    pub(super) value: ValueType,
    /// The type in C, with its typedefs resolved.
    pub(super) c_type: String,
}

/// What decides a parameter's type besides its own declaration.
pub(super) struct TypeContext<'a> {
    pub(super) typedefs: &'a BTreeMap<&'a str, &'a str>,
    /// Those that every build of the crate has.
    pub(super) dependencies: &'a BTreeSet<String>,
    /// The front end spells a 128-bit integer as `long long`, which behind a pointer nothing shows.
    pub(super) may_have_int128: bool,
}

/// A base type behind some pointers.
struct CType {
    base: String,
    /// Whether the base is `const`, and then whether each pointer is.
    is_const: Vec<bool>,
}

impl TypeContext<'_> {
    /// `size` is the one in the PTX, and `position` counts from one.
    pub(super) fn parameter(&self, declaration: &str, size: u32, position: usize) -> Parameter {
        let (c_type, name) = match declaration.split_once("(*") {
            Some((before, after)) => {
                let (name, rest) = after.split_once(')').unwrap_or((after, ""));
                let is_const = self.resolve(before).is_const.pop().unwrap_or_default();
                let (base, is_const) = if rest.starts_with('[') {
                    (ARRAYS, vec![is_const, false])
                } else {
                    (FUNCTION_POINTER, vec![false])
                };
                (CType { base: base.to_owned(), is_const }, split_name(name).1)
            }
            None => (self.resolve(split_name(declaration).0), split_name(declaration).1),
        };
        let (passing, value) = match c_type.is_const[..] {
            [is_const, _] if self.may_have_int128 && c_type.base.ends_with("long long") => {
                (pointer(is_const), ValueType::Unmapped("integers of 64 or 128 bits".to_owned()))
            }
            [is_const, _] => (pointer(is_const), self.value_type(&c_type.base, None)),
            // What it points to are addresses, which cudarc has as `u64`.
            [.., is_const, _] => (pointer(is_const), self.value_type("unsigned long", None)),
            _ => (Passing::ByValue(size), self.value_type(&c_type.base, Some(size))),
        };
        let stars = "*".repeat(c_type.is_const.len() - 1);
        let qualifier = if passing == Passing::ConstPointer { "const " } else { "" };
        let c_type = format!("{qualifier}{}{stars} {size}", c_type.base);
        Parameter { name: source_name(name, position), passing, value, c_type }
    }

    fn resolve(&self, spelled: &str) -> CType {
        let levels = Vec::from_iter(spelled.split('*').map(str::split_whitespace));
        let is_qualifier =
            |word: &&str| ["const", "volatile", "__restrict__", "__grid_constant__"].contains(word);
        let base = Vec::from_iter(levels[0].clone().filter(|word| !is_qualifier(word))).join(" ");
        let mut is_const = levels.into_iter().map(|mut words| words.any(|word| word == "const"));

        let meaning = self.typedefs.get(base.as_str()).filter(|_| Scalar::named(&base).is_none());
        let Some(meaning) = meaning.filter(|meaning| meaning.trim() != base) else {
            return CType { base: stable_name(base), is_const: is_const.collect() };
        };
        let mut inner = self.resolve(meaning);
        if let Some((outermost, own)) = inner.is_const.last_mut().zip(is_const.next()) {
            *outermost |= own;
        }
        inner.is_const.extend(is_const);
        inner
    }

    /// `size` is not known behind a pointer.
    fn value_type(&self, base: &str, size: Option<u32>) -> ValueType {
        let name = SymbolName::parse(without_keyword(base)).bare();
        let Some(scalar) = Scalar::named(base) else {
            if without_keyword(base) != base {
                return ValueType::Named(name_of_tag(without_keyword(base)));
            }
            let is_in_words = [ARRAYS, FUNCTION_POINTER, UNNAMED].contains(&base);
            return ValueType::Unmapped(if is_in_words {
                base.into()
            } else {
                format!("`{name}`")
            });
        };
        match (size, scalar.dependency()) {
            (Some(size), _) if size != scalar.size => {
                ValueType::Unmapped("a wide number".to_owned())
            }
            (_, Some(missing)) if !self.dependencies.contains(missing) => ValueType::Unmapped(
                format!("`{name}` (to have it typed, add the crate `{missing}`, not as optional)"),
            ),
            _ => ValueType::Scalar(scalar),
        }
    }
}

fn without_keyword(base: &str) -> &str {
    base.trim_start_matches("struct ").trim_start_matches("union ").trim_start_matches("enum ")
}

/// The type without what differs between toolkits and folders: the number that the compiler gives
/// a type with no name, and the hash in the name of one with no linkage.
fn stable_name(base: String) -> String {
    let name = SymbolName::parse(without_keyword(&base)).bare();
    let is_numbered = name.strip_prefix("__C").is_some_and(|rest| rest.parse::<u32>().is_ok());
    if is_numbered || has_no_linkage(name) {
        UNNAMED.to_owned()
    } else if has_no_linkage(&base) {
        format!("struct {name}")
    } else {
        base
    }
}

fn pointer(is_const: bool) -> Passing {
    if is_const { Passing::ConstPointer } else { Passing::MutPointer }
}

/// The front end calls a parameter with no name `__T3`, and one of a pack `__2_40657_72_rest`.
fn source_name(name: &str, position: usize) -> String {
    let is_numbering = |c: char| c.is_ascii_digit() || c == '_';
    match name.strip_prefix("__") {
        Some(rest) if rest.starts_with(|c: char| c.is_ascii_digit()) => {
            format!("{}_{position}", rest.trim_start_matches(is_numbering))
        }
        Some(rest) if rest.trim_end_matches(is_numbering) == "T" => format!("parameter_{position}"),
        _ => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parameter(declaration: &str, size: u32) -> Parameter {
        let typedefs = [
            ("real", "float "),
            ("size_t", "unsigned long "),
            ("idx", "size_t "),
            ("half", "struct __half "),
            ("Out", "real *"),
            ("Anon", "struct Anon "),
        ];
        let context = TypeContext {
            typedefs: &typedefs.into(),
            dependencies: &["half".to_owned()].into(),
            may_have_int128: declaration.contains("big"),
        };
        context.parameter(declaration, size, 2)
    }

    fn read(declaration: &str, size: u32) -> String {
        let Parameter { name, passing, value, .. } = parameter(declaration, size);
        match value {
            ValueType::Scalar(scalar) => format!("{name}: {passing:?} {}", scalar.rust),
            ValueType::Named(c_name) => format!("{name}: {passing:?} {c_name}"),
            ValueType::Unmapped(words) => format!("{name}: {passing:?} ? {words}"),
        }
    }

    #[test]
    fn a_pointer_is_told_from_a_number_of_its_size() {
        for (declaration, size, expected) in [
            ("const real a", 4, "a: ByValue(4) f32"),
            ("const idx n", 8, "n: ByValue(8) usize"),
            ("unsigned long long n", 8, "n: ByValue(8) u64"),
            ("half h", 2, "h: ByValue(2) half::f16"),
            ("const real *__restrict__ x", 8, "x: ConstPointer f32"),
            ("long long *count", 8, "count: MutPointer i64"),
            ("float *const y", 8, "y: MutPointer f32"),
            ("const Out y", 8, "y: MutPointer f32"),
            ("const float *const *rows", 8, "rows: ConstPointer u64"),
            ("const float **rows", 8, "rows: MutPointer u64"),
            ("__nv_bool __T0", 1, "parameter_2: ByValue(1) bool"),
            ("int __2_40657_72_rest", 4, "rest_2: ByValue(4) i32"),
        ] {
            assert_eq!(read(declaration, size), expected);
        }
    }

    #[test]
    fn a_type_that_is_no_scalar_is_named_and_not_guessed() {
        for (declaration, size, expected) in [
            ("struct _ZN1n1SE s", 12, "s: ByValue(12) n::S"),
            ("Anon a", 8, "a: ByValue(8) Anon"),
            ("enum Mode m", 4, "m: ByValue(4) Mode"),
            ("const void *v", 8, "v: ConstPointer ? `void`"),
            ("const float (*m)[4]", 8, "m: ConstPointer ? arrays"),
            ("void (*f)(int)", 8, "f: ByValue(8) ? a function pointer"),
            ("unsigned long long big", 16, "big: ByValue(16) ? a wide number"),
            ("long long *big", 8, "big: MutPointer ? integers of 64 or 128 bits"),
        ] {
            assert_eq!(read(declaration, size), expected);
        }
        assert!(read("struct __nv_fp8_e4m3 *q", 8).contains("add the crate `float8`"));
    }

    #[test]
    fn a_parameter_is_the_same_in_every_folder_and_toolkit() {
        for (declaration, expected) in [
            ("struct _ZN36_GLOBAL__N__ddecbe3d_4_b_cu_3b36b60f1PE p", ValueType::Named("P".into())),
            (
                "struct _ZN34_INTERNAL_ddecbe3d_4_b_cu_3b36b60fUt4_E *p",
                ValueType::Unmapped(UNNAMED.into()),
            ),
            ("struct __C3 p", ValueType::Unmapped(UNNAMED.into())),
        ] {
            let elsewhere = declaration.replace("ddecbe3d", "0123abcd").replace("C3", "C7");
            assert_eq!(parameter(declaration, 8), parameter(&elsewhere, 8));
            assert_eq!(parameter(declaration, 8).value, expected);
        }
    }
}
