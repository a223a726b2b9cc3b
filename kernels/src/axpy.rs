//! `y = a * x + y`.

use std::sync::Arc;

use cudarc::driver::{CudaStream, CudaView, CudaViewMut, DeviceSlice};

use crate::{
    error::Result,
    launch::{check_context, grid_of_threads},
    launchers::AxpyKernels,
    shape,
};

/// The safe wrapper of `axpy`.
#[derive(Debug)]
pub struct Axpy {
    kernels: AxpyKernels,
    stream: Arc<CudaStream>,
}

impl Axpy {
    /// Loads the kernel, to run on `stream`.
    pub fn load(stream: &Arc<CudaStream>) -> Result<Self> {
        Ok(Self { kernels: AxpyKernels::load(stream.context())?, stream: stream.clone() })
    }

    /// Adds `a * x` to `y`, which must be as long as `x`.
    pub fn launch(&self, a: f32, x: &CudaView<f32>, y: &mut CudaViewMut<f32>) -> Result<()> {
        let n = x.len();
        shape::check_len("y", y.len(), n)?;
        check_context(&self.stream, &[x.stream(), y.stream()])?;
        // The driver refuses an empty grid.
        if n == 0 {
            return Ok(());
        }
        let grid = grid_of_threads(n)?;
        // SAFETY: the kernel touches the first `n` elements of `x` and `y`, and both have that many.
        unsafe { self.kernels.axpy(&self.stream, grid, a, x, y, n) }?;
        Ok(())
    }
}

/// What [`Axpy::launch`] leaves in `y`, to the bit.
pub fn reference(a: f32, x: &[f32], y: &[f32]) -> Result<Vec<f32>> {
    shape::check_len("y", y.len(), x.len())?;
    Ok(x.iter().zip(y).map(|(&x, &y)| a.mul_add(x, y)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::KernelError;

    #[test]
    fn scales_x_and_adds_y() {
        assert_eq!(reference(3.0, &[1.0, -2.0], &[10.0, 20.0]), Ok(vec![13.0, 14.0]));
    }

    #[test]
    fn rounds_once() {
        let (above, below) = (1.0 + f32::EPSILON, 1.0 - f32::EPSILON);
        assert_eq!(reference(above, &[below], &[-1.0]), Ok(vec![-f32::EPSILON * f32::EPSILON]));
    }

    #[test]
    fn different_lengths_are_refused() {
        let error = KernelError::Length { buffer: "y", found: 1, expected: 2 };
        assert_eq!(reference(1.0, &[1.0, 2.0], &[1.0]), Err(error));
    }
}
