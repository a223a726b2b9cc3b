//! Runs a crate's old builder under the wrapper, and holds the port against what it made.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cargo_metadata::Package;
use gpu_core::{
    built::BuiltModule,
    config::{Kernels, Output},
    count, join, join_first,
};
use gpu_host::{files, lockfile, setup::Overrides};
use gpu_nvcc::{BarePtx, NvccCall};

use super::port::{OldCall, Port};
use crate::{
    build::{builder::Builder, figures::with_session, prepared::Prepared},
    cargo::CommandLine,
    flags::BuildFlags,
    kernels::code::differences,
    provision::Strictness,
    ui::Ui,
    workspace::Workspace,
};

pub(crate) struct Recording<'a> {
    prepared: Prepared<'a>,
    package: &'a Package,
    root: PathBuf,
    modules: Vec<BuiltModule>,
    pub(super) port: Port,
}

impl<'a> Recording<'a> {
    /// It is a release, so that the flags are those that ship.
    pub(crate) fn make(ui: &'a Ui, workspace: &'a Workspace, package: &'a Package) -> Result<Self> {
        let mut prepared =
            Prepared::new(ui, &workspace.project, Overrides::default(), Strictness::Warn)?;
        let builder = Builder::new(prepared.clone(), workspace)?;
        let features = super::old_builders_features(package);
        let flags = BuildFlags::for_package(&package.name, &features[..features.len().min(1)]);
        let built = builder.run("check", &flags, &CommandLine::default())?;
        let own = built.packages.iter().find(|found| found.name == package.name.as_str());
        let script = built.scripts.iter().find(|script| script.package_id == package.id);
        let (own, script) = own.zip(script).context("its build script made no kernel")?;

        let wrapping = builder.wrapping(true)?;
        let mut calls = Vec::new();
        for record in wrapping.settings.ledger().section(Some(script.out_dir.as_ref())).records() {
            for source in record.sources.iter().filter(|_| record.failure.is_none()) {
                let module = own
                    .built
                    .modules
                    .iter()
                    .find(|module| own.root.join(&module.source) == *source);
                let only = module.map(|module| module.gate.only.clone()).unwrap_or_default();
                calls.push(OldCall {
                    source: source.clone(),
                    folder: record.folder.clone(),
                    line: record.command_line(),
                    only,
                });
            }
        }
        let port =
            Port::new(&calls, &own.root, script.out_dir.as_ref(), prepared.setup.store.root());
        anyhow::ensure!(!port.is_empty(), "it compiles no source of the package's own");
        prepared.setup = wrapping.setup;
        Ok(Self {
            prepared,
            package,
            root: own.root.clone(),
            modules: own.built.modules.clone(),
            port,
        })
    }

    /// Compiles what the manifest now describes, for the old builder's archs. Gives lines for the user.
    pub(crate) fn compare(&self) -> Result<Vec<String>> {
        let manifest = self.package.manifest_path.as_std_path();
        let config =
            Kernels::from_manifest(&lockfile::read_text(manifest)?, &manifest.to_string_lossy())?;
        let (name, setup) = (self.package.name.as_str(), &self.prepared.setup);
        let planned =
            gpu_build::planned_calls(name, &self.root, &config.unwrap_or_default(), setup)?;
        let (mut lines, mut pairs) = (Vec::new(), Vec::new());
        for old in &self.modules {
            let is_for_it = |call: &&NvccCall| {
                (call.output == Output::Ptx) == (old.output == Output::Ptx)
                    && call
                        .source_calls()
                        .iter()
                        .any(|part| Path::new(&part.source) == Path::new(&old.source))
            };
            match planned.iter().find(is_for_it) {
                Some(call) => pairs.push((old, for_images_of(old, call))),
                None => lines.push(format!("the port lacks {}", old.source)),
            }
        }
        let calls = Vec::from_iter(pairs.iter().map(|(_, call)| call));
        let compiled = with_session(&self.prepared, name, &self.root.canonicalize()?, |session| {
            session.compile(&calls)
        })?;

        let folder = self.prepared.ui.cancel.temporary_folder()?;
        let mut same = 0;
        for ((old, call), output) in pairs.iter().zip(compiled.outputs) {
            let artifact = folder.path().join(output.digest.short());
            files::write_atomically(&artifact, &output.artifact)?;
            let new = BuiltModule {
                artifact,
                held: output.images,
                output: call.output,
                ..(*old).clone()
            };
            let differing = differences([old, &new], &setup.environment)?;
            if differing.is_empty() {
                same += old.kernels().len();
            } else {
                let names = join_first(&differing, 5);
                lines.push(format!("the port gives other code for {names} in {}", old.source));
            }
        }
        if lines.is_empty() {
            lines.push(format!(
                "the port gives the same code as the old builder, for {}",
                count(same, "kernel")
            ));
        }
        if !self.port.left_out.is_empty() {
            lines.push(format!("the table leaves out:\n  {}", join(&self.port.left_out, "\n  ")));
        }
        Ok(lines)
    }
}

fn for_images_of(old: &BuiltModule, call: &NvccCall) -> NvccCall {
    NvccCall {
        images: old.held.iter().map(|held| held.image).collect(),
        bare_ptx: BarePtx::Unchecked,
        parts: call.parts.iter().map(|part| for_images_of(old, part)).collect(),
        ..call.clone()
    }
}
