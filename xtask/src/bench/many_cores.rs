//! All of candle-kernels on more cores than this machine has.
//!
//! It builds the crate once, and then gives the recorded jobs to the real scheduler, where each only
//! sleeps for its time.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use gpu_host::pool::{Demand, Pool, Queue};
use serde::Deserialize;
use xshell::cmd;

use super::setup::Benchmark;

const CORES: usize = 16;

/// A replay runs this many times faster than the jobs did.
const SPEED: f64 = 25.0;

const CONFIG: &str = "sources = 'src/*.cu'\noutput = 'ptx'\n\
    groups.launched = { sources = ['src/moe/*.cu', 'src/mmq_gguf/*.cu', 'src/mmvq_gguf.cu'], output = 'static' }";

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct RecordedJob {
    name: String,
    seconds: f64,
    expected_seconds: f64,
    threads: usize,
    most_threads: usize,
}

impl RecordedJob {
    /// ptxas's job, as opposed to the one that makes its PTX.
    fn assembles(&self) -> bool {
        self.name.contains(" to sm_")
    }

    fn source(&self) -> Option<&str> {
        self.name.split(" to ").next()
    }
}

/// The share of ptxas's time that threads can divide.
#[derive(Clone, Copy)]
struct ParallelShare(f64);

impl ParallelShare {
    /// By Amdahl's law.
    fn seconds(self, job: &RecordedJob, threads: usize) -> f64 {
        let factor = |threads: usize| 1.0 - self.0 + self.0 / threads as f64;
        job.seconds / factor(job.threads) * factor(threads)
    }
}

pub(super) fn run(bench: &Benchmark<'_>) -> Result<()> {
    let root = bench.candle_crate("many-cores", CONFIG)?;
    let build = bench.in_crate(&bench.command, &root).args(["build", "--json", "--arch", "90"]);
    let mut document: serde_json::Value = build.ignore_stderr().read()?.parse()?;
    bench.sh.write_file(root.join("recorded.json"), document.to_string())?;
    let jobs: Vec<RecordedJob> = serde_json::from_value(document["report"]["jobs"].take())?;
    let modules = document["report"]["modules"].as_array().context("the build has no modules")?;
    let ptx = modules
        .iter()
        .find(|module| module["name"] == "quantized")
        .and_then(|module| module["artifact"].as_str());
    let share = measure_share(bench, ptx.context("candle has no quantized.cu")?.as_ref())?;

    let total: f64 = jobs.iter().map(|job| share.seconds(job, 1)).sum();
    let floor = total / CORES as f64;
    println!(
        "\n{} jobs take {total:.0} s, which is {floor:.1} s on each of {CORES} cores.",
        jobs.len()
    );
    println!("Threads divide {:.0}% of ptxas's time.\n", share.0 * 100.0);
    println!("| Simulated on {CORES} cores | Wall, s | Over the floor |\n|---|--:|--:|");
    let alone =
        Vec::from_iter(jobs.iter().map(|job| RecordedJob { most_threads: 1, ..job.clone() }));
    for (name, jobs) in [("ptxas on one thread", &alone), ("ptxas on idle cores", &jobs)] {
        let seconds = replay(jobs, share)?;
        println!("| {name} | {seconds:.1} | {:.2} |", seconds / floor);
    }
    Ok(())
}

fn measure_share(bench: &Benchmark<'_>, ptx: &Path) -> Result<ParallelShare> {
    let cubin = bench.folder.join("share.cubin");
    let seconds = |threads: usize| {
        let split = format!("--split-compile={threads}");
        let ptxas = cmd!(bench.sh, "ptxas -arch sm_90 {split} {ptx} -o {cubin}");
        bench.timer.measure(ptxas).map(|sample| sample.wall)
    };
    Ok(ParallelShare((2.0 * (1.0 - seconds(2)? / seconds(1)?)).clamp(0.0, 1.0)))
}

/// The wall time, in the jobs' own seconds.
fn replay(jobs: &[RecordedJob], share: ParallelShare) -> Result<f64> {
    let push = |queue: &mut Queue<RecordedJob>, job: &RecordedJob| {
        let estimate = Duration::from_secs_f64(job.expected_seconds);
        queue.push(Demand { estimate, most_threads: job.most_threads }, job.clone());
    };
    let mut queue = Queue::default();
    for job in jobs.iter().filter(|job| !job.assembles()) {
        push(&mut queue, job);
    }
    let start = Instant::now();
    Pool::with_cores(CORES, usize::MAX)?.run(
        queue,
        |job, threads| {
            std::thread::sleep(Duration::from_secs_f64(share.seconds(job, threads) / SPEED));
            Ok(())
        },
        |done, (), queue| {
            let follows = |job: &&RecordedJob| {
                !done.assembles() && job.assembles() && job.source() == done.source()
            };
            jobs.iter().filter(follows).for_each(|job| push(queue, job));
        },
    )?;
    Ok(start.elapsed().as_secs_f64() * SPEED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_parallel_share_shrinks() {
        let job = RecordedJob {
            name: String::new(),
            seconds: 6.0,
            expected_seconds: 0.0,
            threads: 2,
            most_threads: 8,
        };
        assert_eq!([1, 4].map(|threads| ParallelShare(0.5).seconds(&job, threads)), [8.0, 5.0]);
    }
}
