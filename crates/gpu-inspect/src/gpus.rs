//! The GPUs that a report lists when none is asked for, by the names that people know.

use gpu_core::arch::Sm;

/// Compute capability, generation, common cards. A GPU that is not listed can still be judged.
const GPUS: &[(u32, &str, &str)] = &[
    (50, "Maxwell", "GTX 750 Ti, M10"),
    (52, "Maxwell", "GTX 980, M40, M60"),
    (60, "Pascal", "P100"),
    (61, "Pascal", "GTX 1080, P4, P40"),
    (70, "Volta", "V100, Titan V"),
    (72, "Volta", "Jetson Xavier"),
    (75, "Turing", "T4, RTX 2080, GTX 1660"),
    (80, "Ampere", "A100, A30"),
    (86, "Ampere", "A10, A40, RTX 3090"),
    (87, "Ampere", "Jetson Orin"),
    (89, "Ada", "L4, L40S, RTX 4090"),
    (90, "Hopper", "H100, H200, GH200"),
    (100, "Blackwell", "B200, GB200"),
    (103, "Blackwell", "B300, GB300"),
    (110, "Blackwell", "Jetson Thor"),
    (120, "Blackwell", "RTX 5090, RTX PRO 6000"),
    (121, "Blackwell", "DGX Spark"),
];

pub(crate) fn listed() -> impl Iterator<Item = Sm> {
    GPUS.iter().map(|row| Sm(row.0))
}

pub(crate) fn generation_and_cards(gpu: Sm) -> Option<(&'static str, &'static str)> {
    GPUS.iter().find(|row| row.0 == gpu.0).map(|row| (row.1, row.2))
}
