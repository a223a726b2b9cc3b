//! The arguments after `--`, as libtest reads them.

const TAKE_A_VALUE: [&str; 4] = ["--test-threads", "--logfile", "--shuffle-seed", "-Z"];

#[derive(Debug, Default)]
pub(crate) struct LibtestArguments {
    pub(crate) filters: Vec<String>,
    pub(crate) skips: Vec<String>,
    pub(crate) is_exact: bool,
    /// Those that select no test by its name, such as `--nocapture` and `--ignored`.
    options: Vec<String>,
}

impl LibtestArguments {
    pub(crate) fn parse(words: &[String]) -> Self {
        let mut parsed = Self::default();
        let mut words = words.iter().cloned();
        while let Some(word) = words.next() {
            let (flag, value) = word.split_once('=').map_or((&*word, None), |(a, b)| (a, Some(b)));
            let mut value = || value.map(str::to_owned).or_else(|| words.next());
            match flag {
                "--" => parsed.filters.extend(&mut words),
                "--exact" => parsed.is_exact = true,
                "--skip" => parsed.skips.extend(value()),
                // These change the listing and the summary, which only the runner reads.
                "--format" | "--color" => _ = value(),
                "-q" | "--quiet" => {}
                _ if TAKE_A_VALUE.contains(&flag) => {
                    parsed.options.extend([flag.to_owned()].into_iter().chain(value()));
                }
                _ if word.starts_with('-') => parsed.options.push(word),
                _ => parsed.filters.push(word),
            }
        }
        parsed
    }

    pub(crate) fn options(&self) -> &[String] {
        &self.options
    }

    /// All of them, for a program that selects its tests itself.
    pub(crate) fn all(&self) -> Vec<String> {
        let skips = self.skips.iter().flat_map(|skip| ["--skip".to_owned(), skip.clone()]);
        let exact = self.is_exact.then(|| "--exact".to_owned());
        [self.options.clone(), skips.chain(exact).collect(), self.filters.clone()].concat()
    }

    pub(crate) fn for_one_test(&self, name: &str) -> Vec<String> {
        [&self.options[..], &["--exact".into(), "--".into(), name.into()]].concat()
    }

    pub(crate) fn runs_ignored_tests(&self) -> bool {
        self.options.iter().any(|option| option == "--ignored" || option == "--include-ignored")
    }

    /// Whether libtest would run a test of this name.
    pub(crate) fn selects(&self, name: &str) -> bool {
        // libtest-mimic lists a test as `[KIND] NAME`, and selects it by its name alone.
        let bare = name.strip_prefix('[').and_then(|it| Some(it.split_once("] ")?.1));
        let matches = |part: &String| match self.is_exact {
            true => name == part || bare == Some(part),
            false => name.contains(part),
        };
        (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.skips.iter().any(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> LibtestArguments {
        LibtestArguments::parse(&Vec::from_iter(line.split_whitespace().map(str::to_owned)))
    }

    #[test]
    fn a_name_is_selected_as_libtest_selects_it() {
        for line in ["", "--nocapture", "other smo", "--test-threads 1 --skip x", "--exact smoke"] {
            assert!(parse(line).selects("smoke"), "{line}");
        }
        for line in ["other", "--skip smo", "--skip=smo", "--exact smo", "-- --x"] {
            assert!(!parse(line).selects("smoke"), "{line}");
        }
        assert!(parse("--exact smoke").selects("[kind] smoke"));
    }

    #[test]
    fn one_test_gets_the_options_and_no_other_name() {
        let parsed = parse("a --skip b --nocapture --test-threads=2 -q --format json --exact");
        assert_eq!(parsed.for_one_test("c").join(" "), "--nocapture --test-threads 2 --exact -- c");
        assert_eq!(parsed.all().join(" "), "--nocapture --test-threads 2 --skip b --exact a");
    }
}
