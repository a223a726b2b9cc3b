//! Judges what was built against what was planned.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use gpu_core::{
    Error, Result,
    built::BuiltModule,
    did_you_mean,
    dump::DumpedImage,
    image::{self, Image},
    join, join_first,
    symbol::{KernelGlob, SymbolName, source_names},
    target::Target,
};

use crate::plan::modules::RequiredKernels;

/// An artifact must hold the planned images, each once, and no other.
pub(crate) fn images(module: &str, planned: &[Image], held: &[DumpedImage]) -> Result<()> {
    let found: Vec<_> = held.iter().map(|held| held.image).collect();
    if found == planned {
        return Ok(());
    }
    let missing: Vec<_> = planned.iter().filter(|image| !found.contains(image)).collect();
    let message = match missing.as_slice() {
        [] => format!("`{module}` holds code that was not planned"),
        _ => format!("`{module}` lacks {}", join(missing, " and ")),
    };
    Err(Error::check(message)
        .note(format!("planned: {}", image::describe(planned.iter().copied())))
        .note(format!("it holds: {}", image::describe(found)))
        .hint("look for a flag, or a wrapper around nvcc, that changes the targets"))
}

/// Each required kernel must be in every image that serves each target.
pub(crate) fn required(required: &RequiredKernels, modules: &[BuiltModule]) -> Result<()> {
    let counts = |module: &&BuiltModule| required.group.is_none() || module.group == required.group;
    let modules: Vec<_> = modules.iter().filter(counts).collect();
    for kernel in &required.kernels {
        let kernel: KernelGlob =
            kernel.parse().map_err(|error: Error| error.note("in `require`"))?;
        let lacks =
            |target: &&Target| !modules.iter().any(|module| provides(module, &kernel, **target));
        let lacking: Vec<_> = required.targets.iter().filter(lacks).collect();
        if lacking.is_empty() {
            continue;
        }
        let symbols = || modules.iter().flat_map(|module| module.kernels());
        let known: BTreeSet<_> = symbols().flat_map(source_names).collect();
        let hint = if known.is_empty() || symbols().any(|symbol| kernel.matches(symbol)) {
            "check the `#if`s around it, or require it in a group for the archs that have it"
                .to_owned()
        } else {
            did_you_mean(&kernel.to_string(), known.iter().map(String::as_str))
        };
        let message =
            format!("the required kernel `{kernel}` is missing for {}", join(lacking, " "));
        return Err(Error::check(message).hint(hint));
    }
    Ok(())
}

fn provides(module: &BuiltModule, kernel: &KernelGlob, target: Target) -> bool {
    let images = || module.held.iter();
    let mut serving: Vec<_> =
        images().filter(|held| held.image.arch.sm == target.arch.sm).collect();
    if serving.is_empty() && module.gate.admits(target.arch.sm) {
        serving.extend(images().filter(|held| held.image.suits(target.arch.sm)));
    }

    !serving.is_empty()
        && serving.iter().all(|held| held.kernels.iter().any(|symbol| kernel.matches(symbol)))
}

/// The linker takes a symbol from the first object that has it and says nothing, so two
/// sources that both define one would ship either's code. `listing` is that of `nm -APg`,
/// and each object comes with its source.
pub(crate) fn distinct_symbols(listing: &str, objects: &[(&Path, &str)]) -> Result<Vec<String>> {
    let mut owners = BTreeMap::new();
    for (file, rest) in listing.lines().filter_map(|line| line.rsplit_once(": ")) {
        if let [symbol, "T", ..] = rest.split(' ').collect::<Vec<_>>()[..]
            && let Some(first) = owners.insert(symbol, file)
        {
            let own = objects.iter().filter(|(it, _)| it.ends_with(first) || it.ends_with(file));
            let sources = own.map(|(_, source)| *source);
            // Each device link brings its own copy of the runtime for launches from the device.
            if symbol.contains("cuda_device_runtime") {
                return Err(Error::input("two sets of sources launch kernels from the device")
                    .notes(sources)
                    .hint("put those sources in one group, since a program can link only one such set"));
            }
            return Err(Error::input(format!(
                "two sources of the static library define `{symbol}`"
            ))
            .notes(sources)
            .hint(
                "exclude one; to choose by the targets, use `Build::archs` and `Build::exclude`",
            ));
        }
    }
    Ok(owners.into_keys().map(str::to_owned).collect())
}

/// The modules that are meant to hold kernels cannot all be empty.
pub(crate) fn some_kernel(modules: &[&BuiltModule]) -> Result<()> {
    if modules.is_empty() || modules.iter().any(|module| !module.kernels().is_empty()) {
        return Ok(());
    }
    Err(Error::check("the crate's sources compiled, but hold no kernel")
        .notes(modules.iter().map(|module| &module.source))
        .hint("check the `#if`s around each `__global__` function"))
}

/// A warning if some of the module's targets got no kernel at all.
pub(crate) fn empty_targets(module: &BuiltModule) -> Option<String> {
    let empty = module.held.iter().filter(|held| held.kernels.is_empty());
    let archs: BTreeSet<_> = empty.map(|held| held.image.arch).collect();
    (!archs.is_empty()).then(|| format!("{} has no kernel for {}", module.source, join(archs, " ")))
}

/// A line for each arch that has some of the module's kernels, and not all.
pub(crate) fn missing_kernels(module: &BuiltModule) -> Vec<String> {
    const MOST_NAMED: usize = 3;
    // The symbol of a kernel without linkage may differ between archs.
    let name = |symbol: &str| format!("`{}`", SymbolName::parse(symbol).instance());
    let all = module.kernels();
    let mut lines = Vec::new();
    for held in module.held.iter().filter(|held| (1..all.len()).contains(&held.kernels.len())) {
        let own = BTreeSet::from_iter(held.kernels.iter().map(|symbol| name(symbol)));
        let missing = &all.iter().map(|symbol| name(symbol)).collect::<BTreeSet<_>>() - &own;
        let named = join_first(missing, MOST_NAMED);
        if !named.is_empty() {
            lines.push(format!("{} lacks {named} for {}", module.source, held.image.arch));
        }
    }
    lines.dedup();
    lines
}

#[cfg(test)]
mod tests {
    use gpu_core::config::Output;

    use super::*;

    /// A module whose images each hold the kernels that are named beside them.
    fn module(output: Output, images: &[(&str, &[&str])]) -> BuiltModule {
        let held = images.iter().map(|(arch, kernels)| DumpedImage {
            image: Image::sass(arch.parse().unwrap()),
            kernels: kernels.iter().map(ToString::to_string).collect(),
            registers: 0,
            stack: 0,
        });
        BuiltModule {
            name: "a".into(),
            source: "a.cu".into(),
            linked_sources: Vec::new(),
            group: None,
            gate: gpu_core::gate::Gate::default(),
            output,
            artifact: "A.o".into(),
            size: 1,
            toolkit: "12.9".parse().unwrap(),
            min_driver: "12.0".parse().unwrap(),
            held: held.collect(),
            resources: Vec::new(),
            trial_cubins: BTreeMap::new(),
            nvcc_flags: Vec::new(),
            clang_options: Vec::new(),
        }
    }

    #[test]
    fn an_artifact_holds_the_planned_images_and_no_other() {
        let held = module(Output::Fatbin, &[("80", &[]), ("90", &[])]).held;
        let check = |archs: &[u32]| {
            let planned = Vec::from_iter(
                archs.iter().map(|sm| Image::sass(gpu_core::arch::Arch::plain(*sm))),
            );
            images("a", &planned, &held).map_err(|error| error.message)
        };
        assert_eq!(check(&[80, 90]), Ok(()));
        assert_eq!(check(&[80, 86, 90]).unwrap_err(), "`a` lacks sm_86");
        assert_eq!(check(&[80]).unwrap_err(), "`a` holds code that was not planned");
    }

    #[test]
    fn a_required_kernel_is_in_every_target() {
        let modules =
            [module(Output::Fatbin, &[("80", &["_Z4axpyPf"]), ("90", &["_Z4axpyPf", "tma"])])];
        let check = |kernel: &str| {
            let targets = gpu_core::target::parse_fixed("80 90").unwrap();
            required(
                &RequiredKernels { kernels: vec![kernel.into()], group: None, targets },
                &modules,
            )
        };
        assert_eq!(check("axpy"), Ok(()));
        assert_eq!(check("ax*"), Ok(()));
        assert!(check("t*").unwrap_err().hint.unwrap().contains("`#if`s"));
        assert!(check("[a").unwrap_err().message.contains("is not a glob"));
        assert_eq!(
            check("tma").unwrap_err().message,
            "the required kernel `tma` is missing for sm_80"
        );
        assert_eq!(check("axpi").unwrap_err().hint.unwrap(), "did you mean `axpy`?");
    }

    #[test]
    fn only_a_static_library_may_have_no_kernel_at_all() {
        let empty = |output| module(output, &[("80", &[])]);
        assert!(some_kernel(&[&empty(Output::Fatbin), &empty(Output::Static)]).is_err());
        assert!(some_kernel(&[]).is_ok());
        assert!(
            some_kernel(&[&empty(Output::Ptx), &module(Output::Ptx, &[("80", &["a"])])]).is_ok()
        );
    }

    #[test]
    fn a_target_with_no_kernel_is_named() {
        let warning =
            |older| empty_targets(&module(Output::Fatbin, &[("80", older), ("90", &["a"])]));
        assert_eq!(warning(&[]).unwrap(), "a.cu has no kernel for sm_80");
        assert_eq!(warning(&["a"]), None);
    }

    #[test]
    fn two_objects_may_share_a_template_and_not_a_function() {
        let listing =
            "A.o: launch T 0 1\nA.o: _Z1fIiEvv W 0 1\nB.o: _Z1fIiEvv W 0 1\nB.o: launch U\n";
        assert_eq!(distinct_symbols(listing, &[]).unwrap(), ["launch"]);
        assert!(distinct_symbols(&listing.replace("launch U", "launch T 0 1"), &[]).is_err());
    }

    #[test]
    fn a_kernel_that_only_some_targets_have_is_named() {
        let lacking = |newer: &[&str]| {
            missing_kernels(&module(Output::Fatbin, &[("80", &["both"]), ("90", newer)]))
        };
        assert_eq!(lacking(&["both"]), [""; 0]);
        assert_eq!(lacking(&["_Z3tmaIfEvv", "both"]), ["a.cu lacks `tma_f32` for sm_80"]);
        assert_eq!(
            lacking(&["a", "b", "both", "c", "d", "e"]),
            ["a.cu lacks `a`, `b`, `c` and 2 more for sm_80"]
        );
    }
}
