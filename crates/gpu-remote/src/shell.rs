//! The command that gives a shell on a remote, and what to say when it fails.

use std::{
    io,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use gpu_core::Error;
use gpu_host::cmd;

const REMOTE_NEEDS: &str =
    "sh, tar, gzip, a TMPDIR where programs may run, and a glibc as new as the builder's";

pub(crate) struct RemoteShell {
    /// What messages call the remote.
    pub(crate) name: String,
    launcher: ShellLauncher,
    /// Where the command starts.
    folder: PathBuf,
}

enum ShellLauncher {
    Ssh { options: Vec<String>, destination: String, hint: String },
    Command(Vec<String>),
}

impl RemoteShell {
    /// `hint` says what to do if the connection fails.
    pub(crate) fn ssh(
        name: &str,
        destination: &str,
        options: Vec<String>,
        folder: &Path,
        hint: String,
    ) -> Self {
        let launcher = ShellLauncher::Ssh { options, destination: destination.to_owned(), hint };
        Self { name: name.to_owned(), launcher, folder: folder.to_owned() }
    }

    /// `words` is not empty.
    pub(crate) fn command(name: &str, words: &[String], folder: &Path) -> Self {
        let launcher = ShellLauncher::Command(words.to_vec());
        Self { name: name.to_owned(), launcher, folder: folder.to_owned() }
    }

    /// Over ssh, a login shell of any kind reads `script` in single quotes, so it must have none.
    pub(crate) fn running(&self, script: &str) -> io::Result<Command> {
        let mut command = match &self.launcher {
            ShellLauncher::Ssh { options, destination, .. } => {
                let line = format!("sh -c '{script}'");
                // ssh refuses a command if the user's config has one too.
                cmd!(
                    "ssh -T -o ServerAliveInterval=30 -o RemoteCommand=none {options...} -- {destination} {line}"
                )?
            }
            ShellLauncher::Command(words) => {
                let folder = if words[0].contains('/') { &self.folder } else { Path::new("") };
                let (program, arguments) = (folder.join(&words[0]), &words[1..]);
                cmd!("{program} {arguments...} sh -c {script}")?
            }
        };
        command.current_dir(&self.folder);
        Ok(command)
    }

    pub(crate) fn cannot_start(&self, error: &io::Error) -> Error {
        match &self.launcher {
            ShellLauncher::Ssh { .. } => Error::machine(format!("ssh cannot be started: {error}"))
                .hint("install OpenSSH's client"),
            ShellLauncher::Command(words) => {
                Error::machine(format!("`{}` cannot be started: {error}", words[0]))
                    .hint(format!("install it, or correct `command` of the host `{}`", self.name))
            }
        }
    }

    /// For a command that ended with no whole reply.
    pub(crate) fn failure(&self, status: ExitStatus) -> Error {
        let name = &self.name;
        match &self.launcher {
            ShellLauncher::Ssh { hint, .. } if matches!(status.code(), Some(255) | None) => {
                Error::machine(format!("the connection to {name} failed")).hint(hint)
            }
            ShellLauncher::Ssh { .. } => {
                Error::machine(format!("the bundle's command on {name} failed"))
                    .hint(format!("the remote needs {REMOTE_NEEDS}"))
            }
            ShellLauncher::Command(words) => {
                Error::machine(format!("{name} sent no report"))
                    .note(format!("`{}` ended with {status}", words[0]))
                    .note(format!("the remote needs {REMOTE_NEEDS}"))
                    .hint("it must pass stdin and stdout on unchanged: for docker and kubectl, use `-i` and not `-t`")
            }
        }
    }
}
