//! How much of a multiprocessor a kernel's registers and shared memory let it fill.

use crate::arch::Sm;

const WARP_THREADS: u32 = 32;
const MOST_BLOCK_THREADS: u32 = 1024;

/// A multiprocessor has four schedulers, each with this many registers.
const SCHEDULER_REGISTERS: u32 = 16 << 10;
const SCHEDULERS: u32 = 4;
/// A warp gets its registers in units of this many.
const REGISTER_UNIT: u32 = 256;

/// What one multiprocessor holds at once.
struct Capacity {
    warps: u32,
    blocks: u32,
    shared_kib: u32,
}

fn capacity(gpu: Sm) -> Option<Capacity> {
    let (warps, blocks, shared_kib) = match gpu.0 {
        70 | 72 => (64, 32, 96),
        75 => (32, 16, 64),
        80 => (64, 32, 164),
        86 | 88 => (48, 16, 100),
        87 => (48, 16, 164),
        89 | 120 | 121 => (48, 24, 100),
        90 | 100 | 103 => (64, 32, 228),
        101 | 110 => (48, 24, 228),
        107 => (32, 16, 228),
        _ => return None,
    };
    Some(Capacity { warps, blocks, shared_kib })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Occupancy {
    /// Of the warps that a multiprocessor can hold, rounded down.
    pub percent: u32,
    /// The smallest block that reaches it.
    pub block_threads: u32,
}

/// The best over all block sizes, up to the kernel's launch bound. `None` for a GPU not on record.
pub fn best(gpu: Sm, registers: u32, shared: u32, bound: Option<u32>) -> Option<Occupancy> {
    let capacity = capacity(gpu)?;
    let warp_registers = (registers.max(1) * WARP_THREADS).next_multiple_of(REGISTER_UNIT);
    let warps = capacity.warps.min(SCHEDULER_REGISTERS / warp_registers * SCHEDULERS);
    // From Ampere on, CUDA keeps 1 KiB of each block's shared memory for itself.
    let block_shared = if gpu.0 >= 80 {
        (shared + 1024).next_multiple_of(128)
    } else {
        shared.next_multiple_of(256)
    };
    let blocks = capacity.blocks.min((capacity.shared_kib << 10) / block_shared.max(1));

    let most_warps =
        bound.unwrap_or(MOST_BLOCK_THREADS).min(MOST_BLOCK_THREADS).div_ceil(WARP_THREADS);
    let resident = |block_warps: u32| blocks.min(warps / block_warps) * block_warps;
    let block_warps = (1..=most_warps).rev().max_by_key(|block_warps| resident(*block_warps))?;
    Some(Occupancy {
        percent: resident(block_warps) * 100 / capacity.warps,
        block_threads: block_warps * WARP_THREADS,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_shared_memory_and_the_launch_bound_each_limit_it() {
        let figures = |sm, registers, shared, bound| {
            best(Sm(sm), registers, shared, bound).map(|best| (best.percent, best.block_threads))
        };
        assert_eq!(figures(80, 32, 0, None), Some((100, 64)));
        assert_eq!(figures(80, 33, 0, None), Some((75, 64)));
        assert_eq!(figures(90, 255, 0, None), Some((12, 32)));
        assert_eq!(figures(80, 32, 48 << 10, None), Some((100, 1024)));
        assert_eq!(figures(80, 32, 48 << 10, Some(128)), Some((18, 128)));
        assert_eq!(figures(88, 32, 48 << 10, Some(128)), Some((16, 128)));
        assert_eq!(figures(107, 64, 0, None), Some((100, 64)));
        assert_eq!(figures(999, 32, 0, None), None);
    }
}
