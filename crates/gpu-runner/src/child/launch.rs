//! Launches a kernel that does nothing, for the watcher to see. It runs in a child process.

use cudarc::{
    driver::{CudaContext, DriverError, LaunchConfig},
    nvrtc::Ptx,
};
use gpu_host::driver::Cuda;
use serde::{Deserialize, Serialize};

pub(crate) const EMPTY_KERNEL: &str = "cargo_gpu_empty";

#[derive(Serialize, Deserialize)]
pub(crate) struct TrialLaunch {
    /// Whether `libcuda.so.1` is the shim. CUDA's runtime and linked programs ask for that name.
    /// The launch cannot show this, since cudarc asks for `libcuda.so`.
    pub(crate) has_shim_as_driver: bool,
}

pub(super) fn trial() -> Result<TrialLaunch, DriverError> {
    empty_kernel()?;
    let shim = Cuda::open().ok().and_then(|cuda| cuda.file_with(gpu_watch::ENTER_TEST));
    Ok(TrialLaunch { has_shim_as_driver: shim.is_some() })
}

fn empty_kernel() -> Result<(), DriverError> {
    // Every supported driver compiles this version for every GPU that it supports.
    let ptx = format!(
        ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry {EMPTY_KERNEL}()\n{{\nret;\n}}\n"
    );
    let context = CudaContext::new(0)?;
    let kernel = context.load_module(Ptx::from_src(ptx))?.load_function(EMPTY_KERNEL)?;
    let one_thread =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    let stream = context.default_stream();
    // SAFETY: the kernel takes no argument and touches no memory.
    unsafe { stream.launch_builder(&kernel).launch(one_thread) }?;
    stream.synchronize()
}
