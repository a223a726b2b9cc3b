//! The log-probability of one token in each row of logits.

use std::sync::Arc;

use cudarc::driver::{CudaStream, CudaView, CudaViewMut, DeviceSlice};

use crate::{
    error::Result,
    launch::{check_context, grid_of_blocks},
    launchers::FusedLogpKernels,
    shape,
};

/// The safe wrapper of `fused_logp`.
#[derive(Debug)]
pub struct FusedLogp {
    kernels: FusedLogpKernels,
    stream: Arc<CudaStream>,
}

impl FusedLogp {
    /// Loads the kernel, to run on `stream`.
    pub fn load(stream: &Arc<CudaStream>) -> Result<Self> {
        Ok(Self { kernels: FusedLogpKernels::load(stream.context())?, stream: stream.clone() })
    }

    /// Sets `logp[row]` to the log-softmax of that row of `logits`, at `tokens[row]`.
    ///
    /// `logits` has a row of `vocab` values for each token; minus infinity masks a value.
    /// `tokens` comes from the host, where it can be checked.
    pub fn launch(
        &self,
        logits: &CudaView<f32>,
        vocab: usize,
        tokens: &[u32],
        logp: &mut CudaViewMut<f32>,
    ) -> Result<()> {
        check_shapes(logits.len(), vocab, tokens)?;
        shape::check_len("logp", logp.len(), tokens.len())?;
        check_context(&self.stream, &[logits.stream(), logp.stream()])?;
        if tokens.is_empty() {
            return Ok(());
        }
        let grid = grid_of_blocks(tokens.len())?;
        let tokens = self.stream.clone_htod(tokens)?;
        // SAFETY: each block has its own row of `logits`, token and element of `logp`, and every
        // token is below `vocab`. `tokens` is freed in stream order, so after the kernel.
        unsafe { self.kernels.fused_logp(&self.stream, grid, logits, vocab, &tokens, logp) }?;
        Ok(())
    }
}

/// What [`FusedLogp::launch`] computes, worked out in double precision.
pub fn reference(logits: &[f32], vocab: usize, tokens: &[u32]) -> Result<Vec<f32>> {
    check_shapes(logits.len(), vocab, tokens)?;
    let logp = |(row, &token): (usize, &u32)| {
        let row = &logits[row * vocab..][..vocab];
        let peak = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let shifted = |logit: f32| f64::from(logit) - f64::from(peak);
        let sum: f64 = row.iter().map(|&logit| shifted(logit).exp()).sum();
        (shifted(row[token as usize]) - sum.ln()) as f32
    };
    Ok(tokens.iter().enumerate().map(logp).collect())
}

fn check_shapes(logits_len: usize, vocab: usize, tokens: &[u32]) -> Result<()> {
    shape::check_len("logits", logits_len, shape::area(tokens.len(), vocab)?)?;
    shape::check_indices(tokens, vocab)
}

#[cfg(test)]
mod tests {
    use std::f32::consts::LN_2;

    use super::*;
    use crate::error::KernelError;

    #[test]
    fn each_row_gives_the_probability_of_its_own_token() {
        let logits = [1.0, 3.0, 4.0, 1.0].map(f32::ln);
        let logp = reference(&logits, 2, &[1, 0]).unwrap();
        assert!((logp[0].exp() - 0.75).abs() < 1e-6, "{logp:?}");
        assert!((logp[1].exp() - 0.8).abs() < 1e-6, "{logp:?}");
    }

    #[test]
    fn large_logits_neither_overflow_nor_vanish() {
        assert_eq!(reference(&[1e30, 1e30, -1e30, -1e30], 2, &[0, 1]), Ok(vec![-LN_2; 2]));
    }

    #[test]
    fn a_masked_logit_has_no_weight() {
        let row = [5.0, f32::NEG_INFINITY];
        assert_eq!(reference(&[row, row].concat(), 2, &[0, 1]), Ok(vec![0.0, f32::NEG_INFINITY]));
    }

    #[test]
    fn no_rows_give_no_values() {
        assert_eq!(reference(&[], 0, &[]), Ok(vec![]));
    }

    #[test]
    fn a_token_outside_the_vocabulary_is_refused() {
        let error = |position, index, limit| Err(KernelError::Index { position, index, limit });
        assert_eq!(reference(&[0.0; 4], 2, &[1, 2]), error(1, 2, 2));
        assert_eq!(reference(&[], 0, &[0]), error(0, 0, 0));
    }

    #[test]
    fn logits_of_the_wrong_size_are_refused() {
        let error = KernelError::Length { buffer: "logits", found: 3, expected: 4 };
        assert_eq!(reference(&[0.0; 3], 2, &[0, 0]), Err(error));
        assert_eq!(reference(&[], 1 << (usize::BITS - 1), &[0, 0]), Err(KernelError::TooLarge));
    }
}
