//! Hands a call to the real nvcc, and finds out afterwards what it read and made.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    time::SystemTime,
};

use gpu_cache::{
    input::{Input, Subject},
    observer::Observer,
};
use gpu_core::vars;
use gpu_host::{cmd, command::Cmd, environment, files};

use crate::{
    command_line::{Argument, Role},
    device_code,
    plan::Plan,
    record::{Record, RecordedInputs},
};

/// Of what nvcc said, as much as a record keeps. The first error is the one that matters.
const MOST_SAID: usize = 16 << 10;

/// nvcc finds its toolkit from the name that it was started by. With the wrapper's name it reports
/// the wrapped environment, so that CMake finds no way past the wrapper.
pub(crate) fn real_nvcc(wrapped: &Path) -> io::Result<Command> {
    let root = environment::unwrapped(wrapped);
    let mut command = cmd!("{root}/bin/nvcc")?;
    command.arg0(wrapped.join("bin/nvcc"));
    Ok(command)
}

/// The call as it was `given`, with what the project adds to it.
pub(crate) fn command(plan: &Plan<'_>, wrapped: &Path, given: &[OsString]) -> io::Result<Command> {
    if plan.line.arguments.iter().any(|argument| plan.replaces(argument)) {
        return rewritten(plan, wrapped, |_| true);
    }
    let mut command = with_additions(plan, wrapped)?;
    command.args(given);
    Ok(command)
}

fn with_additions(plan: &Plan<'_>, wrapped: &Path) -> io::Result<Command> {
    let mut command = real_nvcc(wrapped)?;
    command.args(plan.additions()).env(vars::LOCKED_COMPILER, &plan.settings.host_compiler.path);
    Ok(command)
}

fn rewritten(
    plan: &Plan<'_>,
    wrapped: &Path,
    keeps: impl Fn(&Argument) -> bool,
) -> io::Result<Command> {
    let kept = plan.line.arguments.iter().filter(|it| keeps(it) && !plan.replaces(it));
    let mut command = with_additions(plan, wrapped)?;
    command.args(kept.flat_map(|argument| &argument.words));
    // Their words are among the arguments.
    command.env_remove(vars::PREPEND_FLAGS).env_remove(vars::APPEND_FLAGS);
    Ok(command)
}

/// Gives nvcc's status, and the start of what it wrote to stderr, which also goes to ours.
pub(crate) fn run(mut command: Command) -> io::Result<(ExitStatus, String)> {
    let mut child = command.stderr(Stdio::piped()).start()?;
    let mut stream = child.stderr.take().expect("it is piped");
    let (mut said, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        let _ = io::stderr().write_all(&buffer[..length]);
        said.extend(buffer[..length].iter().take(MOST_SAID - said.len()));
    }
    Ok((child.wait()?, String::from_utf8_lossy(&said).into_owned()))
}

/// A record for each output of the call, which has ended, with this `failure` if any.
pub(crate) fn records(
    plan: &Plan<'_>,
    wrapped: &Path,
    started: SystemTime,
    failure: Option<&str>,
) -> Vec<Record> {
    let (line, sources) = (plan.line, plan.line.cuda_sources());
    let is_link = line.links();
    let groups =
        if is_link { vec![sources] } else { sources.into_iter().map(|it| vec![it]).collect() };
    let record = |sources: Vec<&str>| {
        let output = line.output(sources.first().unwrap_or(&"a_dlink.o"));
        let paths = sources.iter().map(|source| plan.absolute(source)).collect();
        let mut record = Record::new(plan, paths, &output, started);
        record.failure = failure.map(str::to_owned);
        if failure.is_none() {
            record.code = device_code::fingerprints(&output);
            if is_link && !record.code.is_empty() {
                separate_linked_code(plan, &mut record);
            }
            let inputs = sources.iter().flat_map(|source| inputs(plan, wrapped, source, started));
            record.inputs = RecordedInputs::new(plan, inputs);
        }
        record
    };
    groups.into_iter().map(record).collect()
}

/// Code that a link only copied is not its own, and what it device-linked has records of its own.
fn separate_linked_code(plan: &Plan<'_>, record: &mut Record) {
    let line = plan.line;
    let list = |role| line.values(role).flat_map(|list| list.split(','));
    let mut linked = Vec::from_iter(line.values(Role::Input).map(PathBuf::from));
    let mut folders = Vec::from_iter(list(Role::LibraryFolder).map(PathBuf::from));
    folders.extend(gpu_host::env::paths("LIBRARY_PATH"));
    for name in list(Role::Library) {
        let mut archives = folders.iter().map(|folder| folder.join(format!("lib{name}.a")));
        linked.extend(archives.find(|archive| archive.is_file()));
    }
    for file in linked {
        for code in device_code::find(&file, &BTreeSet::new(), |_, _| Ok(())).unwrap_or_default() {
            record.code.retain(|own| *own != code.fingerprint);
            record.linked_code.extend(code.is_relocatable.then_some(code.fingerprint));
        }
    }
}

/// Asks nvcc which headers the source includes. An input that is not certain has no digest.
fn inputs(plan: &Plan<'_>, wrapped: &Path, source: &str, started: SystemTime) -> Vec<Input> {
    let observer = Observer::new(plan.folder);
    let Some(paths) = included_files(plan, wrapped, source) else {
        return vec![Input { digest: None, ..observer.observe(Subject::File(source.to_owned())) }];
    };
    let store = gpu_host::store::Store::at(plan.settings.store.clone());
    let observe = |path: String| {
        if store.inner_path(path.as_ref()).is_some() {
            return Input::watched(Subject::File(path));
        }
        let mut input = observer.observe(Subject::File(path.clone()));
        // A time in the future is from a file server's clock, and says nothing.
        let during_the_call = started..=SystemTime::now();
        let changed = plan.absolute(path).metadata().map(|file| files::change_time(&file));
        input.digest.take_if(|_| changed.is_ok_and(|time| during_the_call.contains(&time)));
        input
    };
    let beside_source = Path::new(source).parent().map(|folder| folder.display().to_string());
    let folders = plan.line.flags.search_path.iter().cloned().chain(beside_source);
    let folders = folders.map(|folder| Input::watched(Subject::HeadersUnder(folder)));
    paths.into_iter().map(observe).chain(folders).collect()
}

fn included_files(plan: &Plan<'_>, wrapped: &Path, source: &str) -> Option<Vec<String>> {
    let decides_headers = |argument: &Argument| match argument.role {
        // A word that is no file is the value of an option that is not known here.
        Role::Input => argument.value == source || !Path::new(&argument.value).is_file(),
        Role::Mode(_) | Role::RelocatableObject | Role::Output | Role::OutputFolder => false,
        Role::Dependencies | Role::UserDependencies | Role::PhonyTargets => false,
        Role::Depfile | Role::DepfileTarget => false,
        _ => true,
    };
    let mut command = rewritten(plan, wrapped, decides_headers).ok()?;
    if plan.line.has(Role::RelocatableObject) {
        command.arg("-rdc=true");
    }
    let rule = command.arg("-M").stdin(Stdio::null()).read().ok()?;
    Some(prerequisites(&rule)).filter(|paths| !paths.is_empty())
}

/// nvcc writes one on each line, and escapes only spaces.
fn prerequisites(rule: &str) -> Vec<String> {
    let list = rule.split_once(" : ").map_or("", |(_, list)| list);
    let paths = list.lines().map(|line| line.trim().trim_end_matches(" \\"));
    paths.filter(|path| !path.is_empty()).map(|path| path.replace("\\ ", " ")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_gives_its_files() {
        assert_eq!(prerequisites("a.o : a.cu \\\n    my\\ dir/h#$.h\n"), ["a.cu", "my dir/h#$.h"]);
        assert_eq!(prerequisites("nvcc fatal"), [""; 0]);
    }
}
