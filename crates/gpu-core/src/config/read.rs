//! Reads one table of a manifest, and says on which line it is wrong.

use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use crate::{Error, ErrorKind, Result, did_you_mean};

/// Reads the value under the dotted `key`, if the manifest has it. `file` names it in errors.
pub fn read_key<T: DeserializeOwned>(text: &str, file: &str, key: &str) -> Result<Option<T>> {
    let root = DeTable::parse(text).map_err(|error| locate(&error, text, file))?;
    let root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));
    let found = key.split_terminator('.').try_fold(&root, |table, part| table.get_ref().get(part));
    let Some(mut table) = found.cloned() else {
        return Ok(None);
    };
    numbers_to_text(&mut table, text, file, TrailingZero::Refused)?;
    let value = T::deserialize(ValueDeserializer::from(table));
    value.map(Some).map_err(|error| locate(&error, text, file))
}

/// What becomes of a number such as `12.10`, which other TOML readers take for `12.1`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TrailingZero {
    Refused,
    Kept,
}

/// Turns each number into the text that was typed, so that `archs = [80, 8.6]` works and
/// `EPS = 1.0` stays a float.
fn numbers_to_text(
    value: &mut Spanned<DeValue<'_>>,
    text: &str,
    file: &str,
    trailing_zero: TrailingZero,
) -> Result<()> {
    let span = value.span();
    match value.get_mut() {
        DeValue::Table(table) => table.iter_mut().try_for_each(|(key, value)| {
            let trailing_zero = match key.get_ref().as_ref() {
                "defines" | "env" => TrailingZero::Kept,
                _ => trailing_zero,
            };
            numbers_to_text(value, text, file, trailing_zero)
        }),
        DeValue::Array(items) => {
            items.iter_mut().try_for_each(|item| numbers_to_text(item, text, file, trailing_zero))
        }
        number @ (DeValue::Integer(_) | DeValue::Float(_)) => {
            let typed = text[span.clone()].replace('_', "");
            let fraction = typed.split_once('.').map_or("", |(_, fraction)| fraction);
            if trailing_zero == TrailingZero::Refused
                && fraction.len() > 1
                && fraction.ends_with('0')
            {
                let read_as = typed.parse::<f64>().unwrap_or_default();
                return Err(Error::input(format!("TOML reads {typed} as the number {read_as:?}"))
                    .note(position(text, span.start, file))
                    .hint(format!("quote the one that you mean: \"{typed}\" or \"{read_as:?}\"")));
            }
            *number = DeValue::String(typed.into());
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Gives a TOML error its line, and the nearest key if it is about an unknown one.
pub(crate) fn locate(error: &toml::de::Error, text: &str, file: &str) -> Error {
    let message = error.message().trim();
    let mut quoted = message.split('`').skip(1).step_by(2);
    let mut located = match quoted.next() {
        Some(typed) if message.starts_with("unknown field") => {
            Error::input(format!("unknown key `{typed}`")).hint(did_you_mean(typed, quoted))
        }
        Some(typed) if message.starts_with("unknown variant") => {
            Error::input(format!("unknown value `{typed}`")).hint(did_you_mean(typed, quoted))
        }
        _ => Error::from_text(ErrorKind::Input, message),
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
