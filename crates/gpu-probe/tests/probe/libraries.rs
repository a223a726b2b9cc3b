//! Finding copies, their versions, and the loader's pick.

use gpu_probe::libraries::SearchPlace;
use libtest_mimic::Trial;

use crate::{
    fakes::Fake,
    sandbox::{Sandbox, assert_has, link},
};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        every_place_is_searched_and_one_copy_is_picked,
        each_way_of_giving_a_version_is_read,
        links_to_one_file_are_one_copy,
        a_file_from_the_loaders_own_places_is_listed,
        cudnn_parts_from_two_versions_are_a_warning,
        cudnn_with_an_rpath_keeps_its_own_parts,
        a_part_left_over_in_the_same_folder_is_a_warning,
    ]
}

fn every_place_is_searched_and_one_copy_is_picked() {
    let sandbox = Sandbox::new();
    let wheel = "venv/lib/python3.12/site-packages/nvidia/nccl/lib";
    for (patch, folder) in ["named", "path", "conda/lib", wheel, "cuda/lib64"].iter().enumerate() {
        Fake::nccl(&format!("7.1.{patch}"), "12.9").build(&sandbox.path(folder));
    }
    let prober = sandbox.prober(&["path"]).envs([("CUDA_HOME", sandbox.path("cuda"))]);
    let copies = sandbox.libraries(&prober).copies;
    let seen =
        copies.iter().map(|copy| (copy.place, copy.version.as_deref().unwrap(), copy.picked));
    assert_eq!(
        Vec::from_iter(seen),
        [
            (SearchPlace::Named, "7.1.0", false),
            (SearchPlace::LoaderPath, "7.1.1", true),
            (SearchPlace::Conda, "7.1.2", false),
            (SearchPlace::Pip, "7.1.3", false),
            (SearchPlace::System, "7.1.4", false),
        ]
    );
}

fn each_way_of_giving_a_version_is_read() {
    let sandbox = Sandbox::new();
    let cublas = "int cublasGetProperty(int part, int* value) { *value = 70 + part; return 0; }
                  size_t cublasGetCudartVersion() { return 13010; }";
    let nvrtc = "int nvrtcVersion(int* major, int* minor) { *major = 70; *minor = 4; return 0; }";
    for fake in [
        Fake::new("libcublas.so.70", cublas),
        Fake::new("libcudnn.so.5", "size_t cudnnGetVersion() { return 5907; }"),
        Fake::nccl("7.27.3", "12.4"),
        Fake::new("libnvrtc.so.70", nvrtc),
    ] {
        fake.build(&sandbox.path("named"));
    }
    assert_eq!(
        sandbox.texts(sandbox.libraries(&sandbox.prober(&[])).copies),
        [
            "cuBLAS 70.71.72 for CUDA 13.1 at named/libcublas.so.70",
            "cuDNN 5.9.7 at named/libcudnn.so.5",
            "NCCL 7.27.3 for CUDA 12.4 at named/libnccl.so.7",
            "NVRTC 70.4 for CUDA 70.4 at named/libnvrtc.so.70",
        ]
    );
}

fn links_to_one_file_are_one_copy() {
    let sandbox = Sandbox::new();
    let short = Fake::nccl("7.1.0", "12.9").build(&sandbox.path("a"));
    let long = sandbox.path("a/libnccl.so.7.1.0");
    std::fs::rename(&short, &long).unwrap();
    link(&long, &short);
    link(&long, &sandbox.path("b/libnccl.so.7"));
    link("nowhere", &sandbox.path("b/libnccl.so.8"));
    let copy = sandbox.only_copy(&sandbox.prober(&["a", "b"]));
    assert_eq!((copy.path, copy.file, copy.picked), (short, long, true));
}

fn a_file_from_the_loaders_own_places_is_listed() {
    let sandbox = Sandbox::new();
    Fake::nccl("7.1.0", "12.9").build(&sandbox.path("path"));
    let preloaded = Fake::nccl("7.2.0", "12.9").build(&sandbox.path("elsewhere"));
    let prober = sandbox.prober(&["path"]).envs([("LD_PRELOAD", &preloaded)]);
    let copies = sandbox.libraries(&prober).copies;
    let seen = copies.iter().map(|copy| (copy.version.as_deref().unwrap(), copy.picked));
    assert_eq!(Vec::from_iter(seen), [("7.1.0", false), ("7.2.0", true)]);
}

/// The loader's path has the new parts first, and the old main file first.
fn cudnn_behind_newer_parts(sandbox: &Sandbox, tags: &str) -> Vec<String> {
    for fake in Fake::cudnn("19.10.2") {
        fake.flag(tags).flag("-Wl,-rpath,$ORIGIN").build(&sandbox.path("old"));
    }
    let [_, _, ops] = Fake::cudnn("19.29.0").map(|fake| fake.build(&sandbox.path("new")));
    link(ops, &sandbox.path("links/libcudnn_ops.so.19"));
    link("../new/libcudnn_graph.so.19", &sandbox.path("links/libcudnn_graph.so.19"));
    let found = sandbox.libraries(&sandbox.prober(&["links", "old", "new"]));
    let versions = found.copies.iter().map(|copy| copy.version.as_deref().unwrap());
    assert_eq!(Vec::from_iter(versions), ["19.10.2", "19.29.0"]);
    sandbox
        .texts(found.warnings().iter().filter(|warning| warning.message.contains("sub-libraries")))
}

fn cudnn_parts_from_two_versions_are_a_warning() {
    assert_eq!(
        cudnn_behind_newer_parts(&Sandbox::new(), "-Wl,--enable-new-dtags"),
        ["cuDNN would mix sub-libraries of two versions
  picked: cuDNN 19.10.2 for CUDA 12.9 at old/libcudnn.so.19
  from 19.29.0: new/libcudnn_graph.so.19
  from 19.29.0: new/libcudnn_ops.so.19
  hint: remove the other copy, or put one whole copy first in LD_LIBRARY_PATH"]
    );
}

fn cudnn_with_an_rpath_keeps_its_own_parts() {
    assert_eq!(cudnn_behind_newer_parts(&Sandbox::new(), "-Wl,--disable-new-dtags"), [""; 0]);
}

fn a_part_left_over_in_the_same_folder_is_a_warning() {
    let sandbox = Sandbox::new();
    let [_, _, ops] = Fake::cudnn("19.10.2").map(|fake| fake.build(&sandbox.path("lib")));
    let warnings = || sandbox.texts(sandbox.libraries(&sandbox.prober(&["lib"])).warnings());
    assert_eq!(warnings(), [""; 0]);
    std::fs::rename(&ops, sandbox.path("lib/libcudnn_ops.so.19.8.0")).unwrap();
    link("libcudnn_ops.so.19.8.0", &ops);
    assert_has(&warnings().concat(), "from 19.8.0: lib/libcudnn_ops.so.19.8.0");
}
