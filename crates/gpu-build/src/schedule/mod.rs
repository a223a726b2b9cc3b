//! Turns modules into artifacts, running only the compilers that the cache cannot stand in for.
//!
//! A fatbin is made in steps, so that they run side by side and are cached apart: a source
//! becomes PTX for each arch, PTX becomes SASS, and the images are packed. A static library's
//! object, or anything with flags that we do not know, is one plain nvcc call.

mod memory;
pub(crate) mod pipeline;
mod pool;
pub(crate) mod session;
mod steps;
