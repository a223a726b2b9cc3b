//! The figures of each kernel for each arch.

use std::cmp::Reverse;

use gpu_core::{
    Result, built::BuiltModule, digest::Digest, image::Code, occupancy, resources::KernelResources,
    symbol,
};
use gpu_host::environment::Environment;
use gpu_nvcc::images::ImageFiles;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct KernelRow {
    pub(crate) package: String,
    pub(crate) module: String,
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) resources: KernelResources,
    /// The bytes of its SASS.
    pub(crate) code: u64,
    /// Of its SASS. A report of an older release has none.
    pub(crate) code_hash: Option<Digest>,
    /// Of its module's variables, and of the functions there that are compiled apart.
    pub(crate) common_hash: Option<Digest>,
    /// In percent. `None` for a GPU whose limits are not on record.
    pub(crate) occupancy: Option<u32>,
    /// The smallest block that reaches that occupancy.
    pub(crate) block_threads: Option<u32>,
    pub(crate) launch_bound: Option<u32>,
}

/// The figures that people compare, by their names in the table.
pub(crate) const FIGURES: [&str; 7] =
    ["registers", "spills", "stack", "shared", "constant", "code", "occupancy"];

impl KernelRow {
    /// In the order of [`FIGURES`].
    pub(crate) fn figures(&self) -> [String; 7] {
        let KernelResources { registers, spills, stack, shared, constant, .. } = self.resources;
        let [registers, spills, stack, shared, constant] =
            [registers, spills, stack, shared, constant].map(|figure| figure.to_string());
        let stack = if self.resources.has_unbounded_stack { stack + "+" } else { stack };
        let occupancy = self.occupancy.map_or("-".to_owned(), |percent| format!("{percent}%"));
        [registers, spills, stack, shared, constant, self.code.to_string(), occupancy]
    }

    pub(crate) fn has_other_code_than(&self, other: &Self) -> bool {
        self.code_hash.as_ref().zip(other.code_hash.as_ref()).is_some_and(|(own, it)| own != it)
    }

    /// Equal for the rows of one kernel.
    pub(crate) fn kernel(&self) -> (String, String, String) {
        (self.package.clone(), self.module.clone(), self.resources.symbol.clone())
    }

    /// Spills come first, then stack, then low occupancy.
    fn badness(&self) -> impl Ord + Copy + use<> {
        let KernelResources { spills, stack, registers, .. } = self.resources;
        (spills, stack, Reverse(self.occupancy.unwrap_or(100)), registers, self.code)
    }
}

pub(crate) fn for_module(
    package: &str,
    module: &BuiltModule,
    glob: Option<&symbol::KernelGlob>,
    environment: &Environment,
) -> Result<Vec<KernelRow>> {
    let is_wanted =
        |kernel: &&KernelResources| glob.is_none_or(|glob| glob.matches(&kernel.symbol));
    let wanted = Vec::from_iter(module.resources.iter().filter(is_wanted));
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let files = ImageFiles::extract(module, Code::Sass, environment)?;
    let mut rows = Vec::new();
    for kernels in wanted.chunk_by(|one, next| one.arch == next.arch) {
        let arch = kernels[0].arch;
        let (sections, common_hash) = (files.sections(arch)?, files.common_hash(arch)?);
        for &kernel in kernels {
            let own = sections.get(&kernel.symbol).cloned().unwrap_or_default();
            let best = occupancy::best(arch.sm, kernel.registers, kernel.shared, own.most_threads);
            rows.push(KernelRow {
                package: package.to_owned(),
                module: module.name.clone(),
                name: symbol::readable(&kernel.symbol),
                resources: kernel.clone(),
                code: own.code_bytes,
                code_hash: own.code_hash,
                common_hash: Some(common_hash.clone()),
                occupancy: best.map(|best| best.percent),
                block_threads: best.map(|best| best.block_threads),
                launch_bound: own.most_threads,
            });
        }
    }
    Ok(rows)
}

/// The kernel with the worst row comes first, and its archs stay together.
pub(crate) fn sort_worst_first(rows: &mut [KernelRow]) {
    let worst = rows.iter().map(|row| (row.kernel(), row.badness())).into_grouping_map().max();
    rows.sort_by_cached_key(|row| {
        (Reverse(worst[&row.kernel()]), row.kernel(), row.resources.arch)
    });
}

#[cfg(test)]
pub(super) mod tests {
    use gpu_core::arch::Arch;

    use super::*;

    pub(in crate::kernels) fn row(name: &str, sm: u32, registers: u32, spills: u32) -> KernelRow {
        KernelRow {
            package: "demo".into(),
            module: "a".into(),
            name: name.into(),
            resources: KernelResources {
                registers,
                spills,
                ..KernelResources::new(name, Arch::plain(sm))
            },
            code: 128,
            code_hash: None,
            common_hash: None,
            occupancy: Some(3200 / registers),
            block_threads: None,
            launch_bound: None,
        }
    }

    #[test]
    fn a_kernel_that_spills_on_one_arch_comes_first_with_all_its_archs() {
        let mut rows = [
            row("light", 80, 32, 0),
            row("spills", 90, 32, 8),
            row("heavy", 80, 128, 0),
            row("spills", 80, 32, 0),
        ];
        sort_worst_first(&mut rows);
        let order = rows.map(|row| format!("{} {}", row.name, row.resources.arch));
        assert_eq!(order, ["spills sm_80", "spills sm_90", "heavy sm_80", "light sm_80"]);
    }
}
