//! Judges what was built against what was planned.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Error, Result, did_you_mean,
    dump::DumpedImage,
    image::{self, Image},
    join,
    plan::Required,
    receipt::BuiltModule,
    target::Target,
};

/// An artifact must hold the planned images, each once, and no other.
pub fn images(module: &str, planned: &[Image], held: &[DumpedImage]) -> Result<()> {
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
pub fn required(required: &Required, modules: &[BuiltModule]) -> Result<()> {
    let counts = |module: &&BuiltModule| required.group.is_none() || module.group == required.group;
    let modules: Vec<_> = modules.iter().filter(counts).collect();
    for kernel in &required.kernels {
        let kernel = kernel.trim();
        let lacks = |target: &&Target| !modules.iter().any(|it| provides(it, kernel, **target));
        let lacking: Vec<_> = required.targets.iter().filter(lacks).collect();
        if lacking.is_empty() {
            continue;
        }
        let known: BTreeSet<_> =
            modules.iter().flat_map(|it| it.kernels()).flat_map(source_names).collect();
        let hint = if known.is_empty() || known.contains(kernel) {
            "check the `#if`s around it, or require it in a group for the archs that have it"
                .to_owned()
        } else {
            did_you_mean(kernel, known.iter().map(String::as_str))
        };
        let message =
            format!("the required kernel `{kernel}` is missing for {}", join(lacking, " "));
        return Err(Error::check(message).hint(hint));
    }
    Ok(())
}

fn provides(module: &BuiltModule, kernel: &str, target: Target) -> bool {
    let images = || module.held.iter();
    let mut serving: Vec<_> = images().filter(|it| it.image.arch.sm == target.arch.sm).collect();
    if serving.is_empty() && module.gate.admits(target.arch.sm) {
        serving.extend(images().filter(|it| it.image.suits(target.arch.sm)));
    }
    let names =
        |symbol: &String| symbol == kernel || source_names(symbol).iter().any(|it| it == kernel);
    !serving.is_empty() && serving.iter().all(|held| held.kernels.iter().any(names))
}

/// What the source calls a symbol: `_ZN2ns4axpyIfEEvPT_` is `axpy` and `ns::axpy`.
pub fn source_names(symbol: &str) -> Vec<String> {
    let Some(rest) = symbol.strip_prefix("_Z") else { return vec![symbol.to_owned()] };
    let is_nested = rest.starts_with('N');
    let mut rest = rest.trim_start_matches('N');
    let mut path = Vec::new();
    while path.is_empty() || is_nested {
        rest = rest.trim_start_matches('L');
        let name = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let length = rest[..rest.len() - name.len()].parse().ok();
        let Some((part, after)) = length.and_then(|length| name.split_at_checked(length)) else {
            break;
        };
        path.push(part);
        rest = after;
    }
    match path.as_slice() {
        [] => vec![symbol.to_owned()],
        [name] => vec![(*name).to_owned()],
        [.., name] => vec![(*name).to_owned(), path.join("::")],
    }
}

/// The linker takes a symbol from the first object that has it and says nothing, so two
/// sources that both define one would ship either's code. `listing` is that of `nm -APg`.
pub fn distinct_symbols(listing: &str, modules: &[&BuiltModule]) -> Result<Vec<String>> {
    let mut owners = BTreeMap::new();
    for (file, rest) in listing.lines().filter_map(|line| line.rsplit_once(": ")) {
        if let [symbol, "T", ..] = rest.split(' ').collect::<Vec<_>>()[..]
            && let Some(first) = owners.insert(symbol, file)
        {
            let owns = |module: &&&BuiltModule| {
                [first, file].iter().any(|it| module.artifact.ends_with(it))
            };
            return Err(Error::input(format!(
                "two sources of the static library define `{symbol}`"
            ))
            .notes(modules.iter().filter(owns).map(|module| &module.source))
            .hint(
                "exclude one; to choose by the targets, use `Build::archs` and `Build::exclude`",
            ));
        }
    }
    Ok(owners.into_keys().map(str::to_owned).collect())
}

/// A warning if some of the module's targets got no kernel at all.
pub fn empty_targets(module: &BuiltModule) -> Option<String> {
    let empty = module.held.iter().filter(|held| held.kernels.is_empty());
    let archs: BTreeSet<_> = empty.map(|held| held.image.arch).collect();
    (!archs.is_empty()).then(|| format!("{} has no kernel for {}", module.source, join(archs, " ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mangled_kernels_go_by_their_source_names() {
        assert_eq!(source_names("axpy"), ["axpy"]);
        assert_eq!(source_names("_Z4axpy5Other"), ["axpy"]);
        assert_eq!(source_names("_ZL4axpyPf"), ["axpy"]);
        assert_eq!(source_names("_ZN2ns4axpyIfEEvPT_"), ["axpy", "ns::axpy"]);
        assert_eq!(source_names("_Z99é"), ["_Z99é"]);
    }
}
