//! What crosses the boundary between Rust and CUDA, from what the compilers leave behind.
//!
//! For device code that is the front end's output, and for host code the debug information. So no
//! source is compiled a second time to learn it. The cache keeps an excerpt of each, as lines of text.

mod c_syntax;
pub mod functions;
pub mod kernels;
mod layout;
mod source_facts;
pub mod types;
mod vector_types;
