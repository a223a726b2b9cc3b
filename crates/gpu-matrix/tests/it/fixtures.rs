//! The workspaces that the tests generate workflows for.

use std::path::Path;

use gpu_core::{
    Result,
    config::Policy,
    lock::{Lock, Requirements},
};
use gpu_matrix::{DEFAULT_PATH, Matrix, Repository, ToolSource};
use serde_json::{Value, json};

/// Each means something to YAML, to GitHub's expressions or to bash.
pub(crate) const AWKWARD_LINES: [&str; 14] = [
    "it's \"quoted\"",
    "$HOME $(echo run) `echo run` \\n",
    "${{ github.sha }}",
    "}} '${{' {{ $${{",
    "a: b #c",
    "*star, [x] {y}",
    "no",
    // In a matrix row, actionlint takes a lower-case "null" for null even in quotes.
    "NULL",
    "12.10",
    "~",
    "!tag &anchor | > % @",
    " padded ",
    "é “ü” \u{2028}\u{feff}",
    "a;b && c > d",
];

pub(crate) const AWKWARD_VALUES: [&str; 9] = [
    "",
    "<< template >> {% syntax %}",
    "ends in\na wide space\u{2003}",
    "null",
    "two\nlines",
    " indented\n\n",
    "tab\there\r\n",
    "---\n# not a comment\n",
    "\u{1b}[0m",
];

pub(crate) const AWKWARD_FOLDER: &str = "!it's [a] ${{ b }}/gpu #1";

pub(crate) struct MatrixFixture {
    pub manifest: String,
    pub folder: &'static str,
    pub has_alias: bool,
    pub has_default_members: bool,
    pub tool: ToolSource,
}

impl MatrixFixture {
    pub(crate) fn from_manifest(manifest: &str) -> Self {
        let install = "--git https://example.com/gpu --rev 0123abc cargo-gpu-cuda";
        let install = install.split(' ').map(str::to_owned).collect();
        Self {
            manifest: manifest.to_owned(),
            folder: "",
            has_alias: false,
            has_default_members: false,
            tool: ToolSource { install, prebuilt: None, is_local: false },
        }
    }

    /// `policy` and `matrix` are the contents of those two tables.
    pub(crate) fn new(policy: &str, matrix: &str) -> Self {
        Self::from_manifest(&format!(
            "[workspace.metadata.gpu]\n{policy}\n[workspace.metadata.gpu.matrix]\n{matrix}"
        ))
    }

    /// Two toolkits and two archs, with this matrix table.
    pub(crate) fn with(matrix: &str) -> Self {
        Self::new("toolkit = ['12.9', '13.1']\narchs = [80, 90]", matrix)
    }

    pub(crate) fn plain() -> Self {
        Self::from_manifest("[workspace.metadata.gpu]\narchs = [80, 90]")
    }

    pub(crate) fn full() -> Self {
        Self { folder: "native/gpu", ..Self::from_manifest(include_str!("full.toml")) }
    }

    /// Has `text` wherever the config takes one line of text.
    pub(crate) fn awkward(text: &str) -> Self {
        // A JSON string is a TOML string too.
        let script = json!(format!("cat <<'END' >> \"$RUNNER_TEMP/said\"\n{text}\nEND\n"));
        let (install, text) = (vec!["--path".to_owned(), text.to_owned()], json!(text));
        let matrix = format!(
            "cpu = {{ container = {text}, env = {{ TEXT = {text} }}, setup = {script} }}
             runners = {{ 80 = {{ group = {text} }}, 90 = {{ labels = 'a', ssh = \"o'$k@[::1]\" }} }}
             commands.say = {script}
             [[workspace.metadata.gpu.matrix.jobs]]
             suites = ['sanitize', 'say']
             archs = 80
             containers = {text}
             container-options = {text}
             features = {text}
             test-args = {text}
             filter = {text}
             env = {{ TEXT = {text} }}
             setup = {script}
             [[workspace.metadata.gpu.matrix.jobs]]
             archs = 90
             env = {{ TEXT = {text} }}"
        );
        let tool = ToolSource { install, prebuilt: None, is_local: true };
        Self { folder: AWKWARD_FOLDER, tool, ..Self::new("archs = [80, 90]", &matrix) }
    }

    /// Has `value` in variables whose names are awkward too.
    pub(crate) fn awkward_env(value: &str) -> Self {
        let value = json!(value);
        Self::with(&format!(
            "commands.say = 'printf %s \"$NULL$y$Y\" > \"$RUNNER_TEMP/said\"'
             jobs = [{{ suites = ['say', 'smoke'], env = {{ NULL = {value}, y = '1', Y = '2' }} }}]"
        ))
    }

    pub(crate) fn matrix(&self) -> Result<Matrix> {
        let policy = Policy::from_manifest(&self.manifest, "Cargo.toml")?;
        let lock = Lock::new(policy.archs(), Requirements::from_policy(&policy), Vec::new());
        Matrix::new(&self.manifest, "Cargo.toml", &lock)
    }

    pub(crate) fn workflow_at(&self, path: &str) -> Result<String> {
        self.matrix()?.workflow(&Repository {
            has_default_members: self.has_default_members,
            workflow: Path::new(path),
            workspace: Path::new(self.folder),
            has_alias: self.has_alias,
            tool: &self.tool,
        })
    }

    pub(crate) fn workflow(&self) -> String {
        self.workflow_at(DEFAULT_PATH).unwrap()
    }

    pub(crate) fn yaml(&self) -> Value {
        serde_saphyr::from_str(&self.workflow()).unwrap()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::to_value(self.matrix().unwrap()).unwrap()
    }
}

/// One job on a pinned library, with a set-up step and this `on-drift`.
pub(crate) fn drifting(on_drift: &str) -> MatrixFixture {
    let setup = r#"printf 'set-up\0\1' >> "$RUNNER_TEMP/calls""#;
    let matrix = format!("jobs = [{{ setup = {}, on-drift = '{on_drift}' }}]", json!(setup));
    MatrixFixture::new("archs = 80\nlibraries.nccl = '2'", &matrix)
}

pub(crate) fn aliased() -> MatrixFixture {
    MatrixFixture { has_alias: true, ..MatrixFixture::plain() }
}

pub(crate) fn own_installer() -> MatrixFixture {
    MatrixFixture::with("cpu.install = 'ci/get-tool'")
}

/// The tool is a release, whose prebuilt programs are at this address.
pub(crate) fn released(prebuilt: &str) -> MatrixFixture {
    let install = ["--version", "0.1.0", "cargo-gpu-cuda"].map(str::to_owned).to_vec();
    let tool = ToolSource { install, prebuilt: Some(prebuilt.to_owned()), is_local: false };
    MatrixFixture { tool, ..MatrixFixture::plain() }
}

/// The tool was installed from a folder.
pub(crate) fn from_folder(matrix: &str) -> MatrixFixture {
    let install = ["--path", "/home/me/gpu"].map(str::to_owned).to_vec();
    let tool = ToolSource { install, prebuilt: None, is_local: true };
    MatrixFixture { tool, ..MatrixFixture::with(matrix) }
}

/// Two archs, a host of each kind, and this matrix table.
pub(crate) fn with_hosts(matrix: &str) -> MatrixFixture {
    let policy = "archs = [80, 90]
        hosts.h100.runpod = 'NVIDIA H100 PCIe'
        hosts.4090 = { runpod = 'NVIDIA GeForce RTX 4090', image = 'example.com/mpi:1' }
        hosts.Smoke.command = ['srun', '-n1']
        hosts.lab.ssh = 'ci@a100'";
    MatrixFixture::new(policy, matrix)
}

pub(crate) fn rented() -> MatrixFixture {
    with_hosts(
        "runners.90.host = 'h100'
         [[workspace.metadata.gpu.matrix.jobs]]
         suites = ['sanitize', 'test', 'smoke']
         secrets = 'MODEL_TOKEN'
         coverage = 80
         knock-out = true
         test-args = '--include-ignored'",
    )
}

pub(crate) fn many_hosts() -> MatrixFixture {
    let matrix = "runners.80 = 'a'
        runners.86 = { host = 'Smoke', labels = 'bastion' }
        runners.89.host = '4090'
        runners.90 = { host = 'lab', group = 'inside' }
        jobs = [{ suites = ['smoke', 'mpi'] }]";
    MatrixFixture { folder: "gpu", ..with_hosts(matrix) }
}

pub(crate) fn without_gpu() -> MatrixFixture {
    MatrixFixture::with("cpu.features = 'cuda'\njobs = []")
}

pub(crate) fn open_to_forks() -> MatrixFixture {
    MatrixFixture::with(
        "accept-untested-forks = true\njobs = [{ suites = ['smoke', 'test'], coverage = 0 }]",
    )
}

/// The default toolkit cannot compile for one of the archs.
pub(crate) fn newest_first() -> MatrixFixture {
    MatrixFixture::new("toolkit = ['13.1', '12.9']\narchs = [70, 80]", "")
}

pub(crate) fn broken_pipe() -> MatrixFixture {
    MatrixFixture::with("commands.broken = '(exit 7) | cat; true'\njobs = [{ suites = 'broken' }]")
}

/// Commands named as the workflow would name its own jobs.
pub(crate) fn clashing_names() -> MatrixFixture {
    MatrixFixture::with(
        "commands = { smoke-2 = 'true', build = 'true' }
         jobs = [{ suites = ['smoke', 'smoke-2', 'build'] }, {}]",
    )
}

/// The manifests that the manual shows.
pub(crate) fn documented() -> Vec<MatrixFixture> {
    let blocks = include_str!("../../../../docs/reference/ci.md").split("```toml\n").skip(1);
    blocks.map(|rest| MatrixFixture::from_manifest(rest.split_once("```").unwrap().0)).collect()
}

/// Every workspace that a test renders.
pub(crate) fn all() -> Vec<MatrixFixture> {
    let mut all =
        vec![MatrixFixture::plain(), MatrixFixture::full(), drifting("fail"), drifting("restore")];
    all.extend([aliased(), own_installer(), newest_first(), broken_pipe(), clashing_names()]);
    all.extend([
        released("https://example.com/gpu"),
        from_folder(""),
        from_folder("cpu.runner = 'self-hosted'"),
        from_folder("cpu.runner = 'a'"),
    ]);
    all.extend([rented(), many_hosts(), without_gpu(), open_to_forks()]);
    all.extend(documented());
    all.extend(AWKWARD_LINES.map(MatrixFixture::awkward));
    all.extend(AWKWARD_LINES.into_iter().chain(AWKWARD_VALUES).map(MatrixFixture::awkward_env));
    all
}
