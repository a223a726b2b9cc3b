//! The pods of one workspace, and which of them this process may end.

use std::{
    collections::BTreeMap,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use gpu_runpod::Pod;
use serde::Serialize;

use super::{
    name::{PodName, PodOwner},
    records::RentalRecord,
};

/// Allows for another machine's clock, and lets its run release its own pod.
const OVERDUE_AFTER: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "lowercase")]
pub enum PodState {
    /// A run on this machine is using it.
    #[display("in use")]
    InUse,
    /// A run here kept it for the next one.
    Kept,
    /// A run here was killed, or could not release it.
    Abandoned,
    /// Another machine or CI job rented it, and may be using it.
    Elsewhere,
    /// Another machine or CI job rented it, and its time is up.
    Overdue,
}

impl PodState {
    pub(super) fn may_be_released(self) -> bool {
        matches!(self, Self::Kept | Self::Abandoned | Self::Overdue)
    }

    /// `record` is `None` if this machine has no record of the pod.
    fn new(name: &PodName, us: &PodOwner, record: Option<RecordState>, now: SystemTime) -> Self {
        match record {
            Some(RecordState::Locked) => Self::InUse,
            Some(RecordState::Kept) if name.owner == *us => Self::Kept,
            Some(RecordState::Free) if name.owner == *us => Self::Abandoned,
            _ if now > name.ends_at() + OVERDUE_AFTER => Self::Overdue,
            _ => Self::Elsewhere,
        }
    }
}

#[derive(Clone, Copy)]
enum RecordState {
    Locked,
    Kept,
    Free,
}

/// A rental that RunPod lists, or that this machine has a record of.
pub struct FoundRental {
    pub state: PodState,
    /// `None` if RunPod does not list it.
    pub pod: Option<Pod>,
    pub(super) name: PodName,
    pub(super) record: Option<RentalRecord>,
}

impl FoundRental {
    pub fn ends_at(&self) -> SystemTime {
        self.name.ends_at()
    }

    pub(super) fn id(&self) -> Option<String> {
        self.pod.as_ref().map(|pod| pod.id.clone()).or_else(|| self.record.as_ref()?.id())
    }
}

/// Claims each record that no run is using. `listed` has every pod of the account.
pub(super) fn survey(us: &PodOwner, records: &Path, listed: Vec<Pod>) -> Result<Vec<FoundRental>> {
    let recorded = RentalRecord::names(records);
    let mut pods: BTreeMap<_, _> = recorded.iter().map(|name| (name.clone(), None)).collect();
    pods.extend(listed.into_iter().filter_map(|pod| Some((PodName::parse(&pod.name)?, Some(pod)))));
    pods.retain(|name, _| name.owner.workspace == us.workspace);

    let mut found = Vec::new();
    for (name, pod) in pods {
        let (mut record, mut record_state) = (None, None);
        if recorded.contains(&name) {
            record = RentalRecord::claim(records, &name)?;
            record_state = Some(match &record {
                None => RecordState::Locked,
                Some(record) if record.kept().is_some() => RecordState::Kept,
                Some(_) => RecordState::Free,
            });
        }
        let state = PodState::new(&name, us, record_state, SystemTime::now());
        found.push(FoundRental { state, pod, name, record });
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::{PodState::*, *};

    #[test]
    fn a_pod_is_ours_only_with_both_our_name_and_our_record() {
        let ours = PodName::parse("cargo-gpu-aaaaaaaaaaaa-111111111111-cccccccccccc-1000").unwrap();
        let theirs = PodName::parse(&ours.to_string().replace("111111", "222222")).unwrap();
        let (in_time, late) = (ours.ends_at(), ours.ends_at() + 2 * OVERDUE_AFTER);
        for (name, record, now, expected) in [
            (&ours, Some(RecordState::Locked), late, InUse),
            (&ours, Some(RecordState::Kept), in_time, Kept),
            (&ours, Some(RecordState::Free), in_time, Abandoned),
            // A clone of this machine rented it.
            (&ours, None, in_time, Elsewhere),
            // Another job with the same store kept it.
            (&theirs, Some(RecordState::Kept), in_time, Elsewhere),
            (&theirs, Some(RecordState::Locked), late, InUse),
            (&theirs, None, late, Overdue),
        ] {
            assert_eq!(PodState::new(name, &ours.owner, record, now), expected);
        }
    }
}
