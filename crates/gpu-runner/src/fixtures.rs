//! Small builds, GPUs and endings for the unit tests.

use std::time::Duration;

use gpu_core::{
    arch::{Arch, Sm},
    config::Output,
    ending::Ending,
    gate::Gate,
    image::{Image, Shipped},
    machine::Gpu,
    version::Version,
};

use crate::{
    process::EndedProcess,
    test_build::{ModuleImage, TestBuild, TestModule, TestProgram},
};

pub(crate) fn version(text: &str) -> Version {
    text.parse().unwrap()
}

pub(crate) fn gpu(index: usize, sm: u32) -> Gpu {
    Gpu { index, name: "card".into(), uuid: String::new(), arch: Sm(sm), memory: None }
}

/// As CUDA 12.9 builds it, with SASS and PTX for these archs.
pub(crate) fn module(name: &str, sass: &[u32], ptx: &[u32]) -> TestModule {
    let sass = sass.iter().map(|sm| Image::sass(Arch::plain(*sm)));
    let images = sass.chain(ptx.iter().map(|sm| Image::ptx(Arch::plain(*sm))));
    let with_kernel = |image| ModuleImage {
        shipped: Shipped::by(version("12.9"), image),
        kernels: vec![name.into()],
    };
    TestModule {
        package: "demo".into(),
        name: name.into(),
        group: None,
        gate: Gate::default(),
        output: Output::Fatbin,
        file: name.into(),
        images: images.map(with_kernel).collect(),
    }
}

/// With one smoke test, which holds every module.
pub(crate) fn build(modules: Vec<TestModule>) -> TestBuild {
    let program = TestProgram {
        package: "demo".into(),
        kind: "test".into(),
        target: "smoke".into(),
        file: "smoke".into(),
        modules: modules.iter().map(TestModule::full_name).collect(),
        folder: None,
        cargo: Default::default(),
    };
    TestBuild {
        toolkit: version("12.9"),
        targets: Vec::new(),
        env: Default::default(),
        suppressions: Default::default(),
        sanitizer_args: Default::default(),
        sources: Default::default(),
        modules,
        unbuilt: Vec::new(),
        programs: vec![program],
        origin: Default::default(),
    }
}

pub(crate) fn ended(ending: Ending, output: &str) -> EndedProcess {
    EndedProcess { ending, duration: Duration::from_secs(3), output: output.into() }
}
