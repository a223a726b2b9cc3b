//! `cargo gpu kernels`.

use std::{collections::BTreeSet, path::PathBuf};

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
use gpu_host::setup::Overrides;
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
        baseline::{self, Baseline, KernelChange},
        listing::{self, CodeListing},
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
#[command(after_help = "Example:\n  cargo gpu kernels 'attention*' --baseline main.json")]
#[command(group = clap::ArgGroup::new("code").multiple(true).requires("glob").conflicts_with("baseline"))]
pub(crate) struct KernelsArgs {
    /// Show only the kernels whose names match this glob
    glob: Option<KernelGlob>,
    /// Show every kernel, and not only the 20 with the most spills, stack or registers
    #[arg(long)]
    all: bool,
    /// Show the SASS (machine code) of the one kernel that GLOB matches
    #[arg(long, group = "code")]
    sass: bool,
    /// Show the PTX of the one kernel that GLOB matches
    #[arg(long, group = "code")]
    ptx: bool,
    /// With --sass or --ptx, recompile with line numbers and show the source beside the code
    #[arg(long, requires = "code")]
    lines: bool,
    /// Show only what has changed since this saved output of `cargo gpu kernels --json`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    toolkit: ToolkitFlags,
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    workspace: WorkspaceFlags,
}

#[derive(Serialize)]
struct KernelsReport<'a> {
    nvcc: &'a str,
    quick: bool,
    kernels: &'a [KernelRow],
    changes: Option<Vec<KernelChange<'a>>>,
    code: Vec<CodeListing>,
}

pub(crate) fn run(args: &KernelsArgs, ui: &Ui) -> Result<()> {
    let mut baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;
    if let Some((baseline, glob)) = baseline.as_mut().zip(args.glob.as_ref()) {
        baseline.kernels.retain(|row| glob.matches(&row.resources.symbol));
    }
    let project = BuildableProject::open(&args.workspace, args.build.selects_packages())?;
    let (builder, built) = build(args, &project, LineInfo::Nowhere, ui)?;
    built.announce(ui)?;
    let setup = &builder.setup;

    let mut rows = Vec::new();
    for found in &built.packages {
        for module in &found.built.modules {
            rows.extend(rows::for_module(
                &found.name,
                module,
                args.glob.as_ref(),
                &setup.environment,
            )?);
        }
    }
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
        code: Vec::new(),
    };

    if let Some(baseline) = &baseline {
        if baseline.nvcc != *nvcc || baseline.quick != setup.is_quick {
            let how = if baseline.quick { "with" } else { "without" };
            ui.warn(format!("the baseline is from nvcc {}, {how} `--quick`", baseline.nvcc));
        }
        let changes = report.changes.insert(baseline::compare(&baseline.kernels, &rows));
        ui.result(baseline::as_text(changes));
        github::add_to_summary(&baseline::as_markdown(changes))?;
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

fn build<'a>(
    args: &KernelsArgs,
    buildable: &'a BuildableProject,
    line_info: LineInfo,
    ui: &'a Ui,
) -> Result<(ProjectBuilder<'a>, VerifiedBuild)> {
    let overrides = Overrides { line_info, ..args.toolkit.overrides_with(&args.build) };
    let project = buildable.project();
    let prepared = Prepared::new(ui, project, overrides, Strictness::for_project(project))?;
    let mut builder = buildable.builder(prepared, args.build.selects_packages())?;
    if let Some(cargo) = &mut builder.cargo {
        // The figures are needed most when a kernel is over its budget.
        cargo.env.insert(vars::OVER_BUDGET.to_owned(), "1".to_owned());
    }
    let mut built = builder.run("build", &args.build, &CommandLine::default())?;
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
        built = build(args, project, line_info, ui)?.1;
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
