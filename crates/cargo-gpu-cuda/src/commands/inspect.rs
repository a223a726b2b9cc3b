//! `cargo gpu inspect`.

use std::path::PathBuf;

use anyhow::Result;
use gpu_core::{Error, arch::Sm, join, version::GlibcVersion};
use gpu_host::driver;
use gpu_inspect::{FileReport, InspectRequest};
use gpu_runner::report::table::Table;
use itertools::Itertools;

use crate::{
    build::project_builder::BuildableProject, failure::classify, flags::WorkspaceFlags, ui::Ui,
};

/// Say what GPU code a file holds, and where it runs
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu inspect target/release/app --for 80,90 --driver 535")]
pub(crate) struct InspectArgs {
    /// Fatbins, cubins, PTX, objects, archives, libraries, programs or wheels
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Exit 1 unless every file runs on each of these GPU archs, such as 80,90, native or locked
    #[arg(long = "for", value_name = "LIST")]
    gpus: Vec<String>,
    /// The driver, or its CUDA release, to judge the files for, such as 535 or 12.2 [default: a new enough one]
    #[arg(long, value_name = "VERSION")]
    driver: Option<String>,
    /// Require SASS for each GPU of --for, so that JIT does not count
    #[arg(long, requires = "gpus")]
    native: bool,
    /// Accept that binaries whose file names match this glob have code only for other GPUs
    #[arg(long, value_name = "GLOB")]
    allow_partial: Vec<String>,
    /// Exit 1 if a library or program needs a newer glibc than this, such as 2.28
    #[arg(long, value_name = "VERSION")]
    glibc: Option<GlibcVersion>,
}

pub(crate) fn run(args: &InspectArgs, ui: &Ui) -> Result<()> {
    let gpus = (!args.gpus.is_empty())
        .then(|| gpu_inspect::parse_gpus(&args.gpus.join(","), native, locked));
    let driver = args.driver.as_deref().map(gpu_inspect::parse_driver).transpose()?;
    let request = InspectRequest {
        gpus: gpus.transpose()?.unwrap_or_default(),
        driver,
        native: args.native,
        glibc: args.glibc,
        allow_partial: args.allow_partial.iter().map(|glob| glob.parse()).try_collect()?,
    };
    let spinner = ui.spinner("Reading", gpu_core::count(args.files.len(), "file"));
    let report = gpu_inspect::inspect(&args.files, request)?;
    drop(spinner);
    ui.result(join(report.files.iter().map(describe), "\n\n"));
    // Which folders a wheel's users have is not known here.
    let flaws = report.files.iter().flat_map(|file| file.contents.wheel_errors(|_| true));
    ui.warn_all(flaws.map(|error| error.message));
    ui.report(&report);
    Ok(report.check()?)
}

fn describe(file: &FileReport) -> String {
    let name = &file.contents.name;
    if file.gpus.is_empty() {
        return format!("{name}: no device code");
    }
    let (mut code, mut gpus) =
        (Table::new(FileReport::CODE_COLUMNS), Table::new(FileReport::GPU_COLUMNS));
    file.code_rows().into_iter().for_each(|row| code.row(row));
    file.gpu_rows().into_iter().for_each(|row| gpus.row(row));
    let glibc = file.contents.glibc().map(|version| format!("glibc {version}"));
    let libraries = file.contents.cuda_libraries_needed().into_iter().map(str::to_owned);
    match join(glibc.into_iter().chain(libraries), ", ").as_str() {
        "" => format!("{name}\n\n{code}\n\n{gpus}"),
        needs => format!("{name}\n\n{code}\n\n{gpus}\n\nit needs {needs}"),
    }
}

fn native() -> Result<Vec<Sm>, Error> {
    let driver = driver::probe();
    driver.problem().map_or(Ok(driver.gpus.iter().map(|gpu| gpu.arch).collect()), Err)
}

fn locked() -> Result<Vec<Sm>, Error> {
    let lock = BuildableProject::load(&WorkspaceFlags::default())
        .and_then(|found| found.project().lock())
        .map_err(classify)?;
    let archs =
        lock.map(|file| file.lock.archs).filter(|archs| !archs.is_empty()).ok_or_else(|| {
            Error::input("`--for locked` needs a gpu.lock that lists archs")
                .hint("name the GPUs, such as `--for 80,90`")
        })?;
    Ok(archs.iter().map(|target| target.arch.sm).collect())
}
