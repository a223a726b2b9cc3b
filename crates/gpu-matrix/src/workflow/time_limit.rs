//! Refuses a timeout that GitHub would cut short.

use gpu_core::{Error, Result, count};

use super::group::group_jobs;
use crate::{config::CiRunner, matrix::Matrix};

const LONGEST_JOB_ON_GITHUBS_RUNNERS: u64 = 360;
const LONGEST_JOB: u64 = 5 * 24 * 60;
/// The most that a step's `timeout-minutes` may be, on any runner.
const LONGEST_STEP: u32 = 360;

impl Matrix {
    pub(crate) fn check_time_limits(&self) -> Result<()> {
        let cpu = &self.config.cpu;
        check_job("a CPU job", cpu.timeout_minutes.0.into(), &cpu.runner())?;
        for group in group_jobs(&self.jobs, &self.config) {
            let name = format!("the job gpu-{}", group.name);
            for row in &group.rows {
                let check = check_job(&name, group.timeout_minutes, &row.runner);
                if row.runner.host.is_none() {
                    check?;
                    continue;
                }
                let each = row.settings.timeout_minutes.0;
                check.map_err(|error| {
                    let suites = count(group.suites.len(), "suite");
                    error.note(format!("that is {suites} of {each} minutes, and time to tidy up"))
                })?;
                if each > LONGEST_STEP {
                    return Err(Error::input(format!(
                        "a suite of {name} may take {each} minutes, and GitHub allows a step {LONGEST_STEP}"
                    ))
                    .hint("lower `timeout-minutes`, and split the tests with `filter`"));
                }
            }
        }
        Ok(())
    }
}

fn check_job(name: &str, minutes: u64, runner: &CiRunner) -> Result<()> {
    let (limit, place, hint) = if runner.is_github_hosted() {
        let hint = "lower `timeout-minutes`, or name a runner of your own";
        (LONGEST_JOB_ON_GITHUBS_RUNNERS, "its own runners", hint)
    } else {
        (LONGEST_JOB, "any runner", "lower `timeout-minutes`")
    };
    if minutes > limit {
        return Err(Error::input(format!(
            "{name} may take {minutes} minutes, and GitHub ends a job on {place} after {limit}"
        ))
        .hint(hint));
    }
    Ok(())
}
