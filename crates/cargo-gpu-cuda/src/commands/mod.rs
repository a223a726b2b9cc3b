//! The subcommands, a file each.

mod build;
mod cache;
mod completions;
mod detect;
mod exec;
mod init;
mod inspect;
mod lock;
mod matrix;
mod run;
mod sanitize;
mod smoke;
mod sync;

use std::ffi::OsString;

use anyhow::Result;
use clap::Subcommand;

use crate::{run::child, ui::Ui};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Detect(detect::Args),
    Build(build::Args),
    Run(run::RunArgs),
    Bench(run::BenchArgs),
    Smoke(smoke::Args),
    Sanitize(sanitize::Args),
    Matrix(matrix::Args),
    Lock(lock::Args),
    Sync(sync::Args),
    Exec(exec::Args),
    Inspect(inspect::Args),
    Init(init::Args),
    Cache(cache::Args),
    Completions(completions::Args),
    #[command(name = child::COMMAND, hide = true)]
    Child {
        arguments: Vec<OsString>,
    },
}

impl Command {
    pub(crate) fn run(&self, ui: &Ui) -> Result<()> {
        match self {
            Self::Detect(args) => detect::run(args, ui),
            Self::Build(args) => build::run(args, ui),
            Self::Run(args) => run::run(args, ui),
            Self::Bench(args) => run::bench(args, ui),
            Self::Smoke(args) => smoke::run(args, ui),
            Self::Sanitize(args) => sanitize::run(args, ui),
            Self::Matrix(args) => matrix::run(args, ui),
            Self::Lock(args) => lock::run(args, ui),
            Self::Sync(args) => sync::run(args, ui),
            Self::Exec(args) => exec::run(args, ui),
            Self::Inspect(args) => inspect::run(args, ui),
            Self::Init(args) => init::run(args, ui),
            Self::Cache(args) => cache::run(args, ui),
            Self::Completions(args) => completions::run(args, ui),
            Self::Child { arguments } => child::serve(arguments),
        }
    }
}
