//! The checks on lengths and indices, which a wrapper shares with its reference.

use crate::error::{KernelError, Result};

pub(crate) fn check_len(buffer: &'static str, found: usize, expected: usize) -> Result<()> {
    if found == expected { Ok(()) } else { Err(KernelError::Length { buffer, found, expected }) }
}

pub(crate) fn check_indices(indices: &[u32], limit: usize) -> Result<()> {
    match indices.iter().position(|&index| index as usize >= limit) {
        Some(position) => Err(KernelError::Index { position, index: indices[position], limit }),
        None => Ok(()),
    }
}

/// The number of elements in a matrix.
pub(crate) fn area(rows: usize, width: usize) -> Result<usize> {
    rows.checked_mul(width).ok_or(KernelError::TooLarge)
}

/// The number of rows in a matrix of `len` elements.
pub(crate) fn height(len: usize, width: usize) -> Result<usize> {
    if !len.is_multiple_of(width) {
        return Err(KernelError::Ragged { len, width });
    }
    Ok(len.checked_div(width).unwrap_or(0))
}
