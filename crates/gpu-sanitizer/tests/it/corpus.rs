//! Checks the parser against real logs, which are NVIDIA's and so not in this repository.
#![expect(clippy::disallowed_methods, reason = "the logs are in a folder that the caller names")]

use std::{env, fs};

use gpu_core::{ending::Ending, join};
use gpu_sanitizer::{
    Finding, LogProblem, SanitizerArgs, SanitizerCommandLine, SanitizerTool, SanitizerVerdict,
};

use crate::{PASSED, ended};

struct ExpectedOutcome {
    ending: Ending,
    verdict: SanitizerVerdict,
    flaw: Option<LogProblem>,
    /// Each as `outline` gives it.
    findings: &'static [&'static str],
}

fn expected(name: &str) -> Option<ExpectedOutcome> {
    let empty = |ending, verdict, flaw| ExpectedOutcome { ending, verdict, flaw, findings: &[] };
    let whole =
        |findings| ExpectedOutcome { findings, ..empty(PASSED, SanitizerVerdict::Findings, None) };
    let excerpt = |flaw, findings| ExpectedOutcome { flaw: Some(flaw), ..whole(findings) };
    Some(match name {
        "local-missing-executable" | "local-no-libcuda" => {
            empty(Ending::NeverStarted, SanitizerVerdict::NotStarted, Some(LogProblem::UnknownText))
        }
        "local-require-cuda-init-no-hides-exit-101" => {
            empty(Ending::Exited(101), SanitizerVerdict::Failed, None)
        }
        "local-terminated-before-first-api" => empty(PASSED, SanitizerVerdict::NoCuda, None),
        "manual-memcheck-clean" => empty(PASSED, SanitizerVerdict::Clean, None),
        "manual-initcheck" => whole(&["1 uninitialized mult (122,0,0)"]),
        "manual-memcheck-api-error" => excerpt(LogProblem::NoSummary, &["1 api-error cudaMalloc"]),
        "manual-memcheck-invalid-write" => whole(&[
            "1 invalid-access unaligned_kernel (0,0,0) 4B",
            "1 invalid-access out_of_bounds_kernel (0,0,0) 1024B",
        ]),
        "manual-memcheck-invalid-write-lineinfo" => whole(&[
            "1 invalid-access unaligned_kernel memcheck_demo.cu:34 (0,0,0) 4B",
            "1 invalid-access out_of_bounds_kernel memcheck_demo.cu:39 (0,0,0) 1024B",
        ]),
        "manual-memcheck-leak" => excerpt(LogProblem::Miscounted, &["1 leak 1024B"]),
        "manual-racecheck-analysis" => whole(&["1 race sumKernel block_error.cu:41"]),
        "manual-racecheck-hazard-warning" => {
            excerpt(LogProblem::NoSummary, &["1 race sumKernel warp_error.cu:44 (35,0,0)"])
        }
        "manual-synccheck-invalid-arguments" => {
            excerpt(LogProblem::NoSummary, &["1 barrier myKernel illegal_syncwarp.cu:48 (0,0,0)"])
        }
        "samples-initcheck-unused-memory" => whole(&["1 unused-memory 1B"]),
        "samples-memcheck-leak" => whole(&["1 leak 1B"]),
        "samples-memcheck-read-write-atomic-oldformat" => whole(&[
            "1 invalid-access IncrementTwice (0,0,0)",
            "2 invalid-access IncrementTwice (0,0,0)",
            "1 invalid-access IncrementTwice (0,0,0)",
        ]),
        _ => return None,
    })
}

fn outline(finding: &Finding) -> String {
    let parts = [
        Some(format!("{} {}", finding.count, finding.kind.name())),
        finding.kernel.clone(),
        finding.api.clone(),
        finding.location.as_ref().map(|place| place.to_string().rsplit('/').take(1).collect()),
        finding.thread.map(|thread| format!("({})", join(thread, ","))),
        finding.allocation.as_ref().map(|allocation| format!("{}B", allocation.size)),
    ];
    join(parts.into_iter().flatten(), " ")
}

#[test]
#[ignore = "needs SANITIZER_LOGS, a folder of real logs"]
fn real_logs_give_the_right_findings_and_verdicts() {
    let folder = env::var_os("SANITIZER_LOGS").expect("SANITIZER_LOGS should name a folder");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let logs: Vec<_> = paths.filter(|path| !path.ends_with("README.md")).collect();
    assert!(!logs.is_empty(), "SANITIZER_LOGS holds no log");
    for path in logs {
        let name = path.file_stem().unwrap().to_string_lossy();
        let ExpectedOutcome { ending, verdict, flaw, findings } =
            expected(&name).unwrap_or_else(|| panic!("`{name}` has no expectation"));
        let outcome = ended(ending, fs::read(&path).unwrap());
        assert_eq!(outcome.findings.iter().map(outline).collect::<Vec<_>>(), findings, "{name}");
        assert_eq!((outcome.verdict, outcome.flaw, outcome.unlisted), (verdict, flaw, 0), "{name}");
    }
}

#[test]
#[ignore = "needs SANITIZER_HELP, a folder with the `--help` text of real sanitizers"]
fn real_sanitizers_have_every_option() {
    let folder = env::var_os("SANITIZER_HELP").expect("SANITIZER_HELP should name a folder");
    let paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty(), "SANITIZER_HELP holds no text");
    let manifest = "[workspace.metadata.gpu.sanitizer-args]
        memcheck = ['--force-blocking-launches', '--launch-count', 5, '--leak-check=no']";
    let user = SanitizerArgs::from_manifest(manifest, "Cargo.toml").unwrap();
    for path in paths {
        let help = fs::read_to_string(&path).unwrap();
        for tool in SanitizerTool::parse_list("all").unwrap() {
            let line = SanitizerCommandLine::new(tool, &help, &user).unwrap();
            // Only the newest sanitizers check shared memory.
            let is_new = |option: &&str| *option == "--initcheck-address-space";
            assert!(line.unavailable.iter().all(is_new), "{path:?}: {:?}", line.unavailable);
            for option in line.args.iter().filter(|word| word.starts_with("--")) {
                assert!(help.contains(&format!(" {option} ")), "{path:?} lacks {option}");
            }
        }
    }
}
