//! Measures the sanitizer's log parser on 1 GB logs, which are made up as they are read.
//!
//! `cargo run --release -p gpu-sanitizer --example sanitizer_log`
#![expect(clippy::disallowed_macros, clippy::disallowed_methods, reason = "a benchmark does IO")]

use std::{
    error::Error,
    fs,
    io::{self, BufReader, Cursor, Read},
    time::Instant,
};

use gpu_core::ending::Ending;
use gpu_sanitizer::{
    Launched, SanitizedRun, SanitizerLog, SanitizerOutcome, SanitizerTool, Suppressions,
};

const LOG_BYTES: u64 = 1_000_000_000;
const MOST_MEMORY: u64 = 100_000_000;

/// Writes the piece of a log that has this index.
type WritePiece = fn(u64) -> String;

const SHAPES: [(&str, WritePiece); 4] = [
    ("one finding", |index| bad_write(7, index)),
    ("distinct findings", |index| bad_write(index, index)),
    ("one line", |_| "=".repeat(4096)),
    ("largest findings", largest_finding),
];

fn main() -> Result<(), Box<dyn Error>> {
    for (name, piece) in SHAPES {
        let stream = GeneratedLog { piece, index: 0, pending: Cursor::default() };
        let start = Instant::now();
        let log = SanitizerLog::read(BufReader::new(stream.take(LOG_BYTES)))?;
        let seconds = start.elapsed().as_secs_f64();
        let run = SanitizedRun {
            tool: SanitizerTool::Memcheck,
            ending: Ending::Exited(0),
            launched: Launched::Yes,
            stopped: None,
            output: "",
        };
        let SanitizerOutcome { findings, unlisted, .. } =
            SanitizerOutcome::judge(run, log, &Suppressions::default());
        let peak = peak_memory()?;
        println!(
            "{name:<18} {seconds:5.1} s, peak so far {:4.1} MB, findings {}, unlisted {unlisted}",
            peak as f64 / 1e6,
            findings.len(),
        );
        if peak > MOST_MEMORY {
            return Err(format!("`{name}` took more than {MOST_MEMORY} bytes").into());
        }
    }
    Ok(())
}

fn bad_write(line: u64, block: u64) -> String {
    format!(
        "========= Invalid __global__ write of size 4 bytes
=========     at fill(float *, int)+0x70 in /app/src/fill.cu:{line}
=========     by thread (0,0,0) in block ({block},0,0)
=========     Access to 0x{block:x} is out of bounds
=========     Saved host backtrace up to driver entry point at kernel launch time
=========         Host Frame: cuLaunchKernel [0x3a10] in libcuda.so.1
=========         Host Frame: app::fill in /app/src/lib.rs:20 [0x9c41] in app
=========
"
    )
}

/// Fills every field past what a finding keeps of it.
fn largest_finding(index: u64) -> String {
    let long = "x".repeat(600);
    let lines = (0..40).map(|row| {
        let name = format!("f{index}_{row}{long}");
        format!(
            "=========     and Read access at {name} in {name}:1
=========     Device Frame: {name} in {name}:1
=========     Host Frame: {name} in {name}:1 [0x1] in {name}
=========     {name}
"
        )
    });
    format!("========= Race reported between {long}\n{}", lines.collect::<String>())
}

struct GeneratedLog {
    piece: WritePiece,
    index: u64,
    pending: Cursor<String>,
}

impl Read for GeneratedLog {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.pending.position() == self.pending.get_ref().len() as u64 {
            self.index += 1;
            self.pending = Cursor::new((self.piece)(self.index));
        }
        self.pending.read(buffer)
    }
}

fn peak_memory() -> Result<u64, Box<dyn Error>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.ok_or("the kernel reports no peak memory")?.trim().parse::<u64>()? * 1024)
}
