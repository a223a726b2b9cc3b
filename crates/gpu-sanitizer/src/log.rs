//! Reads a log of any size in bounded memory, and checks that its numbers add up.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    io::{self, BufRead, Read},
};

use serde::{Deserialize, Serialize};

use crate::{
    finding::Finding,
    gap::CheckGap,
    record::{LogRecord, without_severity},
    scan::{after, leading_number, printable},
};

const PREFIX: &str = "=========";
pub(crate) const MAX_LINE_LEN: u64 = 64 * 1024;
const MAX_FINDINGS: usize = 500;
const MAX_RAW_LINES: usize = 30;

/// Why a log does not show the whole run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
pub enum LogProblem {
    #[display("the sanitizer's log is cut off")]
    Cut,
    #[display("the sanitizer's log does not end in a summary")]
    NoSummary,
    #[display("the sanitizer's log holds a message that `cargo gpu` does not know")]
    UnknownText,
    #[display("the sanitizer counted more errors than its log holds")]
    Miscounted,
    #[display("the test launched a kernel, but the sanitizer saw no CUDA call")]
    MissedLaunch,
}

/// What one run of the sanitizer wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SanitizerLog {
    pub(crate) findings: Vec<Finding>,
    /// Errors that are known only by their number.
    pub(crate) unlisted: u64,
    pub(crate) used_cuda: bool,
    pub(crate) gap: Option<CheckGap>,
    pub(crate) flaw: Option<LogProblem>,
    /// Whether the last finding comes from nothing but a record that the log ends in the middle of.
    pub(crate) ends_in_partial_finding: bool,
    /// The records that are no findings, or else the end of the log.
    pub(crate) raw: Vec<String>,
}

impl SanitizerLog {
    /// Fails only if `input` does. A log that was never written reads as [`io::empty`].
    pub fn read(mut input: impl BufRead) -> io::Result<Self> {
        let mut parser = LogParser::default();
        let mut line = Vec::new();
        while input.by_ref().take(MAX_LINE_LEN).read_until(b'\n', &mut line)? > 0 {
            let skipped = if line.ends_with(b"\n") { 0 } else { input.skip_until(b'\n')? };
            if !line.ends_with(b"\n") && skipped == 0 {
                parser.cut = line.starts_with(b"=");
            }
            parser.read_line(&line);
            parser.offset += (line.len() + skipped) as u64;
            line.clear();
        }
        Ok(parser.finish())
    }

    /// Leaves out findings that say nothing of the code under test.
    pub fn discard(&mut self, is_noise: impl Fn(&Finding) -> bool) {
        self.ends_in_partial_finding &= !self.findings.last().is_some_and(&is_noise);
        self.findings.retain(|finding| !is_noise(finding));
    }
}

#[derive(Default)]
pub(crate) struct LogParser {
    /// Of the line that is being read, and of the open record.
    offset: u64,
    record_offset: u64,
    /// The open record, unless it reports a gap.
    record: Option<LogRecord>,
    /// The first lines of the open record, in case it proves to be no finding.
    record_lines: Vec<String>,
    findings: Vec<Finding>,
    /// The index in `findings` of each [`Finding::key`].
    positions: HashMap<Finding, usize>,
    counts: ErrorCounts,
    unknown_lines: Vec<String>,
    last_lines: VecDeque<String>,
    has_summary: bool,
    never_used_cuda: bool,
    /// The widest that the sanitizer reported.
    gap: Option<CheckGap>,
    cut: bool,
}

#[derive(Default)]
struct ErrorCounts {
    /// The number that the summary gives.
    total: u64,
    /// Counted in the total, but past the print limit.
    unprinted: u64,
    /// Not counted in the total: they were lost when a buffer filled.
    skipped: u64,
    /// Records read as findings.
    read: u64,
    /// Read, but not kept because there were already `MAX_FINDINGS`.
    dropped: u64,
}

impl LogParser {
    /// How many errors have been read in whole.
    pub(crate) fn errors_read(&self) -> u64 {
        self.counts.read
    }

    pub(crate) fn has_summary(&self) -> bool {
        self.has_summary
    }

    pub(crate) fn read_line(&mut self, bytes: &[u8]) {
        let whole_line = String::from_utf8_lossy(bytes);
        let line = whole_line.trim_end();
        if self.last_lines.len() == MAX_RAW_LINES {
            self.last_lines.pop_front();
        }
        self.last_lines.push_back(printable(line));

        // Any other line is the program's own output.
        let Some(text) = whole_line.strip_prefix(PREFIX).filter(|text| !text.starts_with('='))
        else {
            return;
        };
        // A heading can have one space too many. The lines under it have four or more, even
        // the blank ones.
        if self.record_lines.is_empty() || !text.starts_with("    ") {
            self.close_record();
            if !self.read_heading(text.trim()) {
                return;
            }
        } else if let Some(record) = &mut self.record {
            record.read_line(text.trim());
        }
        if self.record_lines.len() < MAX_RAW_LINES {
            self.record_lines.push(printable(line));
        }
    }

    /// Returns whether the heading opens a record.
    fn read_heading(&mut self, heading: &str) -> bool {
        let text = without_severity(heading);
        if heading == "COMPUTE-SANITIZER" {
            self.has_summary = false;
        } else if text.starts_with("Target application terminated before first instrumented") {
            self.never_used_cuda = true;
        } else if let Some(gap) = CheckGap::from_heading(text) {
            self.gap = Some(self.gap.map_or(gap, |earlier| earlier.min(gap)));
            return true;
        } else if !is_routine(text) && self.read_count(text).is_none() {
            (self.record, self.record_offset) = (Some(LogRecord::new(heading)), self.offset);
            return true;
        }
        false
    }

    /// `None` if the text is not a line of the summary.
    fn read_count(&mut self, text: &str) -> Option<()> {
        let add = |sum: &mut u64, more| *sum = sum.saturating_add(more);
        if let Some(summary) = text.strip_prefix("RACECHECK SUMMARY: ") {
            let (displayed, rest) = leading_number(summary)?;
            let (errors, rest) = leading_number(after(rest, " displayed (")?)?;
            let (warnings, _) = leading_number(after(rest, ", ")?)?;
            let total = errors.saturating_add(warnings).max(displayed);
            add(&mut self.counts.total, total);
            add(&mut self.counts.unprinted, total - displayed);
            self.has_summary = true;
            return Some(());
        }
        let summary = text.strip_prefix("ERROR SUMMARY: ");
        match leading_number(summary.unwrap_or(text))? {
            (errors, "error" | "errors") if summary.is_some() => {
                add(&mut self.counts.total, errors);
                self.has_summary = true;
            }
            (errors, rest) if rest.contains(" not printed") => {
                add(&mut self.counts.unprinted, errors);
            }
            (errors, rest) if rest.contains(" skipped") => add(&mut self.counts.skipped, errors),
            _ => return None,
        }
        Some(())
    }

    fn close_record(&mut self) {
        if let Some(finding) = self.record.take().and_then(LogRecord::finish) {
            self.add_finding(finding);
        } else {
            self.unknown_lines.append(&mut self.record_lines);
            self.unknown_lines.truncate(MAX_RAW_LINES);
        }
        self.record_lines.clear();
    }

    fn add_finding(&mut self, finding: Finding) {
        self.counts.read += 1;
        // An earlier summary did not count this error.
        self.has_summary = false;
        match self.positions.entry(finding.key()) {
            Entry::Occupied(position) => {
                let first = &mut self.findings[*position.get()];
                first.count += 1;
                first.log_offsets.push(self.record_offset);
            }
            Entry::Vacant(_) if self.findings.len() == MAX_FINDINGS => self.counts.dropped += 1,
            Entry::Vacant(position) => {
                position.insert(self.findings.len());
                self.findings.push(Finding { log_offsets: vec![self.record_offset], ..finding });
            }
        }
    }

    fn flaw(&self) -> Option<LogProblem> {
        let ErrorCounts { total, unprinted, read, .. } = self.counts;
        if self.cut {
            Some(LogProblem::Cut)
        } else if !self.unknown_lines.is_empty() {
            // The sanitizer prints nothing milder than a warning.
            Some(LogProblem::UnknownText)
        } else if !self.has_summary && (!self.never_used_cuda || read > 0) {
            Some(LogProblem::NoSummary)
        } else if total > read.saturating_add(unprinted) {
            Some(LogProblem::Miscounted)
        } else {
            None
        }
    }

    fn finish(mut self) -> SanitizerLog {
        let whole_findings = self.findings.len();
        self.close_record();
        let ends_in_partial_finding = self.findings.len() > whole_findings;
        let flaw = self.flaw();
        let has_unknown_text = flaw == Some(LogProblem::UnknownText);
        // A gap is the better explanation, and the sanitizer counts it among the errors.
        let flaw = flaw.filter(|_| self.gap.is_none());
        let ErrorCounts { unprinted, skipped, dropped, .. } = self.counts;
        SanitizerLog {
            findings: self.findings,
            unlisted: unprinted.saturating_add(skipped).saturating_add(dropped),
            used_cuda: !self.never_used_cuda,
            gap: self.gap,
            flaw,
            ends_in_partial_finding,
            raw: if has_unknown_text { self.unknown_lines } else { self.last_lines.into() },
        }
    }
}

/// Whether the line only repeats what the records or the test's exit status already say.
fn is_routine(text: &str) -> bool {
    text.is_empty()
        || text.starts_with("LEAK SUMMARY: ")
        || text == "Target application returned an error"
        || text.ends_with("clearing it before target process launch.")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "ERROR SUMMARY: 0 errors";
    const LEAK: &str = "Leaked 8 bytes at 0x10";

    fn prefixed(lines: &[&str]) -> String {
        lines.iter().map(|line| format!("{PREFIX} {line}\n")).collect()
    }

    fn read(text: &str) -> SanitizerLog {
        SanitizerLog::read(text.as_bytes()).unwrap()
    }

    #[test]
    fn a_log_must_add_up() {
        let cases: [(&[&str], _); 10] = [
            (&[LEAK, "ERROR SUMMARY: 1 error"], None),
            (&["Kernel checks are paused", CLEAN], Some(LogProblem::UnknownText)),
            (&["COMPUTE-SANITIZER"], Some(LogProblem::NoSummary)),
            (&[CLEAN, "COMPUTE-SANITIZER"], Some(LogProblem::NoSummary)),
            (&[CLEAN, LEAK], Some(LogProblem::NoSummary)),
            (&["ERROR SUMMARY: 2 errors"], Some(LogProblem::Miscounted)),
            (&["ERROR SUMMARY: 2 errors", CLEAN], Some(LogProblem::Miscounted)),
            (
                &["RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)"],
                Some(LogProblem::Miscounted),
            ),
            (&["ERROR SUMMARY: many errors", CLEAN], Some(LogProblem::UnknownText)),
            (&["Error: launch not tracked", CLEAN], Some(LogProblem::UnknownText)),
        ];
        for (lines, flaw) in cases {
            let log = read(&prefixed(lines));
            assert_eq!(log.flaw, flaw, "{lines:?}");
            assert!(!log.raw.is_empty(), "{lines:?}");
        }
    }

    #[test]
    fn a_last_line_with_no_end_is_cut() {
        assert_eq!(read(prefixed(&[CLEAN]).trim_end()).flaw, Some(LogProblem::Cut));
    }

    #[test]
    fn a_summary_does_not_show_that_cuda_was_used() {
        let no_cuda = "Error: Target application terminated before first instrumented API call";
        assert!(!read(&prefixed(&[no_cuda, CLEAN])).used_cuda);
        assert!(read(&prefixed(&[CLEAN])).used_cuda);
    }

    #[test]
    fn raw_text_is_bounded() {
        let raw = read(&prefixed(&[&"Error ".repeat(999)]).repeat(999)).raw;
        assert_eq!((raw.len(), raw[0].len()), (30, 515));
    }

    #[test]
    fn the_rest_of_a_huge_line_is_not_a_line_of_its_own() {
        let text = "x".repeat(64 * 1024) + &prefixed(&[CLEAN]);
        assert_eq!(read(&text).flaw, Some(LogProblem::NoSummary));
        assert_eq!(read(&(text + &prefixed(&[CLEAN]))).flaw, None);
    }

    #[test]
    fn a_failed_read_is_not_the_end_of_the_log() {
        struct BadDisk;
        impl Read for BadDisk {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(io::Error::other("bad disk"))
            }
        }
        let text = prefixed(&[CLEAN]);
        let input = io::BufReader::new(text.as_bytes().chain(BadDisk));
        assert_eq!(SanitizerLog::read(input).unwrap_err().to_string(), "bad disk");
    }
}
