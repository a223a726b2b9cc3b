//! What a run needs of a pod, and asking RunPod for one.

use std::{thread, time::Duration};

use anyhow::Result;
use gpu_core::{Error, config::RunPodConfig, version::Version};
use gpu_runpod::{Pod, PodCreation, PodRequest};

use super::{
    pod_name::PodName,
    pod_ssh,
    records::{RentalRecord, RentalTerms},
    renter::{PodRenter, RELEASE_HINT},
};
use crate::{
    interrupt,
    listener::{RunEvent, RunListener},
};

/// The seconds to wait before each search for a pod whose request got no answer.
const SEARCH_PAUSES: [u64; 4] = [0, 1, 2, 4];

pub(crate) struct PodOrder<'a> {
    pub(crate) host: &'a str,
    pub(crate) config: &'a RunPodConfig,
    pub(crate) driver: Version,
}

pub(super) struct PlacedOrder {
    pub(super) pod: Pod,
    pub(super) terms: RentalTerms,
}

impl PodOrder<'_> {
    pub(super) fn longest_time(&self) -> Duration {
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

    /// Tries each GPU type. After an error, `record` stays only if there may be a pod.
    pub(super) fn place(
        &self,
        renter: &PodRenter,
        name: &PodName,
        record: &RentalRecord,
        listener: &dyn RunListener,
    ) -> Result<PlacedOrder> {
        let public_key = pod_ssh::make_key_pair(&record.folder).inspect_err(|_| record.remove())?;
        let (image, mut driver, mut refusals) = (&self.config.image, self.driver, Vec::new());
        for gpu_type in &self.config.gpu_types {
            let request = PodRequest {
                name: &name.to_string(),
                gpu_type,
                image: image.as_deref(),
                driver,
                public_key: &public_key,
                deadline: name.deadline.into(),
            };
            driver = request.oldest_driver();
            let creation = interrupt::check().and_then(|()| renter.api.create(&request));
            let pod = match creation.inspect_err(|_| record.remove())? {
                PodCreation::Created(pod) => *pod,
                PodCreation::Unanswered(cause) => find_unanswered(renter, name, &cause, listener)?,
                PodCreation::Refused(reason) => {
                    refusals.push(format!("{gpu_type}: {reason}"));
                    continue;
                }
            };
            let (host, gpu_type) = (self.host.to_owned(), gpu_type.clone());
            let terms = RentalTerms { host, gpu_type, image: image.clone(), driver };
            return Ok(PlacedOrder { pod, terms });
        }
        record.remove();
        let (host, driver) = (self.host, driver.as_driver());
        Err(Error::machine(format!("RunPod has no pod for `{host}` with driver {driver} or newer"))
            .notes(refusals)
            .hint("try again later, or add GPU types to `runpod`, spelt as RunPod's ids are")
            .into())
    }
}

/// Ctrl-C does not cut the search short, since a pod that is found gets released.
fn find_unanswered(
    renter: &PodRenter,
    name: &PodName,
    cause: &str,
    listener: &dyn RunListener,
) -> Result<Pod, Error> {
    let name = name.to_string();
    listener.tell(RunEvent::Warning(format!(
        "the request for a pod got no clear answer ({cause}); looking for {name}"
    )));
    for seconds in SEARCH_PAUSES {
        thread::sleep(Duration::from_secs(seconds));
        let Ok(pods) = renter.api.list() else { break };
        if let Some(pod) = pods.into_iter().find(|pod| pod.name == name) {
            return Ok(pod);
        }
    }
    Err(Error::machine("RunPod did not say whether it made a pod")
        .note(cause)
        .note(format!("one named {name} may still appear"))
        .hint(format!("if it does, {RELEASE_HINT}")))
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
