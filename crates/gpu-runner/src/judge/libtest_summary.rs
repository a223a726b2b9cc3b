//! Reads the line with which libtest and its mimics end a run.

/// The counts of a line such as `test result: ok. 1 passed; 0 failed; 2 ignored; …`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Summary {
    pub(super) passed: usize,
    pub(super) failed: usize,
    pub(super) ignored: usize,
}

impl Summary {
    /// Rustdoc prints one for each kind of doctest.
    pub(super) fn parse_all(output: &str) -> Vec<Self> {
        output.lines().filter_map(Self::parse).collect()
    }

    /// Whether a line such as `running 2 tests` has no summary after it.
    pub(super) fn is_missing(output: &str) -> bool {
        let is_start = |line: &str| {
            let count = line.strip_prefix("running ").and_then(|rest| rest.split_once(" test"));
            count.is_some_and(|(count, _)| count.parse::<usize>().is_ok())
        };
        output.lines().rev().take_while(|line| Self::parse(line).is_none()).any(is_start)
    }

    fn parse(line: &str) -> Option<Self> {
        let (_, counts) = line.split_once("test result: ")?.1.split_once(". ")?;
        let count = |kind| counts.split("; ").find_map(|it| it.strip_suffix(kind)?.parse().ok());
        let [passed, failed, ignored] = [" passed", " failed", " ignored"].map(count);
        Some(Self { passed: passed?, failed: failed?, ignored: ignored? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_is_read_with_or_without_colour() {
        for result in ["ok", "\x1b[32mok\x1b[0m"] {
            let line = format!("test result: {result}. 1 passed; 2 failed; 3 ignored; 0 measured");
            assert_eq!(Summary::parse_all(&line), [Summary { passed: 1, failed: 2, ignored: 3 }]);
        }
        assert_eq!(Summary::parse_all("test result: fine. all passed"), []);
    }
}
