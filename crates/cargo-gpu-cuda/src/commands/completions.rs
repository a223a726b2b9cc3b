//! `cargo gpu completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::ui::Ui;

/// Print the shell's completion script for cargo-gpu
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  source <(cargo gpu completions bash)")]
pub(crate) struct CompletionsArgs {
    /// The shell that will load the script
    shell: Shell,
}

pub(crate) fn run(args: &CompletionsArgs, all: &clap::Command, ui: &Ui) -> Result<()> {
    // The generator would also offer the hidden subcommand.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("cargo-gpu").args(all.get_arguments().cloned()).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "cargo-gpu", &mut script);
    // For bash it spells a name with a dash in two ways, and so never completes a subcommand's flags.
    let script = String::from_utf8(script)?.replace("cargo__subcmd__gpu", "cargo__gpu");
    ui.result(script.trim_end());
    ui.report(&serde_json::json!({ "script": script }));
    Ok(())
}
