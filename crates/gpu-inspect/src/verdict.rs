//! Whether a GPU runs a container.

use std::fmt;

use gpu_core::{
    arch::Sm,
    image::{Code, Fit, Shipped, fit},
    version::Version,
};
use serde::Serialize;

use crate::{Container, Entry, Format, Part};

/// From best to worst. A `driver` is the oldest that will do, as the CUDA release it supports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "verdict", rename_all = "kebab-case")]
pub enum Verdict {
    Native { driver: Version },
    Jit { driver: Version },
    Unknown,
    DriverTooOld { driver: Version },
    WillNotRun,
}

impl Verdict {
    pub fn runs(self) -> bool {
        matches!(self, Self::Native { .. } | Self::Jit { .. })
    }

    /// The verdict on each container of `part` that has kernels.
    pub(crate) fn each(
        part: &Part,
        gpu: Sm,
        driver: Option<Version>,
    ) -> impl Iterator<Item = (Self, &Container)> {
        part.with_kernels().map(move |it| (Self::of(it, part.format, gpu, driver), it))
    }

    fn of(container: &Container, within: Format, gpu: Sm, driver: Option<Version>) -> Self {
        // No image helps a driver that is older than the GPU.
        let floor = gpu.first_release();
        let raise =
            |it: Shipped| Shipped { driver: it.driver.max(floor.unwrap_or(it.driver)), ..it };
        let (mut certain, mut doubtful, mut undecoded) = (Vec::new(), Vec::new(), false);
        for entry in &container.entries {
            let Entry::Image { shipped, suffix_hidden, .. } = *entry else {
                undecoded = true;
                continue;
            };
            let may_be_specific = suffix_hidden && shipped.image.arch.sm != gpu;
            // Only an object is sure to be device-linked, and that link keeps no PTX.
            let survives_link = within == Format::Object && shipped.image.code == Code::Sass;
            if may_be_specific || container.relocatable && !survives_link {
                doubtful.push(raise(shipped));
            } else {
                certain.push(raise(shipped));
            }
        }
        match fit(certain, gpu, driver) {
            Fit::Runs(Shipped { image, driver }) => match image.code {
                Code::Sass => Self::Native { driver },
                Code::Ptx => Self::Jit { driver },
            },
            _ if undecoded || matches!(fit(doubtful, gpu, driver), Fit::Runs(_)) => Self::Unknown,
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

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Native { driver } => write!(f, "native from driver {}", driver.as_driver()),
            Self::Jit { driver } => write!(f, "JIT from driver {}", driver.as_driver()),
            Self::Unknown => f.write_str("unknown"),
            Self::DriverTooOld { driver } => {
                write!(f, "will not run before driver {}", driver.as_driver())
            }
            Self::WillNotRun => f.write_str("will not run"),
        }
    }
}
