//! Holds each kernel crate's receipt against the files and the machine as they are now.

use std::path::PathBuf;

use anyhow::Result;
use cargo_metadata::{BuildScript, PackageId};
use gpu_cache::{
    input::Subject,
    machine::MachineInputs,
    receipt::{self, Receipt},
};
use gpu_core::{Error, built::BuildOutcome, vars};

use super::{executables::final_file, guard::OutputGuard, verified::CheckedPackage};
use crate::{cargo::CargoOutputs, workspace::Workspace};

pub(super) enum ReceiptCheck {
    Current(CheckedPackage),
    /// Deleting `stamp` makes cargo run the script again. `error` is for when that did not help.
    Stale {
        package: String,
        why: String,
        stamp: PathBuf,
        error: Error,
    },
}

/// Has `guard` stamp each program and module first, so that no later change goes unseen.
pub(super) fn examine(
    workspace: &Workspace,
    outputs: &CargoOutputs,
    now: &MachineInputs,
    guard: &mut OutputGuard,
) -> Result<Vec<ReceiptCheck>> {
    for program in outputs.artifacts.iter().filter_map(final_file) {
        guard.stamp(program);
    }
    let scripts = Vec::from_iter(outputs.scripts.iter().filter(|script| calls_gpu_build(script)));
    for member in workspace.kernel_members() {
        let was_compiled =
            outputs.artifacts.iter().any(|artifact| artifact.package_id == member.id);
        if was_compiled && !scripts.iter().any(|script| script.package_id == member.id) {
            return Err(Error::check(format!("`{}` is a kernel crate, and nothing compiled its kernels", member.name))
                .hint("call `gpu_build::build()` from its build.rs, under every feature that this build has")
                .into());
        }
    }
    Ok(scripts.into_iter().map(|script| examine_one(script, now, guard)).collect())
}

fn examine_one(script: &BuildScript, now: &MachineInputs, guard: &mut OutputGuard) -> ReceiptCheck {
    let package = package_name(&script.package_id).to_owned();
    let stale = |why: String, hint: &str| ReceiptCheck::Stale {
        error: Error::check(format!("the kernels of `{package}` are not current: {why}"))
            .hint(hint),
        stamp: receipt::stamp_path(script.out_dir.as_ref()),
        package: package.clone(),
        why,
    };
    let Some(receipt) = Receipt::read(script.out_dir.as_ref()) else {
        return stale(
            "its build script left no readable record of the build".into(),
            "give gpu-build and cargo gpu the same version",
        );
    };
    if let BuildOutcome::Built(built) = &receipt.outcome {
        for module in &built.modules {
            guard.stamp(&module.artifact);
        }
    }
    let changed = receipt.changed_input(now).cloned();
    let Receipt { root, outcome, inputs, results, .. } = receipt;
    let sources = inputs.iter().filter_map(|input| match &input.subject {
        Subject::File(path) if !path.starts_with('/') && !path.ends_with(".toml") => {
            Some(root.join(path))
        }
        _ => None,
    });
    let sources = sources.collect();
    let built = match outcome {
        BuildOutcome::Built(built) => *built,
        BuildOutcome::NoKernels(why) => {
            return stale(
                format!("it was built without kernels, since {why}"),
                "correct that, and build again",
            );
        }
    };
    match changed {
        Some(input) => stale(
            input.describe_change(),
            "check that nothing is writing to the sources, that the crate's gpu-build is as new as this \
             command, and that no `force = true` in cargo's `[env]` overrides a flag",
        ),
        None => ReceiptCheck::Current(CheckedPackage {
            name: package,
            is_local: is_local(&script.package_id),
            root,
            built,
            sources,
            results,
            stamp: receipt::stamp_path(script.out_dir.as_ref()),
        }),
    }
}

/// A receipt alone could be left from a time when the script still did.
pub(super) fn calls_gpu_build(script: &BuildScript) -> bool {
    script.env.iter().any(|(name, _)| name == vars::GROUPS)
}

pub(super) fn is_local(id: &PackageId) -> bool {
    id.repr.starts_with("path+")
}

/// An id is `SOURCE#NAME@VERSION`, or `SOURCE#VERSION` where the source's last part is the name.
pub(crate) fn package_name(id: &PackageId) -> &str {
    let (source, fragment) = id.repr.rsplit_once('#').unwrap_or((&id.repr, ""));
    let path = source.split('?').next().unwrap_or(source);
    fragment.split_once('@').map_or(path.rsplit('/').next().unwrap_or(path), |(name, _)| name)
}
