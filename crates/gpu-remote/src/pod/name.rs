//! A pod's name, which says whose the pod is and when it must end.

use std::{
    hash::{BuildHasher, RandomState},
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use gpu_core::digest::Digest;
use gpu_host::env;

const PREFIX: &str = "cargo-gpu-";
/// The digits of each hash in a name.
const DIGITS: usize = 12;
/// CI machines can be clones with one host name, so these tell their jobs apart. The jobs of one
/// GitHub matrix differ only in the runner.
const JOB_VARIABLES: [&str; 6] = [
    "GITHUB_RUN_ID",
    "GITHUB_RUN_ATTEMPT",
    "RUNNER_NAME",
    "CI_JOB_ID",
    "BUILDKITE_JOB_ID",
    "BUILD_TAG",
];

/// Who rents a pod.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PodOwner {
    /// A hash of the workspace's path.
    pub(super) workspace: String,
    /// A hash of the machine and, in CI, the job.
    place: String,
}

/// `cargo-gpu-WORKSPACE-PLACE-RUN-DEADLINE`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{PREFIX}{}-{}-{run}-{deadline}", owner.workspace, owner.place)]
pub(super) struct PodName {
    pub(super) owner: PodOwner,
    /// Random, so that no two rentals have one name.
    run: String,
    /// In seconds since 1970. It has 32 bits, so that adding to a time cannot overflow.
    pub(super) deadline: u32,
}

impl PodOwner {
    pub(super) fn here(workspace_root: &Path) -> Self {
        let machine = ["/etc/machine-id", "/proc/sys/kernel/hostname"]
            .map(|file| std::fs::read_to_string(file).unwrap_or_default());
        let job = JOB_VARIABLES.map(|name| env::text(name).unwrap_or_default());
        Self {
            workspace: shorten(&Digest::new(workspace_root.as_os_str().as_encoded_bytes())),
            place: shorten(&Digest::from_parts(machine.iter().chain(&job))),
        }
    }
}

impl PodName {
    pub(super) fn new(owner: &PodOwner, lasts: Duration) -> Self {
        let now = SystemTime::now();
        // The keys of a `RandomState` come from the operating system.
        let random = RandomState::new().hash_one(now);
        let deadline = (now + lasts).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Self {
            owner: owner.clone(),
            run: shorten(&Digest::new(random.to_le_bytes())),
            deadline: deadline.try_into().unwrap_or(u32::MAX),
        }
    }

    /// `None` for a name that this tool did not give.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.strip_prefix(PREFIX)?.split('-').collect();
        let [workspace, place, run, deadline] = parts[..] else { return None };
        let hash = |part: &str| {
            let is_hash = part.len() == DIGITS && part.chars().all(|c| c.is_ascii_hexdigit());
            is_hash.then(|| part.to_owned())
        };
        let owner = PodOwner { workspace: hash(workspace)?, place: hash(place)? };
        Some(Self { owner, run: hash(run)?, deadline: deadline.parse().ok()? })
    }

    pub(super) fn ends_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.deadline.into())
    }

    pub(super) fn time_left(&self) -> Duration {
        self.ends_at().duration_since(SystemTime::now()).unwrap_or_default()
    }
}

fn shorten(digest: &Digest) -> String {
    digest.as_str()[..DIGITS].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_new_each_time_and_reads_back() {
        let new = || PodName::new(&PodOwner::here("/project".as_ref()), Duration::from_secs(60));
        let name = new();
        assert_ne!(name, new());
        assert_eq!(PodName::parse(&name.to_string()), Some(name));
    }

    #[test]
    fn a_name_that_only_looks_alike_is_nobodys() {
        let name = PodName::new(&PodOwner::here("/project".as_ref()), Duration::ZERO);
        for text in ["cargo-gpu-my-own-pod-1".into(), format!("{name}-copy"), format!("{name}00")] {
            assert_eq!(PodName::parse(&text), None, "{text}");
        }
    }
}
