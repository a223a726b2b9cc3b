//! The last job, the one that branch protection requires.

use gpu_core::join;

use super::{
    IS_FORK, cpu,
    job::{self, Body},
};
use crate::{
    config::Runner,
    yaml::{Map, Node},
};

/// Only `success` passes, so that a result which GitHub adds later cannot.
const SCRIPT: &str = r#"status=0
for job in $CPU_JOBS $GPU_JOBS; do
  if [[ $job == *=success ]]; then
    echo "$job"
  elif [[ $job == gpu-*=skipped && $IS_FORK == true ]]; then
    echo "::warning::${job%=*} did not run: a fork's code is kept off the GPU runners"
  else
    echo "::error::${job%=*} did not succeed: ${job#*=}"
    status=1
  fi
done
exit "$status"
"#;

pub(super) fn job(name: Node, runner: &Runner, gpu_ids: &[&str]) -> Map {
    let results = |ids: &[&str]| {
        join(ids.iter().map(|id| format!("{id}=${{{{ needs.{id}.result }}}}\n")), "")
    };
    let mut body = Body::default();
    body.set("CPU_JOBS", &results(&cpu::IDS));
    body.set("GPU_JOBS", &results(gpu_ids));
    body.set("IS_FORK", &format!("${{{{ {IS_FORK} }}}}"));
    body.run("Require every job", SCRIPT);
    let head = Map::new()
        .set("name", name)
        .set("needs", Node::list(cpu::IDS.iter().chain(gpu_ids).copied()).inline())
        // Otherwise a failed job would skip this one, and a skipped check counts as passed.
        .set("if", "always()")
        .set("runs-on", job::runs_on(runner, job::labels(&runner.labels)))
        .set("timeout-minutes", Node::bare(5));
    body.finish(head)
}
