//! Keeps the file that `launchers` names in line with the kernels' parameters.

pub(crate) mod file;
mod kernel;
mod parameter;
mod render;
mod text;
