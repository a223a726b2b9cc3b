//! `cargo gpu hosts`.

use std::{fmt, path::PathBuf};

use anyhow::Result;
use gpu_core::{Error, config::RemoteConfig, join};
use gpu_process::Supervisor;
use gpu_remote::{
    lookup::ConfiguredRemotes,
    pod::{
        renter::{PodRenter, not_released},
        survey::{FoundRental, PodState},
    },
};
use gpu_runner::report::table::Table;
use serde::Serialize;

use crate::ui::Ui;

/// List the configured remotes, and this workspace's rented pods
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  cargo gpu hosts --release")]
pub(crate) struct HostsArgs {
    /// Terminate the rented pods that this workspace kept or abandoned, and those past their deadline
    #[arg(long)]
    release: bool,
    /// Path to Cargo.toml [default: the nearest one above the current folder]
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
}

#[derive(Default, Serialize)]
struct HostsReport {
    hosts: Vec<ListedHost>,
    /// Those that are still rented.
    pods: Vec<ListedPod>,
    /// The ids of the pods that this command ended.
    released: Vec<String>,
}

#[derive(Serialize)]
struct ListedHost {
    name: String,
    kind: &'static str,
    /// The ssh destination, the command's words, or the GPU types.
    value: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct ListedPod {
    id: String,
    name: String,
    gpu: Option<String>,
    state: PodState,
    deadline: String,
    dollars_an_hour: Option<f64>,
}

pub(crate) fn run(args: &HostsArgs, ui: &Ui) -> Result<()> {
    let workspace = ConfiguredRemotes::find(args.manifest_path.as_deref())?;
    let hosts = workspace.hosts.iter().map(|(name, config)| ListedHost::new(name.as_str(), config));
    let mut report = HostsReport { hosts: hosts.collect(), ..HostsReport::default() };
    let result = list_or_release_pods(args, &workspace, &mut report, ui);
    ui.result(&report);
    ui.report(&report);
    result
}

/// Trouble with RunPod is an error only if a pod from here may be left because of it. So a job that
/// failed before it rented anything does not fail again in its last step.
fn list_or_release_pods(
    args: &HostsArgs,
    workspace: &ConfiguredRemotes,
    report: &mut HostsReport,
    ui: &Ui,
) -> Result<()> {
    let recorded = PodRenter::recorded_pods(&workspace.root)?;
    if !workspace.has_rented_remote() && recorded.is_empty() {
        return Ok(());
    }
    let warn = |error: &Error| ui.warn(format_args!("rented pods cannot be listed: {error}"));
    let renter = match PodRenter::new(&workspace.root, &Supervisor::new(ui.cancel.clone())) {
        Ok(renter) => renter,
        Err(error) if args.release && !recorded.is_empty() => {
            return Err(not_released(&recorded.join(" and "), &error).into());
        }
        Err(error) => {
            warn(&error);
            return Ok(());
        }
    };
    let spinner = ui.spinner("Listing", "rented pods");
    let mut survey = renter.survey()?;
    drop(spinner);
    survey.listing_error.iter().for_each(warn);
    let mut result = Ok(());
    if args.release {
        result = renter.release_all(&mut survey, &mut report.released, ui);
    }
    report.pods = survey.rentals.iter().filter_map(ListedPod::new).collect();
    Ok(result?)
}

impl ListedHost {
    fn new(name: &str, config: &RemoteConfig) -> Self {
        let (kind, value) = match config {
            RemoteConfig::Ssh(destination) => ("ssh", vec![destination.clone()]),
            RemoteConfig::Command(words) => ("command", words.clone()),
            RemoteConfig::RunPod(pod) => ("runpod", pod.gpu_types.clone()),
        };
        Self { name: name.to_owned(), kind, value }
    }
}

impl ListedPod {
    fn new(rental: &FoundRental) -> Option<Self> {
        let pod = rental.pod.as_ref()?;
        Some(Self {
            id: pod.id.clone(),
            name: pod.name.clone(),
            gpu: pod.gpu_type().map(str::to_owned),
            state: rental.state,
            deadline: humantime::format_rfc3339_seconds(rental.ends_at()).to_string(),
            dollars_an_hour: pod.cost,
        })
    }
}

impl fmt::Display for HostsReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut hosts = Table::new(["host", "kind", "value"]);
        for ListedHost { name, kind, value } in &self.hosts {
            let separator = if *kind == "runpod" { ", " } else { " " };
            hosts.row([name.clone(), (*kind).to_owned(), join(value, separator)]);
        }
        if self.hosts.is_empty() {
            f.write_str("no remote is configured")?;
        } else {
            write!(f, "{hosts}")?;
        }
        let mut pods = Table::new(["pod", "GPU", "state", "until", ">an hour"]);
        for pod in &self.pods {
            pods.row([
                pod.id.clone(),
                pod.gpu.clone().unwrap_or_default(),
                pod.state.to_string(),
                pod.deadline.clone(),
                pod.dollars_an_hour.map(|rate| format!("${rate:.2}")).unwrap_or_default(),
            ]);
        }
        if self.pods.is_empty() { Ok(()) } else { write!(f, "\n\n{pods}") }
    }
}
