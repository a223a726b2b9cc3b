//! What differs between Unix and other systems.

#[cfg(not(unix))]
mod other;
#[cfg(unix)]
mod stream;
#[cfg(unix)]
mod unix;

#[cfg(not(unix))]
pub use other::*;
#[cfg(unix)]
pub(crate) use stream::Stream;
#[cfg(unix)]
pub use unix::*;
