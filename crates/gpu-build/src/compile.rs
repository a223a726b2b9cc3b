//! Compiles the crate's sources, and verifies the result.

use std::{cell::RefCell, path::Path};

use gpu_cache::{
    input::{Input, Subject},
    machine::MachineInputs,
    portable::PortablePaths,
};
use gpu_core::{
    Error, ErrorKind, Result,
    budgets::Budgets,
    built::{BuiltKernels, BuiltModule, QUICK_WARNING},
    config::Output,
    vars,
};
use gpu_host::{
    env, events, files,
    setup::Setup,
    trial::{self, VersionCheck},
};
use gpu_nvcc::{
    Compilation, Cores, NvccCall, QUICK_FLAG, Session, Toolchain,
    flags::{Effect, Flags},
    images,
};
use itertools::Itertools;

use crate::{
    cargo,
    context::BuildContext,
    emit::{archive, artifacts, link},
    launchers,
    plan::{
        language::{self, SourceReader},
        modules::{BuildPlan, PlanInputs},
    },
    prebuilt,
    script::{ScriptRecord, ScriptRun},
    verify::{contents, hand_written},
};

/// The flag with which nvcc accepts any version of the host compiler.
const WAIVER: &str = "allow-unsupported-compiler";

/// Also tells cargo what to link.
pub(crate) fn build(
    run: &ScriptRun<'_>,
    setup: &Setup,
    machine: &MachineInputs,
    record: &mut ScriptRecord,
) -> Result<BuiltKernels> {
    let (context, package) = (run.context, &run.context.package);
    let plan = plan(run, setup, record)?;
    let libraries = link::find_libraries(&plan.link, setup)?;
    let budgets = Budgets::for_crate(&context.config)?;
    let compiled = compile(run, setup, machine, &plan, &budgets)?;
    record.inputs.extend(compiled.inputs.iter().cloned());
    record.results.extend_from_slice(&compiled.results);

    let mut built = BuiltKernels {
        skipped: plan.skipped.clone(),
        warnings: [&plan.warnings[..], &setup.off_lock, &compiled.warnings].concat(),
        ..BuiltKernels::default()
    };
    built.warnings.extend(libraries.iter().filter_map(|library| library.warning.clone()));
    for (planned, compiled) in plan.modules.iter().zip(&compiled.outputs) {
        if planned.call.is_host_code() {
            built.host_objects.push(artifacts::write_host_object(
                package,
                planned,
                &compiled.artifact,
            )?);
        } else {
            contents::images(&planned.call.name, &planned.call.images, &compiled.images)?;
            built.modules.push(artifacts::write(
                package,
                setup.toolkit.release(),
                planned,
                compiled,
            )?);
        }
        built.warnings.extend_from_slice(&compiled.diagnostics);
        let artifact = artifacts::path(package, &planned.call.name, planned.call.output);
        let artifact = Subject::File(artifact.to_string_lossy().into_owned());
        record.inputs.insert(Input::new(artifact, compiled.digest.clone()));
    }
    check_kernels(context, &plan, &mut built)?;
    check_budgets(context, setup, &budgets, &mut built)?;
    record.inputs.extend(launchers::file::keep_current(
        context,
        run.files(),
        &plan,
        &compiled.outputs,
    )?);
    let functions = compiled.outputs.iter().flat_map(hand_written::exported_functions);
    let remarks = hand_written::check(package, &functions.collect_vec())?;
    built.warnings.extend(remarks.warnings);
    built.advice.extend(remarks.advice);

    prebuilt::draft::leave(run, setup, machine, &plan, &compiled, &built)?;
    let archive = archive::make(package, &setup.host_compiler.path, &built, None)?;
    let has_rdc = plan.modules.iter().any(|module| !module.call.parts.is_empty());
    link::instruct_cargo(package, setup, archive.as_ref(), has_rdc, &libraries)?;
    Ok(built)
}

/// The plan, once it is known that this machine can carry it out.
fn plan(run: &ScriptRun<'_>, setup: &Setup, record: &mut ScriptRecord) -> Result<BuildPlan> {
    let context = run.context;
    let mut last_flags = Flags::default();
    if setup.is_quick {
        Toolchain::new(setup).check_quick(cargo::is_release())?;
        last_flags.pass(QUICK_FLAG.to_owned(), Effect::KNOWN)?;
    }
    let has_libraries = setup.locked.as_ref().is_some_and(|locked| !locked.libraries.is_empty());
    if has_libraries && !setup.environment.is_seen_by_nvcc {
        last_flags.preprocess("-isystem", &setup.environment.include().to_string_lossy())?;
    }
    let selection = context.selection().unwrap_or(&setup.selection);
    last_flags.extend(&prebuilt::draft::flags_without_folders(run, setup, selection)?);
    // A header that the compiler passes over may still decide a source's language.
    let inputs = RefCell::new(&mut record.inputs);
    let read = |file: &Path| {
        let path = context.package.root.join(file);
        let subject = path.is_file().then(|| Subject::File(file.to_string_lossy().into_owned()))?;
        inputs.borrow_mut().insert(run.observer.observe(subject));
        language::read_lossy(&path)
    };
    let inputs = PlanInputs {
        sets: run.set_inputs(),
        files: run.files(),
        reader: &SourceReader { library_folders: &setup.environment.header_folders(), read: &read },
        selection,
        support: &setup.toolkit.facts.support,
        last_flags: &last_flags,
        line_info: &setup.line_info,
    };
    let mut plan = BuildPlan::new(&context.config, &inputs)?;
    for call in plan.source_calls() {
        check_can_compile(call, context, setup)?;
    }
    let unreadable = run.found.unreadable.iter();
    plan.warnings.extend(
        unreadable.map(|path| format!("{path} cannot be read, so any source in it is left out")),
    );
    Ok(plan)
}

fn check_can_compile(call: &NvccCall, context: &BuildContext, setup: &Setup) -> Result<()> {
    let root = &context.package.root;
    if !root.join(&call.source).is_file() {
        let target = std::fs::read_link(root.join(&call.source)).ok();
        return Err(Error::input(format!(
            "the source {} is not a file that can be read",
            call.source
        ))
        .notes(target.map(|target| format!("it is a link to {}", target.display())))
        .hint("restore it, or remove or exclude it"));
    }
    if !call.flags.has(WAIVER) {
        setup.host_compiler.check(&setup.toolkit)?;
    }
    if let Some(folder) = call.flags.search_path.iter().find(|folder| !root.join(folder).is_dir()) {
        return Err(Error::input(format!("the include folder `{folder}` does not exist"))
            .hint("`include` is relative to the package's folder"));
    }
    if call.output == Output::Static && env::text("TARGET") != env::text("HOST") {
        return Err(Error::input("a static library cannot be cross-compiled")
            .hint("build on the target's platform, or use `output = \"fatbin\"`"));
    }
    Ok(())
}

fn compile(
    run: &ScriptRun<'_>,
    setup: &Setup,
    machine: &MachineInputs,
    plan: &BuildPlan,
    budgets: &Budgets<'_>,
) -> Result<Compilation> {
    let BuildContext { package, config, .. } = run.context;
    let mut toolchain = Toolchain::new(setup);
    if budgets.limit_stack() {
        // Only the PTX shows `alloca`, and a call through a compiler launcher does not keep it.
        toolchain.compiler_launcher = None;
    }
    let scratch_parent = package.out_dir.join(".scratch");
    // A build that was killed leaves its folder behind, and perhaps a compiler still in it.
    let _ = files::remove(&scratch_parent);
    let session = Session {
        name: &package.name,
        toolchain: &toolchain,
        paths: &PortablePaths::new(&setup.store, None),
        machine,
        observer: &run.observer,
        scratch_parent: &scratch_parent,
        generated_sources: Some(&package.out_dir_as_given),
        // All the scripts of one profile have this folder above their `OUT_DIR`.
        shared_folder: package.out_dir.ancestors().nth(3).unwrap_or(&package.out_dir),
        job_memory: config.job_memory.map(|size| size.0),
        cores: Cores::Own(env::text("NUM_JOBS").and_then(|it| it.parse().ok()).unwrap_or(1)),
        on_event: &|event| _ = events::send(&event),
    };
    let calls = Vec::from_iter(plan.modules.iter().map(|module| &module.call));
    session.compile(&calls).map_err(|error| explain(error, plan, setup))
}

fn check_kernels(context: &BuildContext, plan: &BuildPlan, built: &mut BuiltKernels) -> Result<()> {
    let BuiltKernels { modules, warnings, advice, .. } = built;
    plan.required.iter().try_for_each(|required| contents::required(required, modules))?;
    let for_kernels =
        Vec::from_iter(modules.iter().filter(|module| !is_host_code(module, context)));
    contents::some_kernel(&for_kernels)?;
    warnings.extend(for_kernels.into_iter().filter_map(contents::empty_targets));
    advice.extend(modules.iter().flat_map(contents::missing_kernels));
    Ok(())
}

fn check_budgets(
    context: &BuildContext,
    setup: &Setup,
    budgets: &Budgets<'_>,
    built: &mut BuiltKernels,
) -> Result<()> {
    if setup.is_quick {
        let unjudged = if budgets.is_empty() { "" } else { ", and its budgets are not judged" };
        built.warnings.push(format!("{QUICK_WARNING}{unjudged}"));
        return Ok(());
    }
    built.advice.extend(budgets.unbudgeted_spills(&built.modules));
    let launch_bounds = |module: &_| images::launch_bounds(module, &setup.environment);
    if let Err(error) = budgets.check(&built.modules, &launch_bounds) {
        // So the next build fails again, although cargo keeps this one as a success.
        cargo::watch_variables([vars::OVER_BUDGET]);
        // A fetched crate's author may never have seen this toolkit, and its user cannot mend it.
        if !env::is_on(vars::OVER_BUDGET) && !context.package.is_fetched() {
            return Err(error);
        }
        built.warnings.push(error.message);
    }
    Ok(())
}

fn explain(error: Error, plan: &BuildPlan, setup: &Setup) -> Error {
    if error.kind != ErrorKind::Compile {
        return error;
    }
    let is_waived = plan.modules.iter().any(|module| module.call.flags.has(WAIVER));
    trial::explain(
        error,
        setup,
        if is_waived { VersionCheck::Waived } else { VersionCheck::Enforced },
    )
}

/// Whether it is an object that was never meant to have a kernel.
fn is_host_code(module: &BuiltModule, context: &BuildContext) -> bool {
    let mentions_kernel = |source: &String| {
        let text = std::fs::read(context.package.root.join(source)).unwrap_or_default();
        String::from_utf8_lossy(&text).contains("__global__")
    };
    module.output == Output::Static
        && module.kernels().is_empty()
        && ![&module.source].into_iter().chain(&module.linked_sources).any(mentions_kernel)
}
