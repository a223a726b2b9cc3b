//! Reads what libtest and its mimics print for `--list`.

use itertools::Itertools;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Listing {
    /// With the benchmarks, which `cargo test` runs once.
    pub(crate) names: Vec<String>,
    pub(crate) has_tests: bool,
    /// Whether it ends with libtest's count, such as `2 tests, 0 benchmarks`.
    pub(crate) has_count: bool,
}

impl Listing {
    pub(crate) fn parse(output: &str) -> Self {
        let mut listing = Self::default();
        // A target runner such as `mpirun -n 2` starts the program more than once.
        for line in output.lines().unique() {
            match line.rsplit_once(": ") {
                Some((name, kind @ ("test" | "bench" | "benchmark"))) => {
                    listing.has_tests |= kind == "test";
                    listing.names.push(name.to_owned());
                }
                _ => listing.has_count |= is_count(line),
            }
        }
        listing
    }
}

pub fn listed_names(output: &str) -> Vec<String> {
    Listing::parse(output).names
}

fn is_count(line: &str) -> bool {
    let words = line.split(' ').collect_vec();
    matches!(words[..], [.., "test," | "tests,", _, "benchmark" | "benchmarks"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_has_each_name_once() {
        let listing =
            Listing::parse("a: b: test\nfast: benchmark\na: b: test\n\n1 test, 1 benchmark");
        let names = vec!["a: b".to_owned(), "fast".to_owned()];
        assert_eq!(listing, Listing { names, has_tests: true, has_count: true });
        assert_eq!(Listing::parse("all done: fine"), Listing::default());
        assert!(!Listing::parse("fast: benchmark").has_tests);
    }
}
