//! Times a command, and summarises several runs.

use std::{
    fmt,
    path::PathBuf,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Result, bail, ensure};

/// One run of a command. Times are in seconds.
pub(super) struct Sample {
    pub(super) wall: f64,
    /// Of the whole machine, since sccache works in a server that is not our child.
    pub(super) cpu: f64,
    /// Of the largest process that was waited for.
    pub(super) peak_mib: f64,
    /// Of the command and its descendants alone.
    pub(super) own_cpu: f64,
    pub(super) stderr: String,
}

/// The path of GNU time.
pub(super) struct Timer(pub(super) PathBuf);

impl Timer {
    pub(super) fn measure(&self, command: impl Into<Command>) -> Result<Sample> {
        self.run(&command.into())
    }

    pub(super) fn run(&self, command: &Command) -> Result<Sample> {
        // A child's peak memory starts at that of its parent, and GNU time is a small one.
        let mut timed = Command::new(&self.0);
        timed.arg("--format=\n%U %S %M").arg(command.get_program()).args(command.get_args());
        timed.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));

        let (busy, start) = (busy_seconds()?, Instant::now());
        let output = timed.stdout(Stdio::null()).output()?;
        let (wall, cpu) = (start.elapsed().as_secs_f64(), busy_seconds()? - busy);
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(output.status.success(), "{command:?} failed:\n{stderr}");
        let usage =
            stderr.lines().last().unwrap_or_default().split(' ').flat_map(str::parse::<f64>);
        let [user, system, peak_kib] = Vec::from_iter(usage)[..] else {
            bail!("time gave no figures:\n{stderr}");
        };
        Ok(Sample { wall, cpu, peak_mib: peak_kib / 1024.0, own_cpu: user + system, stderr })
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
}

pub(super) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The cells under [`Series::HEADINGS`].
impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let walls = || self.0.iter().map(|sample| sample.wall);
        let (least, most) = (walls().fold(f64::MAX, f64::min), walls().fold(0.0, f64::max));
        let wall = median(walls());
        let cpu = median(self.0.iter().map(|sample| sample.cpu));
        let peak = median(self.0.iter().map(|sample| sample.peak_mib));
        let digits = match wall {
            ..0.1 => 3,
            ..10.0 => 2,
            _ => 1,
        };
        write!(f, "{wall:.digits$} | {least:.digits$}-{most:.digits$} | {cpu:.1} | {peak:.0} |")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_the_medians_and_more_digits_for_short_times() {
        let row = |walls: [f64; 3]| {
            let sample = |wall| Sample {
                wall,
                cpu: 2.0 * wall,
                peak_mib: 7.0,
                own_cpu: 0.0,
                stderr: String::new(),
            };
            Series(walls.map(sample).into()).to_string()
        };
        assert_eq!(row([30.0, 10.0, 11.0]), "11.0 | 10.0-30.0 | 22.0 | 7 |");
        assert_eq!(row([0.05, 0.5, 0.02]), "0.050 | 0.020-0.500 | 0.1 | 7 |");
    }
}
