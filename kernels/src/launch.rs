//! What all wrappers do alike: open a GPU, check the buffers and size the grid.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, LaunchConfig, sys};

use crate::error::{KernelError, Result};

/// A whole number of warps, which `fused_logp` relies on.
const BLOCK_THREADS: u32 = 256;
/// CUDA's limit on the first dimension of a grid.
const MAX_BLOCKS: u32 = i32::MAX as u32;

/// The default stream of the GPU at this place in CUDA's order.
pub fn open(ordinal: usize) -> Result<Arc<CudaStream>> {
    // Without libcuda, cudarc panics at its first call.
    // SAFETY: this runs the driver's initialisers, which any CUDA program relies on.
    if !unsafe { sys::is_culib_present() } {
        return Err(KernelError::NoDriver);
    }
    Ok(CudaContext::new(ordinal)?.default_stream())
}

/// `owners` are the streams of the buffers. An address is valid only in its own context.
pub(crate) fn check_context(stream: &CudaStream, owners: &[&Arc<CudaStream>]) -> Result<()> {
    let is_ours = owners.iter().all(|owner| owner.context() == stream.context());
    if is_ours { Ok(()) } else { Err(KernelError::ForeignBuffer) }
}

pub(crate) fn grid_of_blocks(count: usize) -> Result<LaunchConfig> {
    let count = u32::try_from(count).ok().filter(|count| *count <= MAX_BLOCKS);
    Ok(LaunchConfig {
        grid_dim: (count.ok_or(KernelError::TooLarge)?, 1, 1),
        block_dim: (BLOCK_THREADS, 1, 1),
        shared_mem_bytes: 0,
    })
}

/// The smallest grid with at least this many threads.
pub(crate) fn grid_of_threads(count: usize) -> Result<LaunchConfig> {
    grid_of_blocks(count.div_ceil(BLOCK_THREADS as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_block_counts_as_a_block() {
        let counts = [1, 256, 257].map(|count| grid_of_threads(count).unwrap().grid_dim.0);
        assert_eq!(counts, [1, 1, 2]);
    }

    #[test]
    fn a_grid_beyond_the_limit_is_refused_and_not_cut_short() {
        assert_eq!(grid_of_blocks(1 << 31).unwrap_err(), KernelError::TooLarge);
        assert_eq!(grid_of_threads(usize::MAX).unwrap_err(), KernelError::TooLarge);
    }
}
