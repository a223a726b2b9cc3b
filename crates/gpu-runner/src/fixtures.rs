//! Small builds, runs and reports for the unit tests.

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

use gpu_bundle::{ModuleImage, TestBuild, TestModule, TestProgram};
use gpu_core::smoke_protocol::HarnessOutcome;
use gpu_process::EndedProcess;
use gpu_sanitizer::{SanitizerOutcome, SanitizerTool, SanitizerVerdict};
use gpu_watch::{KernelLaunch, Launches};

use crate::{
    Report, RunRequest, Suite,
    execute::Execution,
    plan::{PlannedTest, TestKind},
    pytest::{Outcome, PytestTest},
    report::{Sanitized, Status, TestResult},
};

pub(crate) const SMOKE: Suite = Suite::Smoke { load_only: false, mpi: false };
pub(crate) const TEST: Suite = Suite::Test { coverage: None, knock_out: false };

pub(crate) fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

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
        shipped: Shipped::new(version("12.9"), image),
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
        holders: Vec::new(),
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
        ..Default::default()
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
        doctests: Vec::new(),
        expect_faults: Vec::new(),
        scripts: Default::default(),
        origin: Default::default(),
    }
}

pub(crate) fn ended(ending: Ending, output: &str) -> EndedProcess {
    EndedProcess { ending, duration: Duration::from_secs(3), output: output.into() }
}

pub(crate) fn execution(ending: Ending, output: &str) -> Execution {
    Execution { process: ended(ending, output), case: None, launches: None, sanitized: None }
}

pub(crate) fn launched(symbols: &[&str]) -> Launches {
    let kernel = |name: &&str| KernelLaunch { symbol: Some((*name).into()), ..Default::default() };
    Launches { kernels: symbols.iter().map(kernel).collect(), ..Launches::default() }
}

/// In process 1, with its name as its key.
pub(crate) fn pytest_test(name: &str, outcome: Outcome) -> PytestTest {
    let [key, node_id, name] = [name; 3].map(str::to_owned);
    PytestTest {
        key,
        process: 1,
        node_id,
        name,
        outcome,
        text: String::new(),
        seconds: 0.0,
        log: 0..0,
        fixture: None,
        fixtures: Vec::new(),
    }
}

/// What a smoke case says when it has passed.
pub(crate) fn compared(values: u64) -> Option<HarnessOutcome> {
    Some(HarnessOutcome::Passed { comparisons: 1, values })
}

/// Under memcheck.
pub(crate) fn sanitized(verdict: SanitizerVerdict) -> Sanitized {
    let outcome = SanitizerOutcome {
        tool: SanitizerTool::Memcheck,
        verdict,
        ending: Ending::Exited(0),
        findings: Vec::new(),
        suppressed: Vec::new(),
        unlisted: 0,
        flaw: None,
        raw: Vec::new(),
        stopped: None,
        gap: None,
    };
    Sanitized { outcome, output: String::new(), log: None, explained: Vec::new() }
}

/// A test named `a`, of the build's first program.
pub(crate) fn planned(build: &TestBuild, kind: TestKind) -> PlannedTest<'_> {
    PlannedTest {
        program: &build.programs[0],
        name: "a".into(),
        kind,
        arguments: Vec::new(),
        steps: Vec::new(),
    }
}

/// On GPU 0.
pub(crate) fn result(status: Status) -> TestResult {
    TestResult::new(&planned(&build(Vec::new()), TestKind::Single), Some(&gpu(0, 86)), None, status)
}

/// Of a watched run.
pub(crate) fn report(suite: Suite, results: impl IntoIterator<Item = TestResult>) -> Report {
    let request = RunRequest {
        suite,
        arguments: Vec::new(),
        command: None,
        launches: Vec::new(),
        expect: None,
        timeout: Duration::ZERO,
        watches_launches: true,
        jobs: std::num::NonZeroUsize::MIN,
    };
    Report { results: results.into_iter().collect(), ..Report::new(&request) }
}
