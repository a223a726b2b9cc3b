//! Why a kernel was not launched.

use std::fmt;

use cudarc::driver::DriverError;

/// The result of everything in this crate.
pub type Result<T, E = KernelError> = std::result::Result<T, E>;

/// Why a kernel was not launched.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelError {
    /// libcuda could not be loaded.
    NoDriver,
    /// The driver refused a call.
    Driver(DriverError),
    /// A buffer's length does not follow from the other arguments.
    Length {
        /// The argument's name.
        buffer: &'static str,
        /// The length that it has.
        found: usize,
        /// The length that it needs.
        expected: usize,
    },
    /// A matrix does not divide into whole rows.
    Ragged {
        /// The number of its elements.
        len: usize,
        /// The length of a row.
        width: usize,
    },
    /// A token or a row number points outside its matrix.
    Index {
        /// Where it is in its list.
        position: usize,
        /// Its value.
        index: u32,
        /// What it must be less than.
        limit: usize,
    },
    /// A buffer is in another context than the kernel, such as that of another GPU.
    ForeignBuffer,
    /// The work does not fit in one launch.
    TooLarge,
}

impl fmt::Display for KernelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDriver => f.write_str("libcuda was not found; install an NVIDIA driver"),
            Self::Driver(error) => write!(f, "the CUDA driver failed: {error}"),
            Self::Length { buffer, found, expected } => {
                write!(f, "`{buffer}` has length {found}, and needs {expected}")
            }
            Self::Ragged { len, width } => {
                write!(f, "a matrix of length {len} does not divide into rows of {width}")
            }
            Self::Index { position, index, limit } => {
                write!(f, "index {index}, at position {position}, is not below {limit}")
            }
            Self::ForeignBuffer => f.write_str("a buffer is in another context than the kernel"),
            Self::TooLarge => f.write_str("the work does not fit in one launch"),
        }
    }
}

impl std::error::Error for KernelError {}

impl From<DriverError> for KernelError {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}
