//! The edit loop: each tool goes through the same changes to candle-kernels, taking turns.

use std::{collections::BTreeMap, path::Path, process::Command};

use anyhow::{Result, ensure};
use gpu_process::parallel;
use xshell::cmd;

use super::{
    contender::Contender,
    measure::{Sample, Series, median},
    setup::Benchmark,
    workload::{BuildTool, FLAGS, OutputKind, Scenario, Scenario::*, Workload},
};

/// A kernel named `marker_0`, or `marker_1` after [`HEADER_EDIT`]. Its name shows a stale output.
const MARKED_KERNEL: &str = "
#ifndef MARKER
#define MARKER marker_0
#define marker_value() 0
#endif
extern \"C\" __global__ void MARKER(int* out) { *out = marker_value(); }
";
const HEADER_EDIT: &str = "
#ifndef MARKER
#define MARKER marker_1
__device__ inline int marker_value() { return 1; }
#endif
";

pub(super) fn run(bench: &Benchmark<'_>, workload: &Workload) -> Result<()> {
    let candle = bench.candle()?;
    let mut results = BTreeMap::<_, Series>::new();
    let mut floors = Vec::new();
    for _ in 0..bench.runs {
        let mut contenders = Vec::new();
        for index in 0..workload.tools.len() {
            contenders.push(prepare(bench, workload, index, &candle)?);
        }
        if workload.scenarios.contains(&Cold) && workload.tools[0] == BuildTool::Ours {
            floors.push(floor(bench, workload, &contenders[0].root)?);
        }
        for &scenario in workload.scenarios {
            for (index, contender) in contenders.iter_mut().enumerate() {
                if scenario.is_for(contender.tool, workload) {
                    let sample = time_scenario(scenario, contender, &candle)?;
                    eprintln!("{scenario:?}, {}: {:.2} s", contender.tool.name(), sample.wall);
                    results.entry((scenario, index)).or_default().0.push(sample);
                }
            }
        }
        contenders.iter().for_each(Contender::stop_server);
    }

    let (product, archs) = (workload.product.name(), workload.archs);
    println!("\n{product} for {archs:?}\n");
    if !floors.is_empty() {
        println!("The floor is {:.1} s.\n", median(floors));
    }
    println!("| Scenario | Tool | {}\n|---|---|--:|--:|--:|--:|", Series::HEADINGS);
    for ((scenario, index), series) in results {
        println!("| {scenario:?} | {} | {series}", workload.tools[index].name());
    }
    Ok(())
}

/// Gives the workload's tool at `index` a project of its own, ready for a cold build.
fn prepare<'a>(
    bench: &'a Benchmark<'a>,
    workload: &'a Workload,
    index: usize,
    candle: &Path,
) -> Result<Contender<'a>> {
    let (sh, tool, archs) = (bench.sh, workload.tools[index], workload.archs);
    let home = bench.empty_folder(&format!("tool-{index}"))?;
    let root = sh.create_dir(home.join("first"))?;
    cmd!(sh, "cp -R {candle} {root}").quiet().run()?;
    let mut contender = Contender { bench, tool, workload, home, root, archs, profile: "debug" };
    contender.write_project()?;

    // Builds of tiny sources compile the Rust dependencies and the script, which are not timed.
    let profiles: &[_] = match tool {
        BuildTool::Cmake(_) | BuildTool::Wrapped => &[],
        BuildTool::Ours if workload.scenarios.contains(&DebugToRelease) => &["release", "debug"],
        _ => &["debug"],
    };
    for (position, source) in workload.sources().enumerate() {
        let kernel = format!("__global__ void warm_up_{position}() {{}}");
        sh.write_file(contender.root.join(source), kernel)?;
    }
    for profile in profiles {
        contender.profile = profile;
        bench.timer.measure(contender.build()?)?;
        contender.clean()?;
    }
    for (position, source) in workload.sources().enumerate() {
        let original = sh.read_file(candle.with_file_name(&source))?;
        let end = if position == 0 { MARKED_KERNEL } else { "" };
        sh.write_file(contender.root.join(source), original + end)?;
    }
    Ok(contender)
}

/// Makes the scenario's change, times the build and checks its outputs.
fn time_scenario(
    scenario: Scenario,
    contender: &mut Contender<'_>,
    candle: &Path,
) -> Result<Sample> {
    let sh = contender.bench.sh;
    let header = contender.root.join(contender.workload.header);
    let original = sh.read_file(candle.with_file_name(contender.workload.header))?;
    match scenario {
        Cold => contender.empty_cache()?,
        NothingChanged | DebugToRelease => {}
        Touch | EarlierBranch => sh.write_file(header, original)?,
        CommentInHeader => sh.write_file(header, format!("// A comment.\n\n{original}"))?,
        EditInHeader => sh.write_file(header, format!("{original}{HEADER_EDIT}"))?,
        Clean => contender.clean()?,
        SecondCheckout => {
            let (first, second) = (&contender.root, contender.home.join("second"));
            cmd!(sh, "cp -a {first} {second}").quiet().run()?;
            contender.root = second;
            contender.clean()?;
        }
        EditInHostCode => append_to_sources(contender, "static int host_value = rand();")?,
        OneArchAdded => contender.archs = &[80, 90],
        ColdForBothArchs => contender.empty_cache().and_then(|()| contender.clean())?,
        EditInSource | QuickEditInSource => {
            append_to_sources(contender, &format!("__global__ void after_{scenario:?}() {{}}"))?;
        }
    }
    contender.profile = if scenario == DebugToRelease { "release" } else { "debug" };
    let quick = (scenario == QuickEditInSource).then_some("--quick");
    let sample = contender.bench.timer.measure(contender.build()?.args(quick))?;
    let is_edited =
        sh.read_file(contender.root.join(contender.workload.header))?.contains("marker_1");
    contender.check_current(if is_edited { "marker_1" } else { "marker_0" })?;
    // CMake gives nvcc absolute paths, and one of the sources has `__FILE__` in its code.
    let holds_its_path = contender.tool == BuildTool::Wrapped && scenario == SecondCheckout;
    if contender.tool.is_ours() && scenario.expects_no_compiler() && !holds_its_path {
        let stderr = &sample.stderr;
        ensure!(!stderr.contains(".cu to "), "a compiler ran after {scenario:?}:\n{stderr}");
    }
    if scenario == EditInHostCode {
        ensure!(!sample.stderr.contains(".cu to sm_"), "ptxas ran after {scenario:?}");
    }
    Ok(sample)
}

fn append_to_sources(contender: &Contender<'_>, line: &str) -> Result<()> {
    let sh = contender.bench.sh;
    for source in contender.workload.sources().map(|source| contender.root.join(source)) {
        sh.write_file(&source, format!("{}\n{line}\n", sh.read_file(&source)?))?;
    }
    Ok(())
}

/// The least time that any tool could take: bare nvcc's CPU time divided by the cores, or its
/// longest call for one file and arch if that is more.
fn floor(bench: &Benchmark<'_>, workload: &Workload, root: &Path) -> Result<f64> {
    let (folder, nvcc) = (bench.empty_folder("floor")?, bench.toolkit.join("bin/nvcc"));
    let (mode, code) = match workload.product {
        OutputKind::Ptx => ("-ptx", "compute"),
        OutputKind::Fatbin => ("-fatbin", "sm"),
        OutputKind::Static => ("-c", "sm"),
    };
    let mut commands = Vec::new();
    for (index, source) in workload.sources().enumerate() {
        for arch in workload.archs {
            let gencode = format!("-gencode=arch=compute_{arch},code={code}_{arch}");
            let output = folder.join(format!("{index}-{arch}"));
            let command = cmd!(bench.sh, "{nvcc} {FLAGS...} {mode} {gencode} {root}/{source}");
            commands.push(Command::from(command.arg("-o").arg(output)));
        }
    }

    let (timer, mut total, mut longest) = (&bench.timer, 0.0, 0.0);
    let add = |sample: Sample| {
        total += sample.own_cpu;
        longest = sample.own_cpu.max(longest);
    };
    parallel::try_each(&commands, bench.cores, |nvcc| timer.run(nvcc), add)?;
    Ok(longest.max(total / bench.cores as f64))
}
