//! A finding as plain text, laid out like rustc's errors.

use gpu_core::{count, join};

use crate::{finding::Finding, frame::Location};

impl Finding {
    /// `source` is the text of the line at `location`, if the caller could read it.
    pub fn render(&self, source: Option<&str>) -> String {
        self.render_with_note(source, None)
    }

    pub(crate) fn render_with_note(&self, source: Option<&str>, note: Option<String>) -> String {
        let width = self.location.as_ref().map_or(1, |place| place.line.to_string().len());
        let gutter = " ".repeat(width);
        let mut lines = vec![format!("error[{}]: {}", self.kind.name(), self.message)];
        if let Some(location) = &self.location {
            lines.push(format!("{gutter}--> {location}"));
            lines.extend(snippet(location, source.unwrap_or_default(), &gutter));
        }
        lines.extend(self.notes().iter().chain(&note).map(|note| format!("{gutter} = {note}")));
        lines.join("\n")
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.is_assertion() {
            notes.extend(self.kernel.as_ref().map(|kernel| format!("kernel: {kernel}")));
        }
        notes.extend(self.api.as_ref().map(|api| format!("api: {api}")));
        if self.count > 1 {
            notes.push(format!("count: {}", errors(self.count)));
        }
        if let (Some(thread), Some(block)) = (self.thread, self.block) {
            let (thread, block) = (join(thread, ","), join(block, ","));
            notes.push(format!("first: thread ({thread}) in block ({block})"));
        }
        notes.extend(self.accesses.iter().map(|access| format!("access: {access}")));
        notes.extend(self.details.iter().map(|detail| format!("note: {detail}")));
        // A single frame with a location would only repeat the kernel and the location.
        let repeats = matches!(self.device_stack.as_slice(), [frame] if frame.location.is_some());
        if !repeats && !self.is_assertion() {
            // A function that calls itself is shown once.
            let calls = self.stack().chunk_by(|callee, caller| callee == caller);
            notes.extend(calls.map(|same| format!("in: {}", same[0])));
        }
        if self.device_stack.is_empty() && !self.libraries.is_empty() {
            notes.push(format!("libraries: {}", join(&self.libraries, ", ")));
        }
        if self.location.is_none() && self.is_assertion() {
            notes.push("hint: the assertion's line is printed on the test's stderr".to_owned());
        } else if self.location.is_none() && !self.device_stack.is_empty() {
            notes.push("hint: to see the line, set CARGO_GPU_LINEINFO=1".to_owned());
        }
        notes
    }
}

/// The sanitizer knows no column, so the whole line is marked.
fn snippet(location: &Location, source: &str, gutter: &str) -> Vec<String> {
    let source = source.trim_end().replace('\t', "    ").replace(char::is_control, " ");
    let code = source.trim_start();
    if code.is_empty() {
        return Vec::new();
    }
    let indent = &source[..source.len() - code.len()];
    vec![
        format!("{gutter} |"),
        format!("{} | {source}", location.line),
        format!("{gutter} | {indent}{}", "^".repeat(code.chars().count())),
    ]
}

pub(crate) fn errors(number: u64) -> String {
    count(usize::try_from(number).unwrap_or(usize::MAX), "error")
}
