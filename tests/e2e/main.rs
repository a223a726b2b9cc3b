//! End-to-end tests: the real command and cargo, on crates that each test makes.
//!
//! A test that needs a toolkit or another program is ignored under plain `cargo test`.
//! `cargo xtask test` installs those, and runs it.

mod support;

mod adoption;
mod awkward_text;
mod bad_input;
mod boundary;
mod build_command;
mod bundles;
mod candle;
mod compatibility;
mod detect;
mod double;
mod environment;
mod exec;
mod faults;
mod figures;
mod guides;
mod harnesses;
mod host_compiler;
mod hosts;
mod inspect;
mod interrupts;
mod kernel_faults;
mod launchers;
mod layouts;
mod libraries;
mod locking;
mod manual;
mod model;
mod mpi;
mod other_builders;
mod outputs;
mod own_toolkit;
mod packs;
mod prebuilt;
mod public_projects;
mod rebuilds;
mod remote;
mod renting;
mod running;
mod sanitize;
mod shapes;
mod smoke;
mod stages;
mod staleness;
mod surroundings;
mod targets;
mod test_command;
mod verification;
mod watcher;
mod watching;
mod workflow;
mod wrapper;
