//! Starts programs, and logs each command line for `-v`.

use std::{
    io,
    process::{Child, Command, ExitStatus},
    sync::OnceLock,
};

use gpu_core::{Error, Result};
#[doc(hidden)]
pub use xshell;

/// The `log` target of the command lines.
pub const LOG_TARGET: &str = "cargo_gpu::command";

static LISTENER: OnceLock<fn(&str)> = OnceLock::new();

/// Gives each command line to `listener` too. It is for a build script, whose logger is its author's.
pub fn set_listener(listener: fn(&str)) {
    LISTENER.get_or_init(|| listener);
}

/// A `Command` from a line in xshell's syntax, such as `cmd!("nm -APg {files...}")`. No shell runs,
/// and each value stays one argument. It fails only if the current folder is gone.
#[macro_export]
macro_rules! cmd {
    ($line:tt) => {
        $crate::command::xshell::Shell::new()
            .map(|sh| std::process::Command::from($crate::command::xshell::cmd!(sh, $line)))
            .map_err(std::io::Error::other)
    };
}

#[derive(Debug)]
pub struct Captured {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// The ways to start a command. Each logs it first.
pub trait Cmd {
    fn log(&mut self) -> &mut Command;

    fn start(&mut self) -> io::Result<Child> {
        self.log().spawn()
    }

    /// Waits for it, whatever its status. It runs in the C locale, so that its words can be read.
    fn capture(&mut self) -> io::Result<Captured> {
        let output = self.log().env("LC_ALL", "C").output()?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Ok(Captured { status: output.status, stdout, stderr })
    }

    /// Its stdout. If it fails, the error has its stderr, and the caller adds a hint.
    fn read(&mut self) -> Result<String>;
}

impl Cmd for Command {
    fn log(&mut self) -> &mut Command {
        log::debug!(target: LOG_TARGET, "{}", command_line(self));
        if let Some(listener) = LISTENER.get() {
            listener(&command_line(self));
        }
        self
    }

    fn read(&mut self) -> Result<String> {
        let program = self.get_program().display().to_string();
        match self.capture() {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(Captured { status, stderr, .. }) => {
                Err(Error::machine(format!("`{program}` failed ({status})")).note(stderr.trim()))
            }
            Err(error) => Err(Error::machine(format!("`{program}` cannot be started: {error}"))),
        }
    }
}

/// As a shell would take it. Variables are left out, since they may hold secrets.
fn command_line(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words = Vec::from_iter(words.map(|word| word.to_string_lossy()));
    shlex::Quoter::new().allow_nul(true).join(words.iter().map(|word| &**word)).unwrap_or_default()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_argument_and_no_variable_is_logged() {
        let text = "a b; $HOME";
        let mut command = cmd!("printf %s {text}").unwrap();
        assert_eq!(command.env("TOKEN", "secret").read().unwrap(), text);
        assert_eq!(command_line(&command), "printf '%s' 'a b; $HOME'");
    }

    #[test]
    fn a_failure_has_what_the_program_said() {
        let error = cmd!("sh -c 'echo why >&2; exit 3'").unwrap().read().unwrap_err();
        assert_eq!(error.to_string(), "`sh` failed (exit status: 3)\n  why");
    }
}
