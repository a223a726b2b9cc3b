//! The config's small values, each checked as it is read so that an error has its line.

use std::collections::BTreeMap;

use gpu_core::{Error, Result, plain::is_identifier, vars};
use serde::Serialize;

/// Declares a string type that is checked by its `TryFrom<String>` when it is read.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[derive(derive_more::Deref, derive_more::Display)]
        #[deref(forward)]
        pub(crate) struct $name(String);

        gpu_core::deserialize_via!(String => $name);
    };
}
pub(super) use checked_text;

checked_text! {
    /// One line that is not blank: a label, a branch, an image.
    TextLine
}

impl TextLine {
    pub(crate) fn fixed(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl TryFrom<String> for TextLine {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if text.trim().is_empty() || text.contains(char::is_control) {
            return Err(Error::input(format!("{text:?} is not one line of text"))
                .hint("write a value with no line break or tab in it"));
        }
        Ok(Self(text))
    }
}

checked_text! {
    /// A schedule in cron's five fields.
    Cron
}

impl TryFrom<String> for Cron {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let is_known = |c: char| c.is_ascii_alphanumeric() || " *,-/".contains(c);
        if text.split_whitespace().count() != 5 || !text.chars().all(is_known) {
            return Err(Error::input(format!("`{text}` is not a schedule"))
                .hint("write cron's five fields, such as \"17 3 * * 1\""));
        }
        Ok(Self(text))
    }
}

checked_text! {
    /// The name of a variable that neither GitHub nor the workflow sets.
    EnvName
}

impl TryFrom<String> for EnvName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        const TAKEN_PREFIXES: [&str; 3] = ["GITHUB_", "RUNNER_", "MATRIX_"];
        const TAKEN: [&str; 2] = [vars::REQUIRE, vars::SNAPSHOT];
        if !is_identifier(&name) {
            return Err(Error::input(format!("{name:?} cannot name a variable"))
                .hint("use letters, digits and `_`"));
        }
        let upper = name.to_ascii_uppercase();
        if TAKEN.contains(&&*upper) || TAKEN_PREFIXES.iter().any(|prefix| upper.starts_with(prefix))
        {
            return Err(Error::input(format!("`{name}` is the workflow's own variable"))
                .hint("remove it, or choose another name"));
        }
        Ok(Self(name))
    }
}

checked_text! {
    /// The value of a variable.
    EnvValue
}

impl TryFrom<String> for EnvValue {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if text.contains('\0') {
            return Err(Error::input("a variable cannot hold NUL").hint("take it out of the value"));
        }
        Ok(Self(text))
    }
}

pub(crate) type EnvTable = BTreeMap<EnvName, EnvValue>;

/// Each secret becomes a variable of its own name, in which GitHub ignores case.
pub(super) fn check_secrets(secrets: &[EnvName], env: &EnvTable) -> Result<()> {
    for (place, secret) in secrets.iter().enumerate() {
        if secrets[..place].iter().chain(env.keys()).any(|name| name.eq_ignore_ascii_case(secret)) {
            return Err(Error::input(format!("`{secret}` is named twice in `secrets` and `env`"))
                .hint("keep one"));
        }
    }
    Ok(())
}

/// A whole number from 0 to 100.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct CoveragePercent(u8);

gpu_core::deserialize_via!(String => CoveragePercent);

impl TryFrom<String> for CoveragePercent {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        match text.parse() {
            Ok(number @ 0..=100) => Ok(Self(number)),
            _ => Err(Error::input(format!("`{text}` is not a percentage"))
                .hint("write a whole number from 0 to 100, with no `%`")),
        }
    }
}

/// A number above zero, in the unit that its key names.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct CiTimeout(pub u32);

gpu_core::deserialize_via!(String => CiTimeout);

impl TryFrom<String> for CiTimeout {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        match text.parse() {
            Ok(number @ 1..) => Ok(Self(number)),
            _ => Err(Error::input(format!("`{text}` is not a timeout"))
                .hint("write a whole number above zero, with no unit")),
        }
    }
}
