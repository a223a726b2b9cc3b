//! Finds the line of a failed `assert`. The log lacks it, and CUDA prints it on the test's stderr.

use gpu_core::join;

use crate::{
    finding::Finding,
    frame::Location,
    scan::{after, printable},
};

struct FailedAssertion<'a> {
    location: Location,
    function: &'a str,
    /// `[0,0,0], thread: [1,0,0]`, where the first is the block.
    block_and_thread: &'a str,
    condition: &'a str,
}

impl<'a> FailedAssertion<'a> {
    /// Reads ``path:line: function: block: [0,0,0], thread: [1,0,0] Assertion `x` failed.``
    fn parse(line: &'a str) -> Option<Self> {
        // libtest can leave `test name ... ` at the start of the line.
        let line = line.strip_prefix("test ").and_then(|rest| after(rest, " ... ")).unwrap_or(line);
        let (place, rest) = line.split_once(": block: ")?;
        let (block_and_thread, condition) = rest.split_once(" Assertion ")?;
        let (path_and_line, function) = place.split_once(": ")?;
        let (file, number) = path_and_line.rsplit_once(':')?;
        let location = Location { file: printable(file), line: number.parse().ok()? };
        Some(Self { location, function, block_and_thread, condition })
    }

    fn is_from_first_thread_of(&self, finding: &Finding) -> bool {
        let (Some(block), Some(thread)) = (finding.block, finding.thread) else { return false };
        self.block_and_thread == format!("[{}], thread: [{}]", join(block, ","), join(thread, ","))
    }
}

pub(crate) fn locate_assertions(findings: &mut [Finding], output: &str) {
    let assertions = || output.lines().filter_map(FailedAssertion::parse);
    for finding in findings.iter_mut().filter(|finding| finding.is_assertion()) {
        // The caller may have kept only the end of the output, which has other threads' lines.
        let own = assertions().find(|assertion| assertion.is_from_first_thread_of(finding));
        if let Some(assertion) = own.or_else(|| assertions().next()) {
            let FailedAssertion { location, function, condition, .. } = assertion;
            finding.location = Some(location);
            finding.details.push(printable(&format!("in {function}, assertion {condition}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located(kernel: &str, thread: u32) -> Option<String> {
        let output = "running 1 test
test sums ... /my app/a.cu:7: void ns::f(int *): block: [0,0,0], thread: [1,0,0] Assertion `a` failed.
/my app/a.cu:9: void ns::f(int *): block: [0,0,0], thread: [2,0,0] Assertion `b` failed.";
        let mut findings = [Finding {
            kernel: Some(kernel.to_owned()),
            block: Some([0; 3]),
            thread: Some([thread, 0, 0]),
            ..Finding::default()
        }];
        locate_assertions(&mut findings, output);
        findings[0].location.as_ref().map(Location::to_string)
    }

    #[test]
    fn an_assertion_takes_its_own_thread_s_line_or_else_the_first() {
        assert_eq!(located("__assertfail", 2).unwrap(), "/my app/a.cu:9");
        assert_eq!(located("__assertfail", 5).unwrap(), "/my app/a.cu:7");
        assert_eq!(located("fill", 2), None);
    }
}
