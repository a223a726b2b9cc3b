//! Judges whether another builder's code runs on the project's targets. It does no IO.

use gpu_core::{
    Error, Result,
    arch::{Arch, Sm},
    built::BuiltModule,
    dump::DumpedImage,
    gate::Gate,
    image, join,
    target::Target,
};
use itertools::Itertools;

fn runs_on(held: &[DumpedImage], gpu: Sm) -> bool {
    held.iter().any(|held| held.image.suits(gpu))
}

/// The driver takes the best image, which may be one that an `#if` has left empty.
fn has_kernels_for(module: &BuiltModule, gpu: Sm) -> bool {
    let image::Fit::Runs(chosen) = image::fit(module.shipped(), gpu, None) else { return false };
    module.held.iter().any(|held| held.image == chosen.image && !held.kernels.is_empty())
}

/// The GPUs that code is meant for whose call named its own archs.
pub(super) fn gate(held: &[DumpedImage], targets: &[Target]) -> Gate {
    let (served, others): (Vec<_>, Vec<_>) =
        targets.iter().map(|target| target.arch.sm).partition(|gpu| runs_on(held, *gpu));
    if others.is_empty() {
        return Gate::default();
    }
    let own = held.iter().map(|held| held.image.arch);
    Gate {
        only: own.chain(served.into_iter().map(Arch::from)).unique().collect(),
        ..Gate::default()
    }
}

/// Each module has to run on each target, unless it is for other GPUs and some of `all` the code
/// has kernels for that target. Gives a warning for each such module.
pub(super) fn check<'a>(
    owner: &str,
    modules: &[BuiltModule],
    all: impl Iterator<Item = &'a BuiltModule> + Clone,
    targets: &[Target],
) -> Result<Vec<String>> {
    let gpus = || targets.iter().map(|target| target.arch.sm).dedup();
    let holds = |module: &BuiltModule| {
        format!(
            "{} holds: {}",
            module.source,
            image::describe(module.held.iter().map(|it| it.image))
        )
    };
    if let Some(gpu) = gpus().find(|gpu| !all.clone().any(|module| has_kernels_for(module, *gpu))) {
        return Err(Error::check(format!("{owner} has no kernel that runs on {gpu}"))
            .notes(modules.iter().take(3).map(holds))
            .hint(
                "have the builder take its archs from CUDAARCHS or TORCH_CUDA_ARCH_LIST, or name none; \
                 CMake keeps those of its first run until its build folder is deleted",
            ));
    }
    let mut warnings = Vec::new();
    for module in modules {
        let is_meant_for = |gpu: &Sm| module.gate.admits(*gpu);
        if let Some(gpu) = gpus().find(|gpu| is_meant_for(gpu) && !runs_on(&module.held, *gpu)) {
            return Err(Error::check(format!("the code of {} does not run on {gpu}", module.source))
                .note(holds(module))
                .hint("a cubin or PTX file is for one arch, so have the builder make a fatbin, or pass one `--arch`"));
        }
        let lacking = join(gpus().filter(|gpu| !has_kernels_for(module, *gpu)), " ");
        if !lacking.is_empty() {
            warnings.push(format!("{} has no kernel for {lacking}", module.source));
        }
    }
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use gpu_core::{config::Output, target, version::Version};

    use super::*;

    /// `images` is a target list. After a `!`, the call named no arch.
    fn module(images: &str, targets: &[Target]) -> BuiltModule {
        let list = target::parse_fixed(images.trim_start_matches('!')).unwrap();
        let dumped =
            |image| DumpedImage { image, kernels: vec!["k".into()], registers: 0, stack: 0 };
        let held = Vec::from_iter(target::images(&list).into_iter().map(dumped));
        BuiltModule {
            name: String::new(),
            source: images.to_owned(),
            linked_sources: Vec::new(),
            group: None,
            gate: if images.starts_with('!') { Gate::default() } else { gate(&held, targets) },
            output: Output::Static,
            artifact: Default::default(),
            size: 0,
            toolkit: Version::new(12, 9),
            min_driver: Version::new(12, 0),
            held,
            resources: Vec::new(),
            trial_cubins: Default::default(),
            nvcc_flags: Vec::new(),
            clang_options: Vec::new(),
        }
    }

    fn judge(lists: &[&str], change: fn(&mut [BuiltModule])) -> Result<Vec<String>, String> {
        let targets = target::parse_fixed("80 90").unwrap();
        let mut modules = Vec::from_iter(lists.iter().map(|list| module(list, &targets)));
        change(&mut modules);
        check("it", &modules, modules.iter(), &targets).map_err(|error| error.message)
    }

    #[test]
    fn ptx_for_an_older_gpu_serves_every_target() {
        assert_eq!(judge(&["75"], |_| ()), Ok(Vec::new()));
    }

    #[test]
    fn code_for_its_own_archs_only_warns_while_other_code_covers_the_target() {
        assert_eq!(judge(&["80", "90a"], |_| ()).unwrap(), ["90a has no kernel for sm_80"]);
        assert_eq!(judge(&["90a"], |_| ()).unwrap_err(), "it has no kernel that runs on sm_80");
        let error = judge(&["80", "!80-real"], |_| ()).unwrap_err();
        assert_eq!(error, "the code of !80-real does not run on sm_90");
    }

    #[test]
    fn an_image_without_kernels_covers_nothing_although_other_ptx_has_them() {
        let empty_for_90 = |modules: &mut [BuiltModule]| modules[0].held[2].kernels.clear();
        let error = judge(&["80+PTX 90-real"], empty_for_90).unwrap_err();
        assert_eq!(error, "it has no kernel that runs on sm_90");
    }
}
