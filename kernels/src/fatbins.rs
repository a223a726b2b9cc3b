//! The compiled code of each source. Empty when the crate was built without kernels.

include!(concat!(env!("OUT_DIR"), "/gpu.rs"));
