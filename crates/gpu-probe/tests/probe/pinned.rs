//! The check of the libraries that the lock pins.

use gpu_probe::pinned::{PinnedLibrary, check_pinned};
use libtest_mimic::Trial;

use crate::{
    fakes::{ABORT, Fake},
    sandbox::{Sandbox, assert_has, link},
};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_pinned_library_passes_only_when_the_loader_picks_it,
        a_missing_one_is_not_made_up_for_by_another_copy,
        a_broken_or_different_one_fails,
        only_parts_that_it_has_can_be_displaced,
    ]
}

/// In the folder `store`.
pub(crate) fn pin(sandbox: &Sandbox, key: &str, version: &str) -> [PinnedLibrary; 1] {
    let (library, version) = (key.parse().unwrap(), version.to_owned());
    [PinnedLibrary { library, version, folder: sandbox.path("store") }]
}

fn a_pinned_library_passes_only_when_the_loader_picks_it() {
    let sandbox = Sandbox::new();
    // Conda's packages of the toolkit have only links in `lib`.
    let file = Fake::nccl("7.1.0", "12.9").build(&sandbox.path("targets"));
    link(file, &sandbox.path("store/libnccl.so.7"));
    Fake::nccl("7.1.0", "12.9").build(&sandbox.path("other"));
    let check = |path| check_pinned(&sandbox.prober(path), &pin(&sandbox, "nccl", "7.1.0.1"));
    assert_eq!(check(&["store", "other"]), Ok(()));
    assert_has(&sandbox.machine_error(check(&[])), "the loader finds no libnccl.so.7");
    assert_eq!(
        sandbox.machine_error(check(&["other", "store"])),
        "the pinned NCCL 7.1.0.1 is not the copy that programs would load
  the loader picks NCCL 7.1.0 for CUDA 12.9 at other/libnccl.so.7
  hint: put store first in LD_LIBRARY_PATH, and keep other copies out of LD_PRELOAD"
    );
}

fn a_missing_one_is_not_made_up_for_by_another_copy() {
    let sandbox = Sandbox::new();
    Fake::nccl("7.1.0", "12.9").build(&sandbox.path("other"));
    let result =
        check_pinned(&sandbox.prober(&["store", "other"]), &pin(&sandbox, "nccl", "7.1.0"));
    assert_has(&sandbox.machine_error(result), "the pinned NCCL 7.1.0 is not installed");
}

fn a_broken_or_different_one_fails() {
    let sandbox = Sandbox::new();
    let check = || check_pinned(&sandbox.prober(&["store"]), &pin(&sandbox, "nccl", "7.1.1"));
    Fake::nccl("7.1.10", "12.9").build(&sandbox.path("store"));
    assert_has(&sandbox.machine_error(check()), "found: NCCL 7.1.10");
    Fake::nccl("7.1.1", "12.9").on_load(ABORT).build(&sandbox.path("store"));
    assert_has(&sandbox.machine_error(check()), "which crashed with signal 6");
}

fn only_parts_that_it_has_can_be_displaced() {
    let sandbox = Sandbox::new();
    for fake in Fake::cudnn("19.10.2") {
        fake.build(&sandbox.path("store"));
    }
    let check =
        || check_pinned(&sandbox.prober(&["other", "store"]), &pin(&sandbox, "cudnn", "19"));
    Fake::new("libcudnn_ext.so.19", "").build(&sandbox.path("other"));
    assert_eq!(check(), Ok(()));
    Fake::new("libcudnn_ops.so.19", "").build(&sandbox.path("other"));
    assert_has(&sandbox.machine_error(check()), "unknown version: other/libcudnn_ops.so.19");
}
