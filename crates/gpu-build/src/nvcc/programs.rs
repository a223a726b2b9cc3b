//! Starts one of the toolkit's programs, and reads what it says.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use gpu_core::{
    Error, Result, digest::Digest, image::Image, join, resources, vars, version::Version,
};
use gpu_host::{env, scratch::Scratch, setup::Setup};

use super::failure;
use crate::plan::modules::PlannedModule;

/// What a program's output is called in its scratch folder.
pub(super) const PRODUCT: &str = "product";

pub(crate) struct Nvcc<'a> {
    pub(super) root: &'a Path,
    pub(super) environment: &'a Path,
    environment_alias: PathBuf,
    pub(super) host_compiler: PathBuf,
    pub(super) is_gcc: bool,
    pub(super) release: Version,
    pub(crate) is_quick: bool,
    /// Such as sccache.
    pub(crate) compiler_launcher: Option<PathBuf>,
    pub(super) scratch: &'a Scratch,
    /// fatbinary's arguments, by the arguments of the nvcc call that they came from.
    pub(super) packings: Mutex<HashMap<Vec<String>, Vec<String>>>,
}

/// A program's product, and what it said.
#[derive(Default)]
pub(crate) struct ProgramOutput {
    pub(crate) product: Vec<u8>,
    pub(crate) diagnostics: String,
    pub(crate) host_object: Option<Vec<u8>>,
    /// Equal for two archs whose device code fits the same host object.
    pub(crate) host_interface: Option<Digest>,
    /// For the launchers.
    pub(crate) declarations: Option<String>,
}

impl<'a> Nvcc<'a> {
    pub(crate) fn new(root: &'a Path, setup: &'a Setup, scratch: &'a Scratch) -> Result<Self> {
        let host_compiler = scratch.alias_compiler(&setup.host_compiler.path)?;
        let environment = &setup.environment.root;
        let environment_alias = scratch.alias(environment)?;
        let compiler_launcher = env::path(vars::LAUNCHER);
        Ok(Self {
            root,
            environment,
            environment_alias,
            host_compiler,
            is_gcc: setup.host_compiler.gcc_major.is_some(),
            release: setup.toolkit.release(),
            is_quick: setup.is_quick,
            compiler_launcher,
            scratch,
            packings: Mutex::default(),
        })
    }

    pub(super) fn nvcc(&self, module: &PlannedModule, folder: &Scratch) -> Command {
        let mut command = self.program("nvcc", folder);
        command.arg("-ccbin").arg(&self.host_compiler).arg("-Wno-deprecated-gpu-targets");
        command.args(&module.flags.nvcc);
        command
    }

    pub(super) fn program(&self, name: &str, folder: &Scratch) -> Command {
        self.command(&self.environment_alias.join("bin").join(name), folder)
    }

    pub(super) fn command(&self, program: &Path, folder: &Scratch) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root).env("LC_ALL", "C").env("TMPDIR", folder.path());
        // The first three are already among the module's flags.
        let read = [vars::PREPEND_FLAGS, vars::APPEND_FLAGS, vars::HOST_COMPILERS[0]];
        for variable in read.into_iter().chain(vars::WITHHELD_FROM_NVCC) {
            command.env_remove(variable);
        }
        command
    }

    pub(super) fn make(
        &self,
        mut command: Command,
        module: &PlannedModule,
        folder: &Scratch,
    ) -> Result<ProgramOutput> {
        let product = folder.file(PRODUCT);
        command.arg("-o").arg(&product);
        let diagnostics = self.run(command, module, folder)?;
        Ok(ProgramOutput {
            product: fs_err::read(product)?,
            diagnostics,
            ..ProgramOutput::default()
        })
    }

    pub(super) fn run(
        &self,
        mut command: Command,
        module: &PlannedModule,
        folder: &Scratch,
    ) -> Result<String> {
        let output = command.output().map_err(|error| cannot_start(&command, &error))?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let said =
            self.with_real_paths(&said.replace(&format!("{}/", folder.path().display()), ""));
        if output.status.success() {
            Ok(said.trim().to_owned())
        } else {
            Err(failure::of_compiler(&module.source, output.status.code(), &without_report(&said)))
        }
    }

    /// Undoes the aliases, and spells the package's files from its folder on.
    pub(super) fn with_real_paths(&self, text: &str) -> String {
        let text = text.replace(
            &*self.environment_alias.to_string_lossy(),
            &self.environment.to_string_lossy(),
        );
        let root = format!("{}/", self.root.display());
        join(text.lines().map(|line| line.strip_prefix(&root).unwrap_or(line)), "\n")
    }
}

pub(crate) fn without_report(said: &str) -> String {
    join(said.lines().filter(|line| !resources::is_report_line(line)), "\n").trim().to_owned()
}

/// `-gencode` makes what it names and no more, where `-arch` adds images of its own.
pub(super) fn gencodes(images: &[Image]) -> Vec<String> {
    images
        .iter()
        .map(|image| format!("-gencode=arch={},code={image}", Image::ptx(image.arch)))
        .collect()
}

pub(super) fn cannot_start(command: &Command, error: &std::io::Error) -> Error {
    Error::machine(format!("{} cannot be started: {error}", command.get_program().display())).hint(
        format!("check {}; for a toolkit, `cargo gpu sync` repairs the store", vars::LAUNCHER),
    )
}
