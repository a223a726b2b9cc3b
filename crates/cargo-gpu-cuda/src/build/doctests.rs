//! Finds a build's doctests, and how cargo would run them.
//!
//! Cargo builds no program for doctests, and has no way to print its call of rustdoc. So this
//! program stands in for rustdoc once, and writes down each call.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_bundle::{CargoEnv, CargoValue, CargoVariable, Doctests, TestProgram};
use gpu_core::{Error, built};
use gpu_host::{
    cmd,
    command::Cmd,
    search_path::{LIBRARY_PATH, SearchPath},
};
use serde::{Deserialize, Serialize};

use super::{builder::Builder, cargo_env::NOT_FROM_CONFIG, verified::VerifiedBuild};
use crate::{
    cargo::{self, CargoConfig},
    flags::BuildFlags,
};

/// Names the file that this program writes to when it stands in for rustdoc.
pub(crate) const CALLS_VARIABLE: &str = "CARGO_GPU_INTERNAL_RUSTDOC_CALLS";

/// These were for that one run of cargo.
const NOT_KEPT: [&str; 3] = [CALLS_VARIABLE, "RUSTDOC", "CARGO_MAKEFLAGS"];

#[derive(Serialize, Deserialize)]
struct RustdocCall {
    folder: PathBuf,
    arguments: Vec<OsString>,
    variables: BTreeMap<String, String>,
}

/// What this program does in place of rustdoc.
pub(crate) fn record_call(file: &Path) -> Result<()> {
    let as_text = |(name, value): (OsString, OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let call = RustdocCall {
        folder: std::env::current_dir()?,
        arguments: std::env::args_os().skip(1).collect(),
        variables: std::env::vars_os().filter_map(as_text).collect(),
    };
    let line = serde_json::to_string(&call)? + "\n";
    Ok(fs_err::OpenOptions::new().append(true).open(file)?.write_all(line.as_bytes())?)
}

pub(crate) fn find(
    builder: &Builder<'_>,
    built: &VerifiedBuild,
    flags: &BuildFlags,
) -> Result<Vec<Doctests>> {
    let config = CargoConfig::load()?;
    let has_doctests = |package: &str| {
        let members = builder.workspace.metadata.packages.iter();
        let mut members = members.filter(|member| member.name == package).peekable();
        members.peek().is_none() || members.flat_map(|it| &it.targets).any(|target| target.doctest)
    };
    let mut found = Vec::new();
    if !built.artifacts.iter().any(|artifact| artifact.target.doctest) {
        return Ok(found);
    }
    for call in rustdoc_calls(builder, flags)? {
        let package = call.variables.get("CARGO_PKG_NAME").cloned().unwrap_or_default();
        // `--doc` takes no notice of `doctest = false`, and a build script may call rustdoc too.
        if !has_doctests(&package) || !call.arguments.contains(&"--test".into()) {
            continue;
        }
        let rustdoc = TestProgram {
            package: package.clone(),
            kind: "doc".to_owned(),
            file: config.tool("rustdoc"),
            folder: Some(call.folder),
            cargo: added_by_cargo(call.variables, &config),
            uses_libtest: true,
            rustdoc_arguments: call.arguments,
            ..TestProgram::default()
        };
        let names = list(&rustdoc)?;
        if !names.is_empty() {
            found.push(Doctests { package, names, rustdoc: Some(rustdoc) });
        }
    }
    Ok(found)
}

fn rustdoc_calls(builder: &Builder<'_>, flags: &BuildFlags) -> Result<Vec<RustdocCall>> {
    let file = tempfile::NamedTempFile::new()?;
    let mut command = builder.cargo("test", flags, Default::default())?;
    command.args(["--doc", "--color=never"]);
    command.env("RUSTDOC", std::env::current_exe()?).env(CALLS_VARIABLE, file.path());
    let output = command.capture().map_err(cargo::cannot_start)?;
    let said = output.stderr;
    if !output.status.success() && !said.contains("no library targets found") {
        let error = Error::compile("cargo cannot prepare the doctests").note(said.trim());
        return Err(error.hint("see `cargo test --doc`, or leave them out with `--tests`").into());
    }
    let calls = fs_err::read_to_string(file.path())?;
    Ok(calls.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

fn added_by_cargo(mut variables: BTreeMap<String, String>, config: &CargoConfig) -> CargoEnv {
    let own = SearchPath::from_env(LIBRARY_PATH);
    let mut library_folders = SearchPath::parse(variables.remove(LIBRARY_PATH)).0;
    library_folders
        .retain(|folder| !folder.ends_with(built::LIBRARY_FOLDER) && !own.0.contains(folder));
    variables.retain(|name, value| {
        !NOT_KEPT.iter().chain(&NOT_FROM_CONFIG).any(|other| other == name)
            && std::env::var(name).ok().as_ref() != Some(value)
    });
    let configured = config.env();
    let variable = |(name, text): (String, String)| {
        let force = configured.get(name.as_str()).is_none_or(|entry| entry.force);
        (name, CargoVariable { value: CargoValue::Text(text), force, is_personal: false })
    };
    CargoEnv { library_folders, variables: variables.into_iter().map(variable).collect() }
}

fn list(rustdoc: &TestProgram) -> Result<Vec<String>> {
    let line = rustdoc.command_line(&["--list".to_owned()]);
    let (program, arguments) = (&line[0], &line[1..]);
    let mut command = cmd!("{program} {arguments...}")?;
    rustdoc.cargo.apply(command.current_dir(rustdoc.folder.as_deref().unwrap_or(".".as_ref())))?;
    let listing = command.read().map_err(|cause| {
        Error::compile(format!("rustdoc cannot list the doctests of {}", rustdoc.package))
            .note(cause.to_string())
            .hint("see `cargo test --doc`, or leave them out with `--tests`")
    })?;
    Ok(gpu_runner::listed_names(&listing))
}
