//! One run of the build script: plan, compile, verify, and hand the result to cargo.

use std::{collections::BTreeSet, path::Path};

use gpu_core::{
    Error, ErrorKind, Result,
    bindings::{self, Item},
    config::Output,
    crate_groups::CrateGroups,
    plan::{self, Context, Plan, PlannedModule},
    receipt::{self, BuildOutcome, BuiltKernels, BuiltModule, Input, InputKind, Receipt},
    vars, verify,
    version::Version,
};
use gpu_host::{
    cache, env, files,
    inputs::Inputs,
    setup::Setup,
    trial::{self, VersionCheck},
};

use crate::{
    Build, archive, cargo,
    cargo::Package,
    compile::{self, Compiled},
    link,
};

/// The oldest driver that reads what `--compress-mode` makes.
const COMPRESS_MODE_DRIVER: Version = Version::new(12, 4);

/// The flag with which nvcc accepts any version of the host compiler.
const WAIVER: &str = "allow-unsupported-compiler";

pub(crate) fn run(build: &Build) -> Result<()> {
    let Build { package, situation, .. } = build;
    let receipt_path = package.out_dir.join(receipt::FILE_NAME);
    files::remove(&receipt_path)?;

    let seen = Inputs::new(&package.root);
    let roots = plan::source_roots(&situation.config);
    let sources: Vec<_> = roots.iter().flat_map(|root| seen.sources(root)).collect();
    let mut inputs: BTreeSet<_> =
        roots.iter().map(|it| seen.observe(InputKind::Sources, it)).collect();
    inputs.insert(seen.observe(InputKind::File, "Cargo.toml"));

    let (outcome, code) = match &situation.setup {
        Ok(setup) => {
            let built = with_kernels(build, setup, &sources, &seen, &mut inputs)?;
            let code = bindings::render(built.modules.iter().map(|module| Item {
                module: &module.name,
                output: module.output,
                size: Some(module.size),
            }));
            (BuildOutcome::Built(Box::new(built)), code)
        }
        Err(reason) => {
            let modules = plan::ungrouped_modules(&situation.config, &sources)?;
            let items =
                modules.iter().map(|(module, output)| Item { module, output: *output, size: None });
            (BuildOutcome::NoKernels(reason.clone()), bindings::render(items))
        }
    };
    files::write_if_changed(&package.out_dir.join(&build.bindings), code.as_bytes())?;
    announce(build, &outcome);

    inputs.iter().for_each(|input| package.watch(&input.path));
    watch_stamp(&package.out_dir)?;
    let (root, inputs) = (package.root.clone(), inputs.into_iter().collect());
    let receipt = Receipt { format: receipt::FORMAT, root, inputs, outcome };
    Ok(files::write_atomically(&receipt_path, cache::to_json(&receipt)?.as_bytes())?)
}

fn with_kernels(
    build: &Build,
    setup: &Setup,
    sources: &[String],
    seen: &Inputs,
    inputs: &mut BTreeSet<Input>,
) -> Result<BuiltKernels> {
    let plan = plan(build, setup, sources)?;
    let libraries = link::find_libraries(&plan.link, setup)?;
    let results = compile::all(build, setup, &plan.modules, seen).map_err(|error| {
        if error.kind != ErrorKind::Compile {
            return error;
        }
        let is_waived = plan.modules.iter().any(|module| module.flags.has(WAIVER));
        trial::explain(
            error,
            setup,
            if is_waived { VersionCheck::Waived } else { VersionCheck::Enforced },
        )
    })?;
    inputs.extend(results.inputs);

    let mut warnings = Vec::from_iter(setup.selection.warning());
    warnings.extend_from_slice(&setup.off_lock);
    warnings.extend(libraries.iter().filter_map(|library| library.warning.clone()));
    warnings.extend(plan::idle_excludes(&build.situation.config, sources));
    let mut modules = Vec::new();
    for (module, compiled) in plan.modules.iter().zip(results.modules) {
        verify::images(&module.name, &module.images, &compiled.held)?;
        let built = place(&build.package, setup, module, &compiled)?;
        warnings.extend(compiled.diagnostics.into_iter().chain(verify::empty_targets(&built)));
        let path = built.artifact.to_string_lossy().into_owned();
        inputs.insert(Input {
            kind: InputKind::File,
            path,
            digest: Some(compiled.digest),
            stamp: None,
        });
        modules.push(built);
    }
    plan.required.iter().try_for_each(|required| verify::required(required, &modules))?;
    let archive = archive::make(&build.package, &modules)?;
    link::instruct_cargo(&build.package, setup, archive.as_ref(), &libraries)?;
    let symbols = archive.map(|archive| archive.functions).unwrap_or_default();

    let mut said = BTreeSet::new();
    warnings.retain(|warning| said.insert(warning.clone()));
    Ok(BuiltKernels {
        conditions: setup.conditions.clone(),
        modules,
        skipped: plan.skipped,
        symbols,
        warnings,
    })
}

/// The plan, once it is known that this machine can carry it out.
fn plan(build: &Build, setup: &Setup, sources: &[String]) -> Result<Plan> {
    let mut append = build.flags.clone();
    append.extend(&setup.append);
    let context = Context {
        files: sources,
        targets: &setup.selection.targets,
        support: &setup.toolkit.facts.support,
        has_feature: &cargo::has_feature,
        prepend: &setup.prepend,
        append: &append,
    };
    let plan = Plan::new(&build.situation.config, &context)?;
    for module in &plan.modules {
        if !module.flags.has(WAIVER) {
            setup.host_compiler.check(&setup.toolkit)?;
        }
        let mut folders = module.flags.search_path.iter();
        if let Some(folder) = folders.find(|it| !build.package.root.join(it).is_dir()) {
            return Err(Error::input(format!("the include folder `{folder}` does not exist"))
                .hint("`include` is relative to the package's folder"));
        }
        if module.output == Output::Static && env::text("TARGET") != env::text("HOST") {
            return Err(Error::input("a static library cannot be cross-compiled")
                .hint("build on the target's platform, or use `output = \"fatbin\"`"));
        }
    }
    Ok(plan)
}

fn place(
    package: &Package,
    setup: &Setup,
    module: &PlannedModule,
    compiled: &Compiled,
) -> Result<BuiltModule> {
    let name = bindings::file_name(&module.name, module.output);
    let artifact = package.out_dir.join(bindings::FOLDER).join(name);
    files::write_if_changed(&artifact, &compiled.artifact)?;
    let toolkit = setup.toolkit.release();
    let compression = module.flags.has("compress-mode").then_some(COMPRESS_MODE_DRIVER);
    Ok(BuiltModule {
        name: module.name.clone(),
        source: module.source.clone(),
        group: module.group.clone(),
        gate: module.gate.clone(),
        output: module.output,
        artifact,
        size: compiled.artifact.len() as u64,
        toolkit,
        min_driver: compression.into_iter().fold(toolkit.first_of_major(), Version::max),
        held: compiled.held.clone(),
        clang_options: module.flags.for_clang(),
    })
}

fn announce(build: &Build, outcome: &BuildOutcome) {
    let groups = build.situation.config.groups.keys().map(|name| format!("{name:?}"));
    cargo::tell("rustc-check-cfg", "cfg(gpu_kernels)");
    cargo::tell(
        "rustc-check-cfg",
        format!("cfg(gpu_group, values({}))", gpu_core::join(groups, ", ")),
    );
    cargo::tell("rustc-env", format!("{}={}", vars::GROUPS, CrateGroups::from(outcome)));
    match outcome {
        BuildOutcome::NoKernels(reason) => cargo::tell(
            "warning",
            format!(
                "built without its CUDA kernels, since {reason}; `cargo gpu build` builds them"
            ),
        ),
        BuildOutcome::Built(built) => {
            if !built.modules.is_empty() {
                cargo::tell("rustc-cfg", "gpu_kernels");
            }
            for group in BTreeSet::from_iter(built.modules.iter().flat_map(|it| &it.group)) {
                cargo::tell("rustc-cfg", format!("gpu_group={group:?}"));
            }
            built.warnings.iter().for_each(|warning| cargo::tell("warning", abridged(warning)));
        }
    }
}

/// Cargo repeats warnings at every build, and one deprecated template can fill a thousand lines.
fn abridged(warning: &str) -> String {
    const MOST_LINES: usize = 40;
    match warning.lines().count().saturating_sub(MOST_LINES) {
        0 => warning.to_owned(),
        more => format!(
            "{}\n... and {more} more lines, which `cargo gpu build --json` has",
            gpu_core::join(warning.lines().take(MOST_LINES), "\n")
        ),
    }
}

/// The command deletes the stamp to have cargo run this script again.
fn watch_stamp(out_dir: &Path) -> Result<()> {
    let stamp = out_dir.join(receipt::STAMP_NAME);
    fs_err::write(&stamp, "")?;
    files::back_date(&stamp)?;
    cargo::tell("rerun-if-changed", stamp.display());
    Ok(())
}
