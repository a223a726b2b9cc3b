//! A workspace's dealings with RunPod: finding its pods, and releasing them.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use gpu_core::{Error, count};
use gpu_host::{
    file_lock::{Access, FileLock},
    store::Store,
};
use gpu_process::Supervisor;
use gpu_runpod::{Pod, RunPodApi};

use super::{
    name::PodOwner,
    records::RentalRecord,
    survey::{FoundRental, PodState, survey},
};
use gpu_runner::listener::{RunEvent, RunListener};

pub(super) const RELEASE_HINT: &str =
    "run `cargo gpu hosts --release`, or delete it in RunPod's console";

pub struct PodRenter {
    pub(super) api: RunPodApi,
    pub(super) supervisor: Supervisor,
    pub(super) owner: PodOwner,
    /// The folder of this workspace's records.
    pub(super) records: PathBuf,
}

/// While there is one, other commands wait to look at this workspace's records. Otherwise each would
/// take the other's claims for runs.
pub struct RentalSurvey {
    pub rentals: Vec<FoundRental>,
    /// Why RunPod's list is missing, in which case only the records count.
    pub listing_error: Option<Error>,
    _turn: FileLock,
}

impl PodRenter {
    /// Sends nothing yet.
    pub fn new(workspace_root: &Path, supervisor: &Supervisor) -> Result<Self, Error> {
        let owner = PodOwner::here(workspace_root);
        let cancel = supervisor.cancel.clone();
        let api = RunPodApi::new(move || cancel.check().is_err())?;
        Ok(Self { api, supervisor: supervisor.clone(), records: records_folder(&owner)?, owner })
    }

    /// The pods that this machine or CI job may still have, each by its id or else its name. This
    /// needs no key.
    pub fn recorded_pods(workspace_root: &Path) -> Result<Vec<String>> {
        let owner = PodOwner::here(workspace_root);
        let records = records_folder(&owner)?;
        if !records.exists() {
            return Ok(Vec::new());
        }
        let _turn = take_turn(&records)?;
        let mut rentals = survey(&owner, &records, Vec::new())?;
        rentals.retain(|rental| matches!(rental.state, PodState::Kept | PodState::Abandoned));
        Ok(rentals.iter().map(id_or_name).collect())
    }

    pub fn survey(&self) -> Result<RentalSurvey> {
        let turn = take_turn(&self.records)?;
        let listed = self.api.list();
        let listing_error = listed.as_ref().err().cloned();
        let rentals = survey(&self.owner, &self.records, listed.unwrap_or_default())?;
        Ok(RentalSurvey { rentals, listing_error, _turn: turn })
    }

    /// Releases every pod that may be released, and takes it out of `survey`. Their ids go into
    /// `released`, also if another pod cannot be released.
    pub fn release_all(
        &self,
        survey: &mut RentalSurvey,
        released: &mut Vec<String>,
        listener: &dyn RunListener,
    ) -> Result<(), Error> {
        let mut failures = Vec::new();
        survey.rentals.retain(|rental| {
            if !rental.state.may_be_released() {
                return true;
            }
            let result = match &survey.listing_error {
                Some(error) if rental.id().is_none() => {
                    Err(not_released(&id_or_name(rental), error))
                }
                _ => self.release_found(rental, listener),
            };
            match result {
                Ok(()) => released.extend(rental.pod.as_ref().map(|pod| pod.id.clone())),
                Err(ref error) => failures.push(error.clone()),
            }
            result.is_err()
        });
        match &failures[..] {
            [] => Ok(()),
            [only] => Err(only.clone()),
            several => {
                let message = format!("{} could not be released", count(several.len(), "pod"));
                let causes = several
                    .iter()
                    .flat_map(|error| [&error.message].into_iter().chain(&error.notes));
                Err(Error::machine(message).notes(causes).hint(RELEASE_HINT))
            }
        }
    }

    pub(super) fn release_found(
        &self,
        rental: &FoundRental,
        listener: &dyn RunListener,
    ) -> Result<(), Error> {
        match (&rental.pod, rental.id()) {
            (Some(pod), _) => self.release(pod, listener)?,
            (None, Some(id)) => self.release_unlisted(rental, &id)?,
            // A request that got no answer may still make a pod, so its record stays for now.
            (None, None) if !rental.name.time_left().is_zero() => {
                listener.tell(RunEvent::Warning(format!(
                    "the request for {} got no clear answer, so that pod may still appear; \
                     if it does, {RELEASE_HINT}",
                    rental.name
                )));
                return Ok(());
            }
            (None, None) => {}
        }
        rental.record.iter().for_each(RentalRecord::remove);
        Ok(())
    }

    /// The pod has ended itself, is too new to be listed, or is in another account.
    fn release_unlisted(&self, rental: &FoundRental, id: &str) -> Result<(), Error> {
        let was_found = self.api.delete(id).map_err(|error| not_released(id, &error))?;
        let key = self.api.key_digest();
        let has_other_key =
            rental.record.as_ref().is_some_and(|record| record.has_other_api_key(&key));
        if !was_found && has_other_key && !rental.name.time_left().is_zero() {
            let cause = Error::machine(
                "it was rented with another API key, and this one's account does not have it",
            );
            return Err(not_released(id, &cause));
        }
        Ok(())
    }

    pub(super) fn release(&self, pod: &Pod, listener: &dyn RunListener) -> Result<(), Error> {
        let activity = listener.begin("Releasing", &format!("pod {}", pod.id), None);
        self.api.delete(&pod.id).map_err(|error| not_released(&pod.id, &error))?;
        drop(activity);
        let text = format!("pod {}{}", pod.id, bill(pod));
        listener.tell(RunEvent::Status { verb: "Released", text });
        Ok(())
    }
}

/// See [`RentalSurvey`].
pub(super) fn take_turn(records: &Path) -> Result<FileLock> {
    let turn = FileLock::open(&records.join("lock"))?;
    turn.take(Access::Exclusive, || {})?;
    Ok(turn)
}

fn records_folder(owner: &PodOwner) -> Result<PathBuf, Error> {
    Ok(Store::locate()?.root().join("rentals").join(&owner.workspace))
}

fn id_or_name(rental: &FoundRental) -> String {
    rental.id().unwrap_or_else(|| rental.name.to_string())
}

/// `pod` is its id, or its name if that is all there is.
pub fn not_released(pod: &str, cause: &Error) -> Error {
    Error::machine(format!("pod {pod} could not be released, and may still cost money"))
        .note(&cause.message)
        .notes(&cause.notes)
        .hint(RELEASE_HINT)
}

/// The time and the cost so far, to follow a pod's id.
pub(super) fn bill(pod: &Pod) -> String {
    let time = pod.created().map(|created| created.elapsed().unwrap_or_default());
    time.map(|time| describe_bill(time, pod.cost)).unwrap_or_default()
}

fn describe_bill(time: Duration, dollars_an_hour: Option<f64>) -> String {
    let seconds = time.as_secs();
    let cost = dollars_an_hour.filter(|rate| *rate > 0.0);
    let cost = cost.map(|rate| format!(", about ${:.2}", rate * seconds as f64 / 3600.0));
    format!(" after {} min {} s{}", seconds / 60, seconds % 60, cost.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cost_is_the_hourly_price_for_the_time_and_a_stopped_pod_shows_none() {
        let time = Duration::from_secs(605);
        assert_eq!(describe_bill(time, Some(3.0)), " after 10 min 5 s, about $0.50");
        assert_eq!(describe_bill(time, Some(0.0)), " after 10 min 5 s");
    }
}
