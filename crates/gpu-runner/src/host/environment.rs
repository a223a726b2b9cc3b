//! Gives the locked environment to the programs that the command starts.

use std::{
    ffi::OsString,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_core::{
    arch::Arch,
    image::{Code, Image},
    join,
    machine::DriverState,
    target::{self, Target},
    vars,
};
use gpu_host::{env, setup::Setup, store::Store, toolkit::Toolkit};

use super::machine::{LIBRARY_PATH, TestHost};

/// Where cudarc and others look for a toolkit when no variable names one.
const USUAL_TOOLKITS: [&str; 2] = ["/usr/local/cuda", "/opt/cuda"];

/// Above the descriptors that shell scripts choose for themselves.
const LOWEST_FREE_DESCRIPTOR: i32 = 200;

impl TestHost {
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
        self.prepend("CPATH", environment.header_folders())
    }

    /// Lets a program start that links the environment's libraries, or the driver.
    pub fn add_libraries_for_running(&mut self, setup: &Setup) -> Result<()> {
        self.prepend(LIBRARY_PATH, setup.environment.run_folders())?;
        let Some(stub_folder) = setup.environment.driver_stub_folder() else { return Ok(()) };
        if matches!(self.driver()?.state, DriverState::Missing(why) if why.contains("No such file"))
        {
            let mut list = self.variable(LIBRARY_PATH).unwrap_or_default();
            list.extend([":".into(), only_on_this_machine(&stub_folder)?.into_os_string()]);
            self.set(&[LIBRARY_PATH], list);
            self.set(&[vars::DRIVER_STUB], "1");
        }
        Ok(())
    }

    fn set(&mut self, names: &[&str], value: impl Into<OsString>) {
        let value = value.into();
        self.env.extend(names.iter().map(|name| ((*name).to_owned(), value.clone())));
    }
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
    let opened = fs_err::File::open(folder)?;
    // SAFETY: the descriptor is open. Its copy is never closed, and unlike it survives `exec`.
    let copy = unsafe { libc::fcntl(opened.as_raw_fd(), libc::F_DUPFD, LOWEST_FREE_DESCRIPTOR) };
    if copy < 0 {
        return Err(std::io::Error::last_os_error().into());
    }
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
