//! Has ptxas read the PTX that has no SASS beside it, after the build.
//!
//! Its figures take as long as the rest of the build, so they wait until something asks.

use anyhow::Result;
use gpu_cache::{machine::MachineInputs, observer::Observer, portable::PortablePaths};
use gpu_core::{
    arch::Arch,
    budgets::Budgets,
    build_event::BuildEvent,
    built::BuiltModule,
    config::Output,
    image::{Code, Image},
};
use gpu_host::project::{MANIFEST, POLICY_FILE};
use gpu_nvcc::{
    BarePtx, CallOrigin, CallOutput, Cores, Language, NvccCall, Session, Toolchain,
    flags::Flags,
    images::{self, ImageFiles},
};
use gpu_wrapper::settings::Settings;

use super::{annotations, other_builders::CodeStore, prepared::Prepared, verified::VerifiedBuild};

/// Gives every module of the build the figures of its bare PTX.
pub(crate) fn complete(prepared: &Prepared<'_>, built: &mut VerifiedBuild) -> Result<()> {
    let modules = built.packages.iter_mut().flat_map(|package| &mut package.built.modules);
    let mut modules = Vec::from_iter(modules.filter(|module| module.trial_cubins.is_empty()));
    let assembled =
        assemble(prepared, &Vec::from_iter(modules.iter().map(|it| &**it)), BarePtx::Assembled)?;
    let project = prepared.project;
    let store = CodeStore::open(
        Settings::new(&project.root, &prepared.setup, &project.output_folder, false).ledger(),
    );
    for (index, output) in assembled {
        let module = &mut *modules[index];
        for (arch, cubin) in output.trial_cubins {
            module.trial_cubins.insert(arch, store.keep_cubin(&cubin)?);
        }
        module.resources.extend(output.resources);
        module.resources.sort_by_key(|kernel| kernel.arch);
    }
    Ok(())
}

/// Holds the build against the project's own budgets. A kernel crate's script judges the crate's.
pub(crate) fn check_budgets(prepared: &Prepared<'_>, built: &mut VerifiedBuild) -> Result<()> {
    let budgets = Budgets::for_project(&prepared.project.policy)?;
    if budgets.is_empty() {
        return Ok(());
    }
    if prepared.setup.is_quick {
        prepared.ui.warn("with `--quick`, the project's budgets are not judged");
        return Ok(());
    }
    complete(prepared, built)?;
    let launch_bounds = |module: &_| images::launch_bounds(module, &prepared.setup.environment);
    let checked = budgets.check(&Vec::from_iter(built.modules().cloned()), &launch_bounds);
    let project = prepared.project;
    let file = if project.root.join(MANIFEST).exists() { MANIFEST } else { POLICY_FILE };
    Ok(checked.inspect_err(|error| {
        annotations::show_error(prepared.ui, error, &project.root, &project.root.join(file));
    })?)
}

/// Fails if a driver could not compile it.
pub(super) fn check_bare_ptx(prepared: &Prepared<'_>, modules: &[&BuiltModule]) -> Result<()> {
    assemble(prepared, modules, BarePtx::Checked).map(drop)
}

/// Each result comes with the index of its module.
fn assemble(
    prepared: &Prepared<'_>,
    modules: &[&BuiltModule],
    bare_ptx: BarePtx,
) -> Result<Vec<(usize, CallOutput)>> {
    let (mut indices, mut calls, mut texts) = (Vec::new(), Vec::new(), Vec::new());
    for (index, module) in modules.iter().enumerate() {
        let archs = module.bare_ptx_archs();
        if archs.is_empty() {
            continue;
        }
        let files = ImageFiles::extract(module, Code::Ptx, &prepared.setup.environment)?;
        for arch in archs {
            let text = fs_err::read(files.file(Image::ptx(arch))?)?;
            // OptiX compiles its own PTX, whose calls ptxas does not know.
            if memchr::memmem::find(&text, b"_optix_").is_none() {
                indices.push(index);
                calls.push(call(module, arch, bare_ptx));
                texts.push(text);
            }
        }
    }
    if calls.is_empty() {
        return Ok(Vec::new());
    }
    let root = &prepared.project.root;
    let compiled = with_session(prepared, "PTX", root, |session| {
        session.assemble(&Vec::from_iter(&calls), &texts)
    })?;
    Ok(indices.into_iter().zip(compiled.outputs).collect())
}

fn call(module: &BuiltModule, arch: Arch, bare_ptx: BarePtx) -> NvccCall {
    let mut flags = Flags { nvcc: module.nvcc_flags.clone(), ..Flags::default() };
    // A program may link its PTX when it runs, so a function that is missing is no error.
    if bare_ptx == BarePtx::Checked && !flags.has("rdc") {
        flags.nvcc.push("-rdc=true".to_owned());
    }
    NvccCall {
        name: module.name.clone(),
        source: module.source.clone(),
        images: vec![Image::ptx(arch)],
        flags,
        output: Output::Ptx,
        language: Language::Cuda,
        keeps_declarations: false,
        bare_ptx,
        origin: CallOrigin::CommandLine,
        parts: Vec::new(),
    }
}

/// Runs compilers in this process, with every core. `root` is where they run.
pub(crate) fn with_session<T>(
    prepared: &Prepared<'_>,
    name: &str,
    root: &std::path::Path,
    work: impl FnOnce(&Session<'_>) -> Result<T, gpu_core::Error>,
) -> Result<T> {
    let (setup, ui) = (&prepared.setup, prepared.ui);
    let folder = ui.cancel.temporary_folder()?;
    let _spinner = ui.spinner("Compiling", name);
    let show = |event| {
        if let BuildEvent::Started { job, .. } = event {
            ui.detail("Compiling", job);
        }
    };
    let result = work(&Session {
        name,
        toolchain: &Toolchain::new(setup),
        paths: &PortablePaths::new(&setup.store, None),
        machine: &MachineInputs::new(setup),
        observer: &Observer::new(root),
        scratch_parent: folder.path(),
        generated_sources: None,
        shared_folder: folder.path(),
        job_memory: None,
        cores: Cores::Own(std::thread::available_parallelism().map_or(1, usize::from)),
        on_event: &show,
    });
    ui.cancel.check()?;
    Ok(result?)
}
