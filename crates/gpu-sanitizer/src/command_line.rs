//! The arguments for one tool: ours, as far as the sanitizer at hand has them, and the project's.

use std::collections::BTreeMap;

use gpu_core::{Error, Result, did_you_mean};

use crate::{
    help::{OptionForm, listed_options},
    meter::LogMonitor,
    tool::SanitizerTool,
    user_args::{SanitizerArgs, SanitizerOption},
};

/// Checks that are turned on only if the sanitizer has them.
const OPTIONAL_CHECKS: [(SanitizerTool, &str, &str); 4] = [
    // Without a gap, a write just past one allocation lands in the next and looks valid.
    (SanitizerTool::Memcheck, "--padding", "256"),
    // This finds a use on one stream after a free on another.
    (SanitizerTool::Memcheck, "--track-stream-ordered-races", "all"),
    // With its default report, racecheck can crash the program and log no hazard.
    (SanitizerTool::Racecheck, "--racecheck-report", "hazard"),
    // By default initcheck passes a read of shared memory that was never written.
    (SanitizerTool::Initcheck, "--initcheck-address-space", "all"),
];

const IGNORE_MISSING_FUNCTIONS: &str = "--ignore-getprocaddress-notfound";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SanitizerCommandLine {
    /// What comes before `--log-file` and the program.
    pub args: Vec<String>,
    /// The options of the checks that were left out because this sanitizer lacks them.
    pub unavailable: Vec<&'static str>,
    print_limit: u64,
}

impl SanitizerCommandLine {
    /// `help` is what `compute-sanitizer --help` printed.
    pub fn new(tool: SanitizerTool, help: &str, user: &SanitizerArgs) -> Result<Self> {
        let listed = listed_options(help);
        if !listed.contains_key("--tool") {
            return Err(Error::machine("compute-sanitizer did not list its options")
                .hint("check that `compute-sanitizer --help` runs on this machine"));
        }
        let mut options = Vec::new();
        for pair in tool.args().chunks(2) {
            options.push(SanitizerOption { name: pair[0], value: Some(pair[1]) });
        }
        // Showing a source line takes its whole path. CUDA 12.4's sanitizer refuses this option.
        if listed.contains_key("--strip-paths") {
            options.push(SanitizerOption { name: "--strip-paths", value: Some("no") });
        }
        // Libraries ask the driver for functions that it may lack, and handle the miss.
        if tool == SanitizerTool::Memcheck && listed.contains_key(IGNORE_MISSING_FUNCTIONS) {
            options.push(SanitizerOption { name: IGNORE_MISSING_FUNCTIONS, value: None });
        }
        let mut unavailable = Vec::new();
        for (_, name, value) in OPTIONAL_CHECKS.into_iter().filter(|(owner, ..)| *owner == tool) {
            if listed.contains_key(name) {
                options.push(SanitizerOption { name, value: Some(value) });
            } else {
                unavailable.push(name);
            }
        }

        let user_options = user.options(tool)?;
        for option in &user_options {
            check_listed(tool, option, &listed)?;
            options.retain(|ours| ours.name != option.name);
            // The sanitizer ignores this option unless it checks global memory alone.
            if option.name == "--check-optix" {
                options.retain(|ours| ours.name != "--initcheck-address-space");
            }
        }
        options.extend(user_options);

        let print_limit = print_limit(tool, &options)?;
        let words = options.iter().flat_map(|option| [Some(option.name), option.value]);
        Ok(Self { args: words.flatten().map(str::to_owned).collect(), unavailable, print_limit })
    }

    /// A meter for the log of one run with these arguments.
    pub fn log_monitor(&self) -> LogMonitor {
        LogMonitor::new(self.print_limit)
    }
}

/// The name must be whole: the sanitizer takes `--too` for `--tool`, which is refused.
fn check_listed(
    tool: SanitizerTool,
    option: &SanitizerOption<'_>,
    listed: &BTreeMap<&str, OptionForm>,
) -> Result<()> {
    match (listed.get(option.name), option.value) {
        (None, _) => Err(option
            .error(tool, "is not an option of this compute-sanitizer")
            .hint(did_you_mean(option.name, listed.keys().copied()))),
        (Some(OptionForm::WithValue), None) => {
            Err(option.error(tool, "needs a value").hint("put the value after it in the list"))
        }
        (Some(OptionForm::Switch), Some(value)) => {
            Err(option.error(tool, "takes no value").hint(format!("remove `{value}`")))
        }
        _ => Ok(()),
    }
}

/// 0 means that there is none, as it does to the sanitizer.
fn print_limit(tool: SanitizerTool, options: &[SanitizerOption<'_>]) -> Result<u64> {
    let Some(option) = options.iter().find(|option| option.name == "--print-limit") else {
        return Ok(0);
    };
    option.value.and_then(|value| value.parse().ok()).ok_or_else(|| {
        option
            .error(tool, "needs a whole number")
            .hint("give a number of errors, or 0 for no limit")
    })
}

#[cfg(test)]
mod tests {
    use insta::assert_snapshot;

    use super::{SanitizerTool::*, *};
    use crate::meter::LogLimit;

    const HELP: &str = "
  --tool arg
  --leak-check arg (=no)
  --print-limit arg (=100)
  --force-blocking-launches
  --padding arg (=0)
  --track-stream-ordered-races arg (=no)
  --racecheck-report arg (=analysis)";

    /// `words` are the project's options for memcheck.
    fn line(tool: SanitizerTool, help: &str, words: &str) -> Result<SanitizerCommandLine> {
        let manifest = format!("[workspace.metadata.gpu.sanitizer-args]\nmemcheck = [{words}]");
        SanitizerCommandLine::new(tool, help, &SanitizerArgs::from_manifest(&manifest, "x")?)
    }

    #[test]
    fn each_tool_gets_its_own_options() {
        let added =
            |tool: SanitizerTool| line(tool, HELP, "").unwrap().args[tool.args().len()..].join(" ");
        assert_eq!(added(Memcheck), "--padding 256 --track-stream-ordered-races all");
        assert_eq!(added(Racecheck), "--racecheck-report hazard");
        assert_eq!(line(Initcheck, HELP, "'--padding', 8").unwrap().args, Initcheck.args());
    }

    #[test]
    fn whole_paths_are_asked_for_where_that_is_an_option() {
        let newer = line(Synccheck, "  --tool arg\n  --strip-paths arg (=yes)", "").unwrap();
        assert_eq!(newer.args[Synccheck.args().len()..], ["--strip-paths", "no"]);
    }

    #[test]
    fn shared_memory_is_checked_and_missing_driver_functions_are_not_errors() {
        let help = "  --tool arg\n  --ignore-getprocaddress-notfound  Ignore\n  --check-optix
  --initcheck-address-space arg (=global)";
        let added =
            |tool: SanitizerTool| line(tool, help, "").unwrap().args[tool.args().len()..].join(" ");
        assert_eq!(added(Initcheck), "--initcheck-address-space all");
        assert_eq!(added(Memcheck), "--ignore-getprocaddress-notfound");
        assert_eq!(line(Initcheck, HELP, "").unwrap().unavailable, ["--initcheck-address-space"]);

        let optix = serde_json::from_str(r#"{"initcheck": ["--check-optix"]}"#).unwrap();
        let args = SanitizerCommandLine::new(Initcheck, help, &optix).unwrap().args;
        assert_eq!(args[Initcheck.args().len()..], ["--check-optix"]);
    }

    #[test]
    fn an_option_that_the_sanitizer_lacks_is_left_out_and_named() {
        let older = line(Memcheck, "  --tool arg\n  --padding arg", "").unwrap();
        assert_eq!(older.args[Memcheck.args().len()..], ["--padding", "256"]);
        assert_eq!(older.unavailable, ["--track-stream-ordered-races"]);
        assert_eq!(line(Memcheck, "", "").unwrap_err().kind.exit_code(), 3);
    }

    #[test]
    fn the_project_s_option_replaces_ours() {
        let words = "'--leak-check', 'no', '--force-blocking-launches', '--padding=8'";
        assert_snapshot!(line(Memcheck, HELP, words).unwrap().args.join(" "), @"--tool memcheck --report-api-errors explicit --target-processes all --require-cuda-init yes --launch-timeout 0 --print-limit 10000 --track-stream-ordered-races all --leak-check no --force-blocking-launches --padding 8");
    }

    #[test]
    fn the_project_s_option_must_fit_the_help() {
        for (words, problem) in [
            ("'--too', 'initcheck'", "is not an option of this"),
            ("'--padding'", "needs a value"),
            ("'--force-blocking-launches', 'yes'", "takes no value"),
            ("'--print-limit', 'many'", "needs a whole number"),
        ] {
            let error = line(Memcheck, HELP, words).unwrap_err();
            assert!(error.message.contains(problem) && error.hint.is_some(), "{words}: {error}");
        }
    }

    #[test]
    fn the_meter_has_the_print_limit_in_force() {
        let error = b"========= Leaked 8 bytes at 0x10\n========= \n";
        for (words, limit) in [("", 10_000), ("'--print-limit', 2", 2)] {
            let mut meter = line(Memcheck, HELP, words).unwrap().log_monitor();
            assert_eq!(meter.read(&error.repeat(limit - 1)), None);
            assert_eq!(meter.read(error), Some(LogLimit::PrintLimit));
        }
    }
}
