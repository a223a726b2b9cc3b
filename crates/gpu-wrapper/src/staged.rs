//! Serves a call from the staged cache.

use std::{io::Write, path::Path, time::SystemTime};

use gpu_cache::{machine::MachineInputs, observer::Observer, portable::PortablePaths};
use gpu_core::{Error, Result};
use gpu_host::{env, events, files, store::Store};
use gpu_nvcc::{Cores, NvccCall, Session, Toolchain};

use crate::{
    command_line::{Mode, Role},
    depfile, device_code,
    plan::Plan,
    record::{Record, RecordedInputs},
};

/// Through these, users and builders say how many jobs to run.
const JOB_LIMITS: [&str; 3] = ["MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "NUM_JOBS"];

/// Writes what nvcc would, and gives the record of it.
pub(crate) fn run(plan: &Plan<'_>, call: &NvccCall, started: SystemTime) -> Result<Record> {
    let settings = plan.settings;
    let store = Store::at(settings.store.clone());
    let paths = PortablePaths::new(&store, Some(&settings.project));
    let (toolkit, is_quick) = (&settings.toolkit_identity, settings.is_quick);
    let mut machine = MachineInputs::for_compilers(toolkit, &plan.host_compiler, &store, is_quick);
    machine.compilers_folders.extend(plan.system_folders());
    let package = env::text("CARGO_PKG_NAME").unwrap_or_default();
    let ledger = settings.ledger();
    let session = Session {
        name: &format!("{package} {}", paths.without_project(&call.source)),
        toolchain: &Toolchain {
            environment: settings.environment.clone(),
            release: settings.release,
            host_compiler: plan.host_compiler.clone(),
            is_quick,
            compiler_launcher: None,
        },
        paths: &paths,
        machine: &machine,
        observer: &Observer::new(plan.folder),
        scratch_parent: &std::env::temp_dir(),
        generated_sources: None,
        shared_folder: ledger.create()?,
        job_memory: None,
        cores: cores(plan),
        on_event: &|event| _ = events::send(&event),
    };
    let mut compiled = session.compile(&[call])?;
    let mut made = compiled.outputs.swap_remove(0);
    if plan.line.mode == Mode::Cubin {
        made.artifact = made.trial_cubins.swap_remove(0).1;
    }

    let output = plan.line.output(&call.source);
    if let Some((path, text)) =
        depfile::render(plan.line, &call.source, &made.files_read, &settings.environment)
    {
        write(&plan.absolute(path), text.as_bytes())?;
    }
    write(&plan.absolute(&output), &made.artifact)?;
    for said in &made.diagnostics {
        // A builder that has closed the stream still gets its output.
        let _ = writeln!(std::io::stderr(), "{said}");
    }
    Ok(Record {
        code: device_code::fingerprints(&output),
        inputs: RecordedInputs::new(plan, compiled.inputs),
        warnings: made.diagnostics,
        resources: made.resources,
        results: compiled.results,
        ..Record::new(plan, plan.sources(), &output, started)
    })
}

/// nvcc creates no folder, so that mistake is left for it to report.
fn write(path: &Path, content: &[u8]) -> Result<()> {
    if !path.parent().is_some_and(Path::is_dir) {
        return Err(Error::input(format!("the folder of {} does not exist", path.display())));
    }
    Ok(files::write_atomically(path, content)?)
}

fn cores(plan: &Plan<'_>) -> Cores {
    let all = std::thread::available_parallelism().map_or(1, usize::from);
    let limit = JOB_LIMITS.into_iter().find_map(|name| env::text(name)?.parse::<usize>().ok());
    match plan.line.value(Role::Threads).and_then(|count| count.parse().ok()) {
        Some(0) => Cores::Own(all),
        Some(count) => Cores::Own(count),
        None => Cores::Shared(limit.unwrap_or(all).clamp(1, all)),
    }
}
