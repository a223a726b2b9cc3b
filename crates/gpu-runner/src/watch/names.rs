//! The names of kernels, as people know them.

use std::{fmt, str::FromStr};

use cpp_demangle::{DemangleOptions, Symbol};
use gpu_core::{Error, symbol};

/// A pattern for a kernel's symbol, or for one of its names.
#[derive(Debug, Clone)]
pub struct KernelGlob(glob::Pattern);

impl FromStr for KernelGlob {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        glob::Pattern::new(text).map(Self).map_err(|error| {
            Error::input(format!("it is not a glob: {}", error.msg)).hint("write it as 'softmax*'")
        })
    }
}

impl KernelGlob {
    pub fn matches(&self, symbol: &str) -> bool {
        let mut names = symbol::names(symbol).into_iter().chain([readable(symbol)]);
        names.any(|name| self.0.matches(&name))
    }
}

impl fmt::Display for KernelGlob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// `_ZN2ns4axpyIfEEvPT_` is `ns::axpy<float>`. A name that is not mangled stays as it is.
pub fn readable(symbol: &str) -> String {
    let symbol = symbol::without_file_prefix(symbol);
    let options = DemangleOptions::new().no_params().no_return_type();
    // The mangling of a bare type, such as `f` for float, would pass for a name.
    let mangled = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    let name = mangled.and_then(|mangled| mangled.demangle_with_options(&options).ok());
    name.unwrap_or_else(|| symbol.to_owned())
}

/// The first few names, and how many more there are.
pub(crate) fn some_of<'a>(symbols: impl IntoIterator<Item = &'a str>, most: usize) -> String {
    let symbols = Vec::from_iter(symbols);
    let shown = gpu_core::join(symbols.iter().take(most).map(|symbol| readable(symbol)), ", ");
    match symbols.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mangled_name_changes() {
        assert_eq!(readable("_ZN2ns4axpyIfEEvPT_"), "ns::axpy<float>");
        for name in ["axpy", "f", "_Zx"] {
            assert_eq!(readable(name), name);
        }
    }

    #[test]
    fn a_long_list_is_cut() {
        assert_eq!(some_of(["a", "b"], 2), "a, b");
        assert_eq!(some_of(["a", "b", "c"], 2), "a, b and 1 more");
    }
}
