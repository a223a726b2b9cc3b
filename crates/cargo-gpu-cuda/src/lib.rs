//! The `cargo gpu` command: it prepares a build, drives cargo, and checks the result.
//!
//! Compiling is `gpu-build`'s job, and running tests is `gpu-runner`'s. Only `ui` prints, and only this
//! file turns an error into an exit code. The command line is promised; this library is not.
#![doc(hidden)]

mod build;
mod cache_pack;
mod cargo;
mod cli;
mod commands;
mod detect;
mod failure;
mod feature_gate;
mod flags;
mod init;
mod kernels;
mod origin;
mod project;
mod provenance;
mod provision;
mod suites;
mod tools;
mod ui;
mod workspace;

use std::process::ExitCode;

pub use gpu_runner::host::variables::is_set_by_cargo_run;
pub use tools::install_tools;

use crate::ui::Ui;

pub fn main() -> ExitCode {
    // SAFETY: no other thread has started yet.
    unsafe { cargo::adopt_configured_variables() };
    let (ui, result) = match cli::parse() {
        Ok(cli) => {
            if !cli.command.starts_users_program() {
                // SAFETY: no other thread has started yet.
                unsafe { gpu_runpod::withdraw_key() };
            }
            let ui = Ui::new(&cli.output);
            let result = cli.command.run(&ui);
            (ui, result)
        }
        Err(cli::UsageError { output, error }) => (Ui::new(&output), Err(error.into())),
    };
    gpu_runner::interrupt::resume();
    let error = result.err().map(failure::classify);
    let code = error.as_ref().map_or(0, |error| error.kind.exit_code());
    ui.finish(code, error.as_ref());
    ExitCode::from(code)
}
