//! The options that one sanitizer has, from its `--help`.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OptionForm {
    Switch,
    WithValue,
}

/// Each long name, with its dashes.
pub(crate) fn listed_options(help: &str) -> BTreeMap<&str, OptionForm> {
    help.lines().filter_map(listed_option).collect()
}

/// `  --name arg (=1)` or `  -n [ --name ]`. A description is indented further, and can name options.
fn listed_option(line: &str) -> Option<(&str, OptionForm)> {
    if !line.starts_with("  -") {
        return None;
    }
    let words = line.split_whitespace().filter(|word| *word != "]");
    let mut words = words.skip_while(|word| !word.starts_with("--"));
    let name = words.next()?;
    let form = if words.next() == Some("arg") { OptionForm::WithValue } else { OptionForm::Switch };
    Some((name, form))
}

#[cfg(test)]
mod tests {
    use super::{OptionForm::*, *};

    #[test]
    fn options_are_read_and_descriptions_are_not() {
        let help = "Options:
  -c [ --count ] arg (=0)   How many. See also
                            --other
  --fast                    Takes no arg
  --size arg
";
        let expected = [("--count", WithValue), ("--fast", Switch), ("--size", WithValue)];
        assert_eq!(listed_options(help), expected.into());
    }
}
