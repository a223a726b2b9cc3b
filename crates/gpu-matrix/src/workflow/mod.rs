//! Renders a matrix as a GitHub Actions workflow.
//!
//! The workflow itself is in `template.yml.j2`. This file gathers the values that fill it in.

mod env;
mod group;
mod render;
mod repository;

use gpu_core::{Result, join, lock, target::Target, vars};
use minijinja::{Value, context, value::Serde};

pub use self::repository::{DEFAULT_PATH, Repository};
use self::{env::JobEnv, repository::WorkflowPaths};
use crate::{bundle, check::MARKER, matrix::Matrix, shell};

/// Where `cargo install` puts this tool, under the home folder. Nothing else is kept there, so
/// restoring it from the cache replaces nothing else.
const INSTALL_ROOT: &str = ".cache/cargo-gpu-install";

const CACHED_FOLDERS: &str = "\
~/.cargo/registry
~/.cargo/git
~/.cache/cargo-gpu/toolkits
~/.cache/cargo-gpu/compilers
~/.cache/cargo-gpu/cache
";

impl Matrix {
    /// The text of the workflow's file.
    pub fn workflow(&self, repository: &Repository<'_>) -> Result<String> {
        let paths = WorkflowPaths::of(repository)?;
        let config = &self.config;
        let mut build_env = JobEnv::default();
        build_env.set_all(&config.cpu.env);
        let install_arguments = repository.install.iter().filter(|word| *word != "--locked");
        let bundles = self
            .bundles
            .iter()
            .map(|bundle| context! { archs => arch_list(&bundle.archs), ..Serde(bundle) });
        let values = context! {
            marker => MARKER,
            notes => Serde(self.notes()),
            events => Serde(&config.on),
            branches => Serde(&config.branches),
            schedule => Serde(&config.schedule),
            folder => paths.folder(),
            workflow_file => paths.workflow_from_workspace(),
            has_alias => repository.has_alias,
            has_default_members => repository.has_default_members,
            install_root => INSTALL_ROOT,
            install_arguments => join(install_arguments.map(|word| shell::quote(word)), " "),
            cache => self.cache_values(repository, &paths),
            cpu => Serde(&config.cpu),
            default_toolkit => self.default_toolkit.to_string(),
            check_env => Serde(self.check_env()),
            build_env => Serde(build_env),
            bundles => bundles.collect::<Value>(),
            gpu_groups => Serde(group::group_jobs(&self.jobs)),
            pins_libraries => self.pins_libraries,
        };
        Ok(render::render(values).expect("the built-in template renders with any values"))
    }

    fn check_env(&self) -> JobEnv {
        let mut env = JobEnv::default();
        let targets = bundle::targets(&self.locked_archs, self.default_toolkit);
        // Plain cargo must also leave out the archs that this toolkit lacks, so a flag will not do.
        if targets != self.locked_archs && !targets.is_empty() {
            env.set(vars::ARCH, &arch_list(&targets));
        }
        env.set_all(&self.config.cpu.env);
        env
    }

    fn cache_values(&self, repository: &Repository<'_>, paths: &WorkflowPaths<'_>) -> Value {
        let mut folders = CACHED_FOLDERS.to_owned();
        if self.config.cpu.install.is_none() && !repository.has_alias {
            folders += &format!("~/{INSTALL_ROOT}\n");
        }
        folders += &format!("{}\n", paths.workspace_pattern("target"));
        // The workflow's own file is in the key, since it names the tool, features and profile.
        let key_files = [
            paths.workspace_pattern("Cargo.lock"),
            paths.workspace_pattern(lock::FILE_NAME),
            paths.workflow_pattern(),
        ];
        let quoted = key_files.map(|file| format!("'{}'", file.replace('\'', "''")));
        context! { paths => folders, key_files => quoted.join(", ") }
    }
}

fn arch_list(targets: &[Target]) -> String {
    join(targets.iter().map(|target| target.bare()), ",")
}
