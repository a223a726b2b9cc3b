//! `cargo gpu exec`.

use std::{ffi::OsString, os::unix::process::CommandExt};

use anyhow::Result;
use gpu_core::{
    Error,
    arch::Arch,
    image::{Code, Image},
    join, target, vars,
};
use gpu_host::{
    setup::{self, Setup},
    toolkit::Request,
};

use crate::{
    build::Builder,
    cli::ToolkitFlags,
    host::{Host, LIBRARY_PATH},
    origin::{Origin, OriginFlags},
    ui::Ui,
    workspace::Workspace,
};

/// Run any command with the locked toolkit, libraries, targets and `env`
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu exec -- cmake -S . -B build")]
pub(crate) struct Args {
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    line: Vec<OsString>,
    #[command(flatten)]
    origin: OriginFlags,
    #[command(flatten)]
    toolkit: ToolkitFlags,
}

pub(super) fn run(args: &Args, ui: &Ui) -> Result<()> {
    let host = environment(args, ui)?;
    let (program, arguments) = args.line.split_first().expect("clap requires the command");
    // The program takes this process's place, so signals and the exit status are its own.
    let error = host.command(program).args(arguments).exec();
    Err(Error::input(format!("`{}` cannot be run: {error}", program.display()))
        .hint("check its name, and that it is on PATH")
        .into())
}

fn environment(args: &Args, ui: &Ui) -> Result<Host> {
    let origin = match args.origin.bundle {
        Some(_) => Origin::open(&args.origin)?,
        None => Origin::Workspace(Box::new(Workspace::open(&args.origin.workspace)?)),
    };
    let builder = match &origin {
        Origin::Workspace(workspace) => {
            Some(Builder::prepare(ui, workspace, args.toolkit.overrides())?)
        }
        _ => None,
    };
    let mut host =
        origin.host(origin.pins(&Request::new(args.toolkit.toolkit.as_deref())?)?.as_ref())?;
    if let Some(Builder { setup, .. }) = &builder {
        setup.selection.warning().iter().for_each(|warning| ui.warn(warning));
        ui.detail("Toolkit", &setup.toolkit);
        ui.detail("Targets", &setup.selection);
        add_toolkit(&mut host, setup)?;
        add_targets(&mut host, setup);
    }
    gpu_probe::libraries::check_pinned(&host.prober()?, &host.pinned)?;
    Ok(host)
}

fn add_toolkit(host: &mut Host, setup: &Setup) -> Result<()> {
    let Setup { toolkit, libraries, host_compiler, .. } = setup;
    let mut set = |names: &[&str], value: OsString| {
        host.env.extend(names.iter().map(|name| ((*name).to_owned(), value.clone())));
    };
    set(&vars::TOOLKIT_ROOTS, toolkit.root.clone().into());
    set(&["CUDAToolkit_ROOT"], toolkit.root.clone().into());
    set(&["NVCC", "CUDACXX"], toolkit.program("nvcc").into());
    set(&[vars::TOOLKIT], toolkit.release().to_string().into());
    // Other tools take `g++`, which may be the one that was passed over as too new.
    if !host_compiler.path.ends_with("g++") {
        set(&vars::HOST_COMPILERS, host_compiler.path.clone().into());
    }

    // These folders hold CUDA's files alone, where a conda prefix's `lib` also has its libstdc++.
    let pinned = libraries.iter().map(|prefix| prefix.library_folder());
    let to_run: Vec<_> = pinned.chain([toolkit.lib.clone()]).collect();
    let stubs = Some(toolkit.lib.join("stubs")).filter(|folder| folder.is_dir());
    let headers =
        libraries.iter().flat_map(setup::include_folders).chain([toolkit.include.clone()]);
    host.prepend("PATH", [toolkit.root.join("bin")])?;
    host.prepend("CPATH", headers)?;
    host.prepend("LIBRARY_PATH", to_run.iter().cloned().chain(stubs))?;
    host.prepend(LIBRARY_PATH, to_run)
}

fn add_targets(host: &mut Host, setup: &Setup) {
    let targets = &setup.selection.targets;
    let images = target::images(targets);
    let mut archs: Vec<_> = targets.iter().map(|target| target.arch).collect();
    archs.dedup();
    let cmake = images.iter().map(|Image { arch, code }| match code {
        Code::Sass => format!("{}-real", arch.bare()),
        Code::Ptx => format!("{}-virtual", arch.bare()),
    });
    let torch = archs.iter().map(|&arch: &Arch| {
        let ptx = if images.contains(&Image::ptx(arch)) { "+PTX" } else { "" };
        format!("{}.{}{}{ptx}", arch.sm.major(), arch.sm.minor(), arch.suffix())
    });
    let lists = [
        (vars::ARCH, join(targets.iter().map(|target| target.bare()), ",")),
        // Its readers take one plain number, and the oldest target's PTX runs on the others.
        ("CUDA_COMPUTE_CAP", join(archs.first().map(|arch| arch.sm.0), "")),
        ("CUDAARCHS", join(cmake, ";")),
        ("TORCH_CUDA_ARCH_LIST", join(torch, ";")),
    ];
    host.env.extend(lists.map(|(name, list)| (name.to_owned(), list.into())));
}
