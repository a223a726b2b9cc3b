//! The parts that CPU and GPU jobs have in common.

use super::Paths;
use crate::{
    config::{Line, Runner, Script},
    shell::{self, EXPRESSION},
    yaml::{self, Map, Node},
};

// All of these run on Node 24, which needs runner 2.327.1 or newer.
const CHECKOUT: &str = "actions/checkout@v6";
const UPLOAD: &str = "actions/upload-artifact@v7";
pub(super) const DOWNLOAD: &str = "actions/download-artifact@v8";
pub(super) const CACHE: &str = "actions/cache@v5";

/// In `RUNNER_TEMP`, which is emptied for each job. A tar keeps run bits, and an artifact does not.
pub(super) const ARCHIVE: &str = "bundle.tar.gz";

/// A job's variables, and the steps that see them.
#[derive(Default)]
pub(super) struct Body {
    env: Map,
    /// Starts each script, for the variables that `env:` cannot hold.
    exports: String,
    steps: Vec<Map>,
}

impl Body {
    /// Sets a variable of the workflow's own, whose value may be an expression.
    pub(super) fn set(&mut self, name: &str, value: &str) {
        self.env = std::mem::take(&mut self.env).set(name, value);
    }

    /// Sets a variable to a user's text.
    pub(super) fn set_text(&mut self, name: &str, text: &str) {
        // `env:` would evaluate the text, or refuse `http_proxy` beside `HTTP_PROXY`.
        if text.contains(EXPRESSION) || self.env.has(name) {
            self.exports += &format!("export {name}={}\n", shell::quote(text));
        } else {
            self.set(name, text);
        }
    }

    pub(super) fn push(&mut self, step: Map) {
        self.steps.push(step);
    }

    pub(super) fn run(&mut self, name: &str, script: &str) {
        self.run_with(name, None, script);
    }

    pub(super) fn run_with(&mut self, name: &str, env: Option<Map>, script: &str) {
        let script = format!("{}{script}", self.exports);
        // A block spares a script YAML's quotes on top of its own.
        let script = if script.ends_with('\n') { script } else { script + "\n" };
        self.push(Map::new().set("name", name).set_some("env", env).set("run", script));
    }

    pub(super) fn set_up(&mut self, scripts: &[Script], env: Option<&Map>) {
        for (index, script) in scripts.iter().enumerate() {
            let name = format!("Set up ({} of {})", index + 1, scripts.len());
            self.run_with(&name, env.cloned(), &shell::script(script));
        }
    }

    pub(super) fn check_out(&mut self) {
        let with = Map::new().set("persist-credentials", Node::bare(false));
        self.push(Map::new().set("uses", CHECKOUT).set("with", with));
    }

    /// Adds the variables and the steps to `job`.
    pub(super) fn finish(self, job: Map) -> Map {
        job.set_some("env", self.env.if_any()).set("steps", Node::list(self.steps))
    }
}

/// Completes `step` as an upload. `if_missing` is `error` or `ignore`.
pub(super) fn upload(step: Map, artifact: &str, temp_file: &str, if_missing: &str) -> Map {
    let with = Map::new()
        .set("name", artifact)
        .set("path", in_temp(temp_file))
        .set("if-no-files-found", if_missing)
        .set("retention-days", Node::bare(7))
        // A job that is run again finds the artifact of its first attempt.
        .set("overwrite", Node::bare(true));
    step.set("uses", UPLOAD).set("with", with)
}

/// For `with:` and `env:`. A script uses `RUNNER_TEMP`, which is right in a container too.
pub(super) fn in_temp(name: &str) -> String {
    format!("${{{{ runner.temp }}}}/{name}")
}

/// The `defaults:` of a job that has checked the repository out.
pub(super) fn in_workspace(paths: &Paths<'_>) -> Option<Map> {
    let folder = yaml::text(&paths.folder()?);
    Some(Map::new().set("run", Map::new().set("shell", "bash").set("working-directory", folder)))
}

pub(super) fn strategy(rows: impl IntoIterator<Item = Map>) -> Map {
    let rows = Node::list(rows.into_iter().map(|row| Node::from(row).inline()));
    Map::new().set("fail-fast", Node::bare(false)).set("matrix", Map::new().set("include", rows))
}

pub(super) fn labels(labels: &[Line]) -> Node {
    match labels {
        [label] => Node::from(&**label),
        _ => Node::list(labels.iter().map(|label| &**label)).inline(),
    }
}

/// The `runs-on:` for `runner`, with `labels` standing for its labels.
pub(super) fn runs_on(runner: &Runner, labels: Node) -> Node {
    let Some(group) = &runner.group else {
        return labels;
    };
    let labels = (!runner.labels.is_empty()).then_some(labels);
    Map::new().set("group", yaml::text(group)).set_some("labels", labels).into()
}
