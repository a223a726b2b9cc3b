//! The `cargo gpu` command: it prepares a build, drives cargo, and checks the result.
//!
//! Compiling is the job of `gpu-build` and `gpu-wrapper`, and running tests is `gpu-runner`'s. Only `ui` prints, and only this
//! file turns an error into an exit code. The command line is promised; this library is not.
#![doc(hidden)]

mod build;
mod cache_pack;
mod cargo;
mod cli;
mod commands;
mod cuda_sources;
mod detect;
mod failure;
mod feature_gate;
mod flags;
mod init;
mod kernels;
mod lock_source;
mod project;
mod provenance;
mod provision;
mod suites;
mod tools;
mod ui;
mod workspace;

use std::process::ExitCode;

use gpu_process::Cancel;
pub use gpu_runner::machine::variables::is_set_by_cargo_run;
use sha2::{Digest, Sha256};
pub use tools::{install_tools, install_tools_in};

use crate::ui::Ui;

pub fn main() -> ExitCode {
    gpu_process::guard::serve_if_asked();
    gpu_cache::hashing::use_function(|bytes| <[u8; 32]>::from(Sha256::digest(bytes)).into());
    if let [_, word, wrapped, arguments @ ..] = &Vec::from_iter(std::env::args_os())[..]
        && word == gpu_host::environment::WRAPPER_COMMAND
    {
        return gpu_wrapper::serve(wrapped.as_ref(), arguments).into();
    }
    if let Some(file) = gpu_host::env::path(build::doctests::CALLS_VARIABLE) {
        return ExitCode::from(u8::from(build::doctests::record_call(&file).is_err()));
    }
    // SAFETY: no other thread has started yet.
    unsafe { cargo::adopt_configured_variables() };
    let cancel = Cancel::on_signals();
    let (ui, result) = match cli::parse() {
        Ok(cli) => {
            if !cli.command.starts_users_program() {
                // SAFETY: no other thread has started yet.
                unsafe { gpu_runpod::withdraw_key() };
            }
            let ui = Ui::install(&cli.output, &cancel);
            if cli.is_in_project_without_cargo() {
                ui.advise_for_policy_file();
            }
            let result = cli.command.run(ui);
            (ui, result)
        }
        Err(cli::UsageError { output, error }) => {
            (Ui::install(&output, &cancel), Err(error.into()))
        }
    };
    cancel.resume();
    let error = result.err().map(failure::classify);
    let code = error.as_ref().map_or(0, |error| error.kind.exit_code());
    ui.finish(code, error);
    ExitCode::from(code)
}
