//! Groups the GPU jobs that have the same steps. Each group is one job in the workflow's file.

use serde::Serialize;

use super::env::JobEnv;
use crate::{config::CiSuite, matrix::GpuJob};

#[derive(Debug, Serialize)]
pub(super) struct JobGroup<'a> {
    /// The suite's name, with a number if an earlier group has that name.
    name: String,
    /// Each becomes a row of `strategy.matrix`. There is at least one.
    jobs: Vec<&'a GpuJob>,
    env: JobEnv,
}

pub(super) fn group_jobs(jobs: &[GpuJob]) -> Vec<JobGroup<'_>> {
    let mut groups: Vec<JobGroup<'_>> = Vec::new();
    for job in jobs {
        if let Some(group) = groups.iter_mut().find(|group| have_same_steps(group.jobs[0], job)) {
            group.jobs.push(job);
        } else {
            let name = unused_name(&job.suite, &groups);
            groups.push(JobGroup { name, jobs: vec![job], env: env_of(job) });
        }
    }
    groups
}

fn have_same_steps(one: &GpuJob, other: &GpuJob) -> bool {
    one.entry_index == other.entry_index
        && one.suite == other.suite
        && one.runner.group == other.runner.group
        && one.runner.labels.is_empty() == other.runner.labels.is_empty()
        && one.runner.ssh.is_some() == other.runner.ssh.is_some()
}

fn unused_name(suite: &CiSuite, groups: &[JobGroup<'_>]) -> String {
    let mut name = suite.to_string();
    let mut number = 1;
    while groups.iter().any(|group| group.name == name) {
        number += 1;
        name = format!("{suite}-{number}");
    }
    name
}

fn env_of(job: &GpuJob) -> JobEnv {
    let mut env = JobEnv::default();
    // The variables of an ssh job are for its host, and go there as flags.
    if job.runner.ssh.is_none() {
        env.set_all(&job.settings.env);
    }
    if let CiSuite::Command { script, .. } = &job.suite {
        env.set("MATRIX_COMMAND", script);
    }
    env
}
