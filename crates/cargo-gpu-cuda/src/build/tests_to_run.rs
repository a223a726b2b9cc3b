//! Describes a verified build to the runner.

use anyhow::Result;
use cargo_metadata::{Artifact, Target};
use gpu_core::line_info::LineInfo;
use gpu_host::env;
use gpu_runner::{
    sources::CarriedSources,
    test_build::{BuildOrigin, TestBuild, TestModule, TestProgram, UnbuiltGroup},
};
use gpu_sanitizer::{SanitizerArgs, Suppressions};

use super::{
    builder::Builder,
    cargo_env::CargoFacts,
    executables::Executable,
    receipts::{KernelCrate, package_name},
    verified::VerifiedBuild,
};

pub(crate) fn describe(builder: &Builder<'_>, verified: &VerifiedBuild) -> Result<TestBuild> {
    let (mut modules, mut unbuilt) = (Vec::new(), Vec::new());
    for KernelCrate { name, built, .. } in &verified.crates {
        modules.extend(built.modules.iter().map(|module| TestModule::new(name, module)));
        for group in built.skipped.iter().filter(|group| group.missing_features.is_empty()) {
            let gate = group.gate.clone();
            unbuilt.push(UnbuiltGroup { package: name.clone(), group: group.name.clone(), gate });
        }
    }

    let facts = CargoFacts::gather(builder.workspace, verified)?;
    let mut programs = Vec::new();
    for artifact in &verified.artifacts {
        if let Some(mut program) = program(artifact, &verified.executables) {
            program.cargo = facts.env_of(artifact, &program.file)?;
            programs.push(program);
        }
    }
    // Cargo names them in the order in which they happened to finish.
    programs.sort_by_key(TestProgram::name);
    modules.sort_by(|a, b| a.package.cmp(&b.package));
    Ok(TestBuild {
        toolkit: builder.setup.toolkit.release(),
        targets: builder.setup.selection.targets.clone(),
        env: builder.workspace.project.policy.env.clone(),
        suppressions: builder.workspace.read_manifest(Suppressions::from_manifest)?,
        sanitizer_args: builder.workspace.read_manifest(SanitizerArgs::from_manifest)?,
        sources: sources(builder, verified),
        modules,
        unbuilt,
        origin: origin(builder, &programs),
        programs,
    })
}

/// Only a finding with a line number has a use for them.
fn sources(builder: &Builder<'_>, verified: &VerifiedBuild) -> CarriedSources {
    if builder.setup.line_info == LineInfo::Nowhere {
        return CarriedSources::default();
    }
    let root = env::path("GITHUB_WORKSPACE").unwrap_or(builder.workspace.project.root.clone());
    CarriedSources::read(root, verified.crates.iter().flat_map(|found| found.sources.clone()))
}

fn origin(builder: &Builder<'_>, programs: &[TestProgram]) -> BuildOrigin {
    let project = &builder.workspace.project;
    // `--target-dir` and cargo's `build-dir` move the programs out of the usual folder.
    let moved = programs.iter().filter_map(|program| program.file.ancestors().nth(2));
    let folders = moved.chain([project.output_folder.as_path()]);
    let mut output_folders: Vec<_> =
        folders.filter_map(|folder| folder.canonicalize().ok()).collect();
    output_folders.dedup();
    BuildOrigin {
        root: project.root.clone(),
        output_folders,
        test_files: project.policy.test_files.to_vec(),
    }
}

/// A proc macro's tests need the compiler's own libraries, and have no use for a GPU.
fn program(artifact: &Artifact, executables: &[Executable]) -> Option<TestProgram> {
    if !artifact.profile.test || artifact.target.is_proc_macro() {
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
        cargo: Default::default(),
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
