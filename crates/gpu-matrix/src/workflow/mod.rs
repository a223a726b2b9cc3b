//! Renders a matrix as a GitHub Actions workflow.
//!
//! No script holds an expression, since GitHub pastes their values in unquoted. Values reach
//! a script through variables whose names start with `MATRIX_`.

mod cpu;
mod gate;
mod gpu;
mod job;
mod repository;

use gpu_core::{Result, join};

use self::repository::Paths;
pub use self::repository::{DEFAULT_PATH, Repository};
use crate::{
    Matrix,
    check::MARKER,
    config::{Config, TABLE, Trigger},
    yaml::{self, Map, Node},
};

/// True for a pull request whose code is another repository's.
const IS_FORK: &str = "github.event_name == 'pull_request' \
                       && github.event.pull_request.head.repo.full_name != github.repository";

impl Matrix {
    /// The text of the workflow's file.
    pub fn workflow(&self, repository: &Repository<'_>) -> Result<String> {
        let paths = Paths::of(repository)?;
        let title = |name: &str| match paths.folder() {
            Some(folder) => format!("{name} ({folder})"),
            None => name.to_owned(),
        };
        let cpu_jobs = cpu::jobs(self, repository, &paths);
        let gpu_jobs = gpu::jobs(self, &paths);
        let gpu_ids: Vec<_> = gpu_jobs.iter().map(|(id, _)| id.as_str()).collect();
        let gate = gate::job(yaml::text(&title("GPU result")), &self.config.cpu.runner, &gpu_ids);
        let jobs = cpu::IDS.map(str::to_owned).into_iter().zip(cpu_jobs).chain(gpu_jobs);
        let jobs = jobs.fold(Map::new(), |jobs, (id, job)| jobs.set(&id, job)).set("result", gate);

        // `workflow_ref` holds the file and the branch. The event keeps a push from cancelling
        // a scheduled run.
        let concurrency = Map::new()
            .set("group", "${{ github.workflow_ref }}-${{ github.event_name }}")
            .set("cancel-in-progress", Node::bare(true));
        // A container's default shell is `sh`, and only a named `bash` gets `pipefail`.
        let defaults = Map::new().set("run", Map::new().set("shell", "bash"));
        let workflow = Map::new()
            // GitHub allows no expression here, so none can stand for `${{`.
            .set("name", title("GPU").replace('$', ""))
            .set("on", triggers(&self.config))
            .set("permissions", Map::new().set("contents", "read"))
            .set("concurrency", concurrency)
            .set("defaults", defaults)
            .set("jobs", jobs);
        Ok(format!("{}\n{}", self.header(), workflow.to_document()))
    }

    fn header(&self) -> String {
        let notes = self.notes().iter().map(|note| format!("# Note: {note}.\n"));
        format!(
            "{MARKER} Do not edit it: change gpu.lock or\n\
             # [{TABLE}] in Cargo.toml, and run the command again.\n{}",
            join(notes, "")
        )
    }
}

fn triggers(config: &Config) -> Map {
    let branches = Node::list(config.branches.iter().map(|branch| &**branch)).inline();
    let crons = config.schedule.iter().map(|cron| Map::new().set("cron", &**cron));
    let on = |trigger| config.on.contains(&trigger).then(|| Node::bare(""));
    Map::new()
        .set_some("push", on(Trigger::Push).map(|_| Map::new().set("branches", branches)))
        .set_some("pull_request", on(Trigger::PullRequest))
        .set_some("merge_group", on(Trigger::MergeGroup))
        .set_some("workflow_dispatch", on(Trigger::WorkflowDispatch))
        .set_some("schedule", (!config.schedule.is_empty()).then(|| Node::list(crons)))
}
