//! Which variables a started program gains, and which it loses.

use std::{collections::BTreeMap, process::Command, str::FromStr};

use gpu_core::{Error, plain};

/// `NAME=VALUE` on the command line.
#[derive(Debug, Clone)]
pub struct EnvAssignment {
    name: String,
    value: String,
}

impl FromStr for EnvAssignment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split_once('=') {
            Some((name, value)) if plain::is_identifier(name) => {
                Ok(Self { name: name.into(), value: value.into() })
            }
            _ => Err(Error::input("it is not NAME=VALUE").hint("write it as NCCL_DEBUG=info")),
        }
    }
}

/// A flag wins over a variable that is already set, and that over the configured `env`.
pub fn resolve_env(
    configured: &BTreeMap<String, String>,
    flags: &[EnvAssignment],
) -> BTreeMap<String, String> {
    let configured = configured
        .iter()
        .map(|(name, value)| (name.clone(), std::env::var(name).unwrap_or(value.clone())));
    configured.chain(flags.iter().map(|flag| (flag.name.clone(), flag.value.clone()))).collect()
}

/// Whether `cargo run` gives this variable to the program that it starts.
pub fn is_set_by_cargo_run(name: &str) -> bool {
    ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.starts_with(start))
        || name == "OUT_DIR"
}

/// Build scripts track some of those variables, so passing them on would make cargo and
/// `cargo gpu` rebuild after each other.
pub fn forget_own_package(command: &mut Command) {
    let names = std::env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| name.to_str().is_some_and(is_set_by_cargo_run)) {
        command.env_remove(name);
    }
}
