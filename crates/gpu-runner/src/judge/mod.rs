//! Decides what passes. Nothing here does IO, so each rule has a unit test beside it.

pub(crate) mod blame;
pub(crate) mod command;
pub(crate) mod control;
pub(crate) mod driver_codes;
pub(crate) mod faults;
pub(crate) mod knock_out;
mod libtest_summary;
pub(crate) mod listing;
pub(crate) mod sanitizer;
pub(crate) mod smoke_steps;
pub(crate) mod suite;
pub(crate) mod test_verdict;
pub(crate) mod wanted_kernels;
pub(crate) mod warnings;
