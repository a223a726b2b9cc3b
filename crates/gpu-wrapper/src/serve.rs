//! One call of the wrapper, from its words to its exit.

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use gpu_core::{ErrorKind, build_event::BuildEvent, vars};
use gpu_host::{env, environment, events, files, setup};
use gpu_process::Cancel;

use crate::{
    command_line::{CommandLine, Mode, Role},
    pass_through,
    plan::{self, Plan},
    record::Record,
    settings::Settings,
    staged,
};

/// Does what nvcc would with the `given` arguments, and gives its exit code. `wrapped` is the
/// environment whose script started this process.
pub fn serve(wrapped: &Path, given: &[OsString]) -> u8 {
    try_serve(wrapped, given).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "cargo gpu: nvcc cannot be started: {error}");
        1
    })
}

fn try_serve(wrapped: &Path, given: &[OsString]) -> io::Result<u8> {
    let (started, folder) = (SystemTime::now(), std::env::current_dir()?);
    let line = &read_line(given);
    let inputs = line.values(Role::Input).map(|input| folder.join(input));
    let places = Vec::from_iter([folder.clone()].into_iter().chain(inputs));
    // A builder may have stored the path of the wrapper of an earlier toolkit.
    let is_for_this_toolkit =
        |found: &Settings| found.environment == environment::unwrapped(wrapped);
    let settings = Settings::find(&places).filter(is_for_this_toolkit);
    let named = line
        .value(Role::HostCompiler)
        .map(str::to_owned)
        .or_else(|| env::text(vars::HOST_COMPILERS[0]));
    let plan = settings.as_ref().filter(|_| line.has(Role::Input)).and_then(|settings| {
        let mut host_compiler = plan::choose_host_compiler(settings, named.as_deref())?;
        if line.links() && host_compiler.locked.is_some() && env::programs("g++").next().is_some() {
            host_compiler.path = wrapped.join(environment::LINKING_COMPILER);
        }
        Some(Plan { line, settings, folder: &folder, host_compiler })
    });
    let Some(plan) = &plan else {
        return Err(pass_through::real_nvcc(wrapped)?.args(given).exec());
    };
    if line.mode == Mode::Preprocess && is_run_by_ccache() {
        // ccache then steps aside, where it would hand out code for the targets of an earlier build.
        return Ok(1);
    }
    let is_compile = !line.cuda_sources().is_empty();
    if line.mode < Mode::Ptx || plan.is_trial() || !is_compile && !line.links() {
        return Err(pass_through::command(plan, wrapped, given)?.exec());
    }

    events::forward_command_lines();
    if is_compile {
        match through_cache(plan, started) {
            Ok(record) => {
                keep(plan, &[record]);
                return Ok(0);
            }
            Err(why) => explain(plan, &why),
        }
    }
    let (status, said) = pass_through::run(pass_through::command(plan, wrapped, given)?)?;
    // A compiler that was interrupted says nothing of its source.
    if let Some(code) = status.code() {
        let failure = (code != 0).then_some(said.as_str());
        let mut records = pass_through::records(plan, wrapped, started, failure);
        if let Some(first) = records.first_mut().filter(|_| code == 0) {
            first.warnings.push(said);
        }
        keep(plan, &records);
    }
    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()) as u8)
}

/// With the words of nvcc's variables in their places.
fn read_line(given: &[OsString]) -> CommandLine {
    let variables = [vars::PREPEND_FLAGS, vars::APPEND_FLAGS];
    let [before, after] = variables.map(|name| setup::nvcc_flags_in(name).unwrap_or_default());
    let own = given.iter().map(|word| word.to_string_lossy().into_owned());
    let words = Vec::from_iter(before.into_iter().chain(own).chain(after));
    let mut line = CommandLine::parse(&words, &|file| std::fs::read_to_string(file).ok());

    let has_quotes =
        |name: &&str| env::text(name).is_some_and(|text| text.contains(['"', '\'', '\\']));
    let withheld = vars::WITHHELD_FROM_NVCC.into_iter().find(|name| env::text(name).is_some());
    if let Some(name) = variables.into_iter().find(has_quotes).or(withheld) {
        line.not_understood = Some(format!("nvcc reads {name}"));
    } else if given.iter().any(|word| word.to_str().is_none()) {
        line.not_understood = Some("an argument is not UTF-8".to_owned());
    }
    line
}

/// The error says why the real nvcc has to do it.
fn through_cache(plan: &Plan<'_>, started: SystemTime) -> Result<Record, String> {
    let call = plan.staged_call()?;
    let output = plan.line.output(&call.source);
    if output == Path::new("-") || files::is_stream(&output) || output.exists() && !output.is_file()
    {
        return Err("its output is not a file".to_owned());
    }
    // Ctrl-C reaches the compilers too, and this process then removes their files before it ends.
    let cancel = Cancel::on_signals();
    let deferral = cancel.defer();
    let result = staged::run(plan, &call, started);
    drop(deferral);
    cancel.resume();
    result.map_err(|error| match error.kind {
        ErrorKind::Compile => "it has an error, which nvcc reports".to_owned(),
        _ => error.message,
    })
}

fn explain(plan: &Plan<'_>, why: &str) {
    let source = plan.line.cuda_sources().join(", ");
    let event = BuildEvent::NotCached { source: source.clone(), why: why.to_owned() };
    if !events::send(&event) && plan.settings.is_verbose {
        let _ = writeln!(io::stderr(), "cargo gpu: {source} is not cached, since {why}");
    }
}

/// An output whose record cannot be written fails the build's check, and not the call.
fn keep(plan: &Plan<'_>, records: &[Record]) {
    let ledger = plan.settings.ledger();
    let section = ledger.section(env::path("OUT_DIR").as_deref());
    for record in records {
        let _ = if record.sources.is_empty() && record.code.is_empty() {
            section.remove(&record.output)
        } else {
            ledger.create().and_then(|_| section.add(record))
        };
    }
}

fn is_run_by_ccache() -> bool {
    let program = PathBuf::from(format!("/proc/{}/exe", std::os::unix::process::parent_id()));
    program.read_link().is_ok_and(|program| program.ends_with("ccache"))
}
