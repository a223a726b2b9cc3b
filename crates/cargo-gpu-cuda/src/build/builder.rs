//! Runs cargo until what it left behind is current.

use std::{collections::BTreeMap, ffi::OsString, process::Command, time::SystemTime};

use anyhow::Result;
use gpu_cache::machine::MachineInputs;
use gpu_core::{built, line_info::LineInfo, vars};
use gpu_host::{command::Cmd, env, files, lockfile, setup::Overrides};
use gpu_nvcc::Toolchain;
use gpu_runner::machine::{env_flags::resolve_env, variables::Variables};

use super::{
    editor, executables,
    guard::OutputGuard,
    other_builders::{Examiner, ScriptExaminer, failed_call},
    output_folders::OutputFolders,
    prepared::Prepared,
    receipts::{self, ReceiptCheck},
    verified::{CheckedPackage, VerifiedBuild},
    wrapping::Wrapping,
};
use crate::{
    cargo::{self, CargoConfig, CargoOutputs, CommandLine, MessageFormat},
    flags::BuildFlags,
    workspace::Workspace,
};

#[derive(derive_more::Deref)]
pub(crate) struct Builder<'a> {
    #[deref]
    prepared: Prepared<'a>,
    pub(crate) workspace: &'a Workspace,
    /// Whether cargo gets the variables that only other builders need.
    pub(crate) has_other_builders: bool,
    /// More variables for cargo, which build scripts may read. Every command gives it the same, so
    /// that taking turns rebuilds nothing.
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) message_format: MessageFormat,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(prepared: Prepared<'a>, workspace: &'a Workspace) -> Result<Self> {
        let mut env = resolve_env(&workspace.project.policy.env, &[]);
        // These choose what is built, which has been settled by now.
        env.retain(|name, _| !vars::is_read(name));
        let has_other_builders = workspace.has_other_builders()?;
        Ok(Self {
            prepared,
            workspace,
            has_other_builders,
            env,
            message_format: MessageFormat::Human,
        })
    }

    /// `cargo SUBCOMMAND` in the locked environment, with these variables as well.
    pub(crate) fn cargo(
        &self,
        subcommand: &str,
        flags: &BuildFlags,
        variables: Variables,
    ) -> Result<Command> {
        let wrapping = self.wrapping(self.is_release(profile(subcommand, flags))?)?;
        self.command(subcommand, flags, &self.variables(&wrapping, variables)?)
    }

    /// The command of `[build]` always has a release's targets, and may hold these same kernels.
    pub(crate) fn wrapping(&self, is_release: bool) -> Result<Wrapping> {
        Wrapping::new(self, is_release || self.project.policy.build.is_some())
    }

    /// All of cargo's variables that a build script may track, on top of these.
    pub(crate) fn variables(
        &self,
        wrapping: &Wrapping,
        mut variables: Variables,
    ) -> Result<Variables> {
        let mut from_flags = self.variables_from_flags();
        if self.has_other_builders {
            wrapping.add_for_any_builder(&mut variables)?;
            // That has set the same targets, in a spelling that does not depend on the flag's.
            from_flags.retain(|(name, _)| *name != vars::ARCH);
        } else {
            wrapping.add_for_kernel_crates(&mut variables)?;
        }
        variables.0.extend(from_flags.into_iter().map(|(name, value)| (name.to_owned(), value)));
        Ok(variables)
    }

    fn command(
        &self,
        subcommand: &str,
        flags: &BuildFlags,
        variables: &Variables,
    ) -> Result<Command> {
        let mut command = cargo::command(subcommand, &self.project.flags, variables)?;
        command.args(flags.for_cargo().0).env(vars::LOCK, &self.lock.path);
        command.envs((!self.project.flags.is_locked()).then_some((vars::MAY_WRITE, "1")));
        Ok(command)
    }

    /// Runs `cargo SUBCOMMAND`, and again if kernels that cargo took for fresh are not.
    pub(crate) fn run(
        &self,
        subcommand: &str,
        flags: &BuildFlags,
        more: &CommandLine,
    ) -> Result<VerifiedBuild> {
        let profile = profile(subcommand, flags);
        let is_release = self.is_release(profile)?;
        let wrapping = self.wrapping(is_release)?;
        Toolchain::new(&self.setup).check_quick(is_release)?;
        self.announce(&wrapping.setup.selection, is_release);
        let mut guard = OutputGuard::lock(&self.workspace.target_folder(flags), self.ui)?;
        let variables = self.variables(&wrapping, self.env.clone().into())?;
        let machine = MachineInputs::new(&wrapping.setup).with_variables(&variables.0);
        let examiner = Examiner::new(self, &wrapping, SystemTime::now());
        let mut scripts = ScriptExaminer::new(&examiner);
        let (mut jobs, mut has_retried) = (Vec::new(), false);
        let (outputs, mut packages, others) = loop {
            let mut command = self.command(subcommand, flags, &variables)?;
            command.args(&more.0);
            let mut outputs =
                cargo::build(self.ui, command, &self.in_use.toolkit, self.message_format)?;
            if let Some(failure) = outputs.script_failure {
                editor::show_failure(self.ui, self.workspace, self.message_format, &failure);
                return Err(failure.error.into());
            }
            jobs.append(&mut outputs.jobs);

            let Some(crates) = self.current_crates(&outputs, &machine, &mut guard, has_retried)?
            else {
                has_retried = true;
                continue;
            };
            let others = scripts.examine(&outputs, &crates);
            if let Some(others) = others.as_ref().ok().filter(|others| !others.stale.is_empty()) {
                others.stale.iter().try_for_each(|package| self.clean(package, flags, profile))?;
                continue;
            }
            editor::show_warnings(self.ui, self.workspace, self.message_format, &crates);
            if let Some(error) = outputs.failure {
                return Err(failed_call(&examiner).unwrap_or(error).into());
            }
            break (outputs, crates, others?);
        };

        self.repeat_warnings(&packages);
        if packages.is_empty() && !others.packages.is_empty() {
            self.ui.warn_all(self.caveats().into_iter().chain(wrapping.setup.selection.warning()));
        } else {
            // The build scripts have shown these, but only to people.
            self.ui.keep_warnings(self.caveats());
        }
        self.ui.warn_all(others.warnings);
        packages.extend(others.packages);
        self.warn_of_old_driver(&packages);
        let mut library_folders = outputs.library_folders();
        library_folders.retain(|folder| !folder.ends_with(built::LIBRARY_FOLDER));
        library_folders.push(self.setup.environment.lib());
        Ok(VerifiedBuild {
            executables: executables::examine(&outputs.artifacts, &packages)?,
            packages,
            uncompiled: others.uncompiled,
            shipped_files: Vec::new(),
            artifacts: outputs.artifacts,
            scripts: outputs.scripts,
            library_folders,
            folders: self.output_folders(flags, profile),
            selection: wrapping.setup.selection.clone(),
            jobs,
            guard,
        })
    }

    /// The kernel crates. `None` if one is stale, and cargo will now run its script again.
    fn current_crates(
        &self,
        outputs: &CargoOutputs,
        machine: &MachineInputs,
        guard: &mut OutputGuard,
        is_last_try: bool,
    ) -> Result<Option<Vec<CheckedPackage>>> {
        let (mut crates, mut is_current) = (Vec::new(), true);
        for check in receipts::examine(self.workspace, outputs, machine, guard)? {
            match check {
                ReceiptCheck::Current(found) => crates.push(found),
                ReceiptCheck::Stale { error, .. } if is_last_try => return Err(error.into()),
                ReceiptCheck::Stale { package, why, stamp, .. } => {
                    self.ui.status("Stale", format!("{package}: {why}"));
                    files::remove(&stamp)?;
                    is_current = false;
                }
            }
        }
        Ok(is_current.then_some(crates))
    }

    /// Nothing else makes cargo run another builder's script again. It also empties `OUT_DIR`, where
    /// CMake and others would find their old choices.
    fn clean(&self, package: &str, flags: &BuildFlags, profile: &str) -> Result<()> {
        let mut command = cargo::command("clean", &self.project.flags, &Variables::default())?;
        command.args(["--quiet", "--package", package, "--profile", profile]);
        command.args(
            flags
                .target_dir
                .iter()
                .flat_map(|folder| ["--target-dir".as_ref(), folder.as_os_str()]),
        );
        command.read().map_err(|error| error.hint("run `cargo clean`, and build again"))?;
        Ok(())
    }

    /// Build scripts get the same answer from cargo.
    pub(crate) fn is_release(&self, profile: &str) -> Result<bool> {
        let manifest = lockfile::read_text(&self.workspace.project.root.join("Cargo.toml"))?;
        Ok(CargoConfig::load()?.is_release(profile, &toml::from_str(&manifest)?))
    }

    /// Build scripts track these, so each is set only if a flag asks.
    fn variables_from_flags(&self) -> Vec<(&'static str, OsString)> {
        let Overrides { arch, toolkit, line_info, is_quick, is_release: _ } = &self.overrides;
        let switch = |is_on: bool| is_on.then(|| "1".into());
        let has_list = matches!(line_info, LineInfo::Sources(_));
        let asked = [
            (vars::ARCH, arch.clone().map(Into::into)),
            (vars::TOOLKIT, toolkit.clone().map(Into::into)),
            (vars::LINEINFO, switch(*line_info == LineInfo::Everywhere)),
            (vars::LINEINFO_SOURCES, has_list.then(|| line_info.to_string().into())),
            (vars::QUICK, switch(*is_quick)),
        ];
        let asked = asked.into_iter().filter_map(|(name, value)| Some((name, value?)));
        asked.chain(absolute_folder_variables(toolkit.as_deref())).collect()
    }

    fn output_folders(&self, flags: &BuildFlags, profile: &str) -> OutputFolders {
        let metadata = &self.workspace.metadata;
        let build = metadata.build_directory.clone().map(Into::into);
        OutputFolders::new(self.workspace.target_folder(flags), build, profile)
    }

    /// Cargo shows a script's warnings only for packages on this machine's disk.
    fn repeat_warnings(&self, crates: &[CheckedPackage]) {
        for CheckedPackage { name, built, .. } in crates.iter().filter(|found| !found.is_local) {
            self.ui.warn_all(built.warnings.iter().map(|warning| format!("{name}: {warning}")));
        }
    }
}

fn profile<'a>(subcommand: &'a str, flags: &'a BuildFlags) -> &'a str {
    flags.profile().unwrap_or(match subcommand {
        "test" | "bench" => subcommand,
        _ => "dev",
    })
}

/// Scripts run in their package's folder, where a relative path would mean another place.
fn absolute_folder_variables(
    toolkit: Option<&str>,
) -> impl Iterator<Item = (&'static str, OsString)> {
    let toolkit = toolkit.map(str::to_owned).or_else(|| env::text(vars::TOOLKIT));
    let folders = [
        (vars::HOME, env::text(vars::HOME)),
        (vars::CACHE, env::text(vars::CACHE).filter(|_| env::is_on(vars::CACHE))),
        (vars::TOOLKIT, toolkit.filter(|name| name.contains('/'))),
    ];
    folders.into_iter().filter_map(|(name, folder)| {
        let folder = folder.filter(|folder| !folder.starts_with('/'))?;
        Some((name, std::path::absolute(folder).ok()?.into()))
    })
}
