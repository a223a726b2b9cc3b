//! Runs a bundle on another host.
//!
//! What goes up is a tar with the bundle and a script. What comes back is a tar with the JSON
//! document and any logs.

use std::{collections::BTreeMap, fs::File, io::Seek, path::Path};

use anyhow::Result;
use gpu_core::{
    Error,
    config::{HostConfig, HostName, RunPodConfig},
    did_you_mean, vars,
};
use gpu_runpod::ApiKey;
use serde::Deserialize;
use serde_json::Value;

pub use crate::hosts::rental::AfterRun;
use crate::{
    bundle::open::Bundle,
    command_line::CommandLine,
    hosts::{
        exchange::{MARKER, exchange},
        lookup::WorkspaceHosts,
        order::PodOrder,
        rental::{self, Rental},
        renter::PodRenter,
        shell::HostShell,
    },
    interrupt,
    listener::{RunEvent, RunListener},
    suite::Suite,
};

/// What `--remote` names.
pub struct RemoteHost {
    name: String,
    access: HostAccess,
}

enum HostAccess {
    Standing(HostShell),
    Rented { renter: Box<PodRenter>, config: RunPodConfig },
}

impl RemoteHost {
    /// A key of the workspace's `hosts`, or else an ssh destination. It connects to nothing, but
    /// fails if this machine could not rent the host.
    pub fn find(name: &str, manifest_path: Option<&Path>) -> Result<Self> {
        let ssh = |destination: &str, advice: &str| {
            let hint =
                format!("check that `ssh {destination} true` works, and run it again{advice}");
            let shell = HostShell::ssh(name, destination, Vec::new(), Path::new("."), hint);
            HostAccess::Standing(shell)
        };
        if HostName::try_from(name.to_owned()).is_err() {
            return Ok(Self { name: name.to_owned(), access: ssh(name, "") });
        }
        let WorkspaceHosts { root, hosts } = WorkspaceHosts::find(manifest_path)?;
        let access = match hosts.get(name) {
            Some(HostConfig::Ssh(destination)) => ssh(destination, ""),
            Some(HostConfig::Command(words)) => {
                HostAccess::Standing(HostShell::command(name, words, &root))
            }
            Some(HostConfig::RunPod(config)) => {
                let renter = Box::new(PodRenter::new(&root)?);
                rental::check_machine()?;
                HostAccess::Rented { renter, config: config.clone() }
            }
            None if hosts.is_empty() => ssh(name, ""),
            None => {
                let nearest = did_you_mean(name, hosts.keys().map(HostName::as_str));
                ssh(name, &format!("; for a name from `hosts`, {nearest}"))
            }
        };
        Ok(Self { name: name.to_owned(), access })
    }
}

pub struct RemoteRun<'a> {
    pub host: &'a RemoteHost,
    /// Matters only if the host is rented.
    pub after: AfterRun,
    pub bundle: &'a Bundle,
    pub env: BTreeMap<String, String>,
    /// Flags for the suite's subcommand alone.
    pub suite_flags: CommandLine,
    /// Flags for every subcommand that runs there.
    pub common_flags: CommandLine,
    /// Where the files that come back go by default.
    pub output_folder: &'a Path,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct RemoteDocument<R> {
    exit_code: u8,
    report: R,
    error: Option<Error>,
    warnings: Vec<String>,
}

impl RemoteRun<'_> {
    pub fn run<S: Suite>(
        &self,
        suite: &S,
        listener: &dyn RunListener,
        report: &mut S::Results,
    ) -> Result<()> {
        self.refuse_api_key()?;
        let files = interrupt::scratch_folder()?;
        let mut arguments = self.suite_flags.clone();
        suite.add_remote_arguments(&mut arguments);
        // Everything is ready before a pod starts to cost money.
        let packing = listener.begin("Packing", "the bundle", None);
        let upload = upload(self.bundle, &script(self, S::NAME, &arguments)?)?;
        drop(packing);
        interrupt::check()?;

        let name = &self.host.name;
        let run_on = |shell: &HostShell, may_go_on: &dyn Fn() -> Result<(), Error>| {
            exchange(shell, upload, files.path(), listener, may_go_on)?;
            let json = std::fs::read(files.path().join("document.json")).unwrap_or_default();
            let document = read_document::<S>(&json, name)?;
            listener.tell(RunEvent::RemoteWarnings(document.warnings));
            *report = document.report;
            suite.adopt_files(files.path(), self.output_folder, report)?;
            document.error.map_or(Ok(()), |error| Err(error.note(format!("on {name}")).into()))
        };
        match &self.host.access {
            HostAccess::Standing(shell) => run_on(shell, &interrupt::check),
            HostAccess::Rented { renter, config } => {
                let driver = self.bundle.build.driver_for_every_image();
                let order = PodOrder { host: name, config, driver };
                let (rental, shell) = Rental::begin(renter, &order, listener)?;
                let result = run_on(&shell, &|| interrupt::check().and(rental.check_time()));
                rental.end(result, self.after)
            }
        }
    }

    fn refuse_api_key(&self) -> Result<(), Error> {
        let Ok(key) = ApiKey::of_user() else { return Ok(()) };
        match self.env.iter().find(|(_, value)| key.is_in(value)) {
            Some((name, _)) => Err(Error::input(format!(
                "the variable {name} would take the value of {} to the host",
                vars::RUNPOD_KEY
            ))
            .hint("take it out of `env` and `--env`")),
            None => Ok(()),
        }
    }
}

/// A run has passed only if its report can be read, and shows that something was checked.
fn read_document<S: Suite>(json: &[u8], host: &str) -> Result<RemoteDocument<S::Results>, Error> {
    let unreadable = |why: String| {
        Error::machine(format!("the report from {host} cannot be read"))
            .note(why)
            .hint("run it with the bundle's own cargo-gpu, or make the bundle again")
    };
    let RemoteDocument::<Value> { exit_code, report, error, warnings } =
        serde_json::from_slice(json).map_err(|error| unreadable(error.to_string()))?;
    let report = match serde_json::from_value(report) {
        report if error.is_some() => report.unwrap_or_default(),
        _ if exit_code != 0 => {
            return Err(unreadable(format!("it has exit code {exit_code} and no error")));
        }
        Err(error) => return Err(unreadable(error.to_string())),
        // Every field of a report has a default, so one of another shape parses as empty.
        Ok(report) if S::ci_checks(&report).is_empty() => {
            return Err(unreadable("it lists nothing that ran".to_owned()));
        }
        Ok(report) => report,
    };
    Ok(RemoteDocument { exit_code, report, error, warnings })
}

fn upload(bundle: &Bundle, script: &[u8]) -> Result<File> {
    let mut bundle_file = tempfile::NamedTempFile::new()?;
    bundle.write(&mut bundle_file)?;
    let script_file = tempfile::NamedTempFile::new()?;
    fs_err::write(script_file.path(), script)?;
    let mut tar = tar::Builder::new(tempfile::tempfile()?);
    tar.mode(tar::HeaderMode::Deterministic);
    tar.append_path_with_name(script_file.path(), "run.sh")?;
    tar.append_path_with_name(bundle_file.path(), "bundle.tar.gz")?;
    let mut file = tar.into_inner()?;
    file.rewind()?;
    Ok(file)
}

fn script(remote: &RemoteRun<'_>, suite: &str, arguments: &CommandLine) -> Result<Vec<u8>> {
    let quoted = |line: &CommandLine| {
        shlex::bytes::try_join(line.0.iter().map(|word| word.as_encoded_bytes()))
    };
    let flags = String::from_utf8(quoted(&remote.common_flags)?)?;
    let common = format!("--bundle=../bundle --color=never {flags}");
    let arguments = quoted(arguments)?;
    let mut exports = String::new();
    for (name, value) in &remote.env {
        exports += &format!("export {}\n", shlex::try_quote(&format!("{name}={value}"))?);
    }
    let start =
        "mkdir bundle out && tar -xzof bundle.tar.gz -C bundle && cd out || exit\nexec 3<&0\n";
    let run = format!(
        "../bundle/cargo-gpu sync --store-only {common} </dev/null >&2\n\
         exec ../bundle/cargo-gpu {suite} --json {common} "
    );
    let end = format!(
        " >document.json\n) & run=$!\n\
         {{ cat <&3; kill $run; }} >/dev/null 2>&1 & watch=$!\n\
         wait $run\nkill $watch\n\
         echo && echo {MARKER} && test -s document.json && tar -czf - .\n"
    );
    Ok([start.as_bytes(), b"(\n", exports.as_bytes(), run.as_bytes(), &arguments, end.as_bytes()]
        .concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test::TestSuite;

    fn read(exit_code: u8, report: &str, error: &str) -> Result<Option<Error>, Error> {
        let json = format!(
            r#"{{"exit-code": {exit_code}, "report": {report}, "error": {error}, "warnings": []}}"#
        );
        read_document::<TestSuite>(json.as_bytes(), "lab").map(|document| document.error)
    }

    #[test]
    fn a_pass_needs_a_report_that_can_be_read() {
        let whole = r#"{"tests": [{"program": "demo", "test": "adds", "gpu": 0, "seconds": 1,
            "has-launched": true, "kernels": []}]}"#;
        assert_eq!(read(0, whole, "null"), Ok(None));
        let renamed = whole.replace("tests", "cases");
        let unusable = ["null", "{}", "{", r#"{"tests": 3}"#, r#"{"tests": []}"#, &renamed];
        for (exit_code, report) in
            unusable.map(|report| (0, report)).into_iter().chain([(1, whole)])
        {
            let error = read(exit_code, report, "null").unwrap_err();
            assert_eq!(error.message, "the report from lab cannot be read", "{report}");
        }
    }

    #[test]
    fn the_hosts_own_error_counts_without_a_report() {
        let error = Error::input("no such flag");
        assert_eq!(read(2, "null", &serde_json::to_string(&error).unwrap()), Ok(Some(error)));
    }
}
