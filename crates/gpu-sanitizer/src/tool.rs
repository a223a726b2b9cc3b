//! The four checks, and the arguments that select them.

use std::{collections::BTreeSet, fmt};

use gpu_core::{Error, Result, did_you_mean};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SanitizerTool {
    Memcheck,
    Racecheck,
    Initcheck,
    Synccheck,
}

gpu_core::deserialize_via!(String => SanitizerTool);

/// Defaults are spelled out where a verdict depends on them, since they change between releases.
const SHARED_OPTIONS: [[&str; 2]; 4] = [
    // The test is a child of the wrapper that records its exit status.
    ["--target-processes", "all"],
    ["--require-cuda-init", "yes"],
    // By default it gives up on a test that makes no CUDA call in its first minute.
    ["--launch-timeout", "0"],
    // What is not printed cannot be suppressed, so 100 is too few. With no limit, one bad
    // launch prints a backtrace for each of its threads and fills the disk.
    ["--print-limit", "10000"],
];

const MEMCHECK_OPTIONS: [[&str; 2]; 2] =
    [["--leak-check", "full"], ["--report-api-errors", "explicit"]];

impl SanitizerTool {
    const ALL: [Self; 4] = [Self::Memcheck, Self::Racecheck, Self::Initcheck, Self::Synccheck];

    /// Reads `memcheck,racecheck` or `all`. The result has each tool once, with memcheck first.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let mut tools = BTreeSet::new();
        for word in list.split([',', ';', ' ']).filter(|word| !word.is_empty()) {
            if word.eq_ignore_ascii_case("all") {
                tools.extend(Self::ALL);
            } else {
                tools.insert(Self::parse(word, &["all"])?);
            }
        }
        if tools.is_empty() {
            return Err(Error::input("the list of tools is empty")
                .hint("name a tool such as `memcheck`, or `all`"));
        }
        Ok(tools.into_iter().collect())
    }

    /// The options that every supported sanitizer has, each followed by its value.
    pub fn args(self) -> Vec<&'static str> {
        let mut args = vec!["--tool", self.name()];
        if self == Self::Memcheck {
            args.extend(MEMCHECK_OPTIONS.as_flattened());
        }
        args.extend(SHARED_OPTIONS.as_flattened());
        args
    }

    /// The hint for a wrong name may also suggest one of `other_words`.
    fn parse(name: &str, other_words: &[&str]) -> Result<Self> {
        Self::ALL.into_iter().find(|tool| name.eq_ignore_ascii_case(tool.name())).ok_or_else(|| {
            let known = [&Self::ALL.map(Self::name), other_words].concat();
            Error::input(format!("`{name}` is not a sanitizer tool"))
                .hint(did_you_mean(name, known))
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Memcheck => "memcheck",
            Self::Racecheck => "racecheck",
            Self::Initcheck => "initcheck",
            Self::Synccheck => "synccheck",
        }
    }
}

impl fmt::Display for SanitizerTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl TryFrom<String> for SanitizerTool {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text, &[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_takes_any_case_order_and_repeats() {
        let tools = SanitizerTool::parse_list("SyncCheck, memcheck,MEMCHECK").unwrap();
        assert_eq!(tools, [SanitizerTool::Memcheck, SanitizerTool::Synccheck]);
        assert_eq!(SanitizerTool::parse_list("racecheck,All").unwrap(), SanitizerTool::ALL);
    }

    #[test]
    fn a_wrong_list_gets_a_hint() {
        insta::assert_snapshot!(SanitizerTool::parse_list("memcheck,racechek").unwrap_err(), @"
        `racechek` is not a sanitizer tool
          hint: did you mean `racecheck`?
        ");
        assert_eq!(
            SanitizerTool::parse_list("al").unwrap_err().hint.unwrap(),
            "did you mean `all`?"
        );
        assert_eq!(
            SanitizerTool::parse_list(" ,").unwrap_err().message,
            "the list of tools is empty"
        );
    }

    #[test]
    fn only_memcheck_looks_for_leaks() {
        for tool in SanitizerTool::ALL {
            let args = tool.args().join(" ");
            assert!(args.starts_with(&format!("--tool {tool} ")));
            assert_eq!(args.contains("--leak-check full"), tool == SanitizerTool::Memcheck);
        }
    }
}
