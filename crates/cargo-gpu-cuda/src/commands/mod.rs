//! The subcommands, a file each.

pub(crate) mod build;
pub(crate) mod cache;
pub(crate) mod completions;
pub(crate) mod detect;
pub(crate) mod exec;
pub(crate) mod hosts;
pub(crate) mod init;
pub(crate) mod inspect;
pub(crate) mod kernels;
pub(crate) mod lock;
pub(crate) mod matrix;
pub(crate) mod run;
pub(crate) mod sanitize;
pub(crate) mod smoke;
pub(crate) mod sync;
pub(crate) mod test;
