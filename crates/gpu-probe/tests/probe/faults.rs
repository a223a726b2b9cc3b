//! Libraries that abort, hang, print or are not libraries at all.

use std::{
    fs::File,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use gpu_core::vars;
use gpu_probe::{Prober, libraries::Libraries};
use libtest_mimic::Trial;
use serde_json::Value;

use crate::{
    fakes::{self, ABORT, CHATTER, Fake, HANG},
    sandbox::{Sandbox, assert_has, link, own_prober, this_program},
};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_fault_costs_only_its_own_line,
        a_library_that_fails_only_by_name_is_a_warning,
        printing_does_not_reach_the_report,
        a_hung_library_is_killed_with_its_children,
        a_hung_library_does_not_outlive_the_command,
        a_child_that_cannot_start_is_an_error,
        serving_without_a_prober_is_refused,
    ]
}

/// A command of its own, for tests of its stdout, its timeout and its death.
pub(crate) fn report() {
    let found = Libraries::probe(&own_prober(), &[]).unwrap();
    println!("{}", serde_json::to_string(&found).unwrap());
}

fn reporter(sandbox: &Sandbox) -> Command {
    let mut command = Command::new(this_program());
    command.arg("__report").env("LD_LIBRARY_PATH", sandbox.path("lib"));
    command
}

fn reported_nccl(stdout: &[u8]) -> Value {
    let report: Value = serde_json::from_slice(stdout).unwrap();
    let mut copies = report["copies"].as_array().unwrap().iter();
    copies.find(|copy| copy["name"] == "libnccl.so.7").unwrap().clone()
}

/// Each process that loads it shares a lock with a child, which runs `then`, and both hang.
/// The lock is free again when they are all dead. The child leaves the file `forked`.
fn hanging_nccl(sandbox: &Sandbox, then: &str) -> File {
    let lock = fakes::write(&sandbox.path("lock"), "");
    let hold = format!("int flock(int, int); flock(fileno(fopen({lock:?}, \"r\")), 1);");
    let mark = format!("fclose(fopen({:?}, \"w\"));", sandbox.path("forked"));
    let statements = format!("{hold} if (fork() == 0) {{ {mark} {then} }} {HANG}");
    Fake::nccl("7.1.0", "12.9").on_load(&statements).build(&sandbox.path("lib"));
    File::open(lock).unwrap()
}

#[track_caller]
fn assert_all_end(sandbox: &Sandbox, lock: &File) {
    assert!(sandbox.path("forked").exists(), "the library was never loaded");
    let start = Instant::now();
    while lock.try_lock().is_err() {
        assert!(start.elapsed() < Duration::from_secs(60), "a process is still running");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn a_fault_costs_only_its_own_line() {
    let sandbox = Sandbox::new();
    let nccl = || Fake::nccl("7.1.0", "12.9");
    nccl().on_load(ABORT).build(&sandbox.path("a"));
    nccl().on_load("exit(0);").build(&sandbox.path("b"));
    Fake::new("libnccl.so.7", "").build(&sandbox.path("c"));
    Fake::new("libnccl.so.7", "int ncclGetVersion(int*) { return 3; }").build(&sandbox.path("d"));
    fakes::write(&sandbox.path("e/libnccl.so.7"), "text");
    nccl().build(&sandbox.path("f"));
    let found = sandbox.libraries(&sandbox.prober(&["a", "b", "c", "d", "e", "f"]));
    assert_eq!(
        sandbox.texts(&found.copies),
        [
            "NCCL at a/libnccl.so.7, which crashed with signal 6",
            "NCCL at b/libnccl.so.7, which exited with status 0",
            "NCCL at c/libnccl.so.7, which lacks ncclGetVersion",
            "NCCL at d/libnccl.so.7, which returned error 3 from ncclGetVersion",
            "NCCL at e/libnccl.so.7, which does not load: e/libnccl.so.7: file too short",
            "NCCL 7.1.0 for CUDA 12.9 at f/libnccl.so.7",
        ]
    );
    assert_eq!(found.warnings(), []);
}

fn a_library_that_fails_only_by_name_is_a_warning() {
    let sandbox = Sandbox::new();
    Fake::new("libneeded.so", "").build(&sandbox.path("named"));
    let needs = [format!("-L{}", sandbox.path("named").display()), "-Wl,--no-as-needed".into()];
    let nccl = Fake::nccl("7.1.0", "12.9").flag(&needs[0]).flag(&needs[1]).flag("-lneeded");
    link(nccl.build(&sandbox.path("named")), &sandbox.path("path/libnccl.so.7"));
    let warnings = sandbox.texts(sandbox.libraries(&sandbox.prober(&["path"])).warnings());
    assert_has(&warnings.concat(), "the loader's libnccl.so.7 does not load: libneeded.so:");
}

fn printing_does_not_reach_the_report() {
    let sandbox = Sandbox::new();
    Fake::nccl("7.1.0", "12.9")
        .on_load(&format!("{CHATTER} getchar();"))
        .build(&sandbox.path("lib"));
    // Its input stays open, so a library that could read it would wait until the timeout.
    let (input, _open_end) = std::io::pipe().unwrap();
    let output = reporter(&sandbox).stdin(input).output().unwrap();
    assert_eq!(reported_nccl(&output.stdout)["version"], "7.1.0");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

fn a_hung_library_is_killed_with_its_children() {
    let sandbox = Sandbox::new();
    let lock = hanging_nccl(&sandbox, "");
    let output = reporter(&sandbox).env(vars::PROBE_TIMEOUT, "5").output().unwrap();
    assert_eq!(reported_nccl(&output.stdout)["fault"], "did not answer in 5 s");
    assert_all_end(&sandbox, &lock);
}

fn a_hung_library_does_not_outlive_the_command() {
    let sandbox = Sandbox::new();
    let fifo = sandbox.path("fifo");
    fakes::run(Command::new("mkfifo").arg(&fifo));
    let lock = hanging_nccl(&sandbox, &format!("fclose(fopen({fifo:?}, \"w\"));"));
    let mut command = reporter(&sandbox).stdout(Stdio::null()).spawn().unwrap();
    // Opening it waits until the library has been loaded.
    File::open(fifo).unwrap();
    assert!(lock.try_lock().is_err());
    command.kill().unwrap();
    command.wait().unwrap();
    assert_all_end(&sandbox, &lock);
}

fn a_child_that_cannot_start_is_an_error() {
    let sandbox = Sandbox::new();
    let prober = Prober::new(Default::default(), sandbox.path("missing"), &["__probe"]);
    let error = sandbox.machine_error(Libraries::probe(&prober, &[]));
    assert_has(&error, "the search for libraries could not be probed");
}

fn serving_without_a_prober_is_refused() {
    for args in [&[][..], &["nonsense"]] {
        assert_eq!(gpu_probe::serve(args).unwrap_err().kind.exit_code(), 2);
    }
}
