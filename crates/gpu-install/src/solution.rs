//! What the solver chose, and the parts of it that one library needs.

use gpu_core::lock::Package;
use itertools::Itertools;

#[derive(Debug, Clone)]
pub(crate) struct Solved {
    pub(crate) package: Package,
    /// The names of the packages that it depends on.
    pub(crate) needs: Vec<String>,
}

/// Sorted by package.
#[derive(Debug, Clone)]
pub(crate) struct Solution(pub(crate) Vec<Solved>);

impl Solution {
    pub(crate) fn packages(&self) -> Vec<Package> {
        self.0.iter().map(|solved| solved.package.clone()).collect()
    }

    /// The package, and all that it needs.
    pub(crate) fn whole(&self, name: &str) -> Vec<Package> {
        self.reachable(name, |_| true)
    }

    /// The package, and the packages of headers that it needs. conda-forge keeps a library's
    /// headers and stub in a `-dev` package, which depends on the library itself.
    pub(crate) fn headers(&self, name: &str) -> Vec<Package> {
        self.reachable(name, |needed| needed.ends_with("-dev") || needed.contains("-dev_"))
    }

    fn reachable(&self, start: &str, is_followed: impl Fn(&str) -> bool) -> Vec<Package> {
        let mut found: Vec<Package> = Vec::new();
        let mut waiting = vec![start];
        while let Some(name) = waiting.pop() {
            let solved = self.0.iter().find(|solved| solved.package.name == name);
            if let Some(solved) = solved.filter(|solved| !found.contains(&solved.package)) {
                found.push(solved.package.clone());
                waiting.extend(
                    solved.needs.iter().map(String::as_str).filter(|name| is_followed(name)),
                );
            }
        }
        found
    }
}

/// Adds the packages whose names are not in `set` yet, and keeps it sorted.
pub(crate) fn add_missing(set: &mut Vec<Package>, more: Vec<Package>) {
    *set = set.drain(..).chain(more).unique_by(|package| package.name.clone()).sorted().collect();
}

#[cfg(test)]
mod tests {
    use gpu_core::{digest::Digest, join};

    use super::*;

    fn solved(name: &str, needs: &[&str]) -> Solved {
        let text = String::new;
        let package = Package {
            name: name.to_owned(),
            version: text(),
            channel: text(),
            subdir: text(),
            file: text(),
            size: 0,
            sha256: Digest::new(name),
        };
        Solved { package, needs: needs.iter().map(ToString::to_string).collect() }
    }

    #[test]
    fn headers_leave_out_the_library_and_what_only_it_needs() {
        let solution = Solution(vec![
            solved("cudnn", &["libcudnn-dev"]),
            solved("libcudnn-dev", &["libcudnn", "__glibc"]),
            solved("libcudnn", &["libcublas", "libcudnn-dev"]),
            solved("libcublas", &[]),
            solved("nccl", &[]),
        ]);
        let names =
            |packages: Vec<Package>| join(packages.iter().map(|package| &package.name), " ");
        assert_eq!(names(solution.headers("cudnn")), "cudnn libcudnn-dev");
        assert_eq!(names(solution.whole("cudnn")), "cudnn libcudnn-dev libcudnn libcublas");
    }
}
