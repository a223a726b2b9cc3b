//! The GPUs that a report lists when none is asked for, by the names that people know.

use gpu_core::{arch::Sm, version::Version};

pub(crate) struct KnownGpu {
    sm: Sm,
    pub generation: &'static str,
    pub cards: &'static str,
}

const fn known(sm: u32, generation: &'static str, cards: &'static str) -> KnownGpu {
    KnownGpu { sm: Sm(sm), generation, cards }
}

/// A GPU that is not listed here can still be judged.
const GPUS: &[KnownGpu] = &[
    known(50, "Maxwell", "GTX 750 Ti, M10"),
    known(52, "Maxwell", "GTX 980, M40, M60"),
    known(60, "Pascal", "P100"),
    known(61, "Pascal", "GTX 1080, P4, P40"),
    known(70, "Volta", "V100, Titan V"),
    known(72, "Volta", "Jetson Xavier"),
    known(75, "Turing", "T4, RTX 2080, GTX 1660"),
    known(80, "Ampere", "A100, A30"),
    known(86, "Ampere", "A10, A40, RTX 3090"),
    known(87, "Ampere", "Jetson Orin"),
    known(89, "Ada", "L4, L40S, RTX 4090"),
    known(90, "Hopper", "H100, H200, GH200"),
    known(100, "Blackwell", "B200, GB200"),
    known(103, "Blackwell", "B300, GB300"),
    known(110, "Blackwell", "Jetson Thor"),
    known(120, "Blackwell", "RTX 5090, RTX PRO 6000"),
    known(121, "Blackwell", "DGX Spark"),
];

pub(crate) fn listed() -> impl Iterator<Item = Sm> {
    GPUS.iter().map(|gpu| gpu.sm)
}

pub(crate) fn find(sm: Sm) -> Option<&'static KnownGpu> {
    GPUS.iter().find(|gpu| gpu.sm == sm)
}

/// The last driver that supports `gpu`, if `driver` is newer than that.
pub(crate) fn last_driver_before(gpu: Sm, driver: Option<Version>) -> Option<Version> {
    let last = match gpu.0 {
        ..50 => Version::new(11, 4),
        50..75 => Version::new(13, 0),
        _ => return None,
    };
    (driver? > last).then_some(last)
}
