//! The arguments for another program.

use std::ffi::OsString;

#[derive(Clone, Default)]
pub(crate) struct CommandLine(pub(crate) Vec<OsString>);

impl CommandLine {
    pub(crate) fn words(&mut self, words: impl IntoIterator<Item = impl Into<OsString>>) {
        self.0.extend(words.into_iter().map(Into::into));
    }

    pub(crate) fn switch(&mut self, name: &str, is_on: bool) {
        self.0.extend(is_on.then(|| name.into()));
    }

    /// Joined with `=`, so that a value which starts with `-` stays a value.
    pub(crate) fn values(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = impl Into<OsString>>,
    ) {
        for value in values {
            self.0.push(OsString::from_iter([name.into(), "=".into(), value.into()]));
        }
    }
}
