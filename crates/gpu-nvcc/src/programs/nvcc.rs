//! Starts one of the toolkit's programs, and reads what it says.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, mpsc::Sender},
};

use gpu_core::{
    Error, Result, alloca::AllocaCallers, digest::Digest, image::Image, join, resources, vars,
    version::Version,
};
use gpu_host::{
    cmd,
    command::{Captured, Cmd},
    scratch::Scratch,
};

use super::failure;
use crate::{NvccCall, Toolchain};

/// What a program's output is called in its scratch folder.
pub(super) const PRODUCT: &str = "product";

pub(crate) struct Nvcc<'a> {
    pub(super) root: &'a Path,
    /// Its path in a source's code makes that code this checkout's alone.
    pub(super) project: Option<&'a str>,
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
    pub(super) warnings: Sender<String>,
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
    /// In the PTX that ptxas was given.
    pub(crate) alloca_callers: AllocaCallers,
}

impl<'a> Nvcc<'a> {
    pub(crate) fn new(
        root: &'a Path,
        project: Option<&'a str>,
        toolchain: &'a Toolchain,
        scratch: &'a Scratch,
        warnings: Sender<String>,
    ) -> Result<Self> {
        let Toolchain { environment, host_compiler, .. } = toolchain;
        Ok(Self {
            root,
            project,
            environment,
            environment_alias: scratch.alias(environment)?,
            host_compiler: scratch.alias_compiler(&host_compiler.path)?,
            is_gcc: host_compiler.gcc_major.is_some(),
            release: toolchain.release,
            is_quick: toolchain.is_quick,
            compiler_launcher: toolchain.compiler_launcher.clone(),
            scratch,
            packings: Mutex::default(),
            warnings,
        })
    }

    pub(super) fn nvcc(&self, call: &NvccCall, folder: &Scratch) -> Result<Command> {
        let mut command = self.nvcc_with_every_warning(call, folder)?;
        command.arg("-Wno-deprecated-gpu-targets");
        Ok(command)
    }

    pub(super) fn nvcc_with_every_warning(
        &self,
        call: &NvccCall,
        folder: &Scratch,
    ) -> Result<Command> {
        let mut command = self.program("nvcc", folder)?;
        command.arg("-ccbin").arg(&self.host_compiler).args(&call.flags.nvcc);
        Ok(command)
    }

    pub(super) fn program(&self, name: &str, folder: &Scratch) -> Result<Command> {
        self.command(&self.environment_alias.join("bin").join(name), folder)
    }

    pub(super) fn command(&self, program: &Path, folder: &Scratch) -> Result<Command> {
        let mut command = cmd!("{program}")?;
        command.current_dir(self.root).env("TMPDIR", folder.path());
        // The first three are already among the call's flags.
        let read = [vars::PREPEND_FLAGS, vars::APPEND_FLAGS, vars::HOST_COMPILERS[0]];
        for variable in read.into_iter().chain(vars::WITHHELD_FROM_NVCC) {
            command.env_remove(variable);
        }
        Ok(command)
    }

    pub(super) fn make(
        &self,
        mut command: Command,
        call: &NvccCall,
        folder: &Scratch,
    ) -> Result<ProgramOutput> {
        let product = folder.file(PRODUCT);
        command.arg("-o").arg(&product);
        let diagnostics = self.run(command, call, folder)?;
        Ok(ProgramOutput {
            product: fs_err::read(product)?,
            diagnostics,
            ..ProgramOutput::default()
        })
    }

    pub(super) fn run(
        &self,
        mut command: Command,
        call: &NvccCall,
        folder: &Scratch,
    ) -> Result<String> {
        let Captured { status, stdout, stderr } = capture(&mut command)?;
        let said = stdout + &stderr;
        let said =
            self.with_real_paths(call, &said.replace(&format!("{}/", folder.path().display()), ""));
        if status.success() {
            Ok(said.trim().to_owned())
        } else {
            Err(failure::compiler_error(&call.source, status.code(), &without_report(&said)))
        }
    }

    /// Undoes the aliases. For a kernel crate, it also makes paths relative to the package.
    pub(super) fn with_real_paths(&self, call: &NvccCall, text: &str) -> String {
        let text = text.replace(
            &*self.environment_alias.to_string_lossy(),
            &self.environment.to_string_lossy(),
        );
        if !call.is_from_manifest() {
            return text;
        }
        let root = format!("{}/", self.root.display());
        join(text.lines().map(|line| line.strip_prefix(&root).unwrap_or(line)), "\n")
    }
}

pub(crate) fn without_report(said: &str) -> String {
    join(said.lines().filter(|line| !resources::is_report_line(line)), "\n").trim().to_owned()
}

/// `-gencode` makes what it names and no more, where `-arch` adds images of its own.
pub fn gencodes(images: &[Image]) -> Vec<String> {
    images
        .iter()
        .map(|image| format!("-gencode=arch={},code={image}", Image::ptx(image.arch)))
        .collect()
}

pub(super) fn capture(command: &mut Command) -> Result<Captured> {
    command.capture().map_err(|error| {
        Error::machine(format!("{} cannot be started: {error}", command.get_program().display()))
            .hint(format!("correct {} if it names this program, or else run `cargo gpu sync` to repair the toolkit", vars::LAUNCHER))
    })
}
