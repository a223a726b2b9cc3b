//! Groups the GPU jobs that have the same steps. Each group is one job in the workflow's file.

use serde::Serialize;

use super::env::JobEnv;
use crate::{
    config::{CiSuite, MatrixConfig},
    matrix::GpuJob,
};

/// What a job on a remote has for the steps before and after its suites.
const SPARE_MINUTES: u64 = 10;

#[derive(Debug, Serialize)]
pub(super) struct JobGroup<'a> {
    /// The name of the remote or else the suite, with a number if an earlier group has that name.
    pub(super) name: String,
    /// Each becomes a row of `strategy.matrix`. There is at least one.
    pub(super) rows: Vec<&'a GpuJob>,
    /// Each becomes a step, which every row runs. Only a remote has more than one.
    pub(super) suites: Vec<&'a GpuJob>,
    pub(super) timeout_minutes: u64,
    is_rented: bool,
    runs_in_checkout: bool,
    env: JobEnv,
}

pub(super) fn group_jobs<'a>(jobs: &'a [GpuJob], config: &MatrixConfig) -> Vec<JobGroup<'a>> {
    let mut groups: Vec<JobGroup<'_>> = Vec::new();
    for suites in suites_by_row(jobs) {
        let row = suites[0];
        if let Some(group) = groups.iter_mut().find(|group| are_same_steps(&group.suites, &suites))
        {
            group.rows.push(row);
        } else {
            let name = unused_name(row.runner.host.as_deref().unwrap_or(row.suite.name()), &groups);
            let is_rented = config.rental_for(&row.runner).is_some();
            let spare = if row.runner.host.is_some() { SPARE_MINUTES } else { 0 };
            let timeout_minutes =
                u64::from(row.settings.timeout_minutes.0) * suites.len() as u64 + spare;
            groups.push(JobGroup {
                name,
                rows: vec![row],
                suites,
                timeout_minutes,
                is_rented,
                runs_in_checkout: config.runs_in_checkout(&row.suite, &row.runner),
                env: job_env(row, config),
            });
        }
    }
    groups
}

/// The suites that run one bundle on one remote share a row, and so a rental.
fn suites_by_row(jobs: &[GpuJob]) -> Vec<Vec<&GpuJob>> {
    let mut rows: Vec<Vec<&GpuJob>> = Vec::new();
    for job in jobs {
        match rows.iter_mut().find(|row| share_a_row(row[0], job)) {
            Some(row) => row.push(job),
            None => rows.push(vec![job]),
        }
    }
    for row in &mut rows {
        row.sort_by_key(|job| &job.suite);
    }
    rows
}

fn share_a_row(one: &GpuJob, other: &GpuJob) -> bool {
    one.runner.host.is_some()
        && one.entry_index == other.entry_index
        && one.arch == other.arch
        && one.bundle == other.bundle
}

fn are_same_steps(these: &[&GpuJob], those: &[&GpuJob]) -> bool {
    these.len() == those.len()
        && these.iter().zip(those).all(|(one, other)| is_same_step(one, other))
}

fn is_same_step(one: &GpuJob, other: &GpuJob) -> bool {
    one.entry_index == other.entry_index
        && one.suite == other.suite
        && one.runner.group == other.runner.group
        && one.runner.labels.is_empty() == other.runner.labels.is_empty()
        && one.runner.ssh.is_some() == other.runner.ssh.is_some()
        && one.runner.host == other.runner.host
}

/// GitHub ignores case in the ids of jobs.
fn unused_name(wanted: &str, groups: &[JobGroup<'_>]) -> String {
    let mut name = wanted.to_owned();
    let mut number = 1;
    while groups.iter().any(|group| group.name.eq_ignore_ascii_case(&name)) {
        number += 1;
        name = format!("{wanted}-{number}");
    }
    name
}

fn job_env(job: &GpuJob, config: &MatrixConfig) -> JobEnv {
    let mut env = JobEnv::default();
    // The variables of a remote job are for the remote, and go there as flags.
    if !job.runner.is_remote() {
        env.set_all(&job.settings.env);
    }
    if let CiSuite::Command { run, .. } = &job.suite
        && config.runs_in_checkout(&job.suite, &job.runner)
    {
        env.set("MATRIX_COMMAND", &run.script);
    }
    env
}
