//! One run of the build script: plan, compile, verify, and hand the result to cargo.

use std::collections::BTreeSet;

use gpu_cache::{
    input::{Input, Subject},
    listing::{self, Listing},
    machine::MachineInputs,
    observer::Observer,
    portable::PortablePaths,
    receipt::{self, Receipt},
    record::ResultName,
};
use gpu_core::{
    Error, ErrorKind, Result,
    budgets::Budgets,
    built::{BuildOutcome, BuiltKernels, BuiltModule, QUICK_WARNING},
    config::Output,
    old_driver, vars,
};
use gpu_host::{
    driver, env, events, files,
    setup::{self, Setup},
    trial::{self, VersionCheck},
};
use gpu_nvcc::{
    Cores, NvccCall, QUICK_FLAG, Session, Toolchain,
    flags::{Effect, Flags},
    images,
};
use itertools::Itertools;

use crate::{
    cargo,
    context::{BuildContext, BuildMode},
    emit::{
        archive, artifacts,
        bindings::{self, Binding},
        cfgs, link,
    },
    launchers,
    plan::{
        modules::{self, BuildPlan, PlanInputs},
        names::{item_name, stem},
        sources::{self, SourceFiles},
    },
    verify::contents,
};

/// The flag with which nvcc accepts any version of the host compiler.
const WAIVER: &str = "allow-unsupported-compiler";

/// `last_flags` come after the context's own.
pub(crate) fn run(context: &BuildContext, last_flags: &Flags) -> Result<()> {
    let BuildContext { package, config, .. } = context;
    Receipt::remove(&package.out_dir)?;

    // Each input is looked at before it is used, so that a change in between shows later.
    let observer = Observer::new(&package.root);
    let mut inputs = BTreeSet::from([observer.observe(Subject::File("Cargo.toml".to_owned()))]);
    let mut found = Listing::default();
    for root in sources::roots(config) {
        inputs.insert(observer.observe(Subject::SourcesUnder(root.clone())));
        let listing = listing::sources(&package.root, &root);
        found.files.extend(listing.files);
        found.unreadable.extend(listing.unreadable);
    }

    let mut results = Vec::new();
    let outcome = match &context.mode {
        BuildMode::Compile(setup) => {
            let machine = MachineInputs::new(setup);
            inputs.extend(machine.all().cloned());
            let plan = plan(context, setup, &found, last_flags)?;
            let scratch_parent = package.out_dir.join(".scratch");
            // A build that was killed leaves its folder behind, and perhaps a compiler still in it.
            let _ = files::remove(&scratch_parent);
            let session = Session {
                name: &package.name,
                toolchain: &Toolchain::new(setup),
                paths: &PortablePaths::new(&setup.store, None),
                machine: &machine,
                observer: &observer,
                scratch_parent: &scratch_parent,
                generated_sources: Some(&package.out_dir_as_given),
                // All the scripts of one profile have this folder above their `OUT_DIR`.
                shared_folder: package.out_dir.ancestors().nth(3).unwrap_or(&package.out_dir),
                job_memory: config.job_memory.map(|size| size.0),
                cores: Cores::Own(
                    env::text("NUM_JOBS").and_then(|it| it.parse().ok()).unwrap_or(1),
                ),
                on_event: &|event| _ = events::send(&event),
            };
            BuildOutcome::Built(Box::new(build(
                context,
                setup,
                &session,
                plan,
                &found.files,
                &mut inputs,
                &mut results,
            )?))
        }
        BuildMode::NoKernels { reason } => {
            write_empty_bindings(context, &found.files)?;
            BuildOutcome::NoKernels(reason.clone())
        }
    };
    cfgs::announce(config, &outcome);

    package.watch_inputs(&inputs);
    cargo::tell("rerun-if-changed", receipt::stamp_path(&package.out_dir).display());
    Receipt::new(package.root.clone(), inputs.into_iter().collect(), outcome, results)
        .write(&package.out_dir)
}

/// The plan, once it is known that this machine can carry it out.
fn plan(
    context: &BuildContext,
    setup: &Setup,
    found: &Listing,
    last_flags: &Flags,
) -> Result<BuildPlan> {
    let in_variable = |name| {
        Flags::from_variable(&setup::nvcc_flags_in(name)?)
            .map_err(|error| error.note(format!("in {name}")))
    };
    let mut append = context.added_flags.clone();
    append.extend(last_flags);
    append.extend(&in_variable(vars::APPEND_FLAGS)?);
    if setup.is_quick {
        Toolchain::new(setup).check_quick(cargo::is_release())?;
        append.pass(QUICK_FLAG.to_owned(), Effect::KNOWN)?;
    }
    let has_libraries = setup.locked.as_ref().is_some_and(|locked| !locked.libraries.is_empty());
    if has_libraries && !setup.environment.is_seen_by_nvcc {
        append.preprocess("-isystem", &setup.environment.include().to_string_lossy())?;
    }
    let inputs = PlanInputs {
        package: &context.package.name,
        files: SourceFiles { found: &found.files, added: &context.added_sources },
        selection: &setup.selection,
        support: &setup.toolkit.facts.support,
        has_feature: &cargo::has_feature,
        prepend: &in_variable(vars::PREPEND_FLAGS)?,
        append: &append,
        line_info: &setup.line_info,
    };
    let mut plan = BuildPlan::new(&context.config, &inputs)?;
    for call in plan.source_calls() {
        check_can_compile(call, context, setup)?;
    }
    let unreadable = found.unreadable.iter();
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

fn build(
    context: &BuildContext,
    setup: &Setup,
    session: &Session<'_>,
    plan: BuildPlan,
    found: &[String],
    inputs: &mut BTreeSet<Input>,
    results: &mut Vec<ResultName>,
) -> Result<BuiltKernels> {
    let package = &context.package;
    let libraries = link::find_libraries(&plan.link, setup)?;
    let budgets = Budgets::for_crate(&context.config)?;
    let calls = Vec::from_iter(plan.modules.iter().map(|module| &module.call));
    let compiled = session.compile(&calls).map_err(|error| explain(error, &plan, setup))?;
    inputs.extend(compiled.inputs);
    results.extend(compiled.results);

    let mut warnings = [&plan.warnings[..], &setup.off_lock, &compiled.warnings].concat();
    warnings.extend(libraries.iter().filter_map(|library| library.warning.clone()));
    let mut modules = Vec::new();
    for (planned, compiled) in plan.modules.iter().zip(&compiled.outputs) {
        contents::images(&planned.call.name, &planned.call.images, &compiled.images)?;
        let module = artifacts::write(package, setup.toolkit.release(), planned, compiled)?;
        warnings.extend_from_slice(&compiled.diagnostics);
        inputs.insert(Input::new(
            Subject::File(module.artifact.to_string_lossy().into_owned()),
            compiled.digest.clone(),
        ));
        modules.push(module);
    }
    plan.required.iter().try_for_each(|required| contents::required(required, &modules))?;
    let for_kernels: Vec<_> =
        modules.iter().filter(|module| !is_host_code(module, context)).collect();
    contents::some_kernel(&for_kernels)?;
    warnings.extend(for_kernels.into_iter().filter_map(contents::empty_targets));
    warnings.extend(old_driver_warnings(context, setup, &modules));
    let mut advice = Vec::from_iter(modules.iter().flat_map(contents::missing_kernels));
    if setup.is_quick {
        let unjudged = if budgets.is_empty() { "" } else { ", and its budgets are not judged" };
        warnings.push(format!("{QUICK_WARNING}{unjudged}"));
    } else {
        advice.extend(budgets.unbudgeted_spills(&modules));
        let launch_bounds = |module: &_| images::launch_bounds(module, &setup.environment);
        if let Err(error) = budgets.check(&modules, &launch_bounds) {
            // So the next build fails again, although cargo keeps this one as a success.
            cargo::watch_variables([vars::OVER_BUDGET]);
            // A fetched crate's author may never have seen this toolkit, and its user cannot mend it.
            if !env::is_on(vars::OVER_BUDGET) && !package.is_fetched() {
                return Err(error);
            }
            warnings.push(error.message);
        }
    }
    inputs.extend(launchers::file::keep_current(context, found, &plan.modules, &compiled.outputs)?);

    let archive = archive::make(package, &setup.host_compiler, &modules)?;
    link::instruct_cargo(package, setup, &plan, archive.as_ref(), &libraries)?;
    let bindings = plan.modules.iter().zip(&modules).map(|(planned, module)| Binding {
        module: &module.name,
        output: module.output,
        size: Some(module.size),
        aliases: planned.call.parts.iter().map(|part| part.name.as_str()).collect(),
    });
    write_bindings(context, &bindings.collect::<Vec<_>>())?;

    let warnings = warnings.into_iter().unique().collect();
    Ok(BuiltKernels { modules, skipped: plan.skipped, warnings, advice })
}

/// They are no error, since the build may be for another machine.
fn old_driver_warnings(
    context: &BuildContext,
    setup: &Setup,
    modules: &[BuiltModule],
) -> Vec<String> {
    let Some(driver) = driver::probe_if_older_than(setup.toolkit.release()) else {
        return Vec::new();
    };
    let warnings = old_driver::warnings(modules, driver);
    // Cargo repeats them until the script runs again, and an update replaces this file.
    if let Some(library) = driver.library.as_ref().filter(|_| !warnings.is_empty()) {
        context.package.watch(library);
    }
    warnings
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

/// Without kernels, every item that any build could have is there, and is empty.
fn write_empty_bindings(context: &BuildContext, found: &[String]) -> Result<()> {
    let BuildContext { package, config, added_sources, .. } = context;
    let mut bindings = Vec::new();
    for set in sources::assign(config, &SourceFiles { found, added: added_sources })? {
        let output = modules::output_kind(&set, config);
        let names = set.sources.iter().map(|source| stem(source));
        let names = names.chain(modules::linked_name(&set, config, &package.name));
        bindings.extend(names.map(|module| Binding {
            module,
            output,
            size: None,
            aliases: Vec::new(),
        }));
    }
    bindings.retain(|binding| binding.output != Output::Static);
    let distinct = bindings.into_iter().unique_by(|binding| item_name(binding.module));
    write_bindings(context, &distinct.collect_vec())
}

fn write_bindings(context: &BuildContext, bindings: &[Binding<'_>]) -> Result<()> {
    let file = context.package.out_dir.join(&context.bindings_file);
    Ok(files::write_if_changed(&file, bindings::render(bindings).as_bytes())?)
}
