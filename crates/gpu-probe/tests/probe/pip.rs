//! Drift and its repair in a real virtual environment, made by the Python in `GPU_TEST_PYTHON`.

use std::process::Command;

use gpu_probe::{Prober, snapshot::Snapshot};
use libtest_mimic::Trial;

use crate::{
    fakes::{self, Fake, Wheel},
    sandbox::{Sandbox, assert_has, required},
};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_moved_wheel_is_caught_and_put_back_alone,
        a_file_that_another_wheel_overwrote_is_put_back,
        a_repair_that_fails_or_changes_nothing_is_an_error,
    ]
}

/// A virtual environment with NCCL 7.2.0 and its dependency, and the snapshot of that.
struct Job {
    sandbox: Sandbox,
    prober: Prober,
    snapshot: Snapshot,
}

impl Job {
    fn start() -> Self {
        let sandbox = Sandbox::new();
        let python = required("GPU_TEST_PYTHON");
        fakes::run(Command::new(python).args(["-m", "venv"]).arg(sandbox.path("venv")));
        for (version, helper) in [("7.2.0", "helper==2"), ("7.1.0", "helper==1")] {
            publish(
                &sandbox,
                "nvidia-nccl-cu12",
                version,
                &[Fake::nccl(version, "12.9")],
                &[helper],
            );
        }
        for version in ["1", "2"] {
            publish(&sandbox, "helper", version, &[], &[]);
        }
        pip(&sandbox, &["install", "nvidia-nccl-cu12==7.2.0"]);
        let prober = sandbox.prober(&[]).envs(offline(&sandbox));
        let snapshot = Snapshot::take(&prober, &[]).unwrap();
        assert_eq!(snapshot.check(&prober, &[]), Ok(()));
        Self { sandbox, prober, snapshot }
    }

    fn drift(&self) -> String {
        self.sandbox.machine_error(self.snapshot.check(&self.prober, &[]))
    }

    /// The packages that were reinstalled.
    fn restore(&self) -> gpu_core::Result<Vec<String>> {
        let mut started = Vec::new();
        let restored =
            self.snapshot.restore(&self.prober, &[], |it| started.push(it.to_string()))?;
        assert_eq!(restored.len(), started.len());
        assert_eq!(self.snapshot.check(&self.prober, &[]), Ok(()));
        Ok(started)
    }
}

fn offline(sandbox: &Sandbox) -> [(&'static str, std::ffi::OsString); 3] {
    let on = |name| (name, "1".into());
    [on("PIP_NO_INDEX"), on("PIP_NO_CACHE_DIR"), ("PIP_FIND_LINKS", sandbox.list(&["wheels"]))]
}

fn publish(sandbox: &Sandbox, name: &str, version: &str, libraries: &[Fake], requires: &[&str]) {
    Wheel { name, version, libraries, requires }
        .pack(&sandbox.path("venv/bin/python"), &sandbox.path("wheels"));
}

fn pip(sandbox: &Sandbox, args: &[&str]) -> String {
    let mut python = Command::new(sandbox.path("venv/bin/python"));
    fakes::run(python.args(["-m", "pip"]).args(args).envs(offline(sandbox)))
}

fn a_moved_wheel_is_caught_and_put_back_alone() {
    let job = Job::start();
    pip(&job.sandbox, &["install", "nvidia-nccl-cu12==7.1.0"]);
    let drift = job.drift();
    assert_has(&drift, "was: NCCL 7.2.0 for CUDA 12.9 (pip nvidia-nccl-cu12 7.2.0)");
    assert_has(&drift, "now: NCCL 7.1.0 for CUDA 12.9 (pip nvidia-nccl-cu12 7.1.0)");
    assert_eq!(pip(&job.sandbox, &["freeze"]), "helper==1\nnvidia-nccl-cu12==7.1.0\n");

    assert_eq!(job.restore().unwrap(), ["pip nvidia-nccl-cu12 7.2.0"]);
    assert_eq!(pip(&job.sandbox, &["freeze"]), "helper==1\nnvidia-nccl-cu12==7.2.0\n");
    assert_eq!(job.restore().unwrap(), [""; 0]);
}

fn a_file_that_another_wheel_overwrote_is_put_back() {
    let job = Job::start();
    publish(&job.sandbox, "nvidia-nccl-cu13", "7.2.0", &[Fake::nccl("7.2.0", "13.0")], &[]);
    pip(&job.sandbox, &["install", "nvidia-nccl-cu13"]);
    assert_has(&job.drift(), "now: NCCL 7.2.0 for CUDA 13.0 (pip nvidia-nccl-cu13 7.2.0)");
    assert_eq!(job.restore().unwrap(), ["pip nvidia-nccl-cu12 7.2.0"]);
}

fn a_repair_that_fails_or_changes_nothing_is_an_error() {
    let job = Job::start();
    let failure = || job.sandbox.machine_error(job.restore());
    pip(&job.sandbox, &["install", "nvidia-nccl-cu12==7.1.0"]);
    std::fs::remove_dir_all(job.sandbox.path("wheels")).unwrap();
    assert_has(&failure(), "pip could not put nvidia-nccl-cu12 7.2.0 back");

    publish(&job.sandbox, "nvidia-nccl-cu12", "7.2.0", &[Fake::nccl("7.1.0", "12.9")], &[]);
    let unchanged = failure();
    assert_has(&unchanged, "now: NCCL 7.1.0 for CUDA 12.9 (pip nvidia-nccl-cu12 7.2.0)");
    assert_has(&unchanged, "nvidia-nccl-cu12==7.2.0 is not the recorded build");

    pip(&job.sandbox, &["uninstall", "--yes", "pip"]);
    assert_has(&failure(), "run `uv pip install --no-deps --reinstall --python venv/bin/python3.");
}
