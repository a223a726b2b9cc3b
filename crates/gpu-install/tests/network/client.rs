//! Runs the installer in a process of its own, since it reads its settings from the environment.

use std::{
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    sync::Arc,
    time::Duration,
};

use gpu_core::{Result, config::Platform, lock::Package, vars};
use gpu_host::store::{Prefix, Store};
use gpu_install::{DownloadProgress, InstallListener, Installer};
use tempfile::TempDir;

use crate::server::{self, INDEX, Server};

/// Makes the test program act as the client.
pub(crate) const FLAG: &str = "--install-tiny";
/// Makes the client skip the index, as a project with a lock does.
pub(crate) const LOCKED: &str = "TINY_IS_LOCKED";
/// Makes the client only solve, and with no network.
pub(crate) const OFFLINE: &str = "TINY_IS_OFFLINE";

struct Printer;

impl InstallListener for Printer {
    fn starting(&self, verb: &str, what: &str) {
        eprintln!("{verb} {what}");
    }

    fn still_waiting(&self, what: &str, _: Duration) {
        eprintln!("still waiting for {what}");
    }

    fn warning(&self, text: &str) {
        eprintln!("warning: {text}");
    }

    fn check_interrupt(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn main() -> ExitCode {
    let Err(error) = solve_and_install() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    error.kind.exit_code().into()
}

fn solve_and_install() -> Result<()> {
    let store = Store::locate()?;
    let installer = Installer::new(&store, std::env::var_os(OFFLINE).is_some(), &Printer)?;
    let packages = if std::env::var_os(LOCKED).is_some() {
        vec![server::package()]
    } else {
        installer.solve(&["tiny".to_owned()], Platform::detect()?, &[])?
    };
    if installer.is_offline() {
        return Ok(());
    }
    let prefix = store.prefix("tools", "tiny", &packages);
    install(&installer, &prefix, &packages)?;
    assert_eq!(fs_err::read_to_string(prefix.0.join("tiny.txt"))?, "hello");
    Ok(())
}

fn install(installer: &Installer<'_>, prefix: &Prefix, packages: &[Package]) -> Result<()> {
    struct Silent;
    impl DownloadProgress for Silent {
        fn waiting(&self) {}
        fn downloaded(&self, _: u64) {}
    }
    installer.install("tiny", (prefix, packages), || true, Arc::new(Silent))
}

/// A user with an empty home folder.
pub(crate) struct User {
    home: TempDir,
    command: Command,
}

impl User {
    pub(crate) fn new() -> Self {
        let home = TempDir::new().unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg(FLAG).env_clear().env("HOME", home.path());
        // A request for any other host ends at this proxy, and never leaves the machine.
        command.env("ALL_PROXY", Server::start(INDEX, &[]).url()).env("NO_PROXY", "127.0.0.1");
        Self { home, command }
    }

    pub(crate) fn with_mirror(url: &str) -> Self {
        Self::new().env(vars::MIRROR, url)
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn file(self, name: &str, text: &str) -> Self {
        let path: PathBuf = self.home.path().join(name);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, text).unwrap();
        self
    }

    #[track_caller]
    pub(crate) fn installs(mut self) -> Self {
        self.exits(0, "");
        self
    }

    pub(crate) fn home(&self) -> &Path {
        self.home.path()
    }

    /// Returns the message.
    #[track_caller]
    pub(crate) fn exits(&mut self, code: i32, words: &str) -> String {
        let output = self.command.output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(code), "{message}");
        assert!(message.contains(words), "{message}");
        message
    }
}
