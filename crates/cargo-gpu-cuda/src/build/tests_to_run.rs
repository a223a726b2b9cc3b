//! Describes a verified build to the runner.

use std::collections::BTreeSet;

use anyhow::Result;
use cargo_metadata::{Artifact, Target};
use gpu_bundle::{BuildOrigin, CarriedSources, TestBuild, TestModule, TestProgram, UnbuiltGroup};
use gpu_core::{config::TestScripts, join, line_info::LineInfo};
use gpu_host::env;
use gpu_sanitizer::{SanitizerArgs, Suppressions};

use super::{
    builder::Builder,
    cargo_env::CargoFacts,
    executables::Executable,
    harness, holders,
    prepared::Prepared,
    project_builder::ProjectBuilder,
    receipts::package_name,
    shared_config::is_shared,
    verified::{CheckedPackage, VerifiedBuild},
};
use crate::cargo::CargoConfig;

/// With `is_for_cargo`, it has no `[test]`.
pub(crate) fn describe(
    builder: &ProjectBuilder<'_>,
    verified: &VerifiedBuild,
    is_for_cargo: bool,
) -> Result<TestBuild> {
    let (mut modules, mut unbuilt) = (Vec::new(), Vec::new());
    for CheckedPackage { name, built, .. } in &verified.packages {
        modules.extend(built.modules.iter().map(|module| TestModule::new(name, module)));
        for group in built.skipped.iter().filter(|group| group.missing_features.is_empty()) {
            let gate = group.gate.clone();
            unbuilt.push(UnbuiltGroup { package: name.clone(), group: group.name.clone(), gate });
        }
    }

    let project = builder.project;
    let artifacts = verified.shipped_files.iter().map(|file| project.root.join(file));
    holders::add(&mut modules, &Vec::from_iter(artifacts))?;
    modules.sort_by(|a, b| a.package.cmp(&b.package));
    let programs = builder.cargo.as_ref().map(|cargo| programs(cargo, verified));
    let programs = programs.transpose()?.unwrap_or_default();
    Ok(TestBuild {
        toolkit: builder.setup.toolkit.release(),
        targets: verified.selection.targets.clone(),
        env: project.policy.env.clone(),
        suppressions: project.read_policy_file(Suppressions::from_manifest)?,
        sanitizer_args: project.read_policy_file(SanitizerArgs::from_manifest)?,
        sources: sources(builder, verified),
        modules,
        unbuilt,
        origin: origin(builder, verified, &programs),
        doctests: Vec::new(),
        expect_faults: project.policy.expect_faults.to_vec(),
        scripts: if is_for_cargo { TestScripts::default() } else { project.policy.test.clone() },
        programs,
    })
}

fn programs(builder: &Builder<'_>, verified: &VerifiedBuild) -> Result<Vec<TestProgram>> {
    let facts = CargoFacts::gather(builder.workspace, verified)?;
    let runner = target_runner(builder)?;
    let mut programs = Vec::new();
    for artifact in &verified.artifacts {
        if let Some(mut program) = program(artifact, &verified.executables) {
            program.cargo = facts.test_env(artifact, &program.file)?;
            program.runner = runner.iter().map(Into::into).collect();
            let manifest = fs_err::read_to_string(&artifact.manifest_path)?.parse()?;
            program.uses_libtest = harness::uses_libtest(&manifest, &program.kind, &program.target);
            programs.push(program);
        }
    }
    warn_of_personal_variables(builder, &programs);
    // Cargo names them in the order in which they happened to finish.
    programs.sort_by_key(TestProgram::name);
    Ok(programs)
}

/// A personal one is for this machine and may hold a token, so a bundle does not get it.
fn target_runner(builder: &Builder<'_>) -> Result<Vec<String>> {
    let mut config = CargoConfig::load()?;
    let runner = config.runner()?;
    if !builder.is_for_bundle || runner.is_empty() {
        return Ok(runner);
    }
    config.keep_files(|file| is_shared(file, &builder.workspace.project.root));
    let shared = config.runner()?;
    if shared != runner {
        builder.ui.warn(
            "the bundle leaves out your target runner, since it is in a cargo config that is \
             outside the project or that git ignores",
        );
    }
    Ok(shared)
}

/// Only a finding with a line number has a use for them.
fn sources(builder: &Prepared<'_>, verified: &VerifiedBuild) -> CarriedSources {
    if builder.setup.line_info == LineInfo::Nowhere {
        return CarriedSources::default();
    }
    let root = env::path("GITHUB_WORKSPACE").unwrap_or(builder.project.root.clone());
    CarriedSources::read(root, verified.packages.iter().flat_map(|found| found.sources.clone()))
}

/// A test that lacks one of these on the other machine should not come as a surprise.
fn warn_of_personal_variables(builder: &Builder<'_>, programs: &[TestProgram]) {
    let variables = programs.iter().flat_map(|program| &program.cargo.variables);
    let personal = variables.filter(|(_, variable)| variable.is_personal);
    let names: BTreeSet<_> = personal.map(|(name, _)| name).collect();
    if builder.is_for_bundle && !names.is_empty() {
        builder.ui.warn(format!(
            "the bundle leaves out {} of cargo's `[env]`, since it takes no value from a config that \
             is outside the project or that git ignores; pass `--env NAME` for each that a test needs",
            join(names, ", ")
        ));
    }
}

fn origin(
    builder: &Prepared<'_>,
    verified: &VerifiedBuild,
    programs: &[TestProgram],
) -> BuildOrigin {
    let (project, outputs) = (builder.project, &verified.folders);
    let mut folders = BTreeSet::from([project.output_folder.clone(), outputs.target.clone()]);
    folders.extend(outputs.build.clone());
    // A profile's folder may be a link to another disk.
    folders.extend(programs.iter().filter_map(|it| outputs.profile_folders(&it.file)).flatten());
    let output_folders = folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    BuildOrigin {
        root: project.root.clone(),
        output_folders,
        test_files: project.policy.test_files.to_vec(),
        files: verified.shipped_files.clone(),
    }
}

fn program(artifact: &Artifact, executables: &[Executable]) -> Option<TestProgram> {
    if !artifact.profile.test {
        return None;
    }
    let file = artifact.executable.as_ref()?;
    let found = executables.iter().find(|found| found.path == *file);
    Some(TestProgram {
        package: package_name(&artifact.package_id).to_owned(),
        kind: kind(&artifact.target).to_owned(),
        target: artifact.target.name.clone(),
        file: file.into(),
        modules: found.map(|found| found.modules.clone()).unwrap_or_default(),
        folder: artifact.manifest_path.parent().map(Into::into),
        ..TestProgram::default()
    })
}

fn kind(target: &Target) -> &'static str {
    match target {
        _ if target.is_test() => "test",
        _ if target.is_bin() => "bin",
        _ if target.is_example() => "example",
        _ if target.is_bench() => "bench",
        _ => "lib",
    }
}
