//! Holds the crate's own `extern "C"` blocks against the functions of its static library.

mod cfg;
mod compare;
mod rust_files;
mod rust_types;

use gpu_core::{Error, Result, count, join};
use gpu_nvcc::{
    CallOutput,
    declarations::functions::{self, HostFunctions},
};
use itertools::Itertools;

use self::{
    compare::{Finding, Severity, Typed},
    rust_files::{ForeignFunction, RustFiles},
    rust_types::RustTypes,
};
use crate::cargo::CargoPackage;

const MOST_ERRORS: usize = 20;
const MOST_WARNINGS: usize = 5;

#[derive(Debug, Default)]
pub(crate) struct Remarks {
    pub(crate) warnings: Vec<String>,
    /// What could not be compared.
    pub(crate) advice: Vec<String>,
}

/// One for each source of an object. Only `<<<…>>>` may call the host's stub of a kernel.
pub(crate) fn exported_functions(compiled: &CallOutput) -> Vec<HostFunctions> {
    let is_kernel = |symbol: &String| compiled.images.iter().any(|it| it.kernels.contains(symbol));
    let mut sources = functions::parse(&compiled.declarations);
    for source in &mut sources {
        source.signatures.retain(|symbol, _| !is_kernel(symbol) && symbol != "main");
    }
    sources
}

pub(crate) fn check(package: &CargoPackage, sources: &[HostFunctions]) -> Result<Remarks> {
    if sources.iter().all(|source| source.signatures.is_empty()) {
        return Ok(Remarks::default());
    }
    let findings = findings(&RustFiles::read(package), sources);
    let lines = |wanted: &[Severity]| {
        let found = findings.iter().filter(|finding| wanted.contains(&finding.severity));
        Vec::from_iter(found.map(|finding| finding.text.clone()).unique())
    };
    let errors = lines(&[Severity::Error]);
    // Whoever builds a fetched crate cannot mend it.
    if let Some((first, others)) = errors.split_first().filter(|_| !package.is_fetched()) {
        return Err(Error::check(first.clone())
            .notes(abridged(others, MOST_ERRORS))
            .hint("make the two agree, or set `launchers` and use the declarations in its `ffi`"));
    }
    let doubts = lines(&[Severity::Warning]);
    Ok(Remarks {
        warnings: [abridged(&errors, MOST_ERRORS), abridged(&doubts, MOST_WARNINGS)]
            .into_iter()
            .flatten()
            .collect(),
        advice: Vec::from_iter(abridged(&lines(&[Severity::NotChecked]), MOST_WARNINGS)),
    })
}

fn abridged(lines: &[String], most: usize) -> Option<String> {
    let more = lines.len().saturating_sub(most);
    let rest = (more > 0).then(|| format!("and {} like these", count(more, "more line")));
    (!lines.is_empty()).then(|| join(lines.iter().take(most).chain(&rest), "\n"))
}

fn findings(files: &RustFiles, sources: &[HostFunctions]) -> Vec<Finding> {
    let owner = |symbol: &str| sources.iter().find(|it| it.signatures.contains_key(symbol));
    let declared = files.foreign_functions(&|symbol| owner(symbol).is_some());
    let mut findings = Vec::new();
    for function @ ForeignFunction { symbol, file, place, .. } in &declared {
        let Some(source) = owner(symbol) else { continue };
        let mut found = match (&source.signatures[symbol], &function.signature) {
            (None, _) => vec![Finding::not_checked("the host compiler did not describe it")],
            (_, None) => vec![Finding::not_checked("a macro declares it")],
            (Some(in_c), Some(written)) => {
                let mut types = RustTypes::new(files);
                let in_rust = types.signature(written, file);
                compare::signatures(Typed(in_c, &source.types), Typed(&in_rust, &types.definitions))
            }
        };
        // One of several under a `cfg` that only rustc knows may never be compiled.
        let rivals = declared.iter().filter(|other| other.symbol == *symbol && other.file == *file);
        let may_be_unused = !function.is_certain && rivals.count() > 1;
        for finding in &mut found {
            finding.text = format!("{place}: `{symbol}` {}", finding.text);
            if may_be_unused && finding.severity == Severity::Error {
                finding.severity = Severity::Warning;
            }
        }
        findings.extend(found);
    }
    findings
}

#[cfg(test)]
mod tests {
    use gpu_nvcc::declarations::types::{
        Body, CType, Definition, Field, Layout, Number, Signature,
    };

    use super::*;

    /// Against `int fill(float* out, uint32_t n, struct { int rows; float scale; } shape)`.
    fn judged(rust: &str) -> String {
        let [int, float] = [Number::Signed(4), Number::Float(4)].map(CType::Number);
        let field = |name: &str, offset, c_type: &CType| Field {
            name: name.into(),
            offset,
            c_type: c_type.clone(),
        };
        let body = Body::Struct(vec![field("rows", 0, &int), field("scale", 4, &float)]);
        let parameters = vec![
            ("out".into(), CType::Pointer { to: float.into(), is_const: false }),
            ("n".into(), CType::Number(Number::Unsigned(4))),
            ("shape".into(), CType::Named("Shape".into())),
        ];
        let source = HostFunctions {
            signatures: [(
                "fill".into(),
                Some(Signature { parameters, is_variadic: false, result: int }),
            )]
            .into(),
            types: [(
                "Shape".into(),
                Ok(Definition { layout: Layout { size: 8, align: 4 }, body }),
            )]
            .into(),
        };
        let types = "#[repr(C)] struct Shape { rows: i32, scale: f32 } type Count = core::ffi::c_uint; \
            #[repr(C)] struct Swapped { scale: f32, rows: i32 } #[repr(transparent)] struct Status(i32);";
        let files = RustFiles::new([("a.rs".into(), rust.into()), ("b.rs".into(), types.into())]);
        join(
            findings(&files, &[source]).iter().map(|it| format!("{:?} {}", it.severity, it.text)),
            "\n",
        )
    }

    fn with(old: &str, new: &str) -> String {
        judged(
            &"extern \"C\" { fn fill(out: *mut f32, n: u32, shape: Shape) -> i32; }"
                .replace(old, new),
        )
    }

    #[test]
    fn a_declaration_that_agrees_passes_however_it_is_spelled() {
        for (old, new) in [
            ("u32", "crate::Count"),
            ("*mut f32", "Option<&mut f32>"),
            ("*mut f32", "*mut std::ffi::c_void"),
            ("i32", "Status"),
            (
                "extern \"C\" { fn fill(out: *mut f32, n: u32",
                "type Count = u64; extern { fn fill(out: *mut f32, n: crate::b::Count",
            ),
            ("fn fill", "#[link_name = \"fill\"] fn other"),
            ("fn fill(", "#[cfg(any())] fn fill(); fn fill("),
        ] {
            assert_eq!(with(old, new), "", "{new}");
        }
    }

    #[test]
    fn what_corrupts_a_call_is_an_error_and_the_rest_a_warning() {
        for (old, new, expected) in [
            ("u32", "usize", "Error a.rs:1: `fill` takes `n` as 4 bytes in C, and as 8 in Rust"),
            (
                "u32",
                "f32",
                "Error a.rs:1: `fill` takes `n` as an integer in C, and as a float in Rust",
            ),
            (
                ", n: u32",
                "",
                "Error a.rs:1: `fill` has 3 parameters in C, and 2 in Rust, which lacks `n`",
            ),
            (
                " -> i32",
                "",
                "Error a.rs:1: `fill` gives its result as 4 bytes in C, and as 0 in Rust",
            ),
            (
                ": Shape",
                ": Swapped",
                "Error a.rs:1: `fill` takes `shape` with `rows` at byte 0 in C, and at 4 in Rust",
            ),
            (
                "u32",
                "i32",
                "Warning a.rs:1: `fill` takes `n` as unsigned in C, and as signed in Rust",
            ),
            (
                "*mut f32",
                "i64",
                "Warning a.rs:1: `fill` takes `out` as a pointer in C, and as an integer in Rust",
            ),
            (
                "*mut f32",
                "*mut f64",
                "Warning a.rs:1: `fill` takes what `out` points to as 4 bytes in C, and as 8 in Rust",
            ),
            (
                "u32",
                "other::Foreign",
                "NotChecked a.rs:1: `fill` is not checked: `n` has a type that is not known",
            ),
        ] {
            assert_eq!(with(old, new), expected);
        }
    }

    #[test]
    fn a_field_that_padding_hides_is_an_error() {
        for (fields, expected) in [
            ("rows: i16, scale: f32", "with `rows` as 4 bytes in C, and as 2 in Rust"),
            ("a: i16, b: f32", "with `rows` as 4 bytes in C, and as 2 in Rust"),
            ("rows: i32", "with `scale` at byte 4 in C, and with nothing there in Rust"),
        ] {
            let found =
                with("extern", &format!("#[repr(C, align(8))] struct Shape {{ {fields} }} extern"));
            assert!(found.starts_with("Error") && found.ends_with(expected), "{found}");
        }
    }

    #[test]
    fn a_declaration_is_found_in_a_function_and_noticed_in_a_macro() {
        assert!(judged("fn f() {\nunsafe extern { fn fill(); } }").starts_with("Error a.rs:2:"));
        assert!(judged("m! { extern \"C\" { fn fill(); } }").contains("a macro declares it"));
        let either = "extern { #[cfg(wide)] fn fill(); #[cfg(not(wide))] fn fill(a: *mut f32, n: u32, s: Shape) -> i32; }";
        assert!(judged(either).starts_with("Warning"));
    }
}
