//! The group `hopper`, for sm_90 and newer: `max(a + b, c, 0)` in one DPX instruction.

use std::sync::Arc;

use cudarc::driver::{CudaStream, CudaView, CudaViewMut, DeviceSlice};

use crate::{
    error::Result,
    launch::{check_context, grid_of_threads},
    launchers::AddMaxReluKernels,
    shape,
};

/// The safe wrapper of `add_max_relu`.
#[derive(Debug)]
pub struct AddMaxRelu {
    kernels: AddMaxReluKernels,
    stream: Arc<CudaStream>,
}

impl AddMaxRelu {
    /// Loads the kernel, to run on `stream`. Fails on a GPU older than Hopper, and when the build
    /// had no target that new.
    pub fn load(stream: &Arc<CudaStream>) -> Result<Self> {
        Ok(Self { kernels: AddMaxReluKernels::load(stream.context())?, stream: stream.clone() })
    }

    /// Sets `out` to `max(a + b, c, 0)`, where the sum wraps. All four must be equally long.
    pub fn launch(
        &self,
        a: &CudaView<i32>,
        b: &CudaView<i32>,
        c: &CudaView<i32>,
        out: &mut CudaViewMut<i32>,
    ) -> Result<()> {
        let n = a.len();
        check_shapes(n, b.len(), c.len())?;
        shape::check_len("out", out.len(), n)?;
        check_context(&self.stream, &[a.stream(), b.stream(), c.stream(), out.stream()])?;
        if n == 0 {
            return Ok(());
        }
        let grid = grid_of_threads(n)?;
        // SAFETY: the kernel touches the first `n` elements of each buffer, and all have that many.
        unsafe { self.kernels.add_max_relu(&self.stream, grid, a, b, c, out, n) }?;
        Ok(())
    }
}

/// What [`AddMaxRelu::launch`] leaves in `out`.
pub fn reference(a: &[i32], b: &[i32], c: &[i32]) -> Result<Vec<i32>> {
    check_shapes(a.len(), b.len(), c.len())?;
    Ok(a.iter().zip(b).zip(c).map(|((&a, &b), &c)| a.wrapping_add(b).max(c).max(0)).collect())
}

fn check_shapes(a_len: usize, b_len: usize, c_len: usize) -> Result<()> {
    shape::check_len("b", b_len, a_len)?;
    shape::check_len("c", c_len, a_len)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::KernelError;

    #[test]
    fn the_sum_or_c_or_zero_wins() {
        assert_eq!(reference(&[2, 2, -2], &[3, 3, -3], &[4, 6, -1]), Ok(vec![5, 6, 0]));
    }

    #[test]
    fn the_sum_wraps() {
        assert_eq!(reference(&[i32::MAX], &[1], &[7]), Ok(vec![7]));
    }

    #[test]
    fn different_lengths_are_refused() {
        let error = |buffer| Err(KernelError::Length { buffer, found: 0, expected: 1 });
        assert_eq!(reference(&[1], &[], &[1]), error("b"));
        assert_eq!(reference(&[1], &[1], &[]), error("c"));
    }
}
