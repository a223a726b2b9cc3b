//! `sanitizer-args`: the options that a project gives each tool.

use std::collections::BTreeMap;

use gpu_core::config::policy_key;
use gpu_core::{Error, Result, config::read_key};
use serde::Serialize;

use crate::tool::SanitizerTool;

/// Options that would defeat the verdict, in groups that share a hint.
const REFUSED: [(&[&str], &str); 6] = [
    (&["--tool"], "choose the tool with `cargo gpu sanitize --tool`"),
    (&["--log-file"], "choose where the logs go with `--log-dir`"),
    (&["--suppressions"], "accept findings in `[[workspace.metadata.gpu.suppressions]]`"),
    (
        &["--error-exitcode", "--check-exit-code", "--require-cuda-init"],
        "remove it; the verdict comes from the log and from the test's own exit status",
    ),
    (
        &[
            "--xml",
            "--save",
            "--save-session-details",
            "--print-level",
            "--prefix",
            "--quiet",
            "--print-session-details",
            "--racecheck-trace-sync",
        ],
        "remove it; the verdict needs the whole log, in its usual layout",
    ),
    (
        &[
            "--target-processes",
            "--target-processes-filter",
            "--launch-timeout",
            "--launch-skip",
            "--kernel-name",
            "--kernel-regex",
            "--mode",
            "--read",
            "--injection-path",
            "--injection-path32",
            "--help",
            "--version",
        ],
        "remove it; with it, a test could pass although no kernel was checked",
    ),
];

/// The only option that the sanitizer takes more than once and that is not refused.
const REPEATABLE: &str = "--kernel-name-exclude";

type WordsByTool = BTreeMap<SanitizerTool, Vec<String>>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct SanitizerArgs(WordsByTool);

gpu_core::deserialize_via!(WordsByTool => SanitizerArgs);

pub(crate) struct SanitizerOption<'a> {
    /// The long name, with its dashes.
    pub(crate) name: &'a str,
    pub(crate) value: Option<&'a str>,
}

impl SanitizerArgs {
    pub fn from_manifest(text: &str, file: &str) -> Result<Self> {
        let table: Option<WordsByTool> = read_key(text, file, &policy_key(file, "sanitizer-args"))?;
        Self::try_from(table.unwrap_or_default()).map_err(|error| error.note(format!("in {file}")))
    }

    pub(crate) fn options(&self, tool: SanitizerTool) -> Result<Vec<SanitizerOption<'_>>> {
        let mut words = self.0.get(&tool).into_iter().flatten().peekable();
        let mut options: Vec<SanitizerOption<'_>> = Vec::new();
        while let Some(word) = words.next() {
            let (name, value) = match word.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => {
                    let value = words.next_if(|next| !next.starts_with('-'));
                    (word.as_str(), value.map(String::as_str))
                }
            };
            let is_repeated = options.iter().any(|earlier| earlier.name == name);
            let option = SanitizerOption { name, value };
            option.check(tool)?;
            if is_repeated && name != REPEATABLE {
                return Err(option.error(tool, "is given twice").hint("keep one of the two"));
            }
            options.push(option);
        }
        Ok(options)
    }
}

impl TryFrom<WordsByTool> for SanitizerArgs {
    type Error = Error;

    fn try_from(table: WordsByTool) -> Result<Self> {
        let args = Self(table);
        for tool in args.0.keys() {
            args.options(*tool)?;
        }
        Ok(args)
    }
}

impl SanitizerOption<'_> {
    fn check(&self, tool: SanitizerTool) -> Result<()> {
        // The sanitizer would run a stray word as the program.
        if !self.name.starts_with("--") || self.name == "--" || self.name.contains(' ') {
            return Err(self.error(tool, "is not the long name of an option").hint(
                "write each option and each value as a string of its own: [\"--padding\", \"512\"]",
            ));
        }
        if let Some((_, hint)) = REFUSED.iter().find(|(names, _)| names.contains(&self.name)) {
            return Err(self.error(tool, "is not allowed").hint(*hint));
        }
        let is_bad =
            |value: &str| value.is_empty() || value.starts_with('-') || value.contains('\0');
        if self.value.is_some_and(is_bad) {
            return Err(self
                .error(tool, "has an invalid value")
                .hint("give a value that is not empty, does not start with `-` and has no NUL"));
        }
        Ok(())
    }

    pub(crate) fn error(&self, tool: SanitizerTool, problem: &str) -> Error {
        Error::input(format!("`{}` in `sanitizer-args.{tool}` {problem}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(table: &str) -> Result<SanitizerArgs> {
        let manifest = format!("[workspace.metadata.gpu]\nsanitizer-args = {{ {table} }}");
        gpu_core::config::Policy::from_manifest(&manifest, "Cargo.toml").unwrap();
        SanitizerArgs::from_manifest(&manifest, "Cargo.toml")
    }

    #[test]
    fn an_option_that_would_defeat_the_verdict_is_refused() {
        insta::assert_snapshot!(read("racecheck = ['--log-file', 'x']").unwrap_err(), @"
        `--log-file` in `sanitizer-args.racecheck` is not allowed
          in Cargo.toml
          hint: choose where the logs go with `--log-dir`
        ");
    }

    #[test]
    fn bad_words_are_refused() {
        for (words, problem) in [
            ("'--tool=initcheck'", "is not allowed"),
            ("'--padding', '8', '--xml'", "is not allowed"),
            ("'-q'", "is not the long name"),
            ("'--'", "is not the long name"),
            ("'--padding 8'", "is not the long name"),
            ("'--padding', '8', 'true'", "is not the long name"),
            ("'--padding=--xml'", "has an invalid value"),
            ("'--padding', ''", "has an invalid value"),
            ("'--padding=8', '--padding', '9'", "is given twice"),
        ] {
            let error = read(&format!("memcheck = [{words}]")).unwrap_err();
            assert!(error.message.contains(problem), "{words}: {error}");
        }
        assert!(read("memchek = []").unwrap_err().to_string().contains("did you mean `memcheck`"));
    }

    #[test]
    fn a_bundle_keeps_them_and_checks_them_again() {
        let args =
            read("memcheck = ['--kernel-name-exclude=kns=a', '--kernel-name-exclude=kns=b']");
        let json = serde_json::to_string(args.as_ref().unwrap()).unwrap();
        assert_eq!(serde_json::from_str::<SanitizerArgs>(&json).unwrap(), args.unwrap());
        assert!(serde_json::from_str::<SanitizerArgs>(r#"{"memcheck":["--xml"]}"#).is_err());
        assert_eq!(SanitizerArgs::from_manifest("", "x").unwrap(), SanitizerArgs::default());
    }
}
