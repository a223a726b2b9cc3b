//! What the two ends of `--remote` tell each other. Both are the same version of this program.
//!
//! The paths are from the folder that the program starts in on the remote, which is sent back.

use anyhow::{Context, Result};
use gpu_core::Error;
use gpu_runner::{Report, RunRequest};
use serde::{Deserialize, Serialize};

/// The hidden subcommand that runs on the remote.
pub const COMMAND: &str = "__remote";
pub const BUNDLE: &str = "../bundle";
pub const LOGS: &str = "sanitizer-logs";
pub(crate) const REQUEST: &str = "request.json";
pub(crate) const REPLY: &str = "reply.json";

#[derive(Serialize, Deserialize)]
pub struct RemoteRequest {
    pub run: RunRequest,
    pub is_quiet: bool,
    pub is_offline: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RemoteReply {
    pub report: Report,
    pub error: Option<Error>,
    pub warnings: Vec<String>,
}

impl RemoteRequest {
    pub fn read() -> Result<Self> {
        let json = fs_err::read(format!("../{REQUEST}"))?;
        serde_json::from_slice(&json).context("the request is from another build of cargo gpu")
    }
}

impl RemoteReply {
    pub fn write(&self) -> Result<()> {
        Ok(fs_err::write(REPLY, serde_json::to_vec(self)?)?)
    }

    /// The run has passed only if its report can be read, and passes on this side too.
    pub(crate) fn parse(json: &[u8], remote: &str) -> Result<Self, Error> {
        let reply: Self = serde_json::from_slice(json).map_err(|error| {
            Error::machine(format!("the report from {remote} cannot be read"))
                .note(error.to_string())
                .hint("run it with the bundle's own cargo-gpu, or make the bundle again")
        })?;
        let error = reply.error.or_else(|| gpu_runner::check_report(&reply.report).err());
        Ok(Self { error: error.map(|error| error.note(format!("on {remote}"))), ..reply })
    }
}

#[cfg(test)]
mod tests {
    use std::{num::NonZeroUsize, time::Duration};

    use gpu_runner::Suite;

    use super::*;

    fn reply_with_no_test(error: Option<Error>) -> Vec<u8> {
        let report = Report::new(&RunRequest {
            command: None,
            launches: Vec::new(),
            suite: Suite::Test { coverage: None, knock_out: false },
            arguments: Vec::new(),
            expect: None,
            timeout: Duration::ZERO,
            watches_launches: true,
            jobs: NonZeroUsize::MIN,
        });
        serde_json::to_vec(&RemoteReply { report, error, warnings: Vec::new() }).unwrap()
    }

    #[test]
    fn a_pass_needs_a_report_that_can_be_read_and_shows_a_test() {
        let message = |json: &[u8]| match RemoteReply::parse(json, "lab") {
            Ok(reply) => reply.error.unwrap().message,
            Err(error) => error.message,
        };
        for json in ["", "{", "{}", "null"] {
            assert_eq!(message(json.as_bytes()), "the report from lab cannot be read");
        }
        assert_eq!(message(&reply_with_no_test(None)), "no test was selected");
        assert_eq!(message(&reply_with_no_test(Some(Error::machine("no GPU")))), "no GPU");
    }
}
