//! The edit loop: each tool goes through the same changes to candle-kernels, taking turns.

use std::{collections::BTreeMap, path::Path, sync::Mutex, thread};

use anyhow::Result;
use xshell::cmd;

use super::{
    contender::Contender,
    measure::{Sample, Series},
    setup::Bench,
    workload::{FLAGS, Product, Scenario, Scenario::*, Tool, Workload},
};

const HEADER: &str = "src/cuda_utils.cuh";
const MARKED_KERNEL: &str = "
#ifndef MARKER
#define MARKER marker_0
#define marker_value() 0
#endif
extern \"C\" __global__ void MARKER(int* out) { *out = marker_value(); }
";

pub(super) fn run(bench: &Bench<'_>, workload: &Workload) -> Result<()> {
    let candle = bench.candle()?;
    let mut results = BTreeMap::<_, Series>::new();
    let mut floors = Vec::new();
    for _ in 0..bench.runs {
        let new = |(index, &tool)| enter(bench, workload, tool, index, &candle);
        let mut contenders: Vec<_> =
            workload.tools.iter().enumerate().map(new).collect::<Result<_>>()?;
        floors.push(floor(bench, workload, &contenders[0].root)?);
        for &scenario in workload.scenarios {
            for (index, contender) in
                contenders.iter_mut().enumerate().filter(|it| scenario.is_for(it.1.tool))
            {
                let sample = play(scenario, contender, &candle)?;
                eprintln!("{scenario:?}, {}: {:.2} s", contender.tool.name(), sample.wall);
                results.entry((scenario, index)).or_default().0.push(sample);
            }
        }
        contenders.iter().for_each(Contender::stop_server);
    }

    floors.sort_by(f64::total_cmp);
    println!(
        "\n{} for {:?}; the floor is {:.1} s\n",
        workload.product.name(),
        workload.archs,
        floors[floors.len() / 2]
    );
    println!("| Scenario | Tool | {}\n|---|---|--:|--:|--:|--:|", Series::HEADINGS);
    for ((scenario, index), series) in results {
        println!("| {scenario:?} | {} | {series}", workload.tools[index].name());
    }
    Ok(())
}

fn enter<'a>(
    bench: &'a Bench<'a>,
    workload: &'a Workload,
    tool: Tool,
    index: usize,
    candle: &Path,
) -> Result<Contender<'a>> {
    let (sh, home) = (bench.sh, bench.fresh(&format!("tool-{index}"))?);
    let root = sh.create_dir(home.join("first"))?;
    cmd!(sh, "cp -R {candle} {root}").quiet().run()?;
    let mut contender =
        Contender { bench, tool, workload, home, root, archs: workload.archs, is_release: false };
    contender.write_project()?;

    // With empty sources, these builds get the Rust dependencies and the script out of the way.
    let sources = || workload.files.iter().map(|name| format!("{name}.cu"));
    if !matches!(tool, Tool::Cmake(_)) {
        sources().try_for_each(|name| sh.write_file(contender.root.join("src").join(name), ""))?;
        for is_release in [true, false]
            .into_iter()
            .filter(|it| !it || tool == Tool::Ours && workload.scenarios.contains(&DebugToRelease))
        {
            contender.is_release = is_release;
            bench.timer.measure(contender.build()?)?;
            contender.clean()?;
        }
    }
    for (index, name) in sources().enumerate() {
        let end = if index == 0 { MARKED_KERNEL } else { "" };
        sh.write_file(
            contender.root.join("src").join(&name),
            sh.read_file(candle.join(&name))? + end,
        )?;
    }
    Ok(contender)
}

fn play(scenario: Scenario, contender: &mut Contender<'_>, candle: &Path) -> Result<Sample> {
    let sh = contender.bench.sh;
    let (header, original) =
        (contender.root.join(HEADER), sh.read_file(candle.with_file_name(HEADER))?);
    let edit = "#ifndef MARKER\n#define MARKER marker_1\n__device__ inline int marker_value() { return 1; }\n#endif\n";
    match scenario {
        Cold => contender.empty_cache()?,
        NothingChanged => {}
        Touch | EarlierBranch => sh.write_file(header, original)?,
        CommentInHeader => sh.write_file(header, format!("// A comment.\n\n{original}"))?,
        EditInHeader => sh.write_file(header, format!("{original}\n{edit}"))?,
        Clean => contender.clean()?,
        SecondCheckout => {
            let (first, second) = (&contender.root, contender.home.join("second"));
            cmd!(sh, "cp -a {first} {second}").quiet().run()?;
            contender.root = second;
            contender.clean()?;
        }
        DebugToRelease => {}
        OneArchAdded => contender.archs = &[80, 90],
    }
    contender.is_release = scenario == DebugToRelease;
    let (sample, said) = contender.bench.timer.measure(contender.build()?)?;
    let is_edited = sh.read_file(contender.root.join(HEADER))?.contains("marker_1");
    contender.check_current(if is_edited { "marker_1" } else { "marker_0" })?;
    if contender.tool == Tool::Ours && scenario.expects_no_compiler() {
        anyhow::ensure!(!said.contains(".cu to "), "a compiler ran after {scenario:?}:\n{said}");
    }
    Ok(sample)
}

/// Bare nvcc's CPU time over the cores, or its longest call for one file and arch if that is more.
fn floor(bench: &Bench<'_>, workload: &Workload, root: &Path) -> Result<f64> {
    let folder = bench.fresh("floor")?;
    let mut commands = Vec::new();
    for (index, name) in workload.files.iter().enumerate() {
        for arch in workload.archs {
            let (mode, code) = match workload.product {
                Product::Ptx => ("-ptx", "compute"),
                Product::Fatbin => ("-fatbin", "sm"),
                Product::Static => ("-c", "sm"),
            };
            let nvcc = bench.sh.cmd(bench.toolkit.join("bin/nvcc")).args(FLAGS).arg(mode);
            let nvcc = nvcc
                .arg(format!("-gencode=arch=compute_{arch},code={code}_{arch}"))
                .arg(root.join(format!("src/{name}.cu")));
            commands.push(std::process::Command::from(
                nvcc.arg("-o").arg(folder.join(format!("{index}-{arch}"))),
            ));
        }
    }
    let (queue, timer) = (Mutex::new(commands.into_iter()), &bench.timer);
    let next = || queue.lock().ok()?.next();
    let worker = || {
        std::iter::from_fn(next)
            .map(|command| Ok(timer.measure(command)?.0.own_cpu))
            .collect::<Result<Vec<_>>>()
    };
    let times = thread::scope(|scope| {
        let workers: Vec<_> = (0..bench.cores).map(|_| scope.spawn(worker)).collect();
        workers
            .into_iter()
            .map(|it| it.join().expect("a worker panicked"))
            .collect::<Result<Vec<_>>>()
    })?
    .concat();
    Ok(times.iter().copied().fold(times.iter().sum::<f64>() / bench.cores as f64, f64::max))
}
