//! What CUDA's own list of GPUs leaves out: the driver's version, MIG, and GPUs that are hidden.

pub(crate) mod nvml;

use std::{fmt, path::PathBuf};

use gpu_core::{Error, machine::Gpu};
use gpu_process::parallel;
use serde::Serialize;

use self::nvml::{NvmlDevice, NvmlInventory};
use crate::{prober::Prober, protocol::Question};

const MIB: u64 = 1 << 20;
/// What Docker gives a container unless it is told otherwise.
const CONTAINER_SHARED_MEMORY: u64 = 64 * MIB;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct GpuDetails {
    /// Such as `590.48.01`.
    pub driver_version: Option<String>,
    /// Why an installed NVML gave no answer.
    pub nvml_fault: Option<String>,
    /// One for each GPU that was passed in, in the same order.
    pub visible: Vec<VisibleGpu>,
    pub hidden: Vec<HiddenGpu>,
    pub split_libcuda: Option<SplitLibcuda>,
    /// The size of /dev/shm in bytes.
    pub shared_memory: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct VisibleGpu {
    pub uuid: String,
    /// `None` if NVML does not say, as for a card that has no such mode.
    pub mig: Option<bool>,
}

/// A card or MIG instance that NVML sees and CUDA does not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct HiddenGpu {
    pub uuid: String,
    pub name: Option<String>,
    pub mig: Option<bool>,
}

/// The files that the loader picks for `libcuda.so` and `libcuda.so.1`, when they differ.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct SplitLibcuda {
    pub unversioned: PathBuf,
    pub versioned: PathBuf,
}

impl GpuDetails {
    /// `gpus` are those that CUDA sees.
    pub fn probe(prober: &Prober, gpus: &[Gpu]) -> Self {
        let (inventory, split_libcuda) = parallel::join(
            || prober.ask::<NvmlInventory>(&Question::Nvml),
            || split_libcuda(prober),
        );
        let nvml_fault = inventory.as_ref().err().cloned();
        let NvmlInventory { driver_version, devices } = inventory.unwrap_or_default();
        let visible = gpus.iter().map(|gpu| VisibleGpu {
            uuid: gpu.uuid.clone(),
            mig: devices.iter().find(|device| is_same(device, gpu)).and_then(|device| device.mig),
        });
        Self {
            driver_version,
            nvml_fault,
            visible: visible.collect(),
            hidden: hidden(devices, gpus),
            split_libcuda,
            shared_memory: shared_memory(),
        }
    }

    pub fn warnings(&self) -> Vec<Error> {
        let mut warnings = Vec::new();
        if let Some(fault) = &self.nvml_fault {
            let hint = "run `nvidia-smi`, which uses the same library";
            warnings.push(Error::machine(format!("NVML {fault}")).hint(hint));
        }
        if let Some(split) = &self.split_libcuda {
            let warning = Error::machine("libcuda.so and libcuda.so.1 are different files")
                .note(format!("cudarc opens: {}", split.unversioned.display()))
                .note(format!("CUDA opens: {}", split.versioned.display()))
                .hint("remove that libcuda.so, or take its folder off the loader's path");
            warnings.push(warning);
        }
        if let Some(size) = self.shared_memory.filter(|size| *size <= CONTAINER_SHARED_MEMORY) {
            let message = format!("/dev/shm has {} MiB, too little for NCCL and MPI", size / MIB);
            warnings.push(Error::machine(message).hint("start the container with `--shm-size 1g`"));
        }
        warnings
    }
}

impl fmt::Display for HiddenGpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mig = if self.mig == Some(true) { "MIG, " } else { "" };
        write!(f, "{} ({mig}{})", self.name.as_deref().unwrap_or("a GPU"), self.uuid)
    }
}

fn is_same(device: &NvmlDevice, gpu: &Gpu) -> bool {
    [&device.uuid, &device.card_uuid].iter().any(|uuid| uuid.eq_ignore_ascii_case(&gpu.uuid))
}

fn hidden(devices: Vec<NvmlDevice>, gpus: &[Gpu]) -> Vec<HiddenGpu> {
    // A GPU that NVML did not list may be an instance of any card whose MIG mode is unknown.
    let all_listed = gpus.iter().all(|gpu| devices.iter().any(|device| is_same(device, gpu)));
    devices
        .into_iter()
        .filter(|device| !gpus.iter().any(|gpu| is_same(device, gpu)))
        .filter(|device| all_listed || device.mig.is_some())
        .map(|NvmlDevice { uuid, name, mig, .. }| HiddenGpu { uuid, name, mig })
        .collect()
}

fn split_libcuda(prober: &Prober) -> Option<SplitLibcuda> {
    // Each has its own child: once the stub is loaded, it also answers to the second name.
    let resolve = |name: &str| {
        let question = Question::Resolve { name: name.into(), symbol: "cuInit".into() };
        prober.ask::<Option<PathBuf>>(&question).ok()?
    };
    let (unversioned, versioned) =
        parallel::join(|| resolve("libcuda.so"), || resolve("libcuda.so.1"));
    let split = SplitLibcuda { unversioned: unversioned?, versioned: versioned? };
    (split.unversioned != split.versioned).then_some(split)
}

fn shared_memory() -> Option<u64> {
    // SAFETY: the struct holds only integers, for which zero is a valid value.
    let mut stats: libc::statvfs = unsafe { std::mem::zeroed() };
    // SAFETY: the path is a C string, and `stats` is live. A failure leaves it at zero.
    unsafe { libc::statvfs(c"/dev/shm".as_ptr(), &mut stats) };
    // A tmpfs with no limit has no blocks.
    stats.f_blocks.checked_mul(stats.f_frsize).filter(|size| *size > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(uuid: &str, card_uuid: &str, mig: Option<bool>) -> NvmlDevice {
        NvmlDevice { uuid: uuid.into(), card_uuid: card_uuid.into(), name: None, mig }
    }

    fn hidden_from(uuid: &str, devices: Vec<NvmlDevice>) -> Vec<String> {
        let arch = gpu_core::arch::Sm::new(9, 0);
        let gpu = Gpu { index: 0, name: "card".into(), uuid: uuid.into(), arch, memory: None };
        hidden(devices, &[gpu]).into_iter().map(|gpu| gpu.uuid).collect()
    }

    #[test]
    fn a_mig_instance_is_visible_under_its_own_uuid_or_its_cards() {
        let devices = || vec![device("a", "a", Some(false)), device("b1", "b", Some(true))];
        assert_eq!(hidden_from("A", devices()), ["b1"]);
        assert_eq!(hidden_from("b1", devices()), ["a"]);
        assert_eq!(hidden_from("b", devices()), ["a"]);
    }

    #[test]
    fn a_card_that_may_hold_an_unlisted_gpu_is_not_hidden() {
        let devices = || vec![device("a", "a", Some(false)), device("b", "b", None)];
        assert_eq!(hidden_from("a", devices()), ["b"]);
        assert_eq!(hidden_from("unlisted", devices()), ["a"]);
    }

    #[test]
    fn the_shared_memory_of_a_default_container_is_a_warning() {
        let details = |size| GpuDetails {
            driver_version: None,
            nvml_fault: None,
            visible: Vec::new(),
            hidden: Vec::new(),
            split_libcuda: None,
            shared_memory: Some(size),
        };
        let warnings = details(64 * MIB).warnings();
        assert_eq!(warnings[0].message, "/dev/shm has 64 MiB, too little for NCCL and MPI");
        assert_eq!(details(65 * MIB).warnings(), []);
    }
}
