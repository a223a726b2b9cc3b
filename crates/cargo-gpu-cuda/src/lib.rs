//! The `cargo gpu` command: it prepares a build, drives cargo, and checks the result.
//!
//! It compiles nothing itself, which is `gpu-build`'s job. Only `ui` prints, and only this file
//! turns an error into an exit code. What is promised is the command line, not this library.
#![doc(hidden)]

mod build;
#[path = "../../gpu-runner/src/bundle/mod.rs"]
mod bundle;
mod cargo;
mod cli;
mod commands;
mod detect;
#[path = "../../gpu-runner/src/environment.rs"]
mod environment;
#[path = "../../gpu-runner/src/host.rs"]
mod host;
mod init;
mod origin;
mod project;
mod provenance;
mod provision;
#[path = "../../gpu-runner/src/run/mod.rs"]
mod run;
#[path = "../../gpu-runner/src/sanitize/mod.rs"]
mod sanitize;
#[path = "../../gpu-runner/src/smoke/mod.rs"]
mod smoke;
mod ui;
mod workspace;

use std::process::ExitCode;

pub use cargo::is_set_by_cargo_run;
use gpu_core::Error;
pub use provision::install_tools;

use crate::ui::Ui;

pub fn main() -> ExitCode {
    // SAFETY: no other thread has started yet.
    unsafe { cargo::adopt_configured_variables() };
    let (ui, result) = match cli::parse() {
        Ok(cli) => {
            let ui = Ui::new(&cli.output);
            let result = cli.command.run(&ui);
            (ui, result)
        }
        Err(cli::Refusal { output, error }) => (Ui::new(&output), Err(error.into())),
    };
    run::interrupt::resume();
    let error = result.err().map(classify);
    let code = error.as_ref().map_or(0, |error| error.kind.exit_code());
    ui.finish(code, error.as_ref());
    ExitCode::from(code)
}

/// An error without a kind of its own came from the operating system.
fn classify(error: anyhow::Error) -> Error {
    let message = format!("{error:#}");
    match error.downcast::<Error>() {
        Ok(error) => error,
        Err(error) => match error.downcast::<std::io::Error>() {
            Ok(error) => Error { message, ..error.into() },
            Err(_) => Error::machine(message).hint("run it again with `-v`"),
        },
    }
}
