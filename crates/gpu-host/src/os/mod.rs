//! What differs between Unix and other systems.

mod lock_kinds;
#[cfg(not(unix))]
mod other;
#[cfg(unix)]
mod unix;

pub use lock_kinds::Access;
pub(crate) use lock_kinds::IfTaken;
#[cfg(not(unix))]
pub(crate) use other::*;
#[cfg(unix)]
pub(crate) use unix::*;
