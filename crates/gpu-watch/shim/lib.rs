//! The library that stands in front of `libcuda.so.1` inside a watched process.
//!
//! It uses the standard library alone, since build.rs compiles it with a plain rustc. Each wrapper
//! has the signature that cuda.h gives its function, and hands its arguments on as they came.
#![allow(non_snake_case)]

mod binaries;
mod contexts;
mod driver;
#[path = "../src/driver_error.rs"]
mod driver_error;
mod faults;
mod forms;
mod graphs;
mod handles;
mod journal;
mod launching;
mod loading;
mod lookup;
mod memory;
mod nodes;
#[path = "../src/record.rs"]
mod record;
mod test_keys;
