//! Renders a matrix as a GitHub Actions workflow.
//!
//! The workflow itself is in the folder `template`. This file gathers the values that fill it in.

mod env;
mod group;
mod render;
mod repository;
mod time_limit;
mod tool;

use gpu_core::{Result, join, lock, target::Target, vars};
use minijinja::{Value, context, value::Serde};

use self::{env::JobEnv, repository::WorkflowPaths, tool::InstallStep};
pub use self::{
    repository::{DEFAULT_PATH, Repository},
    tool::ToolSource,
};
use crate::{bundle::PlannedBundle, check::MARKER, matrix::Matrix};

const CARGO_TEST: &str = "cargo test --locked --workspace";

impl Matrix {
    /// The text of the workflow's file.
    pub fn workflow(&self, repository: &Repository<'_>) -> Result<String> {
        let paths = WorkflowPaths::new(repository)?;
        let config = &self.config;
        let mut cpu_env = JobEnv::default();
        cpu_env.set_all(&config.cpu.env);
        let bundles = self
            .bundles
            .iter()
            .map(|bundle| context! { archs => arch_list(&bundle.archs), ..Serde(bundle) });
        let values = context! {
            marker => MARKER,
            has_cargo => config.has_cargo,
            has_artifacts => config.has_artifacts,
            cpu_test => config.cpu.test.as_deref().map(String::as_str).or(config.has_cargo.then_some(CARGO_TEST)),
            notes => Serde(self.notes()),
            events => Serde(&config.on),
            branches => Serde(&config.branches),
            schedule => Serde(&config.schedule),
            accept_untested_forks => config.accept_untested_forks,
            submodules => config.submodules,
            lfs => config.lfs,
            folder => paths.folder(),
            workflow_file => paths.workflow_from_workspace(),
            has_default_members => repository.has_default_members,
            install => Serde(self.install_step(repository)),
            cache => cache_values(&paths),
            cpu => context! {
                runner => Serde(config.cpu.runner()),
                container => Serde(config.cpu.container()),
                has_default_runner => config.cpu.has_default_runner(),
                has_default_image => config.cpu.has_default_image(),
                may_be_gpu_machine => self.may_build_on_gpu_machine(),
                ..Serde(&config.cpu)
            },
            cpu_env => Serde(cpu_env),
            tested_bundle => self.tested_bundle().name.clone(),
            test_env => Serde(self.test_env()),
            bundles => bundles.collect::<Value>(),
            gpu_groups => Serde(group::group_jobs(&self.jobs, config)),
            pins_libraries => self.pins_libraries,
            secrets => Serde(self.secrets()),
            runpod_key => vars::RUNPOD_KEY,
        };
        Ok(render::render(values).expect("the built-in template renders with any values"))
    }

    /// Whether the workflow takes the tool from [`Repository::tool`].
    pub fn installs_from_source(&self, repository: &Repository<'_>) -> bool {
        !matches!(self.install_step(repository), InstallStep::Script | InstallStep::Alias)
    }

    fn install_step(&self, repository: &Repository<'_>) -> InstallStep {
        if self.config.cpu.install.is_some() {
            InstallStep::Script
        } else if repository.has_alias && self.config.has_cargo {
            InstallStep::Alias
        } else {
            InstallStep::from_source(repository.tool, &self.config.cpu)
        }
    }

    fn may_build_on_gpu_machine(&self) -> bool {
        let cpu = self.config.cpu.runner();
        !cpu.is_github_hosted()
            && self.jobs.iter().any(|job| !job.runner.is_remote() && cpu.also_matches(&job.runner))
    }

    /// The bundle whose job goes on to run the tests that need no GPU.
    fn tested_bundle(&self) -> &PlannedBundle {
        let is_default = |bundle: &&PlannedBundle| bundle.toolkit == self.default_toolkit;
        self.bundles.iter().find(is_default).unwrap_or(&self.bundles[0])
    }

    /// With these variables, plain cargo asks for the kernels that the bundle's build has cached.
    fn test_env(&self) -> JobEnv {
        let (bundle, mut env) = (self.tested_bundle(), JobEnv::default());
        let mut set_unless_configured = |name: &str, value: &str| {
            if self.config.cpu.env.keys().all(|configured| &**configured != name) {
                env.set(name, value);
            }
        };
        if bundle.toolkit != self.default_toolkit {
            set_unless_configured(vars::TOOLKIT, &bundle.toolkit.to_string());
        }
        if bundle.archs != self.locked_archs {
            set_unless_configured(vars::ARCH, &arch_list(&bundle.archs));
        }
        if bundle.sanitizer {
            set_unless_configured(vars::LINEINFO, "1");
        }
        env
    }
}

fn cache_values(paths: &WorkflowPaths<'_>) -> Value {
    let hash = |pattern: String| format!("${{{{ hashFiles('{}') }}}}", pattern.replace('\'', "''"));
    context! {
        target => paths.workspace_pattern("target"),
        cargo_lock_hash => hash(paths.workspace_pattern("Cargo.lock")),
        gpu_lock_hash => hash(paths.workspace_pattern(lock::FILE_NAME)),
        workflow_hash => hash(paths.workflow_pattern()),
    }
}

fn arch_list(targets: &[Target]) -> String {
    join(targets.iter().map(|target| target.bare()), ",")
}
