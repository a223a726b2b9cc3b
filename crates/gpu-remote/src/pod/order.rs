//! What a run needs of a pod, and asking RunPod for one.

use std::{thread, time::Duration};

use anyhow::Result;
use gpu_core::{Error, config::RunPodConfig, version::Version};
use gpu_runpod::{Pod, PodCreation, PodRequest};

use super::{
    name::PodName,
    records::{RentalRecord, RentalTerms},
    renter::{PodRenter, RELEASE_HINT, take_turn},
    ssh,
    survey::{FoundRental, PodState},
};
use gpu_runner::listener::{RunEvent, RunListener};

/// The seconds to wait before each search for a pod whose request got no clear answer.
const SEARCH_PAUSES: [u64; 4] = [0, 1, 2, 4];

pub(crate) struct PodOrder<'a> {
    pub(crate) host: &'a str,
    pub(crate) config: &'a RunPodConfig,
    pub(crate) driver: Version,
}

pub(super) struct PlacedOrder {
    pub(super) pod: Pod,
    pub(super) name: PodName,
    pub(super) record: RentalRecord,
    pub(super) terms: RentalTerms,
}

/// The requests on which RunPod failed. Dropping it releases the pods that they turn out to have made.
pub(super) struct FailedRequests<'a> {
    renter: &'a PodRenter,
    listener: &'a dyn RunListener,
    requests: Vec<(PodName, RentalRecord)>,
}

impl<'a> FailedRequests<'a> {
    pub(super) fn new(renter: &'a PodRenter, listener: &'a dyn RunListener) -> Self {
        Self { renter, listener, requests: Vec::new() }
    }
}

impl Drop for FailedRequests<'_> {
    fn drop(&mut self) {
        for (name, record) in self.requests.drain(..) {
            // With no pod to release, the record stays for a later command.
            let pod = find_by_name(self.renter, &name).ok().flatten();
            let found = FoundRental { state: PodState::Abandoned, pod, name, record: Some(record) };
            if let Err(error) = self.renter.release_found(&found, self.listener) {
                self.listener.tell(RunEvent::Warning(error.to_string()));
            }
        }
    }
}

impl PodOrder<'_> {
    fn longest_time(&self) -> Duration {
        Duration::from_secs(u64::from(self.config.max_minutes) * 60)
    }

    /// Why a kept pod will not do, if it will not.
    pub(super) fn why_unfit(&self, kept: &RentalTerms, time_left: Duration) -> Option<String> {
        if !self.config.gpu_types.contains(&kept.gpu_type) || self.config.image != kept.image {
            Some("the host's config has changed".to_owned())
        } else if kept.driver < self.driver {
            Some(format!("this bundle needs driver {}", self.driver.as_driver()))
        } else if time_left < self.longest_time() / 10 {
            Some("its time is nearly up".to_owned())
        } else {
            None
        }
    }

    /// Tries each GPU type. Each request has a name and a record of its own, and the record stays
    /// only if there may be a pod.
    pub(super) fn place(
        &self,
        renter: &PodRenter,
        failed: &mut FailedRequests<'_>,
        listener: &dyn RunListener,
    ) -> Result<PlacedOrder> {
        let (image, mut driver) = (&self.config.image, self.driver);
        let (mut refusals, mut forbidden) = (Vec::new(), 0);
        for gpu_type in &self.config.gpu_types {
            let name = PodName::new(&renter.owner, self.longest_time());
            let turn = take_turn(&renter.records)?;
            let record = RentalRecord::create(&renter.records, &name, &renter.api.key_digest())?;
            drop(turn);
            let public_key = ssh::make_key_pair(&record.folder, &renter.supervisor)
                .inspect_err(|_| record.remove())?;
            let request = PodRequest {
                name: &name.to_string(),
                gpu_type,
                image: image.as_deref(),
                driver,
                public_key: &public_key,
                deadline: name.deadline.into(),
                longest_time: self.longest_time(),
            };
            driver = request.oldest_driver();
            let creation =
                renter.supervisor.cancel.check().and_then(|()| renter.api.create(&request));
            let creation = creation.inspect_err(|_| record.remove())?;
            forbidden += usize::from(matches!(creation, PodCreation::Forbidden(_)));
            let pod = match creation {
                PodCreation::Created(pod) => *pod,
                PodCreation::Refused(reason) | PodCreation::Forbidden(reason) => {
                    record.remove();
                    refusals.push(format!("{gpu_type}: {reason}"));
                    continue;
                }
                PodCreation::Failed(cause) => {
                    let Some(pod) = search(renter, &name, &cause, listener)? else {
                        failed.requests.push((name, record));
                        refusals.push(format!("{gpu_type}: {cause}"));
                        continue;
                    };
                    pod
                }
                // RunPod may still be at work on it, so no other pod is asked for.
                PodCreation::Unanswered(cause) => search(renter, &name, &cause, listener)?
                    .ok_or_else(|| may_still_appear(&name, &cause))?,
            };
            let (host, gpu_type) = (self.host.to_owned(), gpu_type.clone());
            let terms = RentalTerms { host, gpu_type, image: image.clone(), driver };
            return Ok(PlacedOrder { pod, name, record, terms });
        }
        let (host, driver) = (self.host, driver.as_driver());
        let error = if forbidden == refusals.len() {
            Error::machine(format!("RunPod forbids renting a pod for `{host}`")).hint(
                "in RunPod's console, let the key write pods; or name GPU types that the account may rent",
            )
        } else {
            Error::machine(format!("RunPod has no pod for `{host}` with driver {driver} or newer"))
                .hint("try again later, or add GPU types to `runpod`, spelt as RunPod's ids are")
        };
        Err(error.notes(refusals).into())
    }
}

/// Looks for the pod of a request that got no clear answer. Ctrl-C does not cut the search short,
/// since a pod that is found gets released.
fn search(
    renter: &PodRenter,
    name: &PodName,
    cause: &str,
    listener: &dyn RunListener,
) -> Result<Option<Pod>, Error> {
    listener.tell(RunEvent::Warning(format!(
        "the request for a pod got no clear answer ({cause}); looking for {name}"
    )));
    for seconds in SEARCH_PAUSES {
        thread::sleep(Duration::from_secs(seconds));
        if let Some(pod) = find_by_name(renter, name).map_err(|_| may_still_appear(name, cause))? {
            return Ok(Some(pod));
        }
    }
    Ok(None)
}

fn find_by_name(renter: &PodRenter, name: &PodName) -> Result<Option<Pod>, Error> {
    let name = name.to_string();
    Ok(renter.api.list()?.into_iter().find(|pod| pod.name == name))
}

fn may_still_appear(name: &PodName, cause: &str) -> Error {
    Error::machine("RunPod did not say whether it made a pod")
        .note(cause)
        .note(format!("one named {name} may still appear"))
        .hint(format!("if it does, {RELEASE_HINT}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_pod_must_have_the_gpu_the_image_the_driver_and_some_time() {
        let config = RunPodConfig { gpu_types: vec!["L4".into()], image: None, max_minutes: 10 };
        let driver = Version::new(12, 9);
        let order = PodOrder { host: "l4", config: &config, driver };
        let fit = RentalTerms { host: "l4".into(), gpu_type: "L4".into(), image: None, driver };
        let (enough, little) = (Duration::from_secs(60), Duration::from_secs(59));
        assert_eq!(order.why_unfit(&fit, enough), None);
        for (terms, time_left, expected) in [
            (RentalTerms { gpu_type: "A40".into(), ..fit.clone() }, enough, "config"),
            (RentalTerms { image: Some("mine".into()), ..fit.clone() }, enough, "config"),
            (RentalTerms { driver: Version::new(12, 8), ..fit.clone() }, enough, "driver 575"),
            (fit.clone(), little, "nearly up"),
        ] {
            assert!(order.why_unfit(&terms, time_left).unwrap().contains(expected));
        }
    }
}
