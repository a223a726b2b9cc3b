//! An entry of `commands`.

use gpu_core::{
    Error,
    config::{List, Script, Shorthand, reject},
    symbol::KernelGlob,
};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::values::CoveragePercent;

#[derive(Debug, Clone)]
pub(crate) struct CommandConfig {
    pub(super) run: CommandRun,
    pub(super) coverage: Option<CoveragePercent>,
    pub(super) knock_out: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(crate) struct CommandRun {
    pub script: Script,
    /// `None` asks for one of the project's kernels, and an empty list for nothing.
    pub launches: Option<Vec<String>>,
}

impl CommandRun {
    pub(crate) fn is_watched(&self) -> bool {
        self.launches.as_ref().is_none_or(|globs| !globs.is_empty())
    }
}

impl<'de> Deserialize<'de> for CommandConfig {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        struct Table {
            run: Script,
            launches: Option<List<KernelGlob>>,
            coverage: Option<CoveragePercent>,
            #[serde(default)]
            knock_out: bool,
        }

        let expected = "a script, or a table with `run`";
        let Table { run: script, launches, coverage, knock_out } =
            match Shorthand::read(input, expected)? {
                Shorthand::One(run) => {
                    Table { run, launches: None, coverage: None, knock_out: false }
                }
                Shorthand::Table(table) => table,
                Shorthand::List(_) => {
                    return Err(de::Error::invalid_type(de::Unexpected::Seq, &expected));
                }
            };
        let launches = launches.map(|globs| globs.iter().map(ToString::to_string).collect());
        let run = CommandRun { script, launches };
        if !run.is_watched() && (coverage.is_some() || knock_out) {
            let error =
                Error::input("`coverage` and `knock-out` need launches, and `launches` is empty");
            return Err(reject(error.hint("remove them, or remove `launches`")));
        }
        Ok(Self { run, coverage, knock_out })
    }
}
