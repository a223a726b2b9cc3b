//! Follows a log as it grows, and says when the test should be stopped.
//!
//! Past its print limit the sanitizer still handles each error, which can take longer than any
//! time limit, and nothing new can be learnt by waiting.

use serde::{Deserialize, Serialize};

use crate::log::{LogParser, MAX_LINE_LEN};

/// With Rust's backtraces, 10,000 errors take 25 to 80 MB, so the print limit usually comes first.
const MAX_LOG_MIB: u64 = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
pub enum LogLimit {
    #[display("the sanitizer had reached its print limit")]
    PrintLimit,
    #[display("the sanitizer's log had reached {MAX_LOG_MIB} MiB")]
    Size,
}

pub struct LogMonitor {
    /// 0 means that there is none.
    print_limit: u64,
    size: u64,
    unfinished_line: Vec<u8>,
    parser: LogParser,
}

impl LogMonitor {
    pub(crate) fn new(print_limit: u64) -> Self {
        Self { print_limit, size: 0, unfinished_line: Vec::new(), parser: LogParser::default() }
    }

    /// Takes the bytes that the log has gained since the last call, cut anywhere. Gives the limit
    /// that is reached, unless the log has its summary and so the test is over.
    pub fn read(&mut self, new_bytes: &[u8]) -> Option<LogLimit> {
        self.size += new_bytes.len() as u64;
        for piece in new_bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = MAX_LINE_LEN as usize - self.unfinished_line.len();
            self.unfinished_line.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.parser.read_line(&self.unfinished_line);
                self.unfinished_line.clear();
            }
        }
        if self.parser.has_summary() {
            None
        } else if self.print_limit > 0 && self.parser.errors_read() >= self.print_limit {
            Some(LogLimit::PrintLimit)
        } else if self.size >= MAX_LOG_MIB << 20 {
            Some(LogLimit::Size)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ERROR: &str =
        "========= Leaked 8 bytes at 0x10\n=========     Host Frame: f\n========= \n";

    #[test]
    fn the_print_limit_is_reached_when_the_last_error_is_whole() {
        let log = ERROR.repeat(3);
        let mut meter = LogMonitor::new(3);
        let reached = log.bytes().position(|byte| meter.read(&[byte]).is_some());
        assert_eq!(reached, Some(log.len() - 1));
        assert_eq!(meter.read(b""), Some(LogLimit::PrintLimit));
    }

    #[test]
    fn a_test_that_is_over_is_not_stopped() {
        let log = format!("{ERROR}========= ERROR SUMMARY: 1 error\n");
        assert_eq!(LogMonitor::new(1).read(log.as_bytes()), None);
    }

    #[test]
    fn with_no_print_limit_the_size_stops_the_test() {
        let mut meter = LogMonitor::new(0);
        assert_eq!(meter.read(ERROR.as_bytes()), None);
        meter.size = (128 << 20) - 100_001;
        assert_eq!(meter.read(&vec![b'x'; 100_000]), None);
        assert_eq!(meter.read(b"x"), Some(LogLimit::Size));
        assert_eq!(meter.unfinished_line.len(), 64 * 1024);
    }
}
