//! Runs the toolkit's programs.
//!
//! nvcc pastes its arguments, and the absolute path of its source, into shell commands. So it
//! gets plain paths only, and users' text reaches the preprocessor in a response file.

mod debug_info;
mod dry_run;
mod failure;
pub(crate) mod images;
mod kept;
pub(crate) mod nvcc;
pub(crate) mod pass;
pub(crate) mod source;
