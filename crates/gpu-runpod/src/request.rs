//! The request for a pod, with the timer that makes the pod end itself.

use std::time::Duration;

use gpu_core::version::Version;
use serde_json::{Value, json};

use crate::api::PUBLIC_URL;

/// The image of the examples in RunPod's documentation. Its `/start.sh` starts sshd.
const DEFAULT_IMAGE: &str = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404";
/// NVIDIA's container runtime may refuse an image whose CUDA is newer than the driver's.
const DEFAULT_IMAGE_CUDA: Version = Version::new(12, 8);
/// Enough for a bundle, its unpacked copy and pinned libraries.
const DISK_GIGABYTES: u32 = 30;

pub struct PodRequest<'a> {
    pub name: &'a str,
    pub gpu_type: &'a str,
    pub image: Option<&'a str>,
    /// The CUDA release that the driver must support.
    pub driver: Version,
    pub public_key: &'a str,
    /// When the pod is to end itself, in seconds since 1970.
    pub deadline: u64,
    /// It also ends itself this long after its start, in case this machine's clock is ahead.
    pub longest_time: Duration,
}

impl PodRequest<'_> {
    /// The oldest driver that suits both the caller and the image.
    pub fn oldest_driver(&self) -> Version {
        if self.image.is_some() { self.driver } else { self.driver.max(DEFAULT_IMAGE_CUDA) }
    }

    pub(crate) fn body(&self) -> Value {
        let driver = self.oldest_driver().to_string();
        json!({
            "name": self.name,
            "image": self.image.unwrap_or(DEFAULT_IMAGE),
            "args": start_command(self.deadline, self.longest_time),
            "gpu": { "id": self.gpu_type, "count": 1, "minCudaVersion": driver },
            "disk": DISK_GIGABYTES,
            "ports": ["22/tcp"],
            "startSsh": true,
            "env": { "PUBLIC_KEY": self.public_key },
        })
    }
}

/// The API has no time limit, but each pod has its id and a key that is good for that pod.
///
/// A stopped pod at least frees its GPU, and `runpodctl` is for an image that lacks curl. The address
/// is always the public one, since another may be reachable from this machine alone.
fn start_command(deadline: u64, longest_time: Duration) -> String {
    let seconds = longest_time.as_secs();
    let wait = format!(
        "latest=$(($(date +%s) + {seconds})); \
         while now=$(date +%s); [ $now -lt {deadline} ] && [ $now -lt $latest ]; do sleep 5; done"
    );
    // The header comes from stdin, to keep the key out of the list of processes.
    let call = r#"call() { echo "Authorization: Bearer $RUNPOD_API_KEY" | curl -fsS -m 30 -o /dev/null -H @- "$@"; }"#;
    let pod = format!("{PUBLIC_URL}/v2/pods/$RUNPOD_POD_ID");
    let stop = r#"-H "Content-Type: application/json" -d "{\"action\":\"stop\"}""#;
    let end = format!(
        "call -X DELETE {pod} || call {stop} {pod}/action || runpodctl pod delete $RUNPOD_POD_ID"
    );
    format!("bash -c '({call}; {wait}; while true; do {end}; sleep 30; done) & exec /start.sh'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_image_raises_the_driver() {
        let asked = |image, driver| {
            let request = PodRequest {
                name: "",
                gpu_type: "",
                image,
                driver,
                public_key: "",
                deadline: 0,
                longest_time: Duration::ZERO,
            };
            request.body()["gpu"]["minCudaVersion"].take()
        };
        assert_eq!(asked(None, Version::new(12, 0)), "12.8");
        assert_eq!(asked(None, Version::new(13, 1)), "13.1");
        assert_eq!(asked(Some("mine"), Version::new(12, 0)), "12.0");
    }
}
