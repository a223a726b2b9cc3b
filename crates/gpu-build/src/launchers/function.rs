//! The Rust declaration of one function of the static library.

use gpu_core::join;
use gpu_nvcc::declarations::types::{CType, Signature};

use super::{
    items::Item,
    mirror::{Mirrors, number_type, pointer_type},
    render::identifier_beside_keywords,
};

/// No platform of CUDA's passes a larger struct in registers.
const LARGEST_IN_REGISTERS: u64 = 32;

pub(super) fn item(symbol: &str, signature: Option<&Signature>, mirrors: &Mirrors<'_>) -> Item {
    let name = identifier_beside_keywords(symbol, |name| mirrors.has_enum_named(name));
    let signature = signature.ok_or_else(|| "the host compiler did not describe it".to_owned());
    match signature.and_then(|signature| RustSignature::new(signature, mirrors)) {
        Ok(rust) => {
            let renamed = if name == symbol {
                String::new()
            } else {
                format!("    #[link_name = {symbol:?}]\n")
            };
            let parameters =
                rust.parameters.iter().map(|parameter| format!("        {parameter},\n"));
            let parameters = if rust.parameters.is_empty() {
                String::new()
            } else {
                format!("\n{}    ", join(parameters, ""))
            };
            let code = format!(
                "unsafe extern \"C\" {{\n{renamed}    pub fn {name}({parameters}){};\n}}\n",
                rust.result
            );
            Item::new(&[rust.types, vec![rust.result]].concat(), &code)
        }
        Err(why) => Item::new(&[], &format!("// It has no declaration, since {why}.\n")),
    }
}

struct RustSignature {
    /// Each is `name: Type`, or `...`.
    parameters: Vec<String>,
    types: Vec<String>,
    /// With its arrow, or empty.
    result: String,
}

impl RustSignature {
    fn new(signature: &Signature, mirrors: &Mirrors<'_>) -> Result<Self, String> {
        let (mut names, mut types) = (Vec::<String>::new(), Vec::new());
        for ((c_name, c_type), position) in signature.parameters.iter().zip(1..) {
            let c_name =
                if c_name.is_empty() { format!("parameter_{position}") } else { c_name.clone() };
            names.push(identifier_beside_keywords(&c_name, |name| {
                names.iter().any(|it| it == name)
            }));
            types.push(passed_type(c_type, mirrors)?);
        }
        let named = names.iter().zip(&types).map(|(name, rust)| format!("{name}: {rust}"));
        let parameters = named.chain(signature.is_variadic.then(|| "...".to_owned())).collect();
        let result = match &signature.result {
            CType::Void => String::new(),
            result => format!(" -> {}", passed_type(result, mirrors)?),
        };
        Ok(Self { parameters, types, result })
    }
}

/// The error says why Rust would pass it in another way.
fn passed_type(c_type: &CType, mirrors: &Mirrors<'_>) -> Result<String, String> {
    let cannot = |words: &str| format!("Rust cannot pass {words} by value");
    match c_type {
        CType::Number(number) => Ok(number_type(*number)),
        CType::Pointer { to, is_const } => Ok(match &**to {
            CType::Function(signature) => match RustSignature::new(signature, mirrors) {
                Ok(rust) => format!(
                    "Option<unsafe extern \"C\" fn({}){}>",
                    rust.parameters.join(", "),
                    rust.result
                ),
                Err(_) => pointer_type(None, true),
            },
            to => pointer_type(pointee_type(to, mirrors), *is_const),
        }),
        CType::Named(c_name) => {
            let mirror = mirrors.get(c_name).filter(|mirror| {
                !mirror.parts.has_opaque
                    && (!mirror.parts.has_padding || mirror.layout.size > LARGEST_IN_REGISTERS)
            });
            let own = mirror.map(|mirror| mirror.name.clone());
            let rust = mirrors.dependency_type(c_name).map(str::to_owned).or(own);
            rust.ok_or_else(|| cannot(&format!("`{c_name}`")))
        }
        CType::IndirectClass(c_name) => Err(cannot(&format!("`{c_name}`"))),
        CType::Unknown(words) => Err(cannot(words)),
        CType::Void | CType::Array { .. } | CType::Function(_) => Err(cannot("one of its types")),
    }
}

/// `None` for what Rust should not look into, such as the class behind a handle.
fn pointee_type(c_type: &CType, mirrors: &Mirrors<'_>) -> Option<String> {
    match c_type {
        CType::Array { of, length } => Some(format!("[{}; {length}]", pointee_type(of, mirrors)?)),
        CType::Named(c_name) => {
            let own = mirrors.get(c_name).filter(|mirror| !mirror.parts.has_class);
            mirrors.dependency_type(c_name).map(str::to_owned).or(own.map(|it| it.name.clone()))
        }
        other => passed_type(other, mirrors).ok(),
    }
}
