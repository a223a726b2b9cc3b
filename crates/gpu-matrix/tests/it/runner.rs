//! Runs a job's scripts as GitHub would, with a `cargo` and a `cargo-gpu` that record their calls.
//! So do the programs that would change this machine or a repository.

use std::{
    fs,
    os::unix::fs::symlink,
    path::Path,
    process::{Command, Output},
};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const RECORDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/recorder.sh");

pub(crate) struct FakeRunner {
    temp: TempDir,
}

impl FakeRunner {
    /// A runner on which the bundle has been downloaded.
    pub(crate) fn new() -> Self {
        let temp = tempfile::Builder::new().prefix("runner temp").tempdir().unwrap();
        let bin = temp.path().join("bin");
        fs::create_dir(&bin).unwrap();
        for name in ["cargo", "cargo-gpu", "chown", "apt-get", "gh"] {
            symlink(RECORDER, bin.join(name)).unwrap();
        }
        let mut tar = Command::new("tar");
        tar.args(["-czhf", "../bundle.tar.gz", "./cargo-gpu"]).current_dir(bin);
        assert!(tar.status().unwrap().success());
        let runner = Self { temp };
        // No test downloads anything, so `curl` reads files only.
        let only_files = "if [[ $* == *file://* ]]; then PATH=${PATH#*:} exec curl \"$@\"; fi";
        runner.add_program("curl", only_files);
        runner
    }

    /// It is the home folder, the checkout and `RUNNER_TEMP` all at once.
    pub(crate) fn folder(&self) -> &Path {
        self.temp.path()
    }

    /// Puts a script first on `PATH`. Another process writes it, since a file that a forking
    /// thread of ours holds open for writing cannot be run.
    pub(crate) fn add_program(&self, name: &str, body: &str) {
        let write = r#"rm -f "$1" && printf '#!/bin/bash\n%s\n' "$0" > "$1" && chmod +x "$1""#;
        let path = self.folder().join("bin").join(name);
        assert!(Command::new("sh").args(["-c", write, body]).arg(path).status().unwrap().success());
    }

    /// Runs the step of this name. Each expression in its variables gives its own text.
    pub(crate) fn run_named(&self, job: &Value, name: &str) -> Output {
        self.run_step(job, step_named(job, name), &str::to_owned)
    }

    /// Runs the scripts of `job` for one of its rows. Each must succeed.
    pub(crate) fn run(&self, job: &Value, row: usize) {
        assert_eq!(self.first_failure(job, row), None);
    }

    /// Runs them until one fails, and gives its step's name and its output.
    pub(crate) fn first_failure(&self, job: &Value, row: usize) -> Option<(Value, Output)> {
        let row = &job["strategy"]["matrix"]["include"][row];
        let value_of = |name: &str| match name.strip_prefix("matrix.") {
            Some(key) if row[key].is_string() => evaluate(&row[key], &|name| panic!("{name}")),
            Some(key) if row[key].is_null() => String::new(),
            Some(key) => row[key].to_string(),
            None if name == "runner.temp" => self.temp.path().display().to_string(),
            None if name.starts_with("secrets.") => format!("({name})"),
            None => panic!("`{name}` is not a simple expression"),
        };
        let scripts = steps(job).filter(|step| step["run"].is_string());
        let mut outputs =
            scripts.map(|step| (step["name"].clone(), self.run_step(job, step, &value_of)));
        outputs.find(|(_, output)| !output.status.success())
    }

    pub(crate) fn run_step(
        &self,
        job: &Value,
        step: &Value,
        value_of: &dyn Fn(&str) -> String,
    ) -> Output {
        let temp = self.temp.path();
        let env = [job, step].into_iter().filter_map(|owner| owner["env"].as_object()).flatten();
        let path = format!("{}/bin:{}", temp.display(), std::env::var("PATH").unwrap());
        Command::new("bash")
            .args(["--noprofile", "--norc", "-e", "-o", "pipefail", "-c"])
            .arg(step["run"].as_str().unwrap())
            .current_dir(temp)
            .env_clear()
            .env("PATH", path)
            .env("HOME", temp)
            .env("RUNNER_TEMP", temp)
            .env("GITHUB_WORKSPACE", temp)
            .env("RUNNER_TOOL_CACHE", temp.join("tools"))
            .env("GITHUB_ENV", temp.join("variables"))
            .env("GITHUB_PATH", temp.join("path"))
            .envs(env.map(|(name, value)| (name, evaluate(value, value_of))))
            .output()
            .unwrap()
    }

    /// The arguments of each call so far, with `TEMP` for the runner's folder.
    pub(crate) fn calls(&self) -> Vec<Vec<String>> {
        let calls = self.read("calls").replace(self.temp.path().to_str().unwrap(), "TEMP");
        let words = |call: &str| call.split_terminator('\0').map(str::to_owned).collect();
        calls.split_terminator('\u{1}').map(words).collect()
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.temp.path().join(file)).unwrap()
    }
}

pub(crate) fn steps(job: &Value) -> impl Iterator<Item = &Value> {
    job["steps"].as_array().unwrap().iter()
}

pub(crate) fn step_named<'a>(job: &'a Value, name: &str) -> &'a Value {
    steps(job).find(|step| step["name"] == name).unwrap_or_else(|| panic!("no step `{name}`"))
}

/// Replaces each expression in a string, once. `value_of` answers for all but string literals.
pub(crate) fn evaluate(string: &Value, value_of: &dyn Fn(&str) -> String) -> String {
    let (mut rest, mut result) = (string.as_str().unwrap(), String::new());
    while let Some((before, inside)) = rest.split_once("${{") {
        let (expression, after) = inside.split_once("}}").unwrap();
        result += before;
        result += &match expression.trim() {
            literal if literal.starts_with('\'') => literal.trim_matches('\'').to_owned(),
            name => value_of(name),
        };
        rest = after;
    }
    result + rest
}
