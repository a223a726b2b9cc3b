//! `cargo gpu kernels`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use gpu_core::{
    Error,
    built::BuiltModule,
    count, did_you_mean,
    image::Code,
    join_first,
    line_info::LineInfo,
    symbol::{KernelGlob, readable},
    vars,
};
use gpu_host::{environment::Environment, setup::Overrides};
use gpu_process::TemporaryFolder;
use gpu_runner::report::github;
use serde::Serialize;

use crate::{
    build::{
        figures,
        prepared::Prepared,
        project_builder::{BuildableProject, ProjectBuilder},
        verified::VerifiedBuild,
    },
    cargo::CommandLine,
    flags::{BuildFlags, ToolkitFlags, WorkspaceFlags},
    kernels::{
        baseline::{self, Baseline, KernelChange, ModuleChange},
        code_diff,
        listing::{self, CodeListing},
        revision::Revision,
        rows::{self, KernelRow},
        table,
    },
    provision::Strictness,
    ui::Ui,
};

/// About one screen, with two archs.
const MOST_KERNELS: usize = 20;

/// Show each kernel's registers, spills, memory and occupancy, or its code
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu kernels 'attention*' --baseline main")]
#[command(group = clap::ArgGroup::new("code").multiple(true).requires("which"))]
#[command(group = clap::ArgGroup::new("which").multiple(true).args(["glob", "baseline"]))]
pub(crate) struct KernelsArgs {
    /// Show only the kernels whose names match this glob
    glob: Option<KernelGlob>,
    /// Show every kernel, and not only the 20 with the most spills, stack or registers
    #[arg(long)]
    all: bool,
    /// Show the SASS (machine code) of the one kernel that GLOB matches, or with --baseline REV, how it changed
    #[arg(long, group = "code")]
    sass: bool,
    /// Show the PTX of the one kernel that GLOB matches
    #[arg(long, group = "code", conflicts_with = "baseline")]
    ptx: bool,
    /// With --sass or --ptx, recompile with line numbers and show the source beside the code
    #[arg(long, requires = "code", conflicts_with = "baseline")]
    lines: bool,
    /// Show only what has changed since this git revision, or this saved output of `cargo gpu kernels --json`
    #[arg(long, value_name = "REV|FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    toolkit: ToolkitFlags,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct KernelsReport<'a> {
    nvcc: &'a str,
    quick: bool,
    kernels: &'a [KernelRow],
    changes: Option<Vec<KernelChange<'a>>>,
    changed_modules: Option<Vec<ModuleChange<'a>>>,
    code: Vec<CodeListing>,
}

/// The build of the baseline's revision.
struct EarlierBuild {
    built: VerifiedBuild,
    environment: Environment,
    _checkout: TemporaryFolder,
}

pub(crate) fn run(args: &KernelsArgs, ui: &Ui) -> Result<()> {
    let project = BuildableProject::open(&args.workspace, args.build.selects_packages())?;
    let baseline = args.baseline.as_deref().map(|name| load_baseline(name, args, &project, ui));
    let (baseline, earlier) = baseline.transpose()?.unzip();
    let (builder, built) = build(args, &project, LineInfo::Nowhere, None, ui)?;
    built.announce(ui)?;
    let setup = &builder.setup;

    let mut rows = all_rows(args, &built, &setup.environment)?;
    built.guard.check_unchanged()?;
    let lacks_figures =
        |module: &&BuiltModule| module.resources.is_empty() && !module.kernels().is_empty();
    let without_figures =
        join_first(built.modules().filter(lacks_figures).map(|module| &module.source), 5);
    if !without_figures.is_empty() {
        ui.warn(format!(
            "there are no figures for {without_figures}, whose code was device-linked or not cached; `-v` says why"
        ));
    }
    if rows.is_empty() && baseline.as_ref().is_none_or(|baseline| baseline.kernels.is_empty()) {
        return Err(nothing_matches(args.glob.as_ref(), &built).into());
    }
    rows::sort_worst_first(&mut rows);
    let nvcc = &setup.toolkit.facts.nvcc;
    let mut report = KernelsReport {
        nvcc,
        quick: setup.is_quick,
        kernels: &rows,
        changes: None,
        changed_modules: None,
        code: Vec::new(),
    };

    if let Some(baseline) = &baseline {
        if baseline.nvcc != *nvcc || baseline.quick != setup.is_quick {
            let how = if baseline.quick { "with" } else { "without" };
            ui.warn(format!("the baseline is from nvcc {}, {how} `--quick`", baseline.nvcc));
        }
        let changes = baseline::compare(&baseline.kernels, &rows);
        ui.result(changes.as_text());
        github::add_to_summary(&changes.as_markdown())?;
        if let Some(earlier) = earlier.flatten().filter(|_| args.sass) {
            report.code = show_diffs(&changes.kernels, &earlier, &built, &setup.environment, ui)?;
        }
        (report.changes, report.changed_modules) = (Some(changes.kernels), Some(changes.modules));
    } else if args.sass || args.ptx {
        let row = only_kernel(&rows)?;
        ui.result(table::render(&rows, 1));
        report.code = show_code(args, row, &project, &builder, built, ui)?;
    } else {
        ui.result(table::render(&rows, if args.all { usize::MAX } else { MOST_KERNELS }));
    }
    ui.report(&report);
    Ok(())
}

fn all_rows(
    args: &KernelsArgs,
    built: &VerifiedBuild,
    environment: &Environment,
) -> Result<Vec<KernelRow>> {
    let mut rows = Vec::new();
    for found in &built.packages {
        for module in &found.built.modules {
            rows.extend(rows::for_module(&found.name, module, args.glob.as_ref(), environment)?);
        }
    }
    Ok(rows)
}

fn load_baseline(
    name: &Path,
    args: &KernelsArgs,
    project: &BuildableProject,
    ui: &Ui,
) -> Result<(Baseline, Option<EarlierBuild>)> {
    if name.exists() && !name.is_dir() {
        if args.sass {
            let error = Error::input("a saved baseline has no SASS to compare with");
            return Err(error.hint("give `--baseline` a git revision").into());
        }
        let mut baseline = Baseline::read(name)?;
        let glob = args.glob.as_ref();
        baseline.kernels.retain(|row| glob.is_none_or(|it| it.matches(&row.resources.symbol)));
        return Ok((baseline, None));
    }
    let name = name.to_string_lossy();
    let revision = Revision::find(&name, &project.project().root).ok_or_else(|| {
        Error::input(format!("the baseline `{name}` is neither a file nor a git revision"))
            .hint("fetch that revision, or save a file with `cargo gpu kernels --json > FILE`")
    })?;
    ui.status("Building", format!("the baseline, {name}"));
    build_revision(&revision, args, project, ui).map_err(|error| match error.downcast::<Error>() {
        Ok(error) => error.note(format!("that is in the baseline, {name}")).into(),
        Err(error) => error,
    })
}

fn build_revision(
    revision: &Revision,
    args: &KernelsArgs,
    project: &BuildableProject,
    ui: &Ui,
) -> Result<(Baseline, Option<EarlierBuild>)> {
    let checkout = ui.cancel.temporary_folder()?;
    let entry_point = revision.export(checkout.path(), &project.entry_point()?)?;
    let copy = project.open_copy(&entry_point, args.build.selects_packages())?;
    // It keeps the Rust dependencies for the next time.
    let target_folder = project.output_folder(&args.build).join("gpu-baseline");
    let (builder, built) = build(args, &copy, LineInfo::Nowhere, Some(target_folder), ui)?;
    let setup = &builder.setup;
    let (nvcc, environment) = (setup.toolkit.facts.nvcc.clone(), setup.environment.clone());
    let kernels = all_rows(args, &built, &environment)?;
    let earlier = EarlierBuild { built, environment, _checkout: checkout };
    Ok((Baseline { nvcc, quick: setup.is_quick, kernels }, Some(earlier)))
}

fn show_diffs(
    changes: &[KernelChange<'_>],
    earlier: &EarlierBuild,
    built: &VerifiedBuild,
    environment: &Environment,
    ui: &Ui,
) -> Result<Vec<CodeListing>> {
    let sass = |row: &KernelRow, built, environment| {
        let (module, symbol) = (find_module(row, built)?, &row.resources.symbol);
        let mut listings = listing::read(module, symbol, Code::Sass, environment)?.into_iter();
        let arch = row.resources.arch.to_string();
        listings.find(|listing| listing.image == arch).context("the kernel's SASS is gone")
    };
    let mut diffs = Vec::new();
    for (before, after) in changes.iter().filter_map(|change| change.before.zip(change.after)) {
        if before.has_other_code_than(after) {
            let old = sass(before, &earlier.built, &earlier.environment)?;
            let CodeListing { image, text, .. } = sass(after, built, environment)?;
            let text = code_diff::sass_diff(&old.text, &text);
            let shown =
                if text.is_empty() { "only its constants or branches differ" } else { &text };
            ui.result(format!("\n// {} for {image}\n{}", after.name, shown.trim_end()));
            diffs.push(CodeListing { image, has_source_lines: false, text });
        }
    }
    Ok(diffs)
}

/// `target_folder` replaces cargo's.
fn build<'a>(
    args: &KernelsArgs,
    buildable: &'a BuildableProject,
    line_info: LineInfo,
    target_folder: Option<PathBuf>,
    ui: &'a Ui,
) -> Result<(ProjectBuilder<'a>, VerifiedBuild)> {
    let overrides = Overrides { line_info, ..args.toolkit.overrides_with(&args.build) };
    let project = buildable.project();
    let prepared = Prepared::new(ui, project, overrides, Strictness::for_project(project))?;
    let mut builder = buildable.builder(prepared, args.build.selects_packages())?;
    let mut flags = args.build.clone();
    if let Some(cargo) = &mut builder.cargo {
        flags.target_dir = target_folder.or(flags.target_dir);
        // The figures are needed most when a kernel is over its budget.
        cargo.env.insert(vars::OVER_BUDGET.to_owned(), "1".to_owned());
    }
    let mut built = builder.run("build", &flags, &CommandLine::default())?;
    figures::complete(&builder, &mut built)?;
    Ok((builder, built))
}

fn show_code(
    args: &KernelsArgs,
    row: &KernelRow,
    project: &BuildableProject,
    builder: &Prepared<'_>,
    mut built: VerifiedBuild,
    ui: &Ui,
) -> Result<Vec<CodeListing>> {
    if args.lines {
        let line_info = LineInfo::Sources([find_module(row, &built)?.source.clone()].into());
        // The second build needs the target folder.
        drop(built);
        built = build(args, project, line_info, None, ui)?.1;
    }
    let mut listings = Vec::new();
    for (code, _) in [(Code::Ptx, args.ptx), (Code::Sass, args.sass)]
        .into_iter()
        .filter(|(_, is_asked)| *is_asked)
    {
        let module = find_module(row, &built)?;
        listings.extend(listing::read(
            module,
            &row.resources.symbol,
            code,
            &builder.setup.environment,
        )?);
    }
    for CodeListing { image, text, .. } in &listings {
        ui.result(format!("\n// {} for {image}\n{}", row.name, text.trim_end()));
    }
    if !args.lines && !listings.iter().any(|listing| listing.has_source_lines) {
        ui.note("`--lines` compiles this source once more, and shows its lines beside the code");
    }
    Ok(listings)
}

fn find_module<'a>(row: &KernelRow, built: &'a VerifiedBuild) -> Result<&'a BuiltModule> {
    let crates = built.packages.iter().filter(|found| found.name == row.package);
    let mut modules = crates.flat_map(|found| &found.built.modules);
    modules.find(|module| module.name == row.module).context("the kernel's module is gone")
}

/// Several modules may each hold the same instance of a template, and then any will do.
fn only_kernel(rows: &[KernelRow]) -> Result<&KernelRow, Error> {
    let symbols = BTreeSet::from_iter(rows.iter().map(|row| row.resources.symbol.as_str()));
    if symbols.len() == 1 {
        return Ok(&rows[0]);
    }
    let lines = symbols.iter().take(MOST_KERNELS).map(|symbol| match readable(symbol) {
        name if name == *symbol => name,
        name => format!("{}  ({symbol})", table::shortened(&name)),
    });
    Err(Error::input(format!("the glob matches {}", count(symbols.len(), "kernel")))
        .notes(lines)
        .hint("`--sass` and `--ptx` show one kernel, so give its name or its symbol"))
}

fn nothing_matches(glob: Option<&KernelGlob>, built: &VerifiedBuild) -> Error {
    let all = BTreeSet::from_iter(built.modules().flat_map(BuiltModule::kernels).map(readable));
    match glob.filter(|_| !all.is_empty()) {
        Some(glob) => Error::input(format!("`{glob}` matches no kernel"))
            .hint(did_you_mean(&glob.to_string(), all.iter().map(String::as_str))),
        None => Error::check("the build has no kernel to report on")
            .hint("check the `#if`s around the kernels"),
    }
}
