//! Asks the driver how much room each GPU has for more processes. It runs in a child process.

use cudarc::driver::{
    CudaContext, DriverError,
    sys::{CUcomputemode, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE},
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct GpuRoom {
    /// In bytes.
    pub(crate) free_memory: u64,
    /// Whether only one process at a time can have a context on it.
    pub(crate) is_exclusive: bool,
}

pub(super) fn of_gpu(ordinal: usize) -> Result<GpuRoom, DriverError> {
    let context = CudaContext::new(ordinal)?;
    let (free, _total) = context.mem_get_info()?;
    let mode = context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)?;
    Ok(GpuRoom {
        free_memory: free as u64,
        is_exclusive: mode != CUcomputemode::CU_COMPUTEMODE_DEFAULT as i32,
    })
}
