//! Turns calls into artifacts, running only the compilers that the cache cannot stand in for.
//!
//! An artifact is made in steps, so that they run side by side and are cached apart: a source
//! becomes PTX for each arch, PTX becomes SASS, and the images are packed. A static library's
//! object is compiled with the first arch, and then gets that fatbin. Anything with flags that we
//! do not know is one plain nvcc call.

mod call_state;
mod estimate;
mod memory;
pub(crate) mod pipeline;
pub(crate) mod session;
mod steps;
