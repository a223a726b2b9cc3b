//! NVML's detail, against its double, and the two names of libcuda.

use std::{path::Path, process::Command};

use gpu_core::{arch::Sm, machine::Gpu};
use gpu_probe::gpus::GpuDetails;
use libtest_mimic::Trial;

use crate::{
    fakes::{self, ABORT, Fake},
    sandbox::{Sandbox, assert_has, link},
};

/// What the double gives its first two cards, and the MIG instance of the second.
const FIRST: &str = "a1066bd0-359a-ff64-c92e-93f85dc2278c";
const SECOND: &str = "c62b90f5-5abf-2489-ee53-b81d82e74cb1";
const INSTANCE: &str = "066bd035-9aff-64c9-2e93-f85dc2278cf1";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        gpus_are_matched_by_uuid_and_the_rest_are_hidden,
        missing_fields_are_unknown_and_hide_nothing,
        an_nvml_that_fails_costs_one_warning,
        two_files_for_libcuda_are_a_warning,
        shared_memory_is_what_df_reports,
    ]
}

fn with_nvml() -> Sandbox {
    let sandbox = Sandbox::new();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/doubles/nvml/nvml.cpp");
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++20", "-shared", "-fPIC"]).arg(source);
    fakes::run(compiler.arg("-o").arg(sandbox.path("libnvidia-ml.so.1")));
    sandbox
}

fn details(sandbox: &Sandbox, env: (&str, &str), visible: &[&str]) -> GpuDetails {
    let gpus = visible.iter().enumerate().map(|(index, uuid)| {
        let (name, uuid) = ("card".to_owned(), (*uuid).to_owned());
        Gpu { index, name, uuid, arch: Sm::new(9, 0), memory: None }
    });
    GpuDetails::probe(&sandbox.prober(&["."]).envs([env]), &Vec::from_iter(gpus))
}

fn mig(details: &GpuDetails) -> Vec<Option<bool>> {
    details.visible.iter().map(|gpu| gpu.mig).collect()
}

fn gpus_are_matched_by_uuid_and_the_rest_are_hidden() {
    let sandbox = with_nvml();
    let machine = ("DOUBLE_GPUS", "80,name=A100;90,name=H100,mig");
    let all = details(&sandbox, machine, &[FIRST, INSTANCE]);
    assert_eq!(all.driver_version.as_deref(), Some("590.48.01"));
    assert_eq!((mig(&all), all.hidden), (vec![Some(false), Some(true)], vec![]));

    let hidden = |visible| sandbox.texts(details(&sandbox, machine, &[visible]).hidden);
    assert_eq!(hidden(FIRST), [format!("H100 (MIG, {INSTANCE})")]);
    assert_eq!(hidden(INSTANCE), [format!("A100 ({FIRST})")]);
    assert_eq!(hidden(SECOND), [format!("A100 ({FIRST})")]);
}

fn missing_fields_are_unknown_and_hide_nothing() {
    let sandbox = with_nvml();
    let machine = ("DOUBLE_GPUS", "86;90,mig,no-nvml-details");
    let both = details(&sandbox, machine, &[FIRST, INSTANCE]);
    assert_eq!((mig(&both), both.hidden), (vec![None, None], vec![]));
    let one = details(&sandbox, machine, &[FIRST]);
    assert_eq!(sandbox.texts(one.hidden), [format!("a GPU ({SECOND})")]);
}

fn an_nvml_that_fails_costs_one_warning() {
    let sandbox = with_nvml();
    let mismatch = details(&sandbox, ("DOUBLE_INIT", "803"), &[]);
    assert_has(&mismatch.warnings()[0].message, "NVML did not start");
    Fake::new("libnvidia-ml.so.1", "").on_load(ABORT).build(&sandbox.path("."));
    let crashed = details(&sandbox, ("DOUBLE_GPUS", ""), &[FIRST]);
    assert_eq!(crashed.warnings()[0].message, "NVML crashed with signal 6");
    assert_eq!(mig(&crashed), [None]);
}

fn two_files_for_libcuda_are_a_warning() {
    let sandbox = Sandbox::new();
    let libcuda = Fake::new("libcuda.so.1", "int cuInit(unsigned) { return 34; }");
    link(libcuda.build(&sandbox.path("driver")), &sandbox.path("driver/libcuda.so"));
    std::fs::rename(libcuda.build(&sandbox.path("stubs")), sandbox.path("stubs/libcuda.so"))
        .unwrap();
    assert_eq!(GpuDetails::probe(&sandbox.prober(&["driver", "stubs"]), &[]).split_libcuda, None);
    let warnings = GpuDetails::probe(&sandbox.prober(&["stubs", "driver"]), &[]).warnings();
    assert_has(
        &sandbox.texts(warnings).concat(),
        "cudarc opens: stubs/libcuda.so\n  CUDA opens: driver/libcuda.so.1",
    );
}

fn shared_memory_is_what_df_reports() {
    let details = GpuDetails::probe(&Sandbox::new().prober(&[]), &[]);
    let df = fakes::run(Command::new("df").args(["-B1", "--output=size", "/dev/shm"]));
    assert_eq!(details.shared_memory, df.split_whitespace().last().unwrap().parse().ok());
}
