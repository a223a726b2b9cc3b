//! The jobs that need no GPU: one checks and tests, and one per bundle builds.

use gpu_core::{join, lock, target::Target, vars};

use super::{
    Paths, Repository,
    job::{self, ARCHIVE, Body},
};
use crate::{
    Matrix,
    bundle::{self, Bundle},
    config::Cpu,
    shell,
    yaml::{self, Map, Node},
};

pub(super) const IDS: [&str; 2] = ["check", "build"];

/// Under the home folder. It is the tool's alone, so that restoring it replaces nothing else.
const INSTALL_ROOT: &str = ".cache/cargo-gpu-install";

/// The jobs that [`IDS`] names.
pub(super) fn jobs(matrix: &Matrix, repository: &Repository<'_>, paths: &Paths<'_>) -> [Map; 2] {
    let builder = Builder { cpu: &matrix.config.cpu, repository, paths };
    [builder.check(matrix), builder.build(&matrix.bundles)]
}

struct Builder<'a> {
    cpu: &'a Cpu,
    repository: &'a Repository<'a>,
    paths: &'a Paths<'a>,
}

impl Builder<'_> {
    fn check(&self, matrix: &Matrix) -> Map {
        let toolkit = matrix.default_toolkit;
        let targets = bundle::targets(&matrix.locked_archs, toolkit);
        let mut body = Body::default();
        // A variable, since plain cargo has to leave out what this toolkit lacks, too.
        if targets != matrix.locked_archs && !targets.is_empty() {
            body.set(vars::ARCH, &arch_list(&targets));
        }
        self.prepare(&mut body, "check");
        let file = shell::quote(&self.paths.workflow_from_workspace());
        body.run("Check the lock", "cargo gpu lock --check");
        body.run("Check this workflow", &format!("cargo gpu matrix --check --output {file}"));
        // Plain cargo uses the toolkit that this installs, and cannot install one itself.
        body.run("Build", &format!("{} --toolkit {toolkit}", self.build_command()));
        body.run("Test without a GPU", &shell::script(&self.cpu.test));
        body.finish(self.place(Map::new()))
    }

    /// Every member is built, unless the workspace has chosen some.
    fn build_command(&self) -> &'static str {
        match self.repository.has_default_members {
            true => "cargo gpu build --locked",
            false => "cargo gpu build --locked --workspace",
        }
    }

    fn build(&self, bundles: &[Bundle]) -> Map {
        let has_features = bundles.iter().any(|bundle| !bundle.features.is_empty());
        let has_sanitizer = bundles.iter().any(|bundle| bundle.sanitizer);
        let rows = bundles.iter().map(|bundle| {
            let features = (!bundle.features.is_empty()).then(|| join(&bundle.features, ","));
            Map::new()
                .set("bundle", &*bundle.name)
                .set("toolkit", bundle.toolkit.to_string())
                .set("archs", arch_list(&bundle.archs))
                .set_some("features", features.as_deref().map(yaml::text))
                .set_some("sanitizer", bundle.sanitizer.then(|| Node::bare(true)))
        });

        let mut body = Body::default();
        body.set("MATRIX_TOOLKIT", "${{ matrix.toolkit }}");
        body.set("MATRIX_ARCHS", "${{ matrix.archs }}");
        let release = if self.cpu.release { " --release" } else { "" };
        let mut command = vec![
            format!("{}{release}", self.build_command()),
            r#"--toolkit "$MATRIX_TOOLKIT" --arch "$MATRIX_ARCHS""#.to_owned(),
        ];
        if has_features {
            body.set("MATRIX_FEATURES", "${{ matrix.features }}");
            command.push(r#"${MATRIX_FEATURES:+--features "$MATRIX_FEATURES"}"#.to_owned());
        }
        if has_sanitizer {
            body.set("MATRIX_SANITIZER", "${{ matrix.sanitizer }}");
            command.push("${MATRIX_SANITIZER:+--with-sanitizer}".to_owned());
        }
        command.push(format!(r#"--bundle "$RUNNER_TEMP/{ARCHIVE}""#));

        self.prepare(&mut body, "${{ matrix.bundle }}");
        body.run("Build and verify", &command.join(" \\\n  "));
        let upload = Map::new().set("name", "Upload the bundle");
        body.push(job::upload(upload, "${{ matrix.bundle }}", ARCHIVE, "error"));
        let head = Map::new().set("name", "build ${{ matrix.bundle }}");
        body.finish(self.place(head.set("strategy", job::strategy(rows))))
    }

    fn place(&self, head: Map) -> Map {
        let Cpu { runner, container, timeout_minutes, .. } = self.cpu;
        head.set("runs-on", job::runs_on(runner, job::labels(&runner.labels)))
            .set_some("container", container.as_deref().map(yaml::text))
            .set("timeout-minutes", Node::bare(timeout_minutes.0))
            .set_some("defaults", job::in_workspace(self.paths))
    }

    /// The steps after which `cargo gpu` works.
    fn prepare(&self, body: &mut Body, cache_name: &str) {
        for (name, value) in &self.cpu.env {
            body.set_text(name, value);
        }
        body.check_out();
        body.set_up(&self.cpu.setup, None);
        body.push(self.cache(cache_name));
        let script = self.cpu.install.as_deref().map(shell::script);
        if let Some(script) = script.or_else(|| self.installs().then(|| self.cargo_install())) {
            body.run("Install cargo gpu", &script);
        }
    }

    fn installs(&self) -> bool {
        self.cpu.install.is_none() && !self.repository.has_alias
    }

    fn cargo_install(&self) -> String {
        let arguments = self.repository.install.iter().filter(|word| *word != "--locked");
        let arguments = join(arguments.map(|word| shell::quote(word)), " ");
        format!(
            "cargo install --locked --root \"$HOME/{INSTALL_ROOT}\" {arguments}\n\
             echo \"$HOME/{INSTALL_ROOT}/bin\" >> \"$GITHUB_PATH\""
        )
    }

    fn cache(&self, name: &str) -> Map {
        let shared = [
            ".cargo/registry",
            ".cargo/git",
            ".cache/cargo-gpu/toolkits",
            ".cache/cargo-gpu/cache",
        ];
        let in_home = shared.into_iter().chain(self.installs().then_some(INSTALL_ROOT));
        let folders = in_home.map(|folder| format!("~/{folder}"));
        let folders = folders.chain([self.paths.workspace_pattern("target")]);

        // The workflow's own file is in the key, since it names the tool, features and profile.
        let locks = ["Cargo.lock", lock::FILE_NAME].map(|it| self.paths.workspace_pattern(it));
        let files = locks.into_iter().chain([self.paths.workflow_pattern()]);
        let files = join(files.map(|file| format!("'{}'", file.replace('\'', "''"))), ", ");
        let with = Map::new()
            .set("path", yaml::text(&(join(folders, "\n") + "\n")))
            .set("key", format!("gpu-{name}-${{{{ hashFiles({files}) }}}}"));
        Map::new().set("uses", job::CACHE).set("with", with)
    }
}

fn arch_list(targets: &[Target]) -> String {
    join(targets.iter().map(|target| target.bare()), ",")
}
