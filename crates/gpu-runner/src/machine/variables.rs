//! The variables of the programs that the command starts, with those of the locked environment.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    os::fd::IntoRawFd,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use gpu_core::{
    arch::Arch,
    image::{Code, Image},
    join,
    target::{self, Target},
    vars,
};
use gpu_host::{
    cmd, env,
    search_path::{LIBRARY_PATH, SearchPath},
    setup::Setup,
    store::Store,
    toolkit::Toolkit,
};

/// Where cudarc and others look for a toolkit when no variable names one.
const USUAL_TOOLKITS: [&str; 2] = ["/usr/local/cuda", "/opt/cuda"];

/// Above the descriptors that shell scripts choose for themselves.
const LOWEST_FREE_DESCRIPTOR: i32 = 200;

/// What programs get on top of this process's variables.
#[derive(Clone, Default)]
pub struct Variables(pub BTreeMap<String, OsString>);

impl From<BTreeMap<String, String>> for Variables {
    fn from(variables: BTreeMap<String, String>) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name, value.into())).collect())
    }
}

impl Variables {
    pub(crate) fn get(&self, name: &str) -> Option<OsString> {
        self.0.get(name).cloned().or_else(|| std::env::var_os(name))
    }

    pub fn command(&self, program: impl AsRef<Path>) -> io::Result<Command> {
        let program = program.as_ref();
        let mut command = cmd!("{program}")?;
        // Build scripts track some of these, so passing them on would make cargo and `cargo gpu`
        // rebuild after each other.
        let names = std::env::vars_os().map(|(name, _)| name);
        for name in names.filter(|name| name.to_str().is_some_and(is_set_by_cargo_run)) {
            command.env_remove(name);
        }
        command.envs(&self.0);
        Ok(command)
    }

    /// Puts folders first in a list such as `PATH`.
    pub fn prepend(
        &mut self,
        name: &str,
        folders: impl IntoIterator<Item = PathBuf>,
    ) -> Result<()> {
        self.set(&[name], SearchPath::parse(self.get(name)).prepend(folders).join()?);
        Ok(())
    }

    /// What dependencies' build scripts and the linker need. Build scripts do not track these
    /// variables, so taking turns with plain cargo rebuilds nothing.
    pub fn add_toolkit_for_cargo(&mut self, setup: &Setup) -> Result<()> {
        self.prepend("PATH", [setup.environment.bin()])?;
        self.prepend("LIBRARY_PATH", setup.environment.link_folders())?;
        // These are tracked, and worth a rebuild only if a script would take another toolkit.
        if scripts_would_find_another_toolkit(&setup.toolkit)? {
            self.set(&vars::TOOLKIT_ROOTS, &setup.environment.root);
        }
        if env::path("NVCC").is_some() {
            self.set(&["NVCC"], setup.environment.bin().join("nvcc"));
        }
        Ok(())
    }

    /// All that tools which know nothing of the lock look at.
    pub fn add_toolkit_for_any_tool(&mut self, setup: &Setup) -> Result<()> {
        let Setup { toolkit, environment, host_compiler, .. } = setup;
        self.add_toolkit_for_cargo(setup)?;
        self.set(&vars::TOOLKIT_ROOTS, &environment.root);
        self.set(&["CUDAToolkit_ROOT"], &environment.root);
        self.set(&["NVCC", "CUDACXX"], environment.bin().join("nvcc"));
        self.set(&[vars::TOOLKIT], toolkit.release().to_string());
        // Other tools take `g++`, which is not the locked one, or was passed over as too new.
        if host_compiler.locked.is_some() || !host_compiler.path.ends_with("g++") {
            self.set(&vars::HOST_COMPILERS, &host_compiler.path);
        }
        for (name, list) in target_lists(&setup.selection.targets) {
            self.set(&[name], list);
        }
        let flags = self.get(vars::APPEND_FLAGS).unwrap_or_default();
        let flags = flags.to_string_lossy().replace(vars::SCCACHE_BYPASS, "");
        self.set(
            &[vars::APPEND_FLAGS],
            format!("{} {}", flags.trim(), vars::SCCACHE_BYPASS).trim(),
        );
        self.prepend("CPATH", environment.header_folders())
    }

    /// For a machine with no driver.
    pub(super) fn add_driver_stub(&mut self, folder: &Path) -> Result<()> {
        let mut path = SearchPath::parse(self.get(LIBRARY_PATH));
        path.0.push(only_on_this_machine(folder)?);
        self.set(&[LIBRARY_PATH], path.join()?);
        self.set(&[vars::DRIVER_STUB], "1");
        Ok(())
    }

    pub fn set(&mut self, names: &[&str], value: impl Into<OsString>) {
        let value = value.into();
        self.0.extend(names.iter().map(|name| ((*name).to_owned(), value.clone())));
    }
}

/// Whether `cargo run` gives this variable to the program that it starts.
pub fn is_set_by_cargo_run(name: &str) -> bool {
    ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.starts_with(start))
        || name == "OUT_DIR"
}

fn scripts_would_find_another_toolkit(used: &Toolkit) -> Result<bool> {
    let mut folders: Vec<_> = vars::TOOLKIT_ROOTS.into_iter().filter_map(env::path).collect();
    if folders.is_empty() {
        folders
            .extend(USUAL_TOOLKITS.map(PathBuf::from).into_iter().filter(|folder| folder.exists()));
    }
    let store = Store::locate()?;
    let is_same = |folder: &PathBuf| {
        Toolkit::open(folder, &store).is_ok_and(|other| other.facts.nvcc == used.facts.nvcc)
    };
    Ok(!folders.iter().all(is_same))
}

/// A path to `folder` that lasts as long as this process, and leads nowhere on any other machine.
/// `srun` carries variables to a node that shares the store, where the stub would hide the driver.
fn only_on_this_machine(folder: &Path) -> Result<PathBuf> {
    let copy =
        rustix::io::fcntl_dupfd_cloexec(fs_err::File::open(folder)?, LOWEST_FREE_DESCRIPTOR)?;
    // It is never closed, and survives `exec`.
    rustix::io::fcntl_setfd(&copy, rustix::io::FdFlags::empty())?;
    let copy = copy.into_raw_fd();
    Ok(format!("/proc/{}/fd/{copy}", std::process::id()).into())
}

/// The targets as each kind of tool spells them, by the variable that it reads.
fn target_lists(targets: &[Target]) -> [(&'static str, String); 4] {
    let images = target::images(targets);
    let mut archs: Vec<_> = targets.iter().map(|target| target.arch).collect();
    archs.dedup();
    let cmake = images.iter().map(|Image { arch, code }| match code {
        Code::Sass => format!("{}-real", arch.bare()),
        Code::Ptx => format!("{}-virtual", arch.bare()),
    });
    let torch = archs.iter().map(|&arch: &Arch| {
        let ptx = if images.contains(&Image::ptx(arch)) { "+PTX" } else { "" };
        format!("{}.{}{}{ptx}", arch.sm.major(), arch.sm.minor(), arch.suffix())
    });
    [
        (vars::ARCH, join(targets.iter().map(|target| target.bare()), ",")),
        // Its readers take one plain number, and the oldest target's PTX runs on the others.
        ("CUDA_COMPUTE_CAP", join(archs.first().map(|arch| arch.sm.0), "")),
        ("CUDAARCHS", join(cmake, ";")),
        ("TORCH_CUDA_ARCH_LIST", join(torch, ";")),
    ]
}
