//! The names of a kernel, and the globs that match them.
//!
//! Launchers are named after the words of a symbol, which no demangler gives. So [`SymbolName`] reads
//! that much of C++'s mangling by itself.

use std::str::FromStr;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::{Error, Result, join, join_first};

/// A pattern for a kernel's symbol, or for any of its names.
#[derive(Debug, Clone, derive_more::Display)]
pub struct KernelGlob(glob::Pattern);

impl KernelGlob {
    pub fn matches(&self, symbol: &str) -> bool {
        names(symbol).iter().any(|name| self.0.matches(name)) || self.0.matches(&readable(symbol))
    }
}

impl FromStr for KernelGlob {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        glob::Pattern::new(text.trim()).map(Self).map_err(|error| {
            Error::input(format!("`{text}` is not a glob: {}", error.msg))
                .hint("write it as 'softmax*'")
        })
    }
}

serde_as_text!(KernelGlob);

/// The sanitizer writes a function as `void ns::fill<float>`, or leaves it mangled.
pub fn is_same_function(function: &str, symbol: &str) -> bool {
    let mut words = function.split(|c: char| !c.is_alphanumeric() && c != '_');
    function == symbol || words.any(|word| word == SymbolName::parse(symbol).bare())
}

/// `_ZN2ns4axpyIfEEvPT_` is `ns::axpy<float>`. A name that is not mangled stays as it is.
pub fn readable(symbol: &str) -> String {
    let symbol = without_file_prefix(symbol);
    let options = DemangleOptions::new().no_params().no_return_type();
    // The mangling of a bare type, such as `f` for float, would pass for a name.
    let mangled = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    let name = mangled.and_then(|mangled| mangled.demangle_with_options(&options).ok());
    name.unwrap_or_else(|| symbol.to_owned())
}

/// The readable names of the first `most` symbols, and how many more there are.
pub fn abbreviate<'a>(symbols: impl IntoIterator<Item = &'a str>, most: usize) -> String {
    join_first(symbols.into_iter().map(readable), most)
}

/// The mangling's letter for each built-in type, and its word in a name.
const TYPE_WORDS: [(char, &str); 16] = [
    ('b', "bool"),
    ('c', "char"),
    ('a', "i8"),
    ('h', "u8"),
    ('s', "i16"),
    ('t', "u16"),
    ('i', "i32"),
    ('j', "u32"),
    ('l', "i64"),
    ('m', "u64"),
    ('x', "i64"),
    ('y', "u64"),
    ('n', "i128"),
    ('o', "u128"),
    ('f', "f32"),
    ('d', "f64"),
];

/// `_ZN2ns4fillIfLi4EEEvPT_` has the path `ns`, `fill` and the arguments `f32`, `4`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SymbolName<'a> {
    /// Never empty.
    path: Vec<&'a str>,
    /// A word for each type and value among a template's arguments.
    arguments: Vec<String>,
    /// The same for the parameters' types.
    parameters: Vec<String>,
}

impl<'a> SymbolName<'a> {
    pub fn parse(symbol: &'a str) -> Self {
        let (mut name, symbol) = (Self::default(), without_file_prefix(symbol));
        let mut rest = symbol.strip_prefix("_Z").unwrap_or_default();
        let is_nested = rest.starts_with('N');
        rest = rest.trim_start_matches('N');
        while let Some((part, after)) = identifier(rest.trim_start_matches('L')) {
            name.path.push(part);
            rest = after;
            if !is_nested {
                break;
            }
        }
        if name.path.is_empty() {
            return Self { path: vec![symbol], ..name };
        }
        if let Some(arguments) = rest.strip_prefix('I') {
            (name.arguments, rest) = words(arguments);
        }
        name.parameters = words(rest.trim_start_matches('E')).0;
        name
    }

    /// `fill`.
    pub fn bare(&self) -> &'a str {
        self.path[self.path.len() - 1]
    }

    /// `ns::fill`.
    pub fn qualified(&self) -> String {
        self.path.join("::")
    }

    /// `fill_f32_4`, which tells the instances of a template apart.
    pub fn instance(&self) -> String {
        join([self.bare()].into_iter().chain(self.arguments.iter().map(String::as_str)), "_")
    }

    /// The instance with its namespaces and its parameters' types, which tells overloads apart.
    pub fn overload(&self) -> String {
        let words = self.arguments.iter().chain(&self.parameters).map(String::as_str);
        join(self.path.iter().copied().chain(words), "_")
    }
}

/// With `rdc`, a static kernel's symbol starts with `__nv_static_N_`, N letters for its file, and `_`.
pub fn without_file_prefix(symbol: &str) -> &str {
    let own = symbol.strip_prefix("__nv_static_").and_then(|rest| {
        let (length, rest) = rest.split_once('_')?;
        rest.get(length.parse().ok()?..)?.strip_prefix('_')
    });
    own.unwrap_or(symbol)
}

/// The names that a glob may match, besides the [`readable`] one.
fn names(symbol: &str) -> [String; 4] {
    let name = SymbolName::parse(symbol);
    [symbol.to_owned(), name.bare().to_owned(), name.qualified(), name.instance()]
}

/// A name that has its length in front, and what follows it.
fn identifier(text: &str) -> Option<(&str, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    rest.split_at_checked(text[..text.len() - rest.len()].parse().ok()?)
}

/// The words of a list of types and values, up to the `E` that ends it, and what follows that.
fn words(mut text: &str) -> (Vec<String>, &str) {
    let (mut words, mut open) = (Vec::new(), Vec::new());
    while let Some(letter) = text.chars().next() {
        let in_value = open.last() == Some(&'L');
        if in_value && let Some((value, rest)) = value(text) {
            words.push(value);
            text = rest;
        } else if let Some((name, rest)) = identifier(text) {
            // The type of a value, such as an enum, adds nothing to the value.
            if !open.contains(&'L') {
                words.push(type_word(name).to_owned());
            }
            text = rest;
        } else {
            text = &text[letter.len_utf8()..];
            match letter {
                'E' if open.pop().is_none() => break,
                'I' | 'N' | 'J' | 'L' | 'X' | 'F' => open.push(letter),
                // These refer to a type that came earlier, or give an array's length.
                'S' | 'T' | 'A' if !text.starts_with(|c: char| c.is_ascii_lowercase()) => {
                    text = text.split_once('_').map_or("", |(_, rest)| rest);
                }
                'S' | 'D' => text = text.get(1..).unwrap_or_default(),
                _ if in_value => {}
                _ => {
                    let known = TYPE_WORDS.iter().find(|(code, _)| *code == letter);
                    words.extend(known.map(|(_, word)| (*word).to_owned()));
                }
            }
        }
    }
    (words, text)
}

/// A value at the end of its literal, such as `4E`, `n4E` or `b1E`. The `E` is left.
fn value(text: &str) -> Option<(String, &str)> {
    let (spelled, rest) = text.split_at(text.find('E')?);
    let word = match spelled {
        "b0" => "false".to_owned(),
        "b1" => "true".to_owned(),
        _ => {
            let number = spelled.replacen('n', "-", 1).parse::<i128>().ok()?;
            if number < 0 { format!("minus_{}", number.unsigned_abs()) } else { number.to_string() }
        }
    };
    Some((word, rest))
}

fn type_word(name: &str) -> &str {
    match name {
        "__half" => "f16",
        "__nv_bfloat16" => "bf16",
        _ => name.trim_start_matches("__nv_").trim_matches('_'),
    }
}

/// What a hint may offer in place of a mistyped name.
pub fn source_names(symbol: &str) -> [String; 2] {
    let name = SymbolName::parse(symbol);
    [name.bare().to_owned(), name.qualified()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_known_however_the_sanitizer_spells_it() {
        let symbol = "_ZN2ns4fillIfEEvPT_";
        assert!(
            is_same_function("void ns::fill<float>", symbol) && is_same_function(symbol, symbol)
        );
        assert!(is_same_function("fill", "fill") && !is_same_function("fill_rows", symbol));
    }

    #[test]
    fn a_long_list_is_cut() {
        assert_eq!(abbreviate(["a", "b"], 2), "a, b");
        assert_eq!(abbreviate(["a", "b", "c"], 2), "a, b and 1 more");
    }

    #[test]
    fn a_kernel_goes_by_its_symbol_its_names_in_the_source_and_its_instance() {
        let symbol = "_ZN2ns4fillIfLi4EEEvPT_S1_m";
        assert_eq!(names(symbol), [symbol, "fill", "ns::fill", "fill_f32_4"]);
        for plain in ["axpy", "_Z99é", "_Z", ""] {
            assert_eq!(names(plain), [plain; 4]);
        }
        assert_eq!(SymbolName::parse("_ZL4axpyPf").bare(), "axpy");
        assert_eq!(SymbolName::parse("__nv_static_23__f84902e6_5_r1_cu__Z1hv__Z2sti").bare(), "st");
        assert_eq!(SymbolName::parse("_Z4axpy5Other").qualified(), "axpy");
    }

    #[test]
    fn a_glob_matches_any_one_name_as_a_whole() {
        let matches =
            |glob: &str| glob.parse::<KernelGlob>().unwrap().matches("_ZN2ns4fillIfEEvPT_");
        for glob in ["fill", " ns::f* ", "fill_f32", "ns::fill<float>", "_ZN2ns*"] {
            assert!(matches(glob), "{glob}");
        }
        for glob in ["fil", "ns", "fill_f64", "ns::fill<int>"] {
            assert!(!matches(glob), "{glob}");
        }
        assert!("[".parse::<KernelGlob>().unwrap_err().hint.is_some());
    }

    #[test]
    fn only_a_mangled_name_is_made_readable() {
        assert_eq!(readable("_ZN2ns4axpyIfEEvPT_"), "ns::axpy<float>");
        for name in ["axpy", "f", "_Zx"] {
            assert_eq!(readable(name), name);
        }
    }

    #[test]
    fn an_instance_has_a_word_for_each_argument() {
        for (symbol, instance) in [
            ("_ZN2ns4fillI6__halfLi8EEEvPT_S2_m", "fill_f16_8"),
            ("_Z4packIJifEEvPiDpT_", "pack_i32_f32"),
            ("_Z1kILb1ELin3ELm128EEvv", "k_true_minus_3_128"),
            ("_Z1kIL9ggml_type10ELi8ELb0EEvPKc", "k_10_8_false"),
            ("_Z1kIN4cute5tupleIJ13__nv_bfloat16S2_EEEhEvv", "k_cute_tuple_bf16_u8"),
        ] {
            assert_eq!(SymbolName::parse(symbol).instance(), instance);
        }
    }

    #[test]
    fn an_overload_has_its_namespace_and_parameters() {
        assert_eq!(SymbolName::parse("_ZN2ns3addEPKfPdj").overload(), "ns_add_f32_f64_u32");
        assert_eq!(SymbolName::parse("_Z3addv").overload(), "add");
    }

    proptest::proptest! {
        #[test]
        fn any_symbol_has_names(symbol in "_Z[NILESTAD_nbif0-9é]{0,24}") {
            assert!(SymbolName::parse(&symbol).overload().contains(SymbolName::parse(&symbol).bare()));
        }
    }
}
