//! Judges what was built. Nothing here does IO.

pub(crate) mod budgets;
pub(crate) mod contents;
