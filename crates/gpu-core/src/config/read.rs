//! Reads one table of a manifest, and says on which line it is wrong.

use std::{cell::Cell, ops::Range};

use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use crate::{Error, Result, did_you_mean};

/// Reads the value under the dotted `key`, if the manifest has it. `file` names it in errors.
pub fn read_key<T: DeserializeOwned>(text: &str, file: &str, key: &str) -> Result<Option<T>> {
    let root = DeTable::parse(text).map_err(|error| locate(&error, text, file))?;
    let root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));
    let found = key.split_terminator('.').try_fold(&root, |table, part| table.get_ref().get(part));
    let Some(mut table) = found.cloned() else {
        return Ok(None);
    };
    let mut ambiguous = Vec::new();
    numbers_to_text(&mut table, text, TrailingZero::Ambiguous, &mut ambiguous);
    // An ambiguous number is still a float, which no key of ours takes. So it is an error only
    // if `T` reads it, and never in a table that `T` skips, such as another tool's metadata.
    T::deserialize(ValueDeserializer::from(table)).map(Some).map_err(|error| {
        let is_at_fault =
            |number: &Range<usize>| error.span().is_some_and(|span| span.contains(&number.start));
        match ambiguous.into_iter().find(is_at_fault) {
            Some(number) => refuse_ambiguous(number, text, file),
            None => locate(&error, text, file),
        }
    })
}

/// How to take a number such as `12.10`, which other TOML readers take for `12.1`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TrailingZero {
    Ambiguous,
    Kept,
}

/// Turns each number into the text that was typed, so that `archs = [80, 8.6]` works and
/// `EPS = 1.0` stays a float. An ambiguous one is left as it is, and its place goes into the list.
fn numbers_to_text(
    value: &mut Spanned<DeValue<'_>>,
    text: &str,
    trailing_zero: TrailingZero,
    ambiguous: &mut Vec<Range<usize>>,
) {
    let span = value.span();
    match value.get_mut() {
        DeValue::Table(table) => {
            for (key, value) in table.iter_mut() {
                let trailing_zero = match key.get_ref().as_ref() {
                    "defines" | "env" => TrailingZero::Kept,
                    _ => trailing_zero,
                };
                numbers_to_text(value, text, trailing_zero, ambiguous);
            }
        }
        DeValue::Array(items) => {
            for item in items.iter_mut() {
                numbers_to_text(item, text, trailing_zero, ambiguous);
            }
        }
        number @ (DeValue::Integer(_) | DeValue::Float(_)) => {
            let typed = text[span.clone()].replace('_', "");
            let fraction = typed.split_once('.').map_or("", |(_, fraction)| fraction);
            if trailing_zero == TrailingZero::Ambiguous
                && fraction.len() > 1
                && fraction.ends_with('0')
            {
                ambiguous.push(span);
            } else {
                *number = DeValue::String(typed.into());
            }
        }
        _ => {}
    }
}

fn refuse_ambiguous(number: Range<usize>, text: &str, file: &str) -> Error {
    let place = position(text, number.start, file);
    let typed = text[number].replace('_', "");
    let read_as = typed.parse::<f64>().unwrap_or_default();
    Error::input(format!("TOML reads {typed} as the number {read_as:?}"))
        .note(place)
        .hint(format!("quote the one that you mean: \"{typed}\" or \"{read_as:?}\""))
}

thread_local! {
    /// serde keeps only the text of an error, so the error itself waits here for [`locate`].
    static REJECTION: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Fails a `Deserialize` with this error.
pub fn reject<E: serde::de::Error>(error: Error) -> E {
    REJECTION.set(Some(error.clone()));
    E::custom(error)
}

/// Gives a TOML error its line, and the nearest key if it is about an unknown one.
pub(crate) fn locate(error: &toml::de::Error, text: &str, file: &str) -> Error {
    let message = error.message().trim();
    let rejection = REJECTION.take().filter(|own| own.to_string() == error.message());
    let mut quoted = message.split('`').skip(1).step_by(2);
    let mut located = match quoted.next() {
        Some(typed) if message.starts_with("unknown field") => {
            Error::input(format!("unknown key `{typed}`")).hint(did_you_mean(typed, quoted))
        }
        Some(typed) if message.starts_with("unknown variant") => {
            Error::input(format!("unknown value `{typed}`")).hint(did_you_mean(typed, quoted))
        }
        _ => rejection.unwrap_or_else(|| Error::input(message)),
    };
    located.hint.get_or_insert_with(|| "correct that line".to_owned());
    located.note(error.span().map_or(format!("in {file}"), |at| position(text, at.start, file)))
}

fn position(text: &str, offset: usize, file: &str) -> String {
    let before = &text.as_bytes()[..offset.min(text.len())];
    let index = before.iter().filter(|byte| **byte == b'\n').count();
    let line = text.lines().nth(index).unwrap_or_default();
    format!("{file}:{}: {}", index + 1, line.trim())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::de::IgnoredAny;

    use super::*;
    use crate::config::{LibraryRequirement, Output};

    #[test]
    fn a_rejected_value_keeps_its_hint_whatever_its_text_and_lends_it_to_no_other() {
        let error = read_key::<Output>(r#"a = "x\n  hint: y""#, "gpu.toml", "a").unwrap_err();
        assert_eq!(error.message, "`x\n  hint: y` is not an output");
        assert_eq!(error.hint.unwrap(), "use one of `fatbin`, `ptx`, `static`");

        assert!(toml::from_str::<BTreeMap<String, Output>>("a = 'x'").is_err());
        let error = read_key::<bool>("a = 'x'", "gpu.toml", "a").unwrap_err();
        assert!(error.message.contains("expected a boolean"), "{error}");
    }

    #[test]
    fn a_wrong_value_in_a_table_that_has_a_shorthand_is_shown_on_its_own_line() {
        let text = "[a]\nheaders-only = true\nversion = 'x'";
        let error = read_key::<LibraryRequirement>(text, "gpu.toml", "a").unwrap_err();
        assert_eq!(error.notes, ["gpu.toml:3: version = 'x'"]);
    }

    #[test]
    fn a_trailing_zero_is_refused_only_where_it_is_read() {
        let text = "[workspace.metadata]\nother.threshold = 0.50\ngpu.toolkit = [12.9, 12.10]";
        assert!(read_key::<IgnoredAny>(text, "Cargo.toml", "workspace").unwrap().is_some());
        let tools: BTreeMap<String, IgnoredAny> =
            read_key(text, "Cargo.toml", "workspace.metadata").unwrap().unwrap();
        assert_eq!(tools.len(), 2);

        let ours = read_key::<Vec<String>>(text, "Cargo.toml", "workspace.metadata.gpu.toolkit");
        assert_eq!(ours.unwrap_err().message, "TOML reads 12.10 as the number 12.1");
    }
}
