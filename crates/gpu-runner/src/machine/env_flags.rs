//! The variables that `--env` and the policy's `env` give to tests.

use std::{collections::BTreeMap, env::VarError, fmt, str::FromStr};

use gpu_core::{Error, plain};

/// `NAME=VALUE` on the command line, or `NAME` for the value that this process has.
#[derive(Clone)]
pub struct EnvAssignment {
    name: String,
    value: String,
}

impl EnvAssignment {
    fn parse(text: &str, lookup: impl Fn(&str) -> Result<String, VarError>) -> Result<Self, Error> {
        let (name, typed) = text.split_once('=').map_or((text, None), |(a, b)| (a, Some(b)));
        if !plain::is_identifier(name) {
            return Err(Error::input("it is not NAME or NAME=VALUE")
                .hint("write it as NCCL_DEBUG=info, or as HF_TOKEN to pass this shell's value"));
        }
        match typed.map_or_else(|| lookup(name), |value| Ok(value.to_owned())) {
            Ok(value) => Ok(Self { name: name.to_owned(), value }),
            Err(VarError::NotPresent) => Err(Error::input(format!("{name} is not set"))
                .hint(format!("export it, or write `--env {name}=VALUE` if it is no secret"))),
            Err(VarError::NotUnicode(_)) => {
                Err(Error::input(format!("the value of {name} is not UTF-8"))
                    .hint("encode it as text, such as base64"))
            }
        }
    }
}

impl FromStr for EnvAssignment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text, |name| std::env::var(name))
    }
}

/// Leaves out the value, which may be a secret.
impl fmt::Debug for EnvAssignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnvAssignment").field("name", &self.name).finish_non_exhaustive()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<EnvAssignment, Error> {
        EnvAssignment::parse(text, |name| match name {
            "TOKEN" => Ok("secret".to_owned()),
            "BYTES" => Err(VarError::NotUnicode("secret".into())),
            _ => Err(VarError::NotPresent),
        })
    }

    #[test]
    fn a_bare_name_takes_the_shells_value() {
        for (text, expected) in [("TOKEN", "secret"), ("TOKEN=", ""), ("TOKEN=a=b", "a=b")] {
            assert_eq!(resolve_env(&BTreeMap::new(), &[parse(text).unwrap()])["TOKEN"], expected);
        }
        assert!(!format!("{:?}", parse("TOKEN")).contains("secret"));
    }

    #[test]
    fn a_name_with_no_usable_value_is_refused() {
        for (text, expected) in [
            ("ABSENT", "ABSENT is not set"),
            ("BYTES", "the value of BYTES is not UTF-8"),
            ("", "it is not NAME or NAME=VALUE"),
            ("A B=c", "it is not NAME or NAME=VALUE"),
        ] {
            assert_eq!(parse(text).unwrap_err().message, expected);
        }
    }
}
