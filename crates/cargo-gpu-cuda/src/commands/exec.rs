//! `cargo gpu exec`.

use std::{ffi::OsString, os::unix::process::CommandExt};

use anyhow::Result;
use gpu_core::ending::Ending;
use gpu_host::toolkit::ToolkitRequest;
use gpu_runner::{
    host::machine::TestHost,
    process::cannot_run,
    watch::{command::LaunchProof, names::KernelGlob},
};

use crate::{
    flags::ToolkitFlags,
    origin::{Origin, OriginFlags},
    project::GpuProject,
    provision::{Provisioner, Strictness, refuse_kernels_off},
    ui::Ui,
};

/// Run any command with the locked toolkit, libraries, targets and `env`
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu exec -- cmake -S . -B build")]
pub(crate) struct ExecArgs {
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    line: Vec<OsString>,
    /// Fail unless the command launches a kernel whose name matches
    #[arg(long, value_name = "GLOB")]
    launches: Vec<KernelGlob>,
    /// Also run it without those kernels, and fail if it still passes
    #[arg(long, requires = "launches")]
    knock_out: bool,
    #[command(flatten)]
    origin: OriginFlags,
    #[command(flatten)]
    toolkit: ToolkitFlags,
}

pub(crate) fn run(args: &ExecArgs, ui: &Ui) -> Result<()> {
    refuse_kernels_off()?;
    let host = environment(args, ui)?;
    let (program, arguments) = args.line.split_first().expect("clap requires the command");
    if args.launches.is_empty() {
        // The program takes this process's place, so signals and the exit status are its own.
        let mut command = host.command(program);
        let error = command.args(arguments).exec();
        return Err(cannot_run(&command, &error).into());
    }
    let proof = LaunchProof { globs: &args.launches, knocks_out: args.knock_out };
    // A command that fails keeps its own status, as a shell gives it.
    match proof.run(&host, program, arguments, ui)? {
        Ending::Exited(0) => Ok(()),
        Ending::Exited(code) => std::process::exit(code),
        Ending::Signaled(signal) => std::process::exit(128 + signal),
        ending => anyhow::bail!("the command ended as {ending:?}"),
    }
}

fn environment(args: &ExecArgs, ui: &Ui) -> Result<TestHost> {
    let request = ToolkitRequest::new(args.toolkit.toolkit.as_deref())?;
    let origin = match Origin::open(&args.origin)? {
        Origin::Nowhere => Origin::Project(Box::new(new_project(args, &request)?)),
        origin => origin,
    };
    let Origin::Project(project) = &origin else {
        let host = origin.host(origin.lock_in_use(&request)?.as_ref())?;
        host.check_pinned()?;
        return Ok(host);
    };
    let provisioner = Provisioner::new(ui, project.flags.is_offline())?;
    let (_, setup) =
        provisioner.prepare(project, &args.toolkit.overrides(), Strictness::of(project))?;
    ui.warn_all(setup.selection.warning().iter().chain(&setup.off_lock));
    ui.detail("Toolkit", &setup.toolkit);
    ui.detail("Targets", &setup.selection);
    let mut host = origin.host(origin.lock_in_use(&request)?.as_ref())?;
    host.add_toolkit_for_any_tool(&setup)?;
    host.add_libraries_for_running(&setup)?;
    host.check_pinned()?;
    Ok(host)
}

/// The current folder becomes a project, with a lock of the toolkit that was asked for.
fn new_project(args: &ExecArgs, request: &ToolkitRequest) -> Result<GpuProject> {
    let mut project = GpuProject::without_cargo(&std::env::current_dir()?, &args.origin.workspace)?;
    if let ToolkitRequest::Release(release) = request {
        project.policy.set_toolkits(&[*release]);
    }
    Ok(project)
}
