//! `cargo gpu exec`.

use std::{ffi::OsString, os::unix::process::CommandExt};

use anyhow::Result;
use gpu_core::{ending::Ending, symbol::KernelGlob};
use gpu_host::{command::Cmd, toolkit::ToolkitRequest};
use gpu_process::cannot_run;
use gpu_runner::{machine::Machine, watch::command::LaunchProof};

use crate::{
    build::{builder::Builder, prepared::Prepared, wrapping::Wrapping},
    cargo::CargoLine,
    flags::ToolkitFlags,
    lock_source::{LockSource, LockSourceFlags},
    project::LoadedProject,
    provision::{Strictness, refuse_kernels_off},
    ui::Ui,
};

/// Run any command with the locked toolkit, libraries, GPU archs and `env` table
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu exec -- cmake -S . -B build")]
pub(crate) struct ExecArgs {
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    line: Vec<OsString>,
    /// Fail unless the command launches a kernel whose name matches this glob
    #[arg(long, value_name = "GLOB")]
    launches: Vec<KernelGlob>,
    /// Run the command again with the kernels of `--launches` skipped, and fail if it still passes
    #[arg(long, requires = "launches")]
    knock_out: bool,
    #[command(flatten)]
    source: LockSourceFlags,
    #[command(flatten)]
    toolkit: ToolkitFlags,
}

pub(crate) fn run(args: &ExecArgs, ui: &Ui) -> Result<()> {
    refuse_kernels_off()?;
    let (machine, source) = environment(args, ui)?;
    let (program, arguments) = args.line.split_first().expect("clap requires the command");
    let new_command = || {
        let mut command = machine.variables.command(program)?;
        command.args(arguments);
        anyhow::Ok(command)
    };
    if args.launches.is_empty() {
        // The program takes this process's place, so signals and the exit status are its own.
        let mut command = new_command()?;
        let error = command.log().exec();
        return Err(cannot_run(&command, &error).into());
    }
    let proof = LaunchProof {
        globs: &args.launches,
        knocks_out: args.knock_out,
        expect_faults: Some(source.expect_faults()),
        hint_if_unwatchable: "run the command without `--launches`",
    };
    exit_as(proof.run(&machine, new_command, ui)?)
}

/// A command that fails keeps its own status, as a shell gives it.
pub(super) fn exit_as(ending: Ending) -> Result<()> {
    match ending {
        Ending::Exited(0) => Ok(()),
        Ending::Exited(code) => std::process::exit(code),
        Ending::Signaled(signal) => std::process::exit(128 + signal),
        ending => anyhow::bail!("the command ended as {ending:?}"),
    }
}

fn environment(args: &ExecArgs, ui: &Ui) -> Result<(Machine, LockSource)> {
    let request = ToolkitRequest::new(args.toolkit.toolkit.as_deref())?;
    // Watching needs only the driver.
    let wants_toolkit = args.launches.is_empty()
        || request != ToolkitRequest::Default
        || !args.toolkit.arch.is_empty();
    let source = match LockSource::open(&args.source, ui)? {
        LockSource::Absent if wants_toolkit => {
            LockSource::Project(Box::new(new_project(args, &request)?))
        }
        source => source,
    };
    let Some(project) = source.project() else {
        let machine = source.machine(ui, source.lock_in_use(&request)?.as_ref())?;
        machine.check_pinned()?;
        return Ok((machine, source));
    };
    let prepared =
        Prepared::new(ui, project, args.toolkit.overrides(), Strictness::for_project(project))?;
    let mut machine = source.machine(ui, Some(&prepared.in_use))?;
    let setup = match (&source, CargoLine::parse(&args.line)) {
        (LockSource::Workspace(workspace), Some(line)) => {
            let builder = Builder::new(prepared, workspace)?;
            if let Some(build) = line.build.filter(|_| builder.has_other_builders) {
                let built = builder.run("build", &build.flags, &build.arguments(&project.flags))?;
                ui.warn_all(&built.uncompiled);
            }
            let wrapping = builder.wrapping(line.may_be_release)?;
            machine.variables = builder.variables(&wrapping, machine.variables)?;
            wrapping.setup
        }
        _ => {
            // Nothing says that the command does not build a release.
            let wrapping = Wrapping::new(&prepared, true)?;
            wrapping.add_for_any_builder(&mut machine.variables)?;
            wrapping.setup
        }
    };
    ui.warn_all(setup.selection.warning().iter().chain(&setup.off_lock));
    ui.detail("Toolkit", &setup.toolkit);
    ui.detail("Targets", &setup.selection);
    machine.add_libraries_for_running(&setup)?;
    machine.check_pinned()?;
    Ok((machine, source))
}

/// The current folder becomes a project, with a lock of the toolkit that was asked for.
fn new_project(args: &ExecArgs, request: &ToolkitRequest) -> Result<LoadedProject> {
    let mut project =
        LoadedProject::without_cargo(&std::env::current_dir()?, &args.source.workspace)?;
    if let ToolkitRequest::Release(release) = request {
        project.policy.set_toolkits(&[*release]);
    }
    Ok(project)
}
