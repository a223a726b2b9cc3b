//! A test's findings as people read them: each cause with its source, and its effects in one line.

use gpu_core::count;

use crate::{
    finding::{Finding, FindingKind, error_count},
    fold::{FoldedFinding, fold},
    frame::Location,
    outcome::SanitizerOutcome,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RenderedFinding {
    pub text: String,
    /// Where an annotation belongs.
    pub location: Option<Location>,
}

impl SanitizerOutcome {
    /// `source` gives the whole text of a file, from the disk or from a bundle. It is asked by the
    /// path that the compiler recorded.
    pub fn explain(&self, mut source: impl FnMut(&str) -> Option<String>) -> Vec<RenderedFinding> {
        let mut shown = Vec::new();
        for FoldedFinding { cause, effects } in fold(&self.findings) {
            let location = cause.location.clone();
            let line =
                location.as_ref().and_then(|place| source_line(&source(&place.file)?, place));
            let text = cause.render_with_note(line.as_deref(), describe_effects(&effects));
            shown.push(RenderedFinding { text, location });
        }
        shown
    }
}

fn source_line(text: &str, place: &Location) -> Option<String> {
    let index = usize::try_from(place.line).ok()?.checked_sub(1)?;
    text.lines().nth(index).map(str::to_owned)
}

fn describe_effects(effects: &[&Finding]) -> Option<String> {
    let mut parts = Vec::new();
    for (kind, noun) in [(FindingKind::ApiError, "API error"), (FindingKind::Leak, "leak")] {
        let total = error_count(effects.iter().copied().filter(|effect| effect.kind == kind));
        if total > 0 {
            parts.push(count(usize::try_from(total).unwrap_or(usize::MAX), noun));
        }
    }
    (!parts.is_empty()).then(|| format!("followed by: {}", parts.join(" and ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_the_file_lacks_is_not_shown() {
        let line = |line| source_line("one\r\ntwo", &Location { file: String::new(), line });
        assert_eq!([0, 1, 3].map(line), [None, Some("one".to_owned()), None]);
    }
}
