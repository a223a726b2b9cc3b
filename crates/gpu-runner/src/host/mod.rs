//! This machine as tests meet it.

mod environment;
pub mod gpus;
pub mod machine;
pub mod variables;
