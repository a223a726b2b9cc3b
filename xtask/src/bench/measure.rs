//! Times a command, and sums several runs up.

use std::{
    fmt,
    io::Read,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) wall: f64,
    /// Of the whole machine, since sccache works in a server that is not our child.
    pub(super) cpu: f64,
    /// Of the largest process that was waited for.
    pub(super) peak_mib: f64,
    /// Of the command and its descendants alone.
    pub(super) own_cpu: f64,
}

/// Also gives what the command said on stderr.
pub(super) fn measure(command: impl Into<Command>) -> Result<(Sample, String)> {
    let mut command = command.into();
    let (busy, start) = (busy_seconds()?, Instant::now());
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut said = String::new();
    child.stderr.take().context("there is no pipe")?.read_to_string(&mut said)?;
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, the child is our own, and both pointers are to locals.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id().cast_signed(), &mut status, 0, &mut usage);
        usage
    };
    let wall = start.elapsed().as_secs_f64();
    ensure!(status == 0, "{command:?} failed:\n{said}");
    let own_cpu = [usage.ru_utime, usage.ru_stime]
        .map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6)
        .iter()
        .sum();
    Ok((
        Sample {
            wall,
            cpu: busy_seconds()? - busy,
            peak_mib: usage.ru_maxrss as f64 / 1024.0,
            own_cpu,
        },
        said,
    ))
}

/// The first three fields are the hundredths of a second in user, niced and kernel code.
fn busy_seconds() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/stat")?;
    Ok(stat.split_whitespace().skip(1).take(3).flat_map(str::parse::<f64>).sum::<f64>() / 100.0)
}

#[derive(Default)]
pub(super) struct Series(pub(super) Vec<Sample>);

impl Series {
    pub(super) const HEADINGS: &str = "Wall, s | Range | CPU, s | Peak, MiB |";

    pub(super) fn median(&self, of: fn(&Sample) -> f64) -> f64 {
        let mut values: Vec<_> = self.0.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    }
}

/// The cells under [`Series::HEADINGS`].
impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let walls = || self.0.iter().map(|it| it.wall);
        let (least, most) = (walls().fold(f64::MAX, f64::min), walls().fold(0.0, f64::max));
        let (wall, cpu, peak) =
            (self.median(|it| it.wall), self.median(|it| it.cpu), self.median(|it| it.peak_mib));
        let digits = if wall < 0.1 {
            3
        } else if wall < 10.0 {
            2
        } else {
            1
        };
        write!(f, "{wall:.digits$} | {least:.digits$}-{most:.digits$} | {cpu:.1} | {peak:.0} |")
    }
}
