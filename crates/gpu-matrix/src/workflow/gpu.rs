//! The jobs that run a bundle on a GPU. They compile nothing.

use gpu_core::{join, vars};

use super::{
    IS_FORK, Paths, cpu,
    job::{self, ARCHIVE, Body},
};
use crate::{
    Matrix,
    config::{Drift, Suite},
    matrix::Job,
    shell,
    yaml::{self, Map, Node},
};

const BUNDLE: &str = "$RUNNER_TEMP/bundle";
const REPORTS: &str = "reports";
const EXPECT: &str = r#"--expect "$MATRIX_ARCH""#;

/// Each job of the workflow with its id. Jobs with the same steps are rows of one of them.
pub(super) fn jobs(matrix: &Matrix, paths: &Paths<'_>) -> Vec<(String, Map)> {
    let mut groups: Vec<Vec<&Job>> = Vec::new();
    for job in &matrix.jobs {
        match groups.iter_mut().find(|group| differ_by_row_only(group[0], job)) {
            Some(group) => group.push(job),
            None => groups.push(vec![job]),
        }
    }
    let mut jobs: Vec<(String, Map)> = Vec::new();
    for group in groups {
        let suite = &group[0].suite;
        let mut name = suite.to_string();
        let mut number = 1;
        while jobs.iter().any(|(id, _)| *id == format!("gpu-{name}")) {
            number += 1;
            name = format!("{suite}-{number}");
        }
        let head = head(&name, &group, paths);
        jobs.push((format!("gpu-{name}"), body(&name, group[0], matrix).finish(head)));
    }
    jobs
}

fn differ_by_row_only(a: &Job, b: &Job) -> bool {
    let form = |job: &Job| (job.runner.labels.is_empty(), job.runner.ssh.is_some());
    (a.entry, &a.suite, &a.runner.group, form(a)) == (b.entry, &b.suite, &b.runner.group, form(b))
}

fn head(name: &str, group: &[&Job], paths: &Paths<'_>) -> Map {
    let first = group[0];
    let image = if first.container.is_some() { ", ${{ matrix.container }}" } else { "" };
    let values = "sm_${{ matrix.arch }}, CUDA ${{ matrix.toolkit }}";
    let container = first.container.as_ref().map(|_| {
        let options = yaml::text(&first.settings.container_options);
        Map::new().set("image", "${{ matrix.container }}").set("options", options)
    });
    Map::new()
        .set("name", format!("{name} ({values}{image})"))
        .set("needs", Node::list(cpu::IDS).inline())
        .set("if", format!("${{{{ !({IS_FORK}) }}}}"))
        .set("strategy", job::strategy(group.iter().map(|job| row(job))))
        .set("runs-on", job::runs_on(&first.runner, "${{ matrix.labels }}".into()))
        .set_some("container", container)
        .set("timeout-minutes", Node::bare(first.settings.timeout_minutes.0))
        .set_some("defaults", job::in_workspace(paths).filter(|_| needs_source(first)))
}

fn row(job: &Job) -> Map {
    let labels = &job.runner.labels;
    Map::new()
        .set("arch", job.arch.0.to_string())
        .set("toolkit", job.toolkit.to_string())
        .set("bundle", &*job.bundle)
        .set_some("labels", (!labels.is_empty()).then(|| job::labels(labels)))
        .set_some("host", job.runner.ssh.as_deref().map(yaml::text))
        .set_some("container", job.container.as_deref().map(yaml::text))
}

/// Users' scripts may read the repository's files. The built-in suites need only the bundle.
fn needs_source(job: &Job) -> bool {
    !job.settings.setup.is_empty() || matches!(job.suite, Suite::Command { .. })
}

fn body(name: &str, job: &Job, matrix: &Matrix) -> Body {
    let mut body = Body::default();
    body.set(vars::REQUIRE, "1");
    body.set("MATRIX_ARCH", "${{ matrix.arch }}");
    body.set("MATRIX_TOOLKIT", "${{ matrix.toolkit }}");
    if job.runner.ssh.is_some() {
        body.set("MATRIX_HOST", "${{ matrix.host }}");
    } else {
        job.settings.env.iter().for_each(|(name, value)| body.set_text(name, value));
    }
    if let Suite::Command { script, .. } = &job.suite {
        body.set_text("MATRIX_COMMAND", script);
    }
    let snapshot = Map::new().set(vars::SNAPSHOT, job::in_temp("snapshot"));
    let snapshot = (!job.settings.setup.is_empty()).then_some(snapshot);

    if needs_source(job) {
        body.check_out();
    }
    fetch_bundle(&mut body);
    // With `--remote`, the suite itself checks the host and installs what is pinned.
    if job.runner.ssh.is_none() {
        prepare_machine(&mut body, job, snapshot.as_ref(), matrix.pins_libraries);
    }
    body.run_with(&format!("Run {}", job.suite), snapshot, &suite_command(job));

    // `failure()` would miss a job that ran out of time.
    let upload = Map::new().set("name", "Upload the reports").set("if", "always()");
    let artifact = format!("reports-{name}.${{{{ strategy.job-index }}}}");
    body.push(job::upload(upload, &artifact, REPORTS, "ignore"));
    body
}

fn fetch_bundle(body: &mut Body) {
    let with = Map::new().set("name", "${{ matrix.bundle }}").set("path", "${{ runner.temp }}");
    body.push(Map::new().set("uses", job::DOWNLOAD).set("with", with));
    // As root in a container, tar would give the files to the builder's user id.
    let script = format!(
        "mkdir -p \"{BUNDLE}\" \"$RUNNER_TEMP/{REPORTS}\"\n\
         tar -xzf \"$RUNNER_TEMP/{ARCHIVE}\" -C \"{BUNDLE}\" --no-same-owner"
    );
    body.run("Unpack the bundle", &script);
}

fn prepare_machine(body: &mut Body, job: &Job, snapshot: Option<&Map>, pins_libraries: bool) {
    let env = || snapshot.cloned();
    body.run("Check the GPU", &format!("{} {EXPECT}", tool("detect")));
    if snapshot.is_some() {
        body.run_with("Record the libraries", env(), &format!("{} --from-host", tool("lock")));
    }
    // Before set-up, since afterwards it would also undo a drift that is meant to fail the job.
    if pins_libraries {
        body.run_with("Install the pinned libraries", env(), &tool("sync"));
    }
    body.set_up(&job.settings.setup, snapshot);
    if snapshot.is_some() && job.settings.on_drift == Drift::Restore {
        body.run_with("Restore the libraries", env(), &tool("sync"));
    }
    if needs_source(job) {
        let script = format!("{} {EXPECT} --check", tool("detect"));
        body.run_with("Check the libraries", env(), &script);
    }
}

fn suite_command(job: &Job) -> String {
    let settings = &job.settings;
    let mut lines = match &job.suite {
        Suite::Smoke => vec![format!("{} {EXPECT}", tool("smoke"))],
        Suite::Mpi => vec![format!("{} {EXPECT} --mpi", tool("smoke"))],
        Suite::Sanitize => vec![format!("{} {EXPECT}", tool("sanitize"))],
        Suite::Command { .. } => {
            let bash = "bash --noprofile --norc -e -o pipefail";
            return format!("{} -- \\\n  {bash} -c \"$MATRIX_COMMAND\"", tool("exec"));
        }
    };
    if job.runner.ssh.is_some() {
        lines.push(format!(r#"--remote "$MATRIX_HOST" --env {}=1"#, vars::REQUIRE));
    }
    lines.extend(settings.test_timeout_seconds.map(|timeout| format!("--timeout {}", timeout.0)));
    // As flags, these cross ssh and win over the `env` in the bundle.
    let pairs = settings.env.iter().map(|(name, value)| shell::quote(&format!("{name}={value}")));
    lines.extend(pairs.map(|pair| format!("--env {pair}")));
    lines.push(format!(r#"--junit "$RUNNER_TEMP/{REPORTS}/junit.xml""#));
    if job.suite == Suite::Sanitize {
        let tools = join(&*settings.tools, ",");
        lines.push(format!(r#"--tool {tools} --log-dir "$RUNNER_TEMP/{REPORTS}/logs""#));
        lines.extend(settings.filter.as_deref().map(shell::quote));
    }
    lines.join(" \\\n  ")
}

/// A subcommand of the bundle's own `cargo-gpu`.
fn tool(subcommand: &str) -> String {
    format!(r#""{BUNDLE}/cargo-gpu" {subcommand} --bundle "{BUNDLE}""#)
}
