//! Targets in every spelling that people use, and the images that they ask for.

use std::{collections::BTreeSet, fmt, str::FromStr};

use crate::{Error, Result, arch::Arch, image::Image};

/// Which code a target asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    /// SASS, and PTX if it is the module's newest plain target.
    Default,
    /// `+PTX`: both.
    WithPtx,
    /// `-real`: SASS only.
    Real,
    /// `-virtual` or `compute_`: PTX only.
    Virtual,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub arch: Arch,
    pub form: Form,
}

impl Target {
    /// As `archs` in a manifest spells it: `90a`, `86+PTX`, `90-virtual`.
    pub fn bare(self) -> String {
        let ending = match self.form {
            Form::Default => "",
            Form::WithPtx => "+PTX",
            Form::Real => "-real",
            Form::Virtual => "-virtual",
        };
        format!("{}{ending}", self.arch.bare())
    }
}

impl From<Arch> for Target {
    fn from(arch: Arch) -> Self {
        Self { arch, form: Form::Default }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form {
            Form::Virtual => Image::ptx(self.arch).fmt(f),
            _ => write!(f, "sm_{}", self.bare()),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, form) = split_form(text);
        Ok(Self { arch: name.parse()?, form })
    }
}

serde_as_text!(Target);

fn split_form(word: &str) -> (String, Form) {
    let word = word.trim().to_ascii_lowercase();
    let endings = [("+ptx", Form::WithPtx), ("-real", Form::Real), ("-virtual", Form::Virtual)];
    for (ending, form) in endings {
        if let Some(name) = word.strip_suffix(ending) {
            return (name.to_owned(), form);
        }
    }
    let form = if word.starts_with("compute_") { Form::Virtual } else { Form::Default };
    (word, form)
}

/// One word of a target list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Word {
    Target(Target),
    /// A generation such as `Ampere`, with what it stands for.
    Generation(&'static str, Vec<Target>),
    Native,
    Locked,
    All,
    AllMajor,
}

const GENERATIONS: &[(&str, &[u32])] = &[
    ("Maxwell", &[50, 52]),
    ("Pascal", &[60, 61]),
    ("Volta", &[70]),
    ("Turing", &[75]),
    ("Ampere", &[80, 86]),
    ("Ada", &[89]),
    ("Hopper", &[90]),
    ("Blackwell", &[100, 120]),
];

/// Reads a list that `;`, `,` or spaces separate.
pub fn parse_words(list: &str) -> Result<Vec<Word>> {
    let words = list.split(|c: char| c == ';' || c == ',' || c.is_whitespace());
    let words: Vec<_> =
        words.filter(|word| !word.is_empty()).map(parse_word).collect::<Result<_>>()?;
    if words.is_empty() {
        return Err(Error::input("the list of archs is empty").hint("name one, such as 86"));
    }
    Ok(words)
}

fn parse_word(word: &str) -> Result<Word> {
    let (name, form) = split_form(word);
    if let Some((name, sms)) =
        GENERATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name))
    {
        let targets = sms.iter().map(|sm| Target { arch: Arch::plain(*sm), form });
        return Ok(Word::Generation(name, targets.collect()));
    }
    match word.to_ascii_lowercase().as_str() {
        "native" => Ok(Word::Native),
        "locked" => Ok(Word::Locked),
        "all" => Ok(Word::All),
        "all-major" => Ok(Word::AllMajor),
        _ => word.parse().map(Word::Target).map_err(|_| {
            Error::input(format!("`{word}` is not a GPU arch"))
                .hint("write it as 86, 8.6, sm_86, 90a, 8.6+PTX, compute_90, Ampere or native")
        }),
    }
}

/// Reads a list that has to mean the same on every machine. The result is sorted.
pub fn parse_fixed(list: &str) -> Result<Vec<Target>> {
    let mut targets = BTreeSet::new();
    for word in parse_words(list)? {
        match word {
            Word::Target(target) => targets.extend([target]),
            Word::Generation(_, members) => targets.extend(members),
            _ => {
                return Err(Error::input(format!("`{list}` depends on the machine or toolkit"))
                    .hint("name the archs themselves, such as 80 and 90"));
            }
        }
    }
    Ok(targets.into_iter().collect())
}

/// The images of a module that is built for `targets`, sorted.
pub fn images(targets: &[Target]) -> Vec<Image> {
    let mut images = BTreeSet::new();
    for target in targets {
        if target.form != Form::Virtual {
            images.insert(Image::sass(target.arch));
        }
        if matches!(target.form, Form::WithPtx | Form::Virtual) {
            images.insert(Image::ptx(target.arch));
        }
    }
    let carriers = targets.iter().filter(|target| target.form != Form::Real);
    let newest = carriers.map(|target| target.arch).max_by_key(|arch| (arch.is_plain(), *arch));
    images.extend(newest.map(Image::ptx));
    images.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::join;

    #[test]
    fn every_spelling_gives_its_images() {
        for (list, expected) in [
            ("86", "sm_86 compute_86"),
            (" SM_86 ", "sm_86 compute_86"),
            ("80,90", "sm_80 sm_90 compute_90"),
            ("10.0", "sm_100 compute_100"),
            ("compute_90", "compute_90"),
            ("sm_90a", "sm_90a compute_90a"),
            ("80 100f", "sm_80 compute_80 sm_100f"),
            ("8.0+PTX;8.6 9.0a", "sm_80 compute_80 sm_86 compute_86 sm_90a"),
            ("Ampere", "sm_80 sm_86 compute_86"),
            ("ada;HOPPER", "sm_89 sm_90 compute_90"),
            ("80-real;90-virtual", "sm_80 compute_90"),
            ("80;90-real", "sm_80 compute_80 sm_90"),
            ("86-real", "sm_86"),
            ("86,8.6,", "sm_86 compute_86"),
        ] {
            assert_eq!(join(images(&parse_fixed(list).unwrap()), " "), expected, "{list}");
        }
    }

    #[test]
    fn nonsense_is_refused_with_a_hint() {
        for list in ["", ";", "banana", "8", "8.60", "sm_", "86x", "+86", "086", "8.6.1", "é"] {
            assert!(parse_words(list).unwrap_err().hint.is_some(), "{list}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_parses_prints_as_text_that_means_the_same(
            list in "((sm_|compute_|é)?[0-9]{1,2}\\.?[0-9][af]?(\\+PTX|-real|-virtual)?[;, ]){1,2}"
        ) {
            if let Ok(targets) = parse_fixed(&list) {
                prop_assert_eq!(&parse_fixed(&join(&targets, ";")).unwrap(), &targets);
                let bare = join(targets.iter().map(|target| target.bare()), " ");
                prop_assert_eq!(parse_fixed(&bare).unwrap(), targets);
            }
        }
    }
}
