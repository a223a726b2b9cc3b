//! Drift and its repair with real pip, in environments made from the Python in `GPU_TEST_PYTHON`.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_probe::{Prober, snapshot::Snapshot};
use libtest_mimic::Trial;

use crate::{
    fakes::{self, Fake, Wheel},
    sandbox::{Sandbox, assert_has, link, required},
};

const RECORDED: &str = "nvidia-nccl-cu12==7.2.0";
const OLDER: &str = "nvidia-nccl-cu12==7.1.0";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_moved_wheel_is_caught_and_put_back_alone,
        a_file_that_another_wheel_overwrote_is_put_back,
        a_repair_that_fails_or_changes_nothing_is_an_error,
        an_externally_managed_python_gets_its_wheel_back,
        the_user_site_of_an_externally_managed_python_gets_its_wheel_back,
        the_command_in_the_hint_works_in_an_externally_managed_python,
    ]
}

/// A Python in a sandbox, whose pip installs only from the folder `wheels` there.
struct TestPython {
    sandbox: Sandbox,
    program: PathBuf,
}

impl TestPython {
    fn venv() -> Self {
        let sandbox = Sandbox::new();
        let python = required("GPU_TEST_PYTHON");
        fakes::run(Command::new(python).args(["-m", "venv"]).arg(sandbox.path("venv")));
        Self { program: sandbox.path("venv/bin/python"), sandbox }
    }

    /// A copy of the interpreter with packages of its own, and with the marker of PEP 668. pip
    /// ignores that marker in a virtual environment.
    fn externally_managed() -> Self {
        let sandbox = Sandbox::new();
        let original = required("GPU_TEST_PYTHON").canonicalize().unwrap();
        let query = "import sysconfig; print(sysconfig.get_path('stdlib'))";
        let stdlib = fakes::run(Command::new(&original).args(["-c", query]));
        let stdlib = Path::new(stdlib.trim());
        let name = stdlib.file_name().unwrap();
        let own_stdlib = sandbox.path("lib").join(name);
        for entry in fs::read_dir(stdlib).unwrap() {
            let entry = entry.unwrap().file_name();
            if entry != "site-packages" && entry != "EXTERNALLY-MANAGED" {
                link(stdlib.join(&entry), &own_stdlib.join(&entry));
            }
        }
        let program = sandbox.path("bin").join(name);
        link(&program, &sandbox.path("bin/python3"));
        fs::copy(original, &program).unwrap();

        let python = Self { sandbox, program };
        fakes::run(python.command().args(["-m", "ensurepip"]));
        fakes::write(&own_stdlib.join("EXTERNALLY-MANAGED"), "[externally-managed]\n");
        let refusal = python.command().args(["-m", "pip", "install", RECORDED]).output().unwrap();
        assert_has(&String::from_utf8_lossy(&refusal.stderr), "externally-managed-environment");
        python
    }

    fn env(&self) -> Vec<(&'static str, OsString)> {
        vec![
            ("HOME", self.sandbox.list(&["home"])),
            ("PIP_BREAK_SYSTEM_PACKAGES", "0".into()),
            ("PIP_FIND_LINKS", self.sandbox.list(&["wheels"])),
            ("PIP_NO_CACHE_DIR", "1".into()),
            ("PIP_NO_INDEX", "1".into()),
            // The standard library is shared with the original.
            ("PYTHONDONTWRITEBYTECODE", "1".into()),
        ]
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.envs(self.env());
        command
    }

    fn pip(&self, args: &[&str]) -> String {
        let mut python = self.command();
        fakes::run(python.args(["-m", "pip"]).args(args).env("PIP_BREAK_SYSTEM_PACKAGES", "1"))
    }

    fn prober(&self) -> Prober {
        self.sandbox.prober(&[]).envs(self.env())
    }

    fn publish(&self, name: &str, version: &str, libraries: &[Fake], requires: &[&str]) {
        Wheel { name, version, libraries, requires }
            .pack(&self.program, &self.sandbox.path("wheels"));
    }

    /// Installs NCCL 7.2.0 and its dependency with `flags`, and takes the snapshot of that.
    fn record(&self, flags: &[&str]) -> Snapshot {
        for (version, requirement) in [("7.2.0", "extra==2"), ("7.1.0", "extra==1")] {
            let libraries = [Fake::nccl(version, "12.9")];
            self.publish("nvidia-nccl-cu12", version, &libraries, &[requirement]);
        }
        for version in ["1", "2"] {
            self.publish("extra", version, &[], &[]);
        }
        self.pip(&[&["install", RECORDED], flags].concat());
        let snapshot = Snapshot::take(&self.prober(), &[]).unwrap();
        assert_eq!(snapshot.check(&self.prober(), &[]), Ok(()));
        snapshot
    }

    fn drift(&self, snapshot: &Snapshot) -> String {
        self.sandbox.machine_error(snapshot.check(&self.prober(), &[]))
    }

    /// The packages that were reinstalled.
    fn restore(&self, snapshot: &Snapshot) -> gpu_core::Result<Vec<String>> {
        let mut started = Vec::new();
        // A setting of the user's must not send the package to another folder.
        let prober = self.prober().envs([("PIP_USER", "1")]);
        let restored = snapshot.restore(&prober, &[], |owner| started.push(owner.to_string()))?;
        assert_eq!(restored.len(), started.len());
        assert_eq!(snapshot.check(&prober, &[]), Ok(()));
        Ok(started)
    }
}

fn a_moved_wheel_is_caught_and_put_back_alone() {
    let python = TestPython::venv();
    let snapshot = python.record(&[]);
    python.pip(&["install", OLDER]);
    let drift = python.drift(&snapshot);
    assert_has(&drift, "was: NCCL 7.2.0 for CUDA 12.9 (pip nvidia-nccl-cu12 7.2.0)");
    assert_has(&drift, "now: NCCL 7.1.0 for CUDA 12.9 (pip nvidia-nccl-cu12 7.1.0)");
    assert_eq!(python.pip(&["freeze"]), format!("extra==1\n{OLDER}\n"));

    assert_eq!(python.restore(&snapshot).unwrap(), ["pip nvidia-nccl-cu12 7.2.0"]);
    assert_eq!(python.pip(&["freeze"]), format!("extra==1\n{RECORDED}\n"));
    assert_eq!(python.restore(&snapshot).unwrap(), [""; 0]);
}

fn a_file_that_another_wheel_overwrote_is_put_back() {
    let python = TestPython::venv();
    let snapshot = python.record(&[]);
    python.publish("nvidia-nccl-cu13", "7.2.0", &[Fake::nccl("7.2.0", "13.0")], &[]);
    python.pip(&["install", "nvidia-nccl-cu13"]);
    let drift = python.drift(&snapshot);
    assert_has(&drift, "now: NCCL 7.2.0 for CUDA 13.0 (pip nvidia-nccl-cu13 7.2.0)");
    assert_eq!(python.restore(&snapshot).unwrap(), ["pip nvidia-nccl-cu12 7.2.0"]);
}

fn a_repair_that_fails_or_changes_nothing_is_an_error() {
    let python = TestPython::venv();
    let snapshot = python.record(&[]);
    let failure = || python.sandbox.machine_error(python.restore(&snapshot));
    python.pip(&["install", OLDER]);
    fs::remove_dir_all(python.sandbox.path("wheels")).unwrap();
    assert_has(&failure(), "pip could not put nvidia-nccl-cu12 7.2.0 back");

    python.publish("nvidia-nccl-cu12", "7.2.0", &[Fake::nccl("7.1.0", "12.9")], &[]);
    let unchanged = failure();
    assert_has(&unchanged, "now: NCCL 7.1.0 for CUDA 12.9 (pip nvidia-nccl-cu12 7.2.0)");
    assert_has(&unchanged, "nvidia-nccl-cu12==7.2.0 is not the recorded build");

    python.pip(&["uninstall", "--yes", "pip"]);
    assert_has(&failure(), "run `uv pip install --no-deps --reinstall --python venv/bin/python3.");
}

fn an_externally_managed_python_gets_its_wheel_back() {
    let python = TestPython::externally_managed();
    let snapshot = python.record(&[]);
    python.pip(&["install", OLDER]);
    assert_eq!(python.restore(&snapshot).unwrap(), ["pip nvidia-nccl-cu12 7.2.0"]);
    assert_eq!(python.pip(&["freeze", "--user"]), "");
}

fn the_user_site_of_an_externally_managed_python_gets_its_wheel_back() {
    let python = TestPython::externally_managed();
    // The interpreter of a user site is looked for beside it before the machine's own.
    let name = python.program.file_name().unwrap();
    link(&python.program, &python.sandbox.path("home/.local/bin").join(name));
    let snapshot = python.record(&["--user"]);
    python.pip(&["install", "--user", OLDER]);
    assert_eq!(python.restore(&snapshot).unwrap(), ["pip nvidia-nccl-cu12 7.2.0"]);
    assert_eq!(python.pip(&["freeze", "--user"]), format!("extra==1\n{RECORDED}\n"));
}

fn the_command_in_the_hint_works_in_an_externally_managed_python() {
    let python = TestPython::externally_managed();
    let snapshot = python.record(&[]);
    python.pip(&["install", OLDER]);
    let (wheels, away) = (python.sandbox.path("wheels"), python.sandbox.path("away"));
    fs::rename(&wheels, &away).unwrap();
    let error = python.restore(&snapshot).unwrap_err().to_string();
    fs::rename(&away, &wheels).unwrap();

    let (_, command) = error.trim_end_matches('`').rsplit_once('`').unwrap();
    fakes::run(Command::new("sh").args(["-c", command]).envs(python.env()));
    assert_eq!(snapshot.check(&python.prober(), &[]), Ok(()));
}
