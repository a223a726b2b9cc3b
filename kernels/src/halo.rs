//! Packs the rows that a neighbouring rank needs into one buffer, ready to send.

use std::sync::Arc;

use cudarc::driver::{CudaStream, CudaView, CudaViewMut, DeviceSlice};

use crate::{
    error::Result,
    launch::{check_context, grid_of_threads},
    launchers::HaloKernels,
    shape,
};

/// The safe wrapper of `halo_pack`.
#[derive(Debug)]
pub struct HaloPack {
    kernels: HaloKernels,
    stream: Arc<CudaStream>,
}

impl HaloPack {
    /// Loads the kernel, to run on `stream`.
    pub fn load(stream: &Arc<CudaStream>) -> Result<Self> {
        Ok(Self { kernels: HaloKernels::load(stream.context())?, stream: stream.clone() })
    }

    /// Fills `send` with these `rows` of `field`, a row-major matrix with `width` columns.
    ///
    /// Rows may repeat and come in any order. `rows` comes from the host, where it can be checked.
    pub fn launch(
        &self,
        field: &CudaView<f32>,
        width: usize,
        rows: &[u32],
        send: &mut CudaViewMut<f32>,
    ) -> Result<()> {
        check_shapes(field.len(), width, rows)?;
        let n = shape::area(rows.len(), width)?;
        shape::check_len("send", send.len(), n)?;
        check_context(&self.stream, &[field.stream(), send.stream()])?;
        if n == 0 {
            return Ok(());
        }
        let grid = grid_of_threads(n)?;
        let rows = self.stream.clone_htod(rows)?;
        // SAFETY: `send` has `n` elements, `rows` has `n / width`, and each names a whole row of
        // `field`. `rows` is freed in stream order, so after the kernel.
        unsafe { self.kernels.halo_pack(&self.stream, grid, field, width, &rows, send, n) }?;
        Ok(())
    }
}

/// What [`HaloPack::launch`] leaves in `send`.
pub fn reference(field: &[f32], width: usize, rows: &[u32]) -> Result<Vec<f32>> {
    check_shapes(field.len(), width, rows)?;
    Ok(rows.iter().flat_map(|&row| &field[row as usize * width..][..width]).copied().collect())
}

fn check_shapes(field_len: usize, width: usize, rows: &[u32]) -> Result<()> {
    shape::check_indices(rows, shape::height(field_len, width)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::KernelError;

    const FIELD: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

    #[test]
    fn rows_come_in_the_order_asked_and_may_repeat() {
        assert_eq!(reference(&FIELD, 2, &[2, 0, 2]), Ok(vec![5.0, 6.0, 1.0, 2.0, 5.0, 6.0]));
    }

    #[test]
    fn no_rows_give_an_empty_message() {
        assert_eq!(reference(&FIELD, 2, &[]), Ok(vec![]));
        assert_eq!(reference(&[], 0, &[]), Ok(vec![]));
    }

    #[test]
    fn a_row_outside_the_field_is_refused() {
        let error = KernelError::Index { position: 1, index: 3, limit: 3 };
        assert_eq!(reference(&FIELD, 2, &[0, 3]), Err(error));
    }

    #[test]
    fn a_field_with_a_partial_row_is_refused() {
        assert_eq!(reference(&FIELD, 4, &[0]), Err(KernelError::Ragged { len: 6, width: 4 }));
        assert_eq!(reference(&FIELD, 0, &[0]), Err(KernelError::Ragged { len: 6, width: 0 }));
    }
}
