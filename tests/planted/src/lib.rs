//! The fatbins of the planted kernels.

include!(concat!(env!("OUT_DIR"), "/gpu.rs"));
