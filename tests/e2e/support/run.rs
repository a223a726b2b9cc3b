//! Runs a program, and asserts on how it ended.

use std::{
    ffi::OsStr,
    net::TcpListener,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, Command, Stdio},
};

use gpu_core::vars;
use serde_json::Value;

pub(crate) struct Run(Command);

pub(crate) struct Outcome {
    /// As a shell gives it: 128 plus the signal, if one ended it.
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A program that runs in a process group of its own.
pub(crate) struct Running(Child);

impl Run {
    /// The program sees no GPU, and none of the developer's own settings but the store and mirror.
    /// It cannot reach RunPod: it has no key, and nothing can listen on port 0.
    pub(crate) fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        let own = [
            vars::TOOLKIT,
            vars::UNLOCKED,
            vars::KERNELS,
            vars::PREBUILT,
            vars::REQUIRE,
            vars::LINEINFO,
            vars::PREPEND_FLAGS,
            vars::APPEND_FLAGS,
            vars::POD_TIMEOUT,
            vars::RUNPOD_KEY,
        ];
        let others = [
            "GITHUB_ACTIONS",
            "CARGO_TERM_COLOR",
            "LD_LIBRARY_PATH",
            "VIRTUAL_ENV",
            "CONDA_PREFIX",
        ];
        for name in own.into_iter().chain(others).chain(vars::TARGET_LISTS) {
            command.env_remove(name);
        }
        let names = std::env::vars().map(|(name, _)| name);
        for name in names.filter(|name| cargo_gpu_cuda::is_set_by_cargo_run(name)) {
            command.env_remove(name);
        }
        command.env(vars::RUNPOD_URL, "http://127.0.0.1:0");
        command.env("CUDA_VISIBLE_DEVICES", "").stdin(Stdio::null());
        Self(command)
    }

    pub(crate) fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub(crate) fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    /// Arguments as a shell would split them.
    pub(crate) fn line(self, line: &str) -> Self {
        self.args(shlex::split(line).unwrap())
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.0.env_remove(name);
        self
    }

    pub(crate) fn in_folder(mut self, folder: &Path) -> Self {
        self.0.current_dir(folder).env("PWD", folder);
        self
    }

    pub(crate) fn first_on_path(self, folder: &Path) -> Self {
        let set = self.0.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value);
        let rest = set.map_or_else(|| std::env::var_os("PATH").unwrap(), ToOwned::to_owned);
        self.env("PATH", format!("{}:{}", folder.display(), rest.display()))
    }

    /// With CMake, Ninja, make, Python and the compiler launchers that the tests install.
    pub(crate) fn with_builders(self) -> Self {
        self.first_on_path(&super::tools::folder("GPU_TEST_TOOLS").join("bin"))
    }

    /// A mirror that refuses every connection.
    pub(crate) fn without_network(self) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        self.env(vars::MIRROR, format!("http://{address}")).env("NO_PROXY", "127.0.0.1")
    }

    pub(crate) fn start(mut self) -> Running {
        let command = self.0.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        // A test run in the background inherits these as ignored.
        for signal in [libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: `signal` is async-signal-safe.
            unsafe { command.pre_exec(move || Ok(_ = libc::signal(signal, libc::SIG_DFL))) };
        }
        Running(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Outcome {
        self.start().exits(code)
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Outcome {
        self.exits(0)
    }

    /// What it printed goes to the test's own output.
    pub(crate) fn succeeds(self) -> bool {
        let output = self.start().0.wait_with_output().unwrap();
        print!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
        output.status.success()
    }

    /// Expects an error of ours: this exit code, these words, and a hint.
    #[track_caller]
    pub(crate) fn fails(self, code: i32, words: &str) -> Outcome {
        self.exits(code).says(words).says("hint: ")
    }

    /// The report of a run with `--json`.
    #[track_caller]
    pub(crate) fn report(self) -> Value {
        self.arg("--json").ok().json()["report"].take()
    }

    /// The compilers that a build ran, sorted.
    #[track_caller]
    pub(crate) fn jobs(self) -> Vec<String> {
        let report = self.report();
        let jobs = report["jobs"].as_array().unwrap().iter();
        let mut names = Vec::from_iter(jobs.map(|job| job["name"].as_str().unwrap().to_owned()));
        names.sort();
        names
    }
}

impl Running {
    /// Signals the whole group, as a terminal does.
    pub(crate) fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes plain integers.
        assert_eq!(unsafe { libc::kill(-(self.0.id() as i32), signal) }, 0);
    }

    /// Kills the whole group, with no chance to tidy up.
    pub(crate) fn kill(mut self) {
        self.signal(libc::SIGKILL);
        self.0.wait().unwrap();
    }

    pub(crate) fn end(self) -> Outcome {
        let output = self.0.wait_with_output().unwrap();
        let code = output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap());
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        Outcome { code, stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn exits(self, expected: i32) -> Outcome {
        let outcome = self.end();
        let Outcome { code, stdout, stderr } = &outcome;
        assert_eq!(*code, expected, "the exit code\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
        outcome
    }
}

impl Outcome {
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.has(words), "no {words:?} in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn never_says(self, words: &str) -> Self {
        assert!(!self.has(words), "{words:?} in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    fn has(&self, words: &str) -> bool {
        self.stdout.contains(words) || self.stderr.contains(words)
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let document: Value =
            self.stdout.parse().unwrap_or_else(|_| panic!("not JSON: {}", self.stdout));
        assert_eq!(document["exit-code"], self.code);
        document
    }
}
