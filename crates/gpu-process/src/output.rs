//! How a child ended, and what it printed.

use std::{
    fmt,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::Duration,
};

use gpu_core::ending::Ending;

/// Of a program's output, this many bytes are read, from its end.
const MOST_READ: u64 = 64 << 20;
/// Of longer output, a report shows this many bytes of the start and as many of the end.
const SHOWN_AT_EACH_END: usize = 16 << 10;

#[derive(Debug)]
pub struct EndedProcess {
    pub ending: Ending,
    pub duration: Duration,
    /// Both streams.
    pub output: String,
}

impl EndedProcess {
    pub fn has_succeeded(&self) -> bool {
        self.ending == Ending::Exited(0)
    }

    /// The output for a report. Long output lacks its middle.
    pub fn excerpt(&self) -> String {
        let output = &self.output;
        let start = output.floor_char_boundary(SHOWN_AT_EACH_END);
        let end = output.ceil_char_boundary(output.len().saturating_sub(SHOWN_AT_EACH_END));
        if end <= start {
            return output.clone();
        }
        [&output[..start], &cut_mark((end - start) as u64), &output[end..]].concat()
    }
}

/// Completes a sentence about the program.
impl fmt::Display for EndedProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ending {
            Ending::Exited(code) => write!(f, "exited with status {code}"),
            Ending::Signaled(signal) => write!(f, "crashed with signal {signal}"),
            Ending::TimedOut => write!(f, "did not finish in {} s", self.duration.as_secs()),
            Ending::NeverStarted => f.write_str("did not start"),
        }
    }
}

pub(crate) fn ending(status: ExitStatus) -> Ending {
    let signaled = || Ending::Signaled(status.signal().unwrap_or_default());
    status.code().map_or_else(signaled, Ending::Exited)
}

pub(crate) fn read_log(mut log: File) -> io::Result<String> {
    let skipped = log.seek(SeekFrom::End(0))?.saturating_sub(MOST_READ);
    log.seek(SeekFrom::Start(skipped))?;
    let mut bytes = if skipped > 0 { cut_mark(skipped).into_bytes() } else { Vec::new() };
    log.take(MOST_READ).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

fn cut_mark(bytes: u64) -> String {
    format!("\n[{bytes} bytes of output are left out here]\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(output: String) -> String {
        EndedProcess { ending: Ending::TimedOut, duration: Duration::ZERO, output }.excerpt()
    }

    #[test]
    fn long_output_keeps_both_ends_and_says_what_is_missing() {
        let fitting = "x".repeat(2 * SHOWN_AT_EACH_END);
        assert_eq!(excerpt(fitting.clone()), fitting);
        let shown = excerpt(format!("first{}last.", "é".repeat(SHOWN_AT_EACH_END)));
        assert!(shown.starts_with("first") && shown.ends_with("last."));
        assert!(shown.contains("é\n[12 bytes of output are left out here]\né"));
    }
}
