//! What holds for any log.

use std::{collections::BTreeMap, io::BufReader};

use gpu_sanitizer::{SanitizerLog, SanitizerTool, SanitizerVerdict};
use proptest::{collection::vec, prelude::*, sample::Index, sample::select, test_runner::RngSeed};

use crate::{PASSED, bad_write, fixture, judge, passed, summary, suppress, without_offsets};

const WITH_FINDINGS: &[&str] = &[
    fixture!("out-of-bounds"),
    fixture!("leak"),
    fixture!("race"),
    fixture!("race-warning"),
    fixture!("uninitialized"),
    fixture!("barrier"),
    fixture!("nccl-probes"),
    fixture!("over-print-limit"),
];

/// Real words in any order reach further into the parser than random bytes do.
fn scrambled_line() -> impl Strategy<Value = String> {
    let lines: Vec<_> = WITH_FINDINGS.iter().flat_map(|log| log.lines()).collect();
    (select(lines.clone()), any::<Index>(), "\\PC{0,3}", select(lines), any::<Index>()).prop_map(
        |(head, end, noise, tail, start)| {
            let (head, tail) = (&head[..end.index(head.len())], &tail[start.index(tail.len())..]);
            format!("{head}{noise}{tail}\n")
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_bytes_are_unreadable(bytes in vec(any::<u8>(), 0..2000)) {
        prop_assert_eq!(passed(bytes).verdict, SanitizerVerdict::UnreadableLog);
    }

    #[test]
    fn no_text_around_a_finding_hides_it(
        before in vec(scrambled_line(), 0..20),
        after in vec(scrambled_line(), 0..20),
    ) {
        let outcome = passed(before.concat() + &bad_write(7, 0) + &after.concat() + &summary(0));
        prop_assert_eq!(outcome.verdict, SanitizerVerdict::Findings);
        prop_assert!(outcome.findings.iter().any(|finding| finding.render(None).contains("fill.cu:7")));
    }

    #[test]
    fn a_cut_log_is_never_clean(log in select(WITH_FINDINGS), end in any::<Index>()) {
        let cut = &log[..end.index(log.len())];
        for keys in ["kernel = '*'", "library = '*'"] {
            let outcome = judge(SanitizerTool::Memcheck, PASSED, cut, &suppress(keys));
            prop_assert!(outcome.error().is_some());
        }
    }

    #[test]
    fn grouping_loses_no_report(reports in vec((1..6usize, 0..1024usize), 0..40)) {
        let mut expected = BTreeMap::new();
        for (line, _) in &reports {
            *expected.entry(*line).or_insert(0) += 1;
        }
        let log: String = reports.iter().map(|(line, thread)| bad_write(*line, *thread)).collect();
        let outcome = passed(log + &summary(reports.len()));
        let mut found = BTreeMap::new();
        for finding in outcome.findings {
            found.insert(finding.location.unwrap().line as usize, finding.count);
        }
        prop_assert_eq!(found, expected);
        prop_assert_eq!(outcome.flaw, None);
    }

    #[test]
    fn buffers_line_ends_and_other_output_change_nothing(
        log in select(WITH_FINDINGS),
        capacity in 1..100usize,
        output in vec(any::<u8>(), 0..20),
    ) {
        let lines = log.lines().map(|line| [line.as_bytes(), b"\r\n", &output, b"\n"].concat());
        let noisy = lines.collect::<Vec<_>>().concat();
        prop_assert_eq!(without_offsets(passed(&noisy)), without_offsets(passed(log)));
        let trickled = SanitizerLog::read(BufReader::with_capacity(capacity, log.as_bytes())).unwrap();
        prop_assert_eq!(trickled, SanitizerLog::read(log.as_bytes()).unwrap());
    }
}
