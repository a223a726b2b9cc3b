//! Whether the machine has the GPUs that a run is meant for.

use std::str::FromStr;

use gpu_core::{Error, arch::Sm, join, machine::Driver, target};
use serde::{Deserialize, Serialize};

/// The value of `--expect`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExpectedArchs(pub Vec<Sm>);

impl FromStr for ExpectedArchs {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self, Error> {
        Ok(Self(target::parse_fixed(list)?.into_iter().map(|target| target.arch.sm).collect()))
    }
}

/// Fails unless there is a GPU, and every one is as expected.
pub fn require_gpus(driver: &Driver, expected: Option<&ExpectedArchs>) -> Result<(), Error> {
    if let Some(problem) = driver.problem() {
        return Err(problem);
    }
    let Some(ExpectedArchs(archs)) = expected else { return Ok(()) };
    match driver.gpus.iter().find(|gpu| !archs.contains(&gpu.arch)) {
        Some(gpu) => Err(Error::machine(format!(
            "{} was expected, and this machine has {gpu}",
            join(archs, " or ")
        ))
        .hint("check the runner's labels, or hide the other GPUs with CUDA_VISIBLE_DEVICES")),
        None => Ok(()),
    }
}
