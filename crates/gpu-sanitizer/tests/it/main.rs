//! Logs go in and verdicts come out, as the runner sees it.

mod card;
mod corpus;
mod findings;
mod gaps;
mod properties;
mod runs;
mod suppressions;
mod verdicts;

use gpu_core::ending::Ending;
use gpu_sanitizer::{
    Launched, SanitizedRun, SanitizerLog, SanitizerOutcome, SanitizerTool, Suppressions,
};

/// The text of a file in `logs/`.
macro_rules! fixture {
    ($name:literal) => {
        include_str!(concat!("logs/", $name, ".log"))
    };
}
use fixture;

const PASSED: Ending = Ending::Exited(0);

fn judge(
    tool: SanitizerTool,
    ending: Ending,
    log: impl AsRef<[u8]>,
    accepted: &Suppressions,
) -> SanitizerOutcome {
    let run = SanitizedRun { tool, ending, launched: Launched::NotWatched, ..RUN };
    SanitizerOutcome::judge(run, SanitizerLog::read(log.as_ref()).unwrap(), accepted)
}

/// Under memcheck, with no suppressions.
fn ended(ending: Ending, log: impl AsRef<[u8]>) -> SanitizerOutcome {
    judge(SanitizerTool::Memcheck, ending, log, &Suppressions::default())
}

fn passed(log: impl AsRef<[u8]>) -> SanitizerOutcome {
    ended(PASSED, log)
}

/// A test that launched a kernel under memcheck and passed.
const RUN: SanitizedRun<'static> = SanitizedRun {
    tool: SanitizerTool::Memcheck,
    ending: PASSED,
    launched: Launched::Yes,
    stopped: None,
    output: "",
};

fn judge_run(run: SanitizedRun<'_>, log: &str, accepted: &Suppressions) -> SanitizerOutcome {
    SanitizerOutcome::judge(run, SanitizerLog::read(log.as_bytes()).unwrap(), accepted)
}

/// One suppression with these keys.
fn suppress(keys: &str) -> Suppressions {
    let manifest = format!("[[workspace.metadata.gpu.suppressions]]\nreason = 'known'\n{keys}");
    Suppressions::from_manifest(&manifest, "Cargo.toml").unwrap()
}

/// The lines as the sanitizer would write them.
fn prefixed(text: &str) -> String {
    text.lines().map(|line| format!("========= {line}\n")).collect()
}

fn bad_write(line: usize, thread: usize) -> String {
    prefixed(&format!(
        "Invalid __global__ write of size 4 bytes
    at fill(float *)+0x{thread:x} in fill.cu:{line}
    by thread ({thread},0,0) in block (0,0,0)
    Address 0x{thread:x} is out of bounds\n\n"
    ))
}

fn summary(errors: usize) -> String {
    prefixed(&format!("ERROR SUMMARY: {errors} errors"))
}

/// They mean something only beside the log.
fn without_offsets(mut outcome: SanitizerOutcome) -> SanitizerOutcome {
    let all = outcome.findings.iter_mut().chain(&mut outcome.suppressed);
    all.for_each(|finding| finding.log_offsets.clear());
    outcome
}
