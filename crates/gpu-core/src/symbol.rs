//! What a kernel's symbol says of its name.
//!
//! This reads only as much of C++'s mangling as names need, so that build scripts can do without
//! a demangler.

use crate::join;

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
    pub fn of(symbol: &'a str) -> Self {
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

/// Each name by which config and flags may call the kernel.
pub fn names(symbol: &str) -> [String; 4] {
    let name = SymbolName::of(symbol);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_goes_by_its_symbol_its_names_in_the_source_and_its_instance() {
        let symbol = "_ZN2ns4fillIfLi4EEEvPT_S1_m";
        assert_eq!(names(symbol), [symbol, "fill", "ns::fill", "fill_f32_4"]);
        for plain in ["axpy", "_Z99é", "_Z", ""] {
            assert_eq!(names(plain), [plain; 4]);
        }
        assert_eq!(SymbolName::of("_ZL4axpyPf").bare(), "axpy");
        assert_eq!(SymbolName::of("__nv_static_23__f84902e6_5_r1_cu__Z1hv__Z2sti").bare(), "st");
        assert_eq!(SymbolName::of("_Z4axpy5Other").qualified(), "axpy");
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
            assert_eq!(SymbolName::of(symbol).instance(), instance);
        }
    }

    #[test]
    fn an_overload_has_its_namespace_and_parameters() {
        assert_eq!(SymbolName::of("_ZN2ns3addEPKfPdj").overload(), "ns_add_f32_f64_u32");
        assert_eq!(SymbolName::of("_Z3addv").overload(), "add");
    }

    proptest::proptest! {
        #[test]
        fn any_symbol_has_names(symbol in "_Z[NILESTAD_nbif0-9é]{0,24}") {
            assert!(SymbolName::of(&symbol).overload().contains(SymbolName::of(&symbol).bare()));
        }
    }
}
