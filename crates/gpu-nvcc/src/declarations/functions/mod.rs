//! The `extern "C"` functions of an object, from its debug information.

mod debug_info;
mod dwarf;

use std::collections::BTreeMap;

use object::{Object, ObjectSymbol, SymbolKind};
use serde::{Deserialize, Serialize};

use super::types::{Definitions, Signature};

const MARK: &str = "functions ";

/// What one source offers to other languages. That includes the host's stub of an `extern "C"` kernel.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HostFunctions {
    /// By symbol. `None` if the host compiler did not describe it.
    pub signatures: BTreeMap<String, Option<Signature>>,
    /// Those that the signatures hold or point to.
    pub types: Definitions,
}

pub(crate) fn excerpt(object: &[u8]) -> object::Result<String> {
    let file = object::File::parse(object)?;
    let is_exported = |symbol: &object::Symbol<'_, '_>| {
        symbol.kind() == SymbolKind::Text && !symbol.is_undefined() && symbol.is_global()
    };
    let names = file.symbols().filter(is_exported).filter_map(|symbol| symbol.name().ok());
    // C++ mangles with `_Z`, and nvcc's own functions start with `__`.
    let names = names.filter(|name| !name.starts_with("_Z") && !name.starts_with("__"));
    let mut functions = HostFunctions {
        signatures: names.map(|name| (name.to_owned(), None)).collect(),
        types: Definitions::new(),
    };
    if !functions.signatures.is_empty() {
        // A flag such as `-gsplit-dwarf` or `-flto` leaves the functions without signatures.
        dwarf::with_unit(&file, |unit, root| debug_info::describe(unit, &root, &mut functions));
    }
    Ok(format!("{MARK}{}\n", serde_json::to_string(&functions).unwrap_or_default()))
}

/// Reads excerpts that follow one another.
pub fn parse(excerpts: &str) -> Vec<HostFunctions> {
    let lines = excerpts.lines().filter_map(|line| line.strip_prefix(MARK));
    lines.flat_map(serde_json::from_str).collect()
}
