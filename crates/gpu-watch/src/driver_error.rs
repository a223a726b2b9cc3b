//! The driver's error codes. The shim compiles this file too.
#![allow(dead_code, unreachable_pub)]

use std::fmt;

/// A `CUresult` other than success.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DriverError(pub i32);

impl DriverError {
    pub const OUT_OF_MEMORY: Self = Self(2);

    /// Whether it leaves the context unusable, so that every later call gives it too.
    pub fn is_sticky(self) -> bool {
        matches!(self.0, 214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911)
    }

    /// Its name in cuda.h, less `CUDA_ERROR_`.
    pub fn name(self) -> Option<&'static str> {
        Some(match self.0 {
            1 => "INVALID_VALUE",
            2 => "OUT_OF_MEMORY",
            3 => "NOT_INITIALIZED",
            4 => "DEINITIALIZED",
            34 => "STUB_LIBRARY",
            36 => "CALL_REQUIRES_NEWER_DRIVER",
            46 => "DEVICE_UNAVAILABLE",
            100 => "NO_DEVICE",
            101 => "INVALID_DEVICE",
            102 => "DEVICE_NOT_LICENSED",
            200 => "INVALID_IMAGE",
            201 => "INVALID_CONTEXT",
            209 => "NO_BINARY_FOR_GPU",
            214 => "ECC_UNCORRECTABLE",
            216 => "CONTEXT_ALREADY_IN_USE",
            218 => "INVALID_PTX",
            220 => "NVLINK_UNCORRECTABLE",
            221 => "JIT_COMPILER_NOT_FOUND",
            222 => "UNSUPPORTED_PTX_VERSION",
            223 => "JIT_COMPILATION_DISABLED",
            224 => "UNSUPPORTED_EXEC_AFFINITY",
            226 => "CONTAINED",
            304 => "OPERATING_SYSTEM",
            400 => "INVALID_HANDLE",
            401 => "ILLEGAL_STATE",
            500 => "NOT_FOUND",
            700 => "ILLEGAL_ADDRESS",
            701 => "LAUNCH_OUT_OF_RESOURCES",
            702 => "LAUNCH_TIMEOUT",
            703 => "LAUNCH_INCOMPATIBLE_TEXTURING",
            709 => "CONTEXT_IS_DESTROYED",
            710 => "ASSERT",
            714 => "HARDWARE_STACK_ERROR",
            715 => "ILLEGAL_INSTRUCTION",
            716 => "MISALIGNED_ADDRESS",
            717 => "INVALID_ADDRESS_SPACE",
            718 => "INVALID_PC",
            719 => "LAUNCH_FAILED",
            720 => "COOPERATIVE_LAUNCH_TOO_LARGE",
            721 => "TENSOR_MEMORY_LEAK",
            800 => "NOT_PERMITTED",
            801 => "NOT_SUPPORTED",
            802 => "SYSTEM_NOT_READY",
            803 => "SYSTEM_DRIVER_MISMATCH",
            804 => "COMPAT_NOT_SUPPORTED_ON_DEVICE",
            805 => "MPS_CONNECTION_FAILED",
            806 => "MPS_RPC_FAILURE",
            807 => "MPS_SERVER_NOT_READY",
            808 => "MPS_MAX_CLIENTS_REACHED",
            809 => "MPS_MAX_CONNECTIONS_REACHED",
            810 => "MPS_CLIENT_TERMINATED",
            900 => "STREAM_CAPTURE_UNSUPPORTED",
            901 => "STREAM_CAPTURE_INVALIDATED",
            906 => "STREAM_CAPTURE_IMPLICIT",
            911 => "EXTERNAL_DEVICE",
            912 => "INVALID_CLUSTER_SIZE",
            999 => "UNKNOWN",
            _ => return None,
        })
    }
}

impl fmt::Display for DriverError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(formatter, "CUDA_ERROR_{name} ({})", self.0),
            None => write!(formatter, "CUDA error {}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_shown_by_its_name_and_its_number() {
        assert_eq!(DriverError(700).to_string(), "CUDA_ERROR_ILLEGAL_ADDRESS (700)");
        assert_eq!(DriverError(12_345).to_string(), "CUDA error 12345");
    }

    #[test]
    fn a_refusal_is_not_sticky() {
        assert!([700, 710, 716, 719].into_iter().all(|code| DriverError(code).is_sticky()));
        assert!(
            ![1, 2, 4, 600, 701, 709, 720].into_iter().any(|code| DriverError(code).is_sticky())
        );
    }
}
