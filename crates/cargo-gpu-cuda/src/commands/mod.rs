//! The subcommands, a file each.

mod build;
mod lock;
mod sync;

use anyhow::Result;
use clap::Subcommand;

use crate::ui::Ui;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Build(build::Args),
    Lock(lock::Args),
    Sync(sync::Args),
}

impl Command {
    pub(crate) fn run(&self, ui: &Ui) -> Result<()> {
        match self {
            Self::Build(args) => build::run(args, ui),
            Self::Lock(args) => lock::run(args, ui),
            Self::Sync(args) => sync::run(args, ui),
        }
    }
}
