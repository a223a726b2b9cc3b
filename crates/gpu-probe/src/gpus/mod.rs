//! What CUDA's own list of GPUs leaves out: the driver's version, MIG, and GPUs that are hidden.

pub(crate) mod nvml;

use std::{fmt, mem::MaybeUninit, path::PathBuf};

use gpu_core::{Error, machine::Gpu};
use serde::Serialize;

use self::nvml::{Inventory, NvmlDevice};
use crate::{parallel, prober::Prober, protocol::Question};

const MIB: u64 = 1 << 20;
/// What Docker gives a container unless it is told otherwise.
const CONTAINER_SHARED_MEMORY: u64 = 64 * MIB;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Details {
    /// Such as `590.48.01`.
    pub driver_version: Option<String>,
    /// Why an installed NVML gave no answer.
    pub nvml_fault: Option<String>,
    /// One for each GPU that was passed in, in the same order.
    pub visible: Vec<Visible>,
    pub hidden: Vec<Hidden>,
    pub split_libcuda: Option<SplitLibcuda>,
    /// The size of /dev/shm in bytes.
    pub shared_memory: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Visible {
    pub uuid: String,
    /// `None` if NVML does not say, as for a card that has no such mode.
    pub mig: Option<bool>,
}

/// A card or MIG instance that NVML sees and CUDA does not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Hidden {
    pub uuid: String,
    pub name: Option<String>,
    pub mig: Option<bool>,
}

/// The two files, when `libcuda.so` and `libcuda.so.1` do not lead to the same one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct SplitLibcuda {
    pub unversioned: PathBuf,
    pub versioned: PathBuf,
}

impl Details {
    /// `gpus` are those that CUDA sees.
    pub fn probe(prober: &Prober, gpus: &[Gpu]) -> Self {
        let (inventory, split_libcuda) =
            parallel::both(|| prober.ask::<Inventory>(&Question::Nvml), || split_libcuda(prober));
        let nvml_fault = inventory.as_ref().err().cloned();
        let Inventory { driver_version, devices } = inventory.unwrap_or_default();
        let visible = gpus.iter().map(|gpu| Visible {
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
        let nvml = self.nvml_fault.as_ref().map(|fault| {
            Error::machine(format!("NVML {fault}"))
                .hint("run `nvidia-smi`, which uses the same library")
        });
        let split = self.split_libcuda.as_ref().map(|split| {
            Error::machine("libcuda.so and libcuda.so.1 are different files")
                .note(format!("cudarc opens: {}", split.unversioned.display()))
                .note(format!("CUDA opens: {}", split.versioned.display()))
                .hint("take the first one's folder off the loader's path, or remove its libcuda.so")
        });
        let cramped = self.shared_memory.filter(|size| *size <= CONTAINER_SHARED_MEMORY);
        let cramped = cramped.map(|size| {
            Error::machine(format!("/dev/shm has {} MiB, which NCCL and MPI outgrow", size / MIB))
                .hint("start the container with `--shm-size 1g`")
        });
        [nvml, split, cramped].into_iter().flatten().collect()
    }
}

impl fmt::Display for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mig = if self.mig == Some(true) { "MIG, " } else { "" };
        write!(f, "{} ({mig}{})", self.name.as_deref().unwrap_or("a GPU"), self.uuid)
    }
}

fn is_same(device: &NvmlDevice, gpu: &Gpu) -> bool {
    [&device.uuid, &device.card_uuid].iter().any(|uuid| uuid.eq_ignore_ascii_case(&gpu.uuid))
}

fn hidden(devices: Vec<NvmlDevice>, gpus: &[Gpu]) -> Vec<Hidden> {
    // A GPU that NVML did not list may be an instance of any card whose MIG mode is unknown.
    let all_listed = gpus.iter().all(|gpu| devices.iter().any(|device| is_same(device, gpu)));
    devices
        .into_iter()
        .filter(|device| !gpus.iter().any(|gpu| is_same(device, gpu)))
        .filter(|device| all_listed || device.mig.is_some())
        .map(|NvmlDevice { uuid, name, mig, .. }| Hidden { uuid, name, mig })
        .collect()
}

fn split_libcuda(prober: &Prober) -> Option<SplitLibcuda> {
    // Each has its own child: once the stub is loaded, it also answers to the second name.
    let resolve = |name: &str| {
        let question = Question::Resolve { name: name.into(), symbol: "cuInit".into() };
        prober.ask::<Option<PathBuf>>(&question).ok().flatten()
    };
    let (unversioned, versioned) =
        parallel::both(|| resolve("libcuda.so"), || resolve("libcuda.so.1"));
    Some(SplitLibcuda { unversioned: unversioned?, versioned: versioned? })
        .filter(|split| split.unversioned != split.versioned)
}

fn shared_memory() -> Option<u64> {
    let mut facts = MaybeUninit::uninit();
    // SAFETY: the path is a C string, and `statvfs` has filled `facts` when it returns zero.
    let facts = unsafe {
        (libc::statvfs(c"/dev/shm".as_ptr(), facts.as_mut_ptr()) == 0).then(|| facts.assume_init())
    }?;
    // A tmpfs with no limit has no blocks.
    facts.f_blocks.checked_mul(facts.f_frsize).filter(|size| *size > 0)
}
