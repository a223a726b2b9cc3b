//! A finding as plain text, laid out like rustc's errors.

use crate::{Finding, Frame, Location};
use gpu_core::{count, join};

impl Finding {
    /// `source` is the text of the line at `location`, if the caller could read it.
    pub fn render(&self, source: Option<&str>) -> String {
        let width = self.location.as_ref().map_or(1, |it| it.line.to_string().len());
        let gutter = " ".repeat(width);
        let mut lines = vec![format!("error[{}]: {}", self.kind.name(), self.message)];
        if let Some(location) = &self.location {
            lines.push(format!("{gutter}--> {location}"));
            lines.extend(source.into_iter().flat_map(|it| snippet(location, it, &gutter)));
        }
        lines.extend(self.notes().iter().map(|note| format!("{gutter} = {note}")));
        lines.join("\n")
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        notes.extend(self.kernel.iter().map(|kernel| format!("kernel: {kernel}")));
        notes.extend(self.api.iter().map(|api| format!("api: {api}")));
        if self.count > 1 {
            notes.push(format!("count: {}", errors(self.count)));
        }
        if let (Some(thread), Some(block)) = (self.thread, self.block) {
            let (thread, block) = (join(thread, ","), join(block, ","));
            notes.push(format!("first: thread ({thread}) in block ({block})"));
        }
        notes.extend(self.accesses.iter().map(|access| format!("access: {access}")));
        notes.extend(self.details.iter().map(|detail| format!("note: {detail}")));
        if !self.is_one_known_place() {
            notes.extend(self.stack().iter().map(|frame| format!("in: {frame}")));
        }
        if self.device_stack.is_empty() && !self.libraries.is_empty() {
            notes.push(format!("libraries: {}", join(&self.libraries, ", ")));
        }
        if self.location.is_none() && !self.device_stack.is_empty() {
            notes.push("hint: compile the kernel with `-lineinfo` to see the line".to_owned());
        }
        notes
    }

    /// The location and the kernel already say all that the stack would.
    fn is_one_known_place(&self) -> bool {
        matches!(self.device_stack.as_slice(), [Frame { location: Some(_), .. }])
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
