//! What this machine has, and what a build would choose on it.

mod screen;
pub(crate) mod survey;
