//! The request for a pod, with the timer that makes the pod end itself.

use gpu_core::version::Version;
use serde_json::{Value, json};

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
            "args": start_command(self.deadline),
            "gpu": { "id": self.gpu_type, "count": 1, "minCudaVersion": driver },
            "disk": DISK_GIGABYTES,
            "ports": ["22/tcp"],
            "startSsh": true,
            "env": { "PUBLIC_KEY": self.public_key },
        })
    }
}

/// The API has no time limit, but each pod has `runpodctl` and a key that is good for that pod.
/// Older releases of `runpodctl` put the verb first. A stopped pod at least frees its GPU.
fn start_command(deadline: u64) -> String {
    let ways_to_end = ["pod delete", "remove pod", "pod stop", "stop pod"];
    let end = ways_to_end.map(|way| format!("runpodctl {way} $RUNPOD_POD_ID")).join(" || ");
    let wait = format!("while [ $(date +%s) -lt {deadline} ]; do sleep 5; done");
    format!("bash -c '({wait}; while true; do {end}; sleep 30; done) & exec /start.sh'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_image_raises_the_driver() {
        let asked = |image, driver| {
            let request =
                PodRequest { name: "", gpu_type: "", image, driver, public_key: "", deadline: 0 };
            request.body()["gpu"]["minCudaVersion"].take()
        };
        assert_eq!(asked(None, Version::new(12, 0)), "12.8");
        assert_eq!(asked(None, Version::new(13, 1)), "13.1");
        assert_eq!(asked(Some("mine"), Version::new(12, 0)), "12.0");
    }
}
