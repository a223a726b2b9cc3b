//! Rust names in a host backtrace, which the sanitizer leaves mangled or half demangled.

/// The name without its hash. `None` if the symbol is not a Rust one.
pub(crate) fn demangle_rust(symbol: &str) -> Option<String> {
    let mangled = mangle_again(symbol);
    let name = rustc_demangle::try_demangle(mangled.as_deref().unwrap_or(symbol)).ok()?;
    Some(format!("{name:#}"))
}

/// The sanitizer reads Rust's older scheme as C++. That gives a path which keeps Rust's escapes
/// and ends in the hash, and rustc-demangle takes only the mangled form of it.
fn mangle_again(path: &str) -> Option<String> {
    let (_, hash) = path.rsplit_once("::h")?;
    if hash.len() != 16 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let parts: String = path.split("::").map(|part| format!("{}{part}", part.len())).collect();
    Some(format!("_ZN{parts}E"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_rust_name_is_demangled() {
        for (symbol, expected) in [
            ("app::_$u7b$$u7b$closure$u7d$$u7d$::hea7b90d20c8a4dda", "app::{{closure}}"),
            (
                "_$LT$app..Buffer$LT$T$GT$$u20$as$u20$core..ops..Drop$GT$::drop::h008b2811be3502b3",
                "<app::Buffer<T> as core::ops::Drop>::drop",
            ),
            ("_ZN3app4fill17h008b2811be3502b3E", "app::fill"),
            ("_RNvNtCsjrHSEGnQ3l9_3std2rt19lang_start_internal", "std::rt::lang_start_internal"),
        ] {
            assert_eq!(demangle_rust(symbol).as_deref(), Some(expected));
        }
    }

    #[test]
    fn other_names_are_left_alone() {
        for symbol in ["", "cudaMalloc", "ns::helper", "_Rubbish"] {
            assert_eq!(demangle_rust(symbol), None, "{symbol}");
        }
    }
}
