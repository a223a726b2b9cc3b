//! Logs from an H100 and an H200. `NAME.TOOL.log` is the fault NAME in `faults.cu` under TOOL, or
//! one of the planted faults, or a small program of its own.
#![expect(clippy::disallowed_methods, reason = "every log in the folder must be checked")]

use std::fs;

use gpu_core::ending::Ending;
use gpu_sanitizer::{
    SanitizedRun, SanitizerOutcome, SanitizerTool, SanitizerVerdict, Suppressions,
};

use crate::{PASSED, RUN, fixture, judge_run, suppress};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/logs/card");

/// The test's output was not kept with the logs, so this is written in CUDA's layout.
const ASSERT_OUTPUT: &str = "/app/src/host/faults.cu:17: void asserts(int *): \
    block: [0,0,0], thread: [0,0,0] Assertion `out[0] == 12345` failed.\n";

/// As from a bundle: the recorded path is not on this machine.
fn source(file: &str) -> Option<String> {
    (file == "/app/src/host/faults.cu").then(|| include_str!("logs/card/faults.cu").to_owned())
}

fn outcome(name: &str) -> SanitizerOutcome {
    let (fault, tool) = name.split_once('.').unwrap();
    let run = SanitizedRun {
        tool: SanitizerTool::parse_list(tool).unwrap()[0],
        ending: if fault == "planted-race" { Ending::Signaled(11) } else { PASSED },
        output: if fault == "assert" { ASSERT_OUTPUT } else { "" },
        ..RUN
    };
    let log = fs::read_to_string(format!("{FOLDER}/{name}.log")).unwrap();
    judge_run(run, &log, &Suppressions::default())
}

#[test]
fn each_log_reads_as_one_short_mistake() {
    let files = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> =
        files.filter_map(|file| Some(file.to_str()?.strip_suffix(".log")?.to_owned())).collect();
    names.sort();
    let mut sections = Vec::new();
    for name in names {
        let outcome = outcome(&name);
        assert_eq!((outcome.flaw, outcome.unlisted), (None, 0), "{name}");
        let shown = outcome.explain(source);
        assert!(shown.len() <= 1, "{name}: {shown:#?}");
        let mut lines = vec![format!("# {name}: {}", outcome.verdict)];
        for finding in shown {
            assert!(finding.text.lines().count() <= 15, "{name}");
            lines.push(finding.text);
        }
        lines.extend(outcome.error().map(|error| error.message));
        sections.push(lines.join("\n"));
    }
    insta::assert_snapshot!(sections.join("\n\n"));
}

#[test]
fn a_folded_finding_still_counts_when_its_cause_is_suppressed() {
    let log = fixture!("card/planted-out_of_bounds.memcheck");
    let outcome = judge_run(RUN, log, &suppress("kernel = 'out_of_bounds'"));
    assert_eq!(outcome.verdict, SanitizerVerdict::Findings);
    assert_eq!(outcome.error().unwrap().message, "memcheck found 11 errors");
    let shown = outcome.explain(source);
    assert!(shown[0].text.ends_with("followed by: 8 API errors and 2 leaks"), "{shown:#?}");
}

#[test]
fn suppressions_match_what_is_not_shown() {
    for (log, keys, errors) in [
        (fixture!("card/nccl.memcheck"), "library = 'libnccl.so*'", 4),
        (fixture!("card/leak.memcheck"), "library = 'libc.so.6'", 1),
        (fixture!("card/trap.memcheck"), "kind = 'leak'", 2),
        (fixture!("card/assert.memcheck"), "kernel = '__assertfail'", 2),
    ] {
        let outcome =
            judge_run(SanitizedRun { output: ASSERT_OUTPUT, ..RUN }, log, &suppress(keys));
        assert_eq!(outcome.suppressed.iter().map(|finding| finding.count).sum::<u64>(), errors);
    }
}
