//! Reads a cargo command that the user gives to `exec`. It does no IO.

use std::{ffi::OsString, path::Path};

use clap::Parser;

use super::CommandLine;
use crate::flags::{BuildFlags, TargetFlags, WorkspaceFlags};

/// Those that use the dev profile unless a flag says otherwise.
const DEV_SUBCOMMANDS: [&str; 11] =
    ["build", "b", "check", "c", "clippy", "doc", "d", "run", "r", "test", "t"];

pub(crate) struct CargoLine {
    pub(crate) may_be_release: bool,
    /// If it is a `cargo build` that `cargo gpu build` could do as well.
    pub(crate) build: Option<PlainBuild>,
}

#[derive(Parser)]
pub(crate) struct PlainBuild {
    #[command(flatten)]
    pub(crate) flags: BuildFlags,
    #[command(flatten)]
    targets: TargetFlags,
    #[arg(long)]
    locked: bool,
    #[arg(long)]
    offline: bool,
    #[arg(long)]
    frozen: bool,
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    #[arg(short, long)]
    quiet: bool,
}

impl CargoLine {
    /// `None` if the program is not cargo.
    pub(crate) fn parse(line: &[OsString]) -> Option<Self> {
        let (program, words) = line.split_first()?;
        if !Path::new(program).ends_with("cargo") {
            return None;
        }
        let is_one_of = |names: &[&str]| {
            words.first().is_some_and(|word| names.iter().any(|name| word == name))
        };
        let may_choose_profile = |word: &OsString| {
            let word = word.to_string_lossy();
            match word.strip_prefix("--") {
                Some(long) => {
                    ["release", "profile", "config"].iter().any(|name| long.starts_with(name))
                }
                None => word.starts_with('-') && word.contains('r'),
            }
        };
        let mut cargos_own = words.iter().take_while(|word| *word != "--");
        Some(Self {
            may_be_release: !is_one_of(&DEV_SUBCOMMANDS) || cargos_own.any(may_choose_profile),
            build: PlainBuild::try_parse_from(words).ok().filter(|_| is_one_of(&["build", "b"])),
        })
    }
}

impl PlainBuild {
    /// What cargo gets besides the flags, and those that `exec` was `given`.
    pub(crate) fn arguments(&self, given: &WorkspaceFlags) -> CommandLine {
        let mut arguments = self.targets.for_cargo();
        arguments.switch("--locked", self.locked && !given.is_locked());
        arguments.switch("--offline", self.offline && !given.is_offline());
        arguments.switch("--frozen", self.frozen);
        arguments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Option<CargoLine> {
        CargoLine::parse(&Vec::from_iter(line.split(' ').map(OsString::from)))
    }

    #[test]
    fn a_line_may_be_a_release_unless_it_is_sure_to_use_the_dev_profile() {
        for line in ["cargo build", "/bin/cargo test --features x -- --release"] {
            assert!(!parse(line).unwrap().may_be_release, "{line}");
        }
        for line in
            ["cargo build -qr", "cargo run --profile=x", "cargo install x", "cargo my-alias"]
        {
            assert!(parse(line).unwrap().may_be_release, "{line}");
        }
        assert!(parse("make cargo").is_none());
    }

    #[test]
    fn only_a_build_whose_every_flag_is_known_can_be_checked() {
        assert!(parse("cargo build --release -p a --lib --locked").unwrap().build.is_some());
        for line in ["cargo test", "cargo build --target wasm32-wasip2", "cargo build --help"] {
            assert!(parse(line).unwrap().build.is_none(), "{line}");
        }
    }
}
