//! Keeps the file that `launchers` names in line with the kernels, the functions and their types.

mod changes;
pub(crate) mod file;
mod function;
mod items;
mod kernel;
mod mirror;
mod parameter;
mod render;
mod sections;
mod text;

pub(crate) use text::is_generated;
