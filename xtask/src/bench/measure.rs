//! Times a command, and sums several runs up.

use std::{
    fmt,
    path::PathBuf,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Result, bail, ensure};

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

/// The path of GNU time.
pub(super) struct Timer(pub(super) PathBuf);

impl Timer {
    /// Also gives what the command said on stderr.
    pub(super) fn measure(&self, command: impl Into<Command>) -> Result<(Sample, String)> {
        let command = command.into();
        // A child's peak memory starts at that of its parent, and GNU time is a small one.
        let mut timed = Command::new(&self.0);
        timed.arg("--format=\n%U %S %M").arg(command.get_program()).args(command.get_args());
        timed.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));

        let (busy, start) = (busy_seconds()?, Instant::now());
        let output = timed.stdout(Stdio::null()).output()?;
        let (wall, cpu) = (start.elapsed().as_secs_f64(), busy_seconds()? - busy);
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(output.status.success(), "{command:?} failed:\n{said}");
        let usage = said.lines().last().unwrap_or_default().split(' ').flat_map(str::parse::<f64>);
        let [user, system, peak_kib] = Vec::from_iter(usage)[..] else {
            bail!("time gave no figures:\n{said}");
        };
        Ok((Sample { wall, cpu, peak_mib: peak_kib / 1024.0, own_cpu: user + system }, said))
    }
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
