//! Runs the toolkit's programs.
//!
//! nvcc pastes its arguments, and the absolute path of its source, into shell commands. So it
//! gets plain paths only, and users' text reaches the preprocessor in a response file.

mod images;
mod source;
mod steps;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use gpu_core::{Error, Result, failure, image::Image, join, plan::PlannedModule, vars};
use gpu_host::{env, scratch::Scratch, setup::Setup};

pub(super) use self::source::{Preview, preprocessor_options};

/// What a program's output is called in its scratch folder.
const PRODUCT: &str = "product";

pub(super) struct Nvcc<'a> {
    root: &'a Path,
    real_toolkit: &'a Path,
    toolkit: PathBuf,
    host_compiler: PathBuf,
    is_gcc: bool,
    pub(super) launcher: Option<PathBuf>,
    scratch: &'a Scratch,
    /// fatbinary's arguments, by the arguments of the nvcc call that they came from.
    packings: Mutex<HashMap<Vec<String>, Vec<String>>>,
}

/// A program's product, and what it said.
pub(super) struct Made {
    pub(super) product: Vec<u8>,
    pub(super) diagnostics: String,
}

impl<'a> Nvcc<'a> {
    pub(super) fn new(root: &'a Path, setup: &'a Setup, scratch: &'a Scratch) -> Result<Self> {
        let host_compiler = scratch.alias_compiler(&setup.host_compiler.path)?;
        let real_toolkit = &setup.environment.root;
        let toolkit = scratch.alias(real_toolkit)?;
        let launcher = env::path(vars::LAUNCHER);
        Ok(Self {
            root,
            real_toolkit,
            toolkit,
            host_compiler,
            is_gcc: setup.host_compiler.gcc_major.is_some(),
            launcher,
            scratch,
            packings: Mutex::default(),
        })
    }

    fn nvcc(&self, module: &PlannedModule, folder: &Scratch) -> Command {
        let mut command = self.program("nvcc", folder);
        command.arg("-ccbin").arg(&self.host_compiler).arg("-Wno-deprecated-gpu-targets");
        command.args(&module.flags.nvcc);
        command
    }

    fn program(&self, name: &str, folder: &Scratch) -> Command {
        self.command(&self.toolkit.join("bin").join(name), folder)
    }

    fn command(&self, program: &Path, folder: &Scratch) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root).env("LC_ALL", "C").env("TMPDIR", folder.path());
        // The first three are already among the module's flags.
        let read = [vars::PREPEND_FLAGS, vars::APPEND_FLAGS, vars::HOST_COMPILERS[0]];
        for variable in read.into_iter().chain(vars::WITHHELD_FROM_NVCC) {
            command.env_remove(variable);
        }
        command
    }

    fn make(&self, mut command: Command, module: &PlannedModule, folder: &Scratch) -> Result<Made> {
        let product = folder.file(PRODUCT);
        command.arg("-o").arg(&product);
        let diagnostics = self.run(command, module, folder)?;
        Ok(Made { product: fs_err::read(product)?, diagnostics })
    }

    fn run(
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
            Err(failure::of_compiler(&module.source, output.status.code(), &said))
        }
    }

    /// Undoes the aliases, and spells the package's files from its folder on.
    fn with_real_paths(&self, text: &str) -> String {
        let text =
            text.replace(&*self.toolkit.to_string_lossy(), &self.real_toolkit.to_string_lossy());
        let root = format!("{}/", self.root.display());
        join(text.lines().map(|line| line.strip_prefix(&root).unwrap_or(line)), "\n")
    }
}

/// `-gencode` makes what it names and no more, where `-arch` adds images of its own.
fn gencodes(images: &[Image]) -> Vec<String> {
    images.iter().map(|it| format!("-gencode=arch={},code={it}", Image::ptx(it.arch))).collect()
}

fn cannot_start(command: &Command, error: &std::io::Error) -> Error {
    Error::machine(format!("{} cannot be started: {error}", command.get_program().display())).hint(
        format!("check {}; for a toolkit, `cargo gpu sync` repairs the store", vars::LAUNCHER),
    )
}
