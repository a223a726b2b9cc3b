//! Describes another builder's code as modules, so that it is reported and tested like any other.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpu_core::{
    Error,
    built::{BuiltKernels, BuiltModule},
    config::Output,
    gate::Gate,
    image::Image,
};
use gpu_host::{files::near, setup::Setup};
use gpu_process::parallel;
use gpu_wrapper::{
    command_line::{NamedArchs, Role},
    device_code::CodeFormat,
    ledger::Section,
};
use itertools::Itertools;

use super::{CodeStore, Examiner, coverage, examiner::CurrentCode};
use crate::build::{annotations, diagnostic, figures, verified::CheckedPackage};

/// The package or artifact that some code belongs to.
pub(super) struct Owner<'a> {
    pub(super) name: &'a str,
    pub(super) root: &'a Path,
    pub(super) is_local: bool,
    pub(super) section: &'a Section,
}

pub(super) fn describe(
    examiner: &Examiner<'_>,
    owner: &Owner<'_>,
    found: &[CurrentCode<'_>],
) -> Result<CheckedPackage> {
    let (store, setup) = (&examiner.store, &examiner.wrapping.setup);
    let described = parallel::map(found, |found| module(found, owner.root, store, setup));
    let modules = described.into_iter().collect::<Result<Vec<_>>>()?;

    let unchecked = found.iter().zip(&modules).filter(|(found, _)| !store.is_checked(&found.code));
    let (unchecked, their_modules): (Vec<_>, Vec<_>) = unchecked.unzip();
    figures::check_bare_ptx(examiner.prepared, &their_modules)?;
    unchecked.iter().try_for_each(|found| store.mark_checked(&found.code))?;

    let mut modules = Vec::from_iter(modules.into_iter().filter(|it| !it.kernels().is_empty()));
    modules.sort_by(|one, other| one.source.cmp(&other.source));
    name_uniquely(&mut modules);
    let records =
        || found.iter().flat_map(|found| [found.record].into_iter().chain(found.parts.clone()));
    let warnings = records().flat_map(|it| diagnostic::find_all(&it.warnings, &it.folder));
    let warnings = Vec::from_iter(warnings.filter(|_| owner.is_local).unique());
    annotations::show(examiner.prepared.ui, &warnings);
    let own_files = records().flat_map(|record| record.inputs.paths());
    let own_files = own_files.filter(|file| file.starts_with(owner.root)).unique();
    let compilers = records().filter_map(|record| record.unlocked_compiler.as_ref()).unique();
    let advice = compilers.map(|compiler| {
        format!(
            "the builder of `{}` chose {compiler} in place of the locked host compiler",
            owner.name
        )
    });
    Ok(CheckedPackage {
        name: owner.name.to_owned(),
        is_local: owner.is_local,
        root: owner.root.to_owned(),
        built: BuiltKernels { modules, advice: advice.collect(), ..BuiltKernels::default() },
        sources: own_files.filter(|file| file.is_file()).map(Path::to_owned).collect(),
        results: records().flat_map(|record| record.results.clone()).collect(),
        stamp: owner.section.stamp(),
    })
}

fn module(
    found: &CurrentCode<'_>,
    root: &Path,
    store: &CodeStore,
    setup: &Setup,
) -> Result<BuiltModule> {
    let CurrentCode { code, record, parts } = found;
    let line = record.command_line();
    // A bare cubin does not say whether its arch has a suffix.
    let image = match (&line.archs, code.format) {
        (NamedArchs::Images(images), CodeFormat::Cubin) => images.first().copied(),
        (_, CodeFormat::Cubin) => {
            record.resources.first().map(|it| Image::sass(it.arch)).or(code.image)
        }
        _ => code.image,
    };
    let read = || {
        let fatbin = store.as_fatbin(code, image, &setup.environment)?;
        anyhow::Ok((store.dump(&fatbin, &setup.environment)?, fatbin))
    };
    let (held, fatbin) = read().map_err(|error| {
        Error::check(format!(
            "cuobjdump cannot read the code in {}",
            near(code.place.as_ref()).display()
        ))
        .note(format!("{error:#}"))
        .hint("look for an nvcc flag that changes the output")
    })?;
    let (output, artifact) = match code.format {
        // The program has the whole file, with the comments that the copy may lack.
        CodeFormat::Ptx if record.output == Path::new(&code.place) => {
            (Output::Ptx, record.output.clone())
        }
        CodeFormat::Ptx => (Output::Ptx, store.copy(code)),
        CodeFormat::Fatbin if !code.is_registered => (Output::Fatbin, fatbin),
        _ => (Output::Static, fatbin),
    };

    let all_sources = [record].into_iter().chain(parts).flat_map(|record| &record.sources).sorted();
    let spelled = |path: &PathBuf| path.strip_prefix(root).unwrap_or(path).display().to_string();
    let mut sources = all_sources.map(spelled);
    let source = sources.next().unwrap_or_else(|| spelled(&record.output));
    let from_folder = |folder: &str| record.folder.join(folder).display().to_string();
    let clang_options = line.arguments.iter().filter_map(|argument| match argument.role {
        Role::Preprocessor(option @ ("-D" | "-U")) => Some(format!("{option}{}", argument.value)),
        Role::Preprocessor(option) => Some(format!("{option}{}", from_folder(&argument.value))),
        _ => None,
    });
    let targets = &setup.selection.targets;
    Ok(BuiltModule {
        name: Path::new(&source).file_stem().context("a source has no name")?.display().to_string(),
        source,
        linked_sources: sources.collect(),
        group: None,
        gate: if record.names_archs { coverage::gate(&held, targets) } else { Gate::default() },
        output,
        size: fs_err::metadata(&artifact)?.len(),
        artifact,
        toolkit: setup.toolkit.release(),
        min_driver: gpu_core::built::min_driver(
            setup.toolkit.release(),
            line.flags.has("compress-mode"),
        ),
        held,
        resources: record.resources.clone(),
        trial_cubins: Default::default(),
        clang_options: clang_options.chain(line.flags.for_clang()).collect(),
        nvcc_flags: line.flags.nvcc,
    })
}

/// Modules that share a stem go by their source, and then by a number too.
fn name_uniquely(modules: &mut [BuiltModule]) {
    let uses = modules.iter().counts_by(|module| module.name.clone());
    for same_source in modules.chunk_by_mut(|one, next| one.source == next.source) {
        for (index, module) in same_source.iter_mut().enumerate() {
            if uses[&module.name] > 1 {
                let number = if index == 0 { String::new() } else { format!("#{}", index + 1) };
                module.name = format!("{}{number}", module.source);
            }
        }
    }
}
