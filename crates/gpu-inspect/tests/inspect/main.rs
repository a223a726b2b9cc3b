//! One test program, so that it links once.

mod bytes;
mod cuobjdump;
mod judging;
mod properties;
mod reading;
