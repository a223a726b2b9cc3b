//! Tells the findings that are mistakes from those that only follow from an earlier one.

use crate::finding::{Finding, FindingKind};

/// The errors after which a context is dead: each later call fails, and nothing can be freed.
const FATAL_ERRORS: [u32; 8] = [700, 710, 714, 715, 716, 717, 718, 719];

/// These calls only return the error of an earlier one.
const ERROR_QUERIES: [&str; 2] = ["cudaGetLastError", "cudaPeekAtLastError"];

pub(crate) struct FoldedFinding<'a> {
    pub(crate) cause: &'a Finding,
    pub(crate) effects: Vec<&'a Finding>,
}

/// `findings` must be in the order of the log. Each is in the result once, as a cause or an effect.
pub(crate) fn fold(findings: &[Finding]) -> Vec<FoldedFinding<'_>> {
    let mut folded: Vec<FoldedFinding<'_>> = Vec::new();
    // The index in `folded` of what killed the context, once a call has shown that it is dead.
    let mut fatal_fault = None;
    for finding in findings {
        let code = finding.error_code();
        let cause = if code.is_some_and(|code| FATAL_ERRORS.contains(&code)) {
            let cause = folded.iter().rposition(|earlier| is_fault(earlier.cause)).or(fatal_fault);
            // With no fault to blame, this error is the next to be shown and stands for one.
            fatal_fault = cause.or(Some(folded.len()));
            cause
        } else if finding.kind == FindingKind::Leak {
            fatal_fault
        } else if code.is_some() && is_error_query(finding) {
            folded.iter().rposition(|earlier| earlier.cause.error_code() == code)
        } else {
            None
        };
        match cause {
            Some(index) => folded[index].effects.push(finding),
            None => folded.push(FoldedFinding { cause: finding, effects: Vec::new() }),
        }
    }
    folded
}

/// Whether it is a fault in a kernel, of a kind that can end the context.
fn is_fault(finding: &Finding) -> bool {
    use FindingKind::{Barrier, DeviceHeap, InvalidAccess, Other};
    matches!(finding.kind, InvalidAccess | DeviceHeap | Barrier | Other)
        && !finding.device_stack.is_empty()
}

fn is_error_query(finding: &Finding) -> bool {
    finding.api.as_deref().is_some_and(|api| ERROR_QUERIES.contains(&api))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Frame;

    /// `fault`, `leak`, or an API error as `call:code`.
    fn finding(word: &str) -> Finding {
        let mut finding = Finding::default();
        if let Some((api, code)) = word.split_once(':') {
            finding.kind = FindingKind::ApiError;
            finding.api = Some(api.to_owned());
            finding.message = format!("Program hit X (error {code})");
        } else if word == "leak" {
            finding.kind = FindingKind::Leak;
        } else {
            finding.device_stack.push(Frame::parse("fill()+0x10"));
        }
        finding
    }

    #[test]
    fn only_what_follows_from_a_cause_is_folded() {
        let cases: [(_, &[usize]); 8] = [
            ("fault sync:719 free:719 leak", &[3]),
            ("fault leak", &[0, 0]),
            ("leak fault sync:719", &[0, 1]),
            ("fault copy:1 sync:719", &[1, 0]),
            ("copy:1 sync:700 free:700 leak", &[0, 2]),
            ("copy:1 cudaGetLastError:1 leak", &[1, 0]),
            ("copy:1 cudaGetLastError:9", &[0, 0]),
            ("copy:1 set:1", &[0, 0]),
        ];
        for (words, expected) in cases {
            let findings: Vec<_> = words.split(' ').map(finding).collect();
            let effects: Vec<_> = fold(&findings).iter().map(|shown| shown.effects.len()).collect();
            assert_eq!(effects, expected, "{words}");
        }
    }
}
