//! Finds the kernels' parameters in what the compiler left behind.
//!
//! The front end writes the device code as C, with macros expanded and templates instantiated.
//! That has the names and types, and the PTX beside it has the sizes.

use std::collections::BTreeMap;

use gpu_core::{arch::Arch, join, symbol::SymbolName};

use super::{
    layout,
    types::{Definitions, Layout},
};

/// The little that launchers need of those, of the host's stub and of the front end's input.
pub(crate) fn excerpt(
    device_code: &str,
    ptx: &str,
    stub: &str,
    preprocessed: &dyn Fn() -> String,
) -> String {
    let target = ptx.lines().find_map(|line| line.strip_prefix(".target ")).unwrap_or_default();
    let mut excerpt = format!("target {}\n", target.split(',').next().unwrap_or_default().trim());

    if has_int128(stub) {
        excerpt += "has int128\n";
    }
    for line in device_code.lines().filter(|line| line.starts_with("typedef ")) {
        excerpt += &format!("{line}\n");
    }
    let code = String::from_iter(device_code.lines().filter(|line| !line.starts_with('#')));
    let kernels = code.split("__global__ ").skip(1).filter_map(definition);
    let kernels =
        BTreeMap::from_iter(kernels.map(|(symbol, list)| (symbol, without_wrappers(list))));
    for (symbol, parameters) in &kernels {
        excerpt += &format!("kernel {symbol} {parameters}\n");
    }

    let mut passed = Vec::new();
    let mut lines = ptx.lines();
    while let Some(line) = lines.next() {
        let entry = line.starts_with('.').then(|| line.split_once(".entry ")).flatten();
        if let Some((symbol, _)) = entry.and_then(|(_, rest)| rest.split_once('(')) {
            let parameters =
                lines.by_ref().map_while(|line| line.trim_start().strip_prefix(".param "));
            let layouts = Vec::from_iter(parameters.map(ptx_layout));
            excerpt += &format!("sizes {symbol} {}\n", join(layouts.iter().map(|it| it.size), " "));
            let declared = kernels.get(symbol).map(|list| split_parameters(list));
            passed.extend(declared.into_iter().flatten().zip(layouts));
        }
    }
    passed.sort_by_key(|(declaration, _)| *declaration);
    passed.dedup();
    let types = layout::definitions(&passed, device_code, preprocessed);
    excerpt + &format!("types {}\n", serde_json::to_string(&types).unwrap_or_default())
}

/// The stub names a function after each kernel's mangled signature, even that of an `extern "C"` one.
fn has_int128(stub: &str) -> bool {
    let prototypes = stub.lines().filter(|line| line.ends_with(");"));
    let mut symbols =
        prototypes.filter_map(|line| line.split_once(" __device_stub_")?.1.split('(').next());
    symbols.any(|symbol| {
        SymbolName::parse(symbol).overload().split('_').any(|word| word == "i128" || word == "u128")
    })
}

/// The symbol and parameters in `void axpy(int n){`. `None` for a prototype, which has no body.
fn definition(text: &str) -> Option<(&str, &str)> {
    let (start, rest) = text.split_once('(')?;
    let (parameters, rest) = up_to_closing(rest)?;
    let parameters = if parameters == "void" { "" } else { parameters };
    rest.starts_with('{').then_some((start.rsplit(' ').next()?, parameters))
}

/// What is before and after the `)` that has no `(` in the text.
fn up_to_closing(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    text.split_once(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    })
}

/// Drops attributes. And a struct whose address the kernel takes is `struct P __val_param(p)`.
fn without_wrappers(parameters: &str) -> String {
    let mut text = parameters.to_owned();
    for wrapper in [" __attribute__(", "__val_param("] {
        while let Some((before, rest)) = text.split_once(wrapper)
            && let Some((inside, after)) = up_to_closing(rest)
        {
            let name = if wrapper == "__val_param(" { inside } else { "" };
            text = [before, name, after].concat();
        }
    }
    text
}

/// From `.u64 .ptr .align 1 name` or `.align 8 .b8 name[32]`.
fn ptx_layout(parameter: &str) -> Layout {
    let words = || parameter.split(' ');
    let bits = words().find_map(|word| word.strip_prefix('.')?.get(1..)?.parse::<u64>().ok());
    let each = bits.unwrap_or(0) / 8;
    let length = parameter.split(['[', ']']).nth(1).and_then(|length| length.parse().ok());
    let align = parameter.strip_prefix(".align ").and_then(|_| words().nth(1)?.parse().ok());
    Layout { size: each * length.unwrap_or(1), align: align.unwrap_or(each) }
}

/// What one pass of the compiler over one source saw.
#[derive(Debug)]
pub struct PassDeclarations<'a> {
    pub arch: Arch,
    /// Whether some kernel's parameters have a 128-bit integer.
    pub has_int128: bool,
    /// The type that each name stands for.
    pub typedefs: BTreeMap<&'a str, &'a str>,
    /// By symbol, such as `const float *x`.
    pub parameters: BTreeMap<&'a str, Vec<&'a str>>,
    /// By symbol, in bytes. It has just the kernels that the PTX has.
    pub sizes: BTreeMap<&'a str, Vec<u32>>,
    /// Those that the parameters hold or point to. It lacks one that no code looks into.
    pub types: Definitions,
}

/// Reads excerpts that follow one another.
pub fn parse(excerpts: &str) -> Vec<PassDeclarations<'_>> {
    let mut passes = Vec::new();
    for (kind, rest) in excerpts.lines().filter_map(|line| line.split_once(' ')) {
        if kind == "target" {
            passes.extend(rest.parse().map(|arch| PassDeclarations {
                arch,
                has_int128: false,
                typedefs: BTreeMap::new(),
                parameters: BTreeMap::new(),
                sizes: BTreeMap::new(),
                types: Definitions::new(),
            }));
        }
        let Some(pass) = passes.last_mut() else { continue };
        let (symbol, list) = rest.split_once(' ').unwrap_or((rest, ""));
        match kind {
            "typedef" if !rest.contains(['(', '[']) => {
                let (meaning, name) = split_name(rest.trim_end_matches(';'));
                pass.typedefs.insert(name, meaning);
            }
            "types" => pass.types = serde_json::from_str(rest).unwrap_or_default(),
            "has" => pass.has_int128 = true,
            "kernel" => drop(pass.parameters.insert(symbol, split_parameters(list))),
            "sizes" => {
                drop(pass.sizes.insert(symbol, list.split(' ').flat_map(str::parse).collect()))
            }
            _ => {}
        }
    }
    passes
}

/// `const float *x` is `const float *` and `x`.
pub fn split_name(declaration: &str) -> (&str, &str) {
    let declaration = declaration.trim();
    declaration.split_at(declaration.rfind([' ', '*']).map_or(0, |at| at + 1))
}

/// A pointer to a function has commas of its own.
fn split_parameters(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let parameters = list.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    parameters.map(str::trim).filter(|parameter| !parameter.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICE_CODE: &str = "typedef float real;
typedef float Row[4];
__global__ __var_used__ extern void axpy(real, struct P, void (*)(int, int));
float helper(
int n){
__launch_bounds__(128) __global__ __var_used__ void axpy(
# 13 \"k.cu\"
real a __attribute__((__unused__)),
struct P __val_param(p),  void (*f)(int, int)){__copy_param(struct P p,__val_param(p));
}}
__global__ __var_used__ void _Z4nonev(void){
";
    const PTX: &str = ".target sm_90a, debug
.visible .entry axpy(
\t.param .f32 axpy_param_0,
\t.param .align 8 .b8 axpy_param_1[32],
\t.param .u64 .ptr .align 1 axpy_param_2
)
.entry _Z4nonev()
{";

    #[test]
    fn only_the_stub_shows_a_128_bit_integer_behind_a_typedef() {
        let stub = |symbol| format!("extern void __device_stub_{symbol}(key *, int);");
        assert!(has_int128(&stub("_Z4sortPoi")) && !has_int128(&stub("_Z7avgPoolPyi")));
    }

    #[test]
    fn each_kernel_has_its_parameters_and_their_sizes() {
        let excerpt = excerpt(DEVICE_CODE, PTX, "", &String::new);
        let [pass] = parse(&excerpt).try_into().unwrap();
        assert_eq!(pass.arch.to_string(), "sm_90a");
        assert_eq!(pass.typedefs, [("real", "float ")].into());
        let axpy = vec!["real a", "struct P p", "void (*f)(int, int)"];
        assert_eq!(pass.parameters, [("_Z4nonev", vec![]), ("axpy", axpy)].into());
        assert_eq!(pass.sizes, [("_Z4nonev", vec![]), ("axpy", vec![4, 32, 8])].into());
        assert_eq!(pass.types["P"].as_ref().unwrap().layout, Layout { size: 32, align: 8 });
    }
}
