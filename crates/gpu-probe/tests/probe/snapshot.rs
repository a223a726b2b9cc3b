//! The snapshot's file, and what does and does not count as drift.

use gpu_core::ErrorKind;
use gpu_probe::snapshot::Snapshot;
use libtest_mimic::Trial;

use crate::{
    fakes::{self, ABORT, Fake, Wheel},
    pinned::pin,
    sandbox::{Sandbox, assert_has},
};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_snapshot_reads_back_and_a_damaged_one_is_refused,
        a_moved_version_is_named_with_the_old_one,
        a_library_that_vanished_or_broke_is_drift,
        another_file_with_the_same_version_is_drift,
        a_library_that_the_image_never_had_is_not_drift,
        a_new_copy_is_drift_once_the_loader_picks_it,
        a_copy_may_be_put_on_the_loaders_path_later,
        pinned_libraries_and_their_companions_are_left_to_the_lock,
    ]
}

/// NCCL 7.2.0 in the folder `lib`, and a snapshot with that on the loader's path.
fn image() -> (Sandbox, Snapshot) {
    let sandbox = Sandbox::new();
    Fake::nccl("7.2.0", "12.9").build(&sandbox.path("lib"));
    let snapshot = Snapshot::take(&sandbox.prober(&["lib"]), &[]).unwrap();
    assert_eq!(snapshot.check(&sandbox.prober(&["lib"]), &[]), Ok(()));
    (sandbox, snapshot)
}

fn drift(sandbox: &Sandbox, snapshot: &Snapshot, loader_path: &[&str]) -> String {
    sandbox.machine_error(snapshot.check(&sandbox.prober(loader_path), &[]))
}

fn a_snapshot_reads_back_and_a_damaged_one_is_refused() {
    let sandbox = Sandbox::new();
    let libraries = &[Fake::nccl("7.2.0", "12.9")];
    Wheel { name: "the-wheel", version: "7.2.0", libraries, requires: &[] }
        .unpack(&sandbox.path("venv/lib/python3.12/site-packages"));
    let snapshot = Snapshot::take(&sandbox.prober(&[]), &[]).unwrap();
    let file = sandbox.path("new/snapshot.json");
    assert_eq!(Snapshot::read(&file), Ok(None));
    snapshot.write(&file).unwrap();
    assert_eq!(Snapshot::read(&file), Ok(Some(snapshot)));

    let good = std::fs::read_to_string(&file).unwrap();
    for (content, complaint) in [
        ("", "is damaged"),
        (&good[..good.len() / 2], "is damaged"),
        (r#"{"version": 2, "libraries": 5}"#, "has format 2"),
        (&good.replace("the-wheel", "--pre"), "\"--pre\" is not a plain name"),
    ] {
        let error = Snapshot::read(&fakes::write(&file, content)).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Input);
        assert_has(&error.message, complaint);
    }
}

fn a_moved_version_is_named_with_the_old_one() {
    let (sandbox, snapshot) = image();
    Fake::nccl("7.1.0", "12.9").build(&sandbox.path("lib"));
    assert_eq!(
        drift(&sandbox, &snapshot, &["lib"]),
        "NCCL changed after the snapshot was taken
  was: NCCL 7.2.0 for CUDA 12.9 at lib/libnccl.so.7
  now: NCCL 7.1.0 for CUDA 12.9 at lib/libnccl.so.7
  hint: run `cargo gpu sync` to undo it, or `cargo gpu lock --from-host` to accept it"
    );
}

fn a_library_that_vanished_or_broke_is_drift() {
    let (sandbox, snapshot) = image();
    let file = Fake::nccl("7.2.0", "12.9").on_load(ABORT).build(&sandbox.path("lib"));
    assert_has(&drift(&sandbox, &snapshot, &["lib"]), "which crashed with signal 6");
    std::fs::remove_file(file).unwrap();
    assert_has(&drift(&sandbox, &snapshot, &["lib"]), "now: gone");
    Fake::nccl("8.0.1", "12.9").build(&sandbox.path("lib"));
    assert_has(&drift(&sandbox, &snapshot, &["lib"]), "now: NCCL 8.0.1");
}

fn another_file_with_the_same_version_is_drift() {
    let (sandbox, snapshot) = image();
    Fake::nccl("7.2.0", "13.0").build(&sandbox.path("lib"));
    assert_has(&drift(&sandbox, &snapshot, &["lib"]), "now: NCCL 7.2.0 for CUDA 13.0");
    Fake::nccl("7.2.0", "12.9").on_load("").build(&sandbox.path("lib"));
    assert_has(&drift(&sandbox, &snapshot, &["lib"]), "in a file of another size");
}

fn a_library_that_the_image_never_had_is_not_drift() {
    let (sandbox, snapshot) = image();
    for fake in Fake::cudnn("19.10.2") {
        fake.build(&sandbox.path("lib"));
    }
    assert_eq!(snapshot.check(&sandbox.prober(&["lib"]), &[]), Ok(()));
}

fn a_new_copy_is_drift_once_the_loader_picks_it() {
    let (sandbox, snapshot) = image();
    Fake::nccl("7.1.0", "12.9").build(&sandbox.path("new"));
    assert_eq!(snapshot.check(&sandbox.prober(&["lib", "new"]), &[]), Ok(()));
    assert_has(&drift(&sandbox, &snapshot, &["new", "lib"]), "now: the loader picks NCCL 7.1.0");
    let restored = snapshot.restore(&sandbox.prober(&["new", "lib"]), &[], |_| {});
    assert_has(&sandbox.machine_error(restored), "or put lib first in LD_LIBRARY_PATH");
}

fn a_copy_may_be_put_on_the_loaders_path_later() {
    let sandbox = Sandbox::new();
    Fake::nccl("7.2.0", "12.9").build(&sandbox.path("conda/lib"));
    let snapshot = Snapshot::take(&sandbox.prober(&[]), &[]).unwrap();
    assert_eq!(snapshot.check(&sandbox.prober(&[]).envs([("CONDA_PREFIX", "")]), &[]), Ok(()));
    assert_eq!(snapshot.check(&sandbox.prober(&["conda/lib"]), &[]), Ok(()));
    Fake::nccl("7.1.0", "12.9").build(&sandbox.path("new"));
    assert_has(&drift(&sandbox, &snapshot, &["new"]), "now: the loader picks NCCL 7.1.0");
}

fn pinned_libraries_and_their_companions_are_left_to_the_lock() {
    let (sandbox, snapshot) = image();
    Fake::nccl("7.1.0", "12.9").build(&sandbox.path("store"));
    let prober = sandbox.prober(&["store", "lib"]);
    let recorded = |pinned: &[_]| {
        let all = Snapshot::take(&prober, pinned).unwrap().libraries;
        sandbox.texts(all.iter().filter(|copy| copy.name == "libnccl.so.7"))
    };
    let (nccl, cudnn) = (pin(&sandbox, "nccl", "7"), pin(&sandbox, "cudnn", "19"));
    assert_eq!(recorded(&nccl), [""; 0]);
    assert_eq!(recorded(&cudnn), ["NCCL 7.2.0 for CUDA 12.9 at lib/libnccl.so.7"]);
    assert_eq!(snapshot.check(&prober, &cudnn), Ok(()));
    std::fs::remove_dir_all(sandbox.path("lib")).unwrap();
    assert_eq!(snapshot.check(&prober, &nccl), Ok(()));
}
