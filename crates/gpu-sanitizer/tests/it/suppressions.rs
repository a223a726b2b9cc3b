//! What a suppression hides, and what it never does.

use gpu_core::{config::Policy, ending::Ending};
use gpu_sanitizer::{SanitizerOutcome, SanitizerTool, SanitizerVerdict, Suppressions};
use insta::assert_snapshot;

use crate::{PASSED, bad_write, fixture, judge, prefixed, summary, suppress};

/// The first example in the manual.
fn documented_manifest() -> &'static str {
    let manual = include_str!("../../../../docs/reference/sanitize.md");
    manual.split("```").find_map(|block| block.strip_prefix("toml")).unwrap()
}

fn documented() -> Suppressions {
    Suppressions::from_manifest(documented_manifest(), "Cargo.toml").unwrap()
}

/// The errors of NCCL's probes, from the library that the manual's example names.
fn plugin_probes() -> String {
    fixture!("nccl-probes").replace("libnccl", "libplugin")
}

fn counts(suppressions: &Suppressions, outcomes: &[SanitizerOutcome]) -> Vec<u64> {
    suppressions.tally(outcomes).iter().map(|tally| tally.errors).collect()
}

#[test]
fn the_documented_suppression_hides_its_findings() {
    let outcome = judge(SanitizerTool::Memcheck, PASSED, plugin_probes(), &documented());
    assert_eq!(outcome.verdict, SanitizerVerdict::Clean);
    assert_eq!(counts(&documented(), &[outcome.clone(), outcome]), [6]);
}

#[test]
fn the_same_error_from_another_library_stays() {
    let log = plugin_probes().replacen("] in libplugin.so.2", "] in libother.so", 1);
    let outcome = judge(SanitizerTool::Memcheck, PASSED, log, &documented());
    assert_eq!((outcome.findings.len(), outcome.suppressed.len()), (1, 2));
    assert_eq!(outcome.verdict, SanitizerVerdict::Findings);
}

#[test]
fn the_probes_of_nccl_are_accepted_and_counted_with_no_suppression() {
    let none = Suppressions::default();
    let memcheck = |log: &str| judge(SanitizerTool::Memcheck, PASSED, log, &none);
    let probes = fixture!("nccl-probes");
    assert_eq!(memcheck(probes).verdict, SanitizerVerdict::Clean);
    assert_eq!(counts(&none, &[memcheck(probes)]), [3]);
    assert_eq!(counts(&suppress("library = 'libnccl.so*'"), &[memcheck(probes)]), [3, 3]);
    for (probe, mistake) in [
        ("libnccl", "libapp"),
        ("cudaFuncGetAttributes", "cuLaunchKernel"),
        ("(error 209)", "(error 700)"),
    ] {
        let outcome = memcheck(&probes.replace(probe, mistake));
        assert_eq!(outcome.verdict, SanitizerVerdict::Findings, "{mistake}");
    }
}

#[test]
fn errors_that_were_not_printed_are_never_suppressed() {
    let race = fixture!("race").replace("(1 error,", "(40 errors,");
    let skipped = bad_write(1, 0) + &summary(1) + &prefixed("9 errors were skipped (overflow).");
    for (log, unlisted) in [(fixture!("over-print-limit"), 2047), (&race, 39), (&skipped, 9)] {
        let outcome = judge(SanitizerTool::Memcheck, PASSED, log, &suppress("kernel = '*'"));
        assert_eq!((outcome.findings.len(), outcome.suppressed.len()), (0, 1), "{log}");
        assert_eq!(
            (outcome.verdict, outcome.unlisted),
            (SanitizerVerdict::Findings, unlisted),
            "{log}"
        );
    }
}

#[test]
fn a_suppression_does_not_pass_a_failed_test() {
    let outcome =
        judge(SanitizerTool::Memcheck, Ending::Exited(101), plugin_probes(), &documented());
    assert_eq!(outcome.verdict, SanitizerVerdict::Failed);
}

#[test]
fn a_suppression_is_unused_only_if_its_tool_ran() {
    let clean = |tool| [judge(tool, PASSED, fixture!("clean"), &documented())];
    assert_eq!(counts(&documented(), &clean(SanitizerTool::Memcheck)), [0]);
    assert!(documented().tally(&clean(SanitizerTool::Initcheck)).is_empty());
}

#[test]
fn suppressions_survive_json_and_are_checked_again() {
    let json = serde_json::to_string(&documented()).unwrap();
    assert_eq!(serde_json::from_str::<Suppressions>(&json).unwrap(), documented());
    assert!(serde_json::from_str::<Suppressions>(r#"[{"reason": "all"}]"#).is_err());
}

#[test]
fn suppressions_are_optional_and_share_a_table_with_the_policy() {
    assert_eq!(Suppressions::from_manifest("", "Cargo.toml").unwrap(), Suppressions::default());
    assert!(Policy::from_manifest(documented_manifest(), "Cargo.toml").is_ok());
}

#[test]
fn a_wrong_suppression_is_refused_with_a_hint() {
    let errors = [
        "kernal = 'fill'\nreason = 'known'",
        "kind = 'leaks'\nreason = 'known'",
        "tool = 'memchek'\nreason = 'known'",
        "kernel = 'fill['\nreason = 'known'",
        "kernel = 'fill'",
        "tool = 'memcheck'\nreason = 'known'",
    ]
    .map(|keys| {
        let manifest = format!("[[workspace.metadata.gpu.suppressions]]\n{keys}");
        Suppressions::from_manifest(&manifest, "Cargo.toml").unwrap_err().to_string()
    });
    assert_snapshot!(errors.join("\n\n"), @r#"
    unknown key `kernal`
      Cargo.toml:2: kernal = 'fill'
      hint: did you mean `kernel`?

    unknown value `leaks`
      Cargo.toml:2: kind = 'leaks'
      hint: did you mean `leak`?

    `memchek` is not a sanitizer tool
      Cargo.toml:2: tool = 'memchek'
      hint: did you mean `memcheck`?

    `fill[` is not a pattern: invalid range pattern
      Cargo.toml:2: kernel = 'fill['
      hint: write a name, with `*` for any text

    suppression 1 has no reason
      in Cargo.toml
      hint: add `reason = "..."`, and say why the finding is harmless

    suppression 1 would hide every finding
      in Cargo.toml
      hint: narrow it with `kind`, `kernel`, `api` or `library`
    "#);
}
