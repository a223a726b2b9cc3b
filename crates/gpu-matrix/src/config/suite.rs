//! What a GPU job runs: a built-in suite, or one of the user's `commands`.

use std::collections::BTreeMap;

use derive_more::Display;
use gpu_core::{Error, Result, did_you_mean};
use serde::Serialize;

use super::{
    command::{CommandConfig, CommandRun},
    values::checked_text,
};

/// On a remote the suites run in this order, in which the slowest comes last.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Display)]
#[display("{}", self.name())]
#[serde(tag = "suite", rename_all = "lowercase")]
pub(crate) enum CiSuite {
    Smoke,
    Mpi,
    Test,
    Sanitize,
    Command {
        name: CommandName,
        #[serde(flatten)]
        run: CommandRun,
    },
}

impl CiSuite {
    const BUILT_IN: [Self; 4] = [Self::Smoke, Self::Mpi, Self::Test, Self::Sanitize];

    /// Whether it runs cargo's tests, which a filter can select.
    pub(super) fn runs_cargo_tests(&self) -> bool {
        matches!(self, Self::Test | Self::Sanitize)
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Smoke => "smoke",
            Self::Mpi => "mpi",
            Self::Test => "test",
            Self::Sanitize => "sanitize",
            Self::Command { name, .. } => name,
        }
    }

    pub(super) fn find(
        typed: &str,
        commands: &BTreeMap<CommandName, CommandConfig>,
    ) -> Result<Self> {
        let commands = commands.clone().into_iter();
        let commands = commands.map(|(name, command)| Self::Command { name, run: command.run });
        let known: Vec<_> = commands.chain(Self::BUILT_IN).collect();
        known.iter().find(|suite| suite.name() == typed).cloned().ok_or_else(|| {
            Error::input(format!("unknown suite `{typed}`"))
                .hint(did_you_mean(typed, known.iter().map(Self::name)))
        })
    }
}

checked_text! {
    /// A key of `commands`. It becomes part of the names of jobs and artifacts.
    CommandName
}

impl TryFrom<String> for CommandName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        const LONGEST: usize = 64;
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
        let refuse = |hint| Err(Error::input(format!("`{name}` cannot name a command")).hint(hint));
        if !(1..=LONGEST).contains(&name.len()) || !name.chars().all(is_plain) {
            return refuse(format!("use up to {LONGEST} lower-case letters, digits, `-` and `_`"));
        }
        if CiSuite::BUILT_IN.iter().any(|suite| suite.name() == name) {
            return refuse(format!(
                "a built-in suite has that name: rename the command, such as to `my-{name}`, \
                 in `commands` and in each `suites` and `exclude` that means it"
            ));
        }
        Ok(Self(name))
    }
}
