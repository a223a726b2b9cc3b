//! Reads a log of any size in bounded memory, and checks that its numbers add up.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    fmt,
    io::{self, BufRead, Read},
};

use serde::{Deserialize, Serialize};

use crate::{
    Finding,
    finding::Identity,
    record::{Record, without_severity},
    scan::{after, keep, number},
};

const PREFIX: &str = "=========";
const LONGEST_LINE: u64 = 64 * 1024;
const MOST_FINDINGS: usize = 500;
const MOST_RAW_LINES: usize = 30;

/// How the sanitizer says that it cannot check this GPU. It counts these among the errors.
const UNSUPPORTED: [&str; 3] =
    ["Device not supported", "Failed to initialize WDDM", "GPU debugging features are disabled"];

/// Why a log does not show the whole run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    Cut,
    NoSummary,
    UnknownText,
    Miscounted,
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cut => "the sanitizer's log is cut off",
            Self::NoSummary => "the sanitizer's log does not end in a summary",
            Self::UnknownText => "the sanitizer reported something that is not a known finding",
            Self::Miscounted => "the sanitizer counted more errors than its log holds",
        })
    }
}

/// What one run of the sanitizer wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Log {
    pub(crate) findings: Vec<Finding>,
    /// Errors that are known only by their number.
    pub(crate) unlisted: u64,
    pub(crate) used_cuda: bool,
    pub(crate) unsupported: bool,
    pub(crate) flaw: Option<Flaw>,
    /// The records that were not understood, or else the end of the log.
    pub(crate) raw: Vec<String>,
}

impl Log {
    /// Fails only if `input` does. A log that was never written reads as [`io::empty`].
    pub fn read(mut input: impl BufRead) -> io::Result<Self> {
        let mut parser = Parser::default();
        let mut line = Vec::new();
        while input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
            if !line.ends_with(b"\n") && input.skip_until(b'\n')? == 0 {
                parser.cut = line.starts_with(b"=");
            }
            parser.read_line(String::from_utf8_lossy(&line).trim_end());
            line.clear();
        }
        Ok(parser.finish())
    }
}

#[derive(Default)]
struct Parser {
    /// The open record, with its first lines in case it proves to be unknown.
    record: Option<Record>,
    record_lines: Vec<String>,
    findings: Vec<Finding>,
    positions: HashMap<Identity, usize>,
    counts: Counts,
    unknown_lines: Vec<String>,
    last_lines: VecDeque<String>,
    /// An unknown record speaks of trouble, such as a launch that was not tracked.
    alarmed: bool,
    summarized: bool,
    never_used_cuda: bool,
    unsupported: bool,
    cut: bool,
}

#[derive(Default)]
struct Counts {
    /// By the summary.
    total: u64,
    /// Of the total, over the print limit.
    unprinted: u64,
    /// Beside the total, lost when a buffer filled.
    skipped: u64,
    /// Records read as findings.
    read: u64,
    /// Of those read, over `MOST_FINDINGS`.
    dropped: u64,
}

impl Parser {
    fn read_line(&mut self, line: &str) {
        if self.last_lines.len() == MOST_RAW_LINES {
            self.last_lines.pop_front();
        }
        self.last_lines.push_back(keep(line));

        // Any other line is the program's own output.
        let Some(text) = line.strip_prefix(PREFIX).filter(|it| !it.starts_with('=')) else {
            return;
        };
        // A heading can have one space too many. The lines under it have four or more.
        match self.record.as_mut().filter(|_| text.starts_with("    ")) {
            Some(record) => record.read_line(text.trim_start()),
            None => self.read_heading(text.trim_start()),
        }
        if self.record.is_some() && self.record_lines.len() < MOST_RAW_LINES {
            self.record_lines.push(keep(line));
        }
    }

    fn read_heading(&mut self, heading: &str) {
        self.close_record();
        let text = without_severity(heading);
        if heading == "COMPUTE-SANITIZER" {
            self.summarized = false;
        } else if text.starts_with("Target application terminated before first instrumented") {
            self.never_used_cuda = true;
        } else if UNSUPPORTED.iter().any(|start| text.starts_with(start)) {
            self.unsupported = true;
        } else if !is_routine(text) && self.read_count(text).is_none() {
            self.record = Some(Record::new(heading));
        }
    }

    /// `None` if the text is not a line of the summary.
    fn read_count(&mut self, text: &str) -> Option<()> {
        let add = |sum: &mut u64, more| *sum = sum.saturating_add(more);
        if let Some(summary) = text.strip_prefix("RACECHECK SUMMARY: ") {
            let (displayed, rest) = number(summary)?;
            let (errors, rest) = number(after(rest, " displayed (")?)?;
            let (warnings, _) = number(after(rest, ", ")?)?;
            let total = errors.saturating_add(warnings).max(displayed);
            add(&mut self.counts.total, total);
            add(&mut self.counts.unprinted, total - displayed);
            self.summarized = true;
            return Some(());
        }
        let summary = text.strip_prefix("ERROR SUMMARY: ");
        match number(summary.unwrap_or(text))? {
            (errors, "error" | "errors") if summary.is_some() => {
                add(&mut self.counts.total, errors);
                self.summarized = true;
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
        let Some(record) = self.record.take() else { return };
        match record.finish() {
            Some(finding) => self.add_finding(finding),
            None => {
                self.alarmed |= self.record_lines.iter().any(|line| is_alarming(line));
                self.unknown_lines.append(&mut self.record_lines);
                self.unknown_lines.truncate(MOST_RAW_LINES);
            }
        }
        self.record_lines.clear();
    }

    fn add_finding(&mut self, finding: Finding) {
        self.counts.read += 1;
        // An earlier summary cannot vouch for what came after it.
        self.summarized = false;
        match self.positions.entry(finding.identity()) {
            Entry::Occupied(position) => self.findings[*position.get()].count += 1,
            Entry::Vacant(_) if self.findings.len() == MOST_FINDINGS => self.counts.dropped += 1,
            Entry::Vacant(position) => {
                position.insert(self.findings.len());
                self.findings.push(finding);
            }
        }
    }

    fn flaw(&self) -> Option<Flaw> {
        let Counts { total, unprinted, read, .. } = self.counts;
        if self.cut {
            Some(Flaw::Cut)
        } else if self.alarmed || (total > 0 && !self.unknown_lines.is_empty()) {
            Some(Flaw::UnknownText)
        } else if !self.summarized && (!self.never_used_cuda || read > 0) {
            Some(Flaw::NoSummary)
        } else if total > read.saturating_add(unprinted) {
            Some(Flaw::Miscounted)
        } else {
            None
        }
    }

    fn finish(mut self) -> Log {
        self.close_record();
        let flaw = self.flaw();
        let Counts { unprinted, skipped, dropped, .. } = self.counts;
        Log {
            findings: self.findings,
            unlisted: unprinted.saturating_add(skipped).saturating_add(dropped),
            used_cuda: !self.never_used_cuda,
            unsupported: self.unsupported,
            flaw,
            raw: match flaw {
                Some(Flaw::UnknownText) => self.unknown_lines,
                _ => self.last_lines.into(),
            },
        }
    }
}

/// Says nothing that the records or the test's own exit status do not.
fn is_routine(text: &str) -> bool {
    text.is_empty()
        || text.starts_with("LEAK SUMMARY: ")
        || text == "Target application returned an error"
        || text.ends_with("clearing it before target process launch.")
}

fn is_alarming(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    ["error", "warning", "fatal", "fail", "hazard", "summary"].iter().any(|it| line.contains(it))
}
