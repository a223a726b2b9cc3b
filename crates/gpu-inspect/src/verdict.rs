//! Whether a GPU runs a container.

use gpu_core::{
    arch::Sm,
    image::{Code, Fit, Shipped, fit},
    version::Version,
};
use serde::Serialize;

use crate::{
    contents::{Container, ContainerEntry, FileFormat},
    gpus,
};

/// The variants go from best to worst. `driver` is the oldest that will do, as a CUDA release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[serde(tag = "verdict", rename_all = "kebab-case")]
pub enum GpuVerdict {
    #[display("native from driver {}", driver.as_driver())]
    Native { driver: Version },
    #[display("JIT from driver {}", driver.as_driver())]
    Jit { driver: Version },
    // A library has code for the GPU, and the containers that lack it may be for other GPUs only.
    #[display("partial")]
    Partial,
    #[display("unknown")]
    Unknown,
    #[display("will not run before driver {}", driver.as_driver())]
    DriverTooOld { driver: Version },
    #[display("will not run")]
    WillNotRun,
}

impl GpuVerdict {
    pub fn runs(self) -> bool {
        matches!(self, Self::Native { .. } | Self::Jit { .. })
    }

    pub(crate) fn driver(self) -> Option<Version> {
        match self {
            Self::Native { driver } | Self::Jit { driver } | Self::DriverTooOld { driver } => {
                Some(driver)
            }
            Self::Partial | Self::Unknown | Self::WillNotRun => None,
        }
    }

    /// The verdict on `container`, which is in a part of this `format`.
    pub(crate) fn judge(
        container: &Container,
        format: FileFormat,
        gpu: Sm,
        driver: Option<Version>,
    ) -> Self {
        if gpus::last_driver_before(gpu, driver).is_some() {
            return Self::WillNotRun;
        }
        let (mut certain, mut doubtful) = (Vec::new(), Vec::new());
        for entry in &container.entries {
            let ContainerEntry::Image { mut shipped, suffix_hidden, .. } = *entry else { continue };
            // No image runs under a driver that is older than the GPU.
            if let Some(first_release) = gpu.first_release() {
                shipped.driver = shipped.driver.max(first_release);
            }
            let may_be_specific = suffix_hidden && shipped.image.arch.sm != gpu;
            // Only an object is sure to be device-linked, and that link keeps no PTX.
            let survives_link = format == FileFormat::Object && shipped.image.code == Code::Sass;
            if may_be_specific || (container.relocatable && !survives_link) {
                doubtful.push(shipped);
            } else {
                certain.push(shipped);
            }
        }
        let might_run = container.entries.iter().any(|entry| entry.image().is_none())
            || matches!(fit(doubtful, gpu, driver), Fit::Runs(_));
        match fit(certain, gpu, driver) {
            Fit::Runs(Shipped { image, driver }) => match image.code {
                Code::Sass => Self::Native { driver },
                Code::Ptx => Self::Jit { driver },
            },
            _ if might_run => Self::Unknown,
            Fit::DriverTooOld(Shipped { driver, .. }) => Self::DriverTooOld { driver },
            Fit::Nothing => Self::WillNotRun,
        }
    }

    /// The verdict on two containers that both have to run.
    pub(crate) fn and(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Native { driver: native }, Self::Jit { driver }) => {
                Self::Jit { driver: driver.max(native) }
            }
            (_, worse) => worse,
        }
    }
}

#[cfg(test)]
mod tests {
    use gpu_core::image::Image;

    use super::*;
    use crate::contents::Compression;

    const CUDA_12_0: Version = Version::new(12, 0);
    const CUDA_12_8: Version = Version::new(12, 8);
    const CUDA_12_9: Version = Version::new(12, 9);

    /// An image as CUDA 12.9 makes it.
    fn entry(code: Code, arch: &str) -> ContainerEntry {
        let shipped = Shipped::new(CUDA_12_9, Image { code, arch: arch.parse().unwrap() });
        ContainerEntry::Image {
            shipped,
            isa: None,
            compression: Compression::None,
            suffix_hidden: false,
        }
    }

    fn container(entries: &[ContainerEntry]) -> Container {
        Container { entries: entries.to_vec(), has_kernels: true, ..Container::default() }
    }

    fn judge(entries: &[ContainerEntry], gpu: u32, driver: Option<Version>) -> GpuVerdict {
        GpuVerdict::judge(&container(entries), FileFormat::Fatbin, Sm(gpu), driver)
    }

    #[test]
    fn sass_runs_natively_and_ptx_serves_newer_gpus_only() {
        let entries = [entry(Code::Sass, "80"), entry(Code::Ptx, "80")];
        assert_eq!(judge(&entries, 86, None), GpuVerdict::Native { driver: CUDA_12_0 });
        assert_eq!(judge(&entries, 90, None), GpuVerdict::Jit { driver: CUDA_12_9 });
        assert_eq!(judge(&entries, 75, None), GpuVerdict::WillNotRun);
    }

    #[test]
    fn an_old_driver_runs_sass_of_its_major_but_not_newer_ptx() {
        let entries = [entry(Code::Sass, "80"), entry(Code::Ptx, "80")];
        assert_eq!(judge(&entries, 80, Some(CUDA_12_0)), GpuVerdict::Native { driver: CUDA_12_0 });
        assert_eq!(
            judge(&entries, 90, Some(CUDA_12_8)),
            GpuVerdict::DriverTooOld { driver: CUDA_12_9 }
        );
        let older_major = Some(Version::new(11, 8));
        assert_eq!(
            judge(&entries, 80, older_major),
            GpuVerdict::DriverTooOld { driver: CUDA_12_0 }
        );
    }

    #[test]
    fn no_verdict_names_a_driver_older_than_the_gpu() {
        assert_eq!(
            judge(&[entry(Code::Sass, "120")], 120, None),
            GpuVerdict::Native { driver: CUDA_12_8 }
        );
    }

    #[test]
    fn an_undecoded_entry_is_unknown_unless_another_runs() {
        let entries = [ContainerEntry::LtoIr, entry(Code::Sass, "80")];
        assert_eq!(judge(&entries, 90, None), GpuVerdict::Unknown);
        assert!(judge(&entries, 80, None).runs());
    }

    #[test]
    fn only_the_sass_of_a_relocatable_object_is_sure_to_run() {
        let entries = [entry(Code::Sass, "80"), entry(Code::Ptx, "80")];
        let unlinked = Container { relocatable: true, ..container(&entries) };
        assert!(GpuVerdict::judge(&unlinked, FileFormat::Object, Sm(80), None).runs());
        assert_eq!(
            GpuVerdict::judge(&unlinked, FileFormat::Object, Sm(90), None),
            GpuVerdict::Unknown
        );
        assert_eq!(
            GpuVerdict::judge(&unlinked, FileFormat::Executable, Sm(80), None),
            GpuVerdict::Unknown
        );
    }

    #[test]
    fn two_containers_get_the_worse_verdict_and_the_newer_driver() {
        let (native, jit) =
            (GpuVerdict::Native { driver: CUDA_12_9 }, GpuVerdict::Jit { driver: CUDA_12_0 });
        assert_eq!(native.and(jit), GpuVerdict::Jit { driver: CUDA_12_9 });
        assert_eq!(jit.and(native), GpuVerdict::Jit { driver: CUDA_12_9 });
        assert_eq!(GpuVerdict::Unknown.and(native), GpuVerdict::Unknown);
    }
}
