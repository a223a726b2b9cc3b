//! Which variants the folder should have after a build.
//!
//! Only inputs are compared. So the folder is not rewritten for a compiler's whim, and a variant for
//! other features or another platform stays for as long as its inputs do.

use gpu_core::join;

use crate::manifest::Variant;

#[derive(Debug, Default)]
pub struct Update {
    /// In the order that the manifest has them.
    pub variants: Vec<Variant>,
    /// Why the folder is out of date. Empty if it is not.
    pub reasons: Vec<String>,
    /// The variants that are out of date, and that this build cannot make again.
    pub dropped: Vec<Variant>,
}

/// `fault` says which of a stored variant's files or modules is no longer as it was.
pub fn plan(
    stored: &[Variant],
    built: &Variant,
    fault: &dyn Fn(&Variant) -> Option<String>,
) -> Update {
    let mut update = Update::default();
    for variant in stored {
        match fault(variant).or_else(|| other_setting(variant, built)) {
            Some(reason) => {
                update.reasons.push(reason);
                update
                    .dropped
                    .extend((!is_for_same_build(variant, built)).then(|| variant.clone()));
            }
            None => update.variants.push(variant.clone()),
        }
    }
    if update.variants.iter().all(|variant| lack(variant, built).is_some()) {
        let replaced = update.variants.extract_if(.., |variant| is_for_same_build(variant, built));
        update.reasons.extend(replaced.filter_map(|variant| lack(&variant, built)));
        if update.reasons.is_empty() {
            update.reasons.push(format!("it has no kernels for {}", built.describe()));
        }
        update.variants.push(built.clone());
    }
    update.dropped.retain(|variant| {
        let recipes = variant.groups.iter().map(|group| &group.recipe);
        variant.platform != built.platform || !recipes.eq(built.groups.iter().map(|it| &it.recipe))
    });
    update.variants.sort_by_key(|variant| (variant.platform.clone(), variant.features.clone()));
    update
}

fn is_for_same_build(one: &Variant, other: &Variant) -> bool {
    let has_other_platform =
        one.platform.as_ref().zip(other.platform.as_ref()).is_some_and(|(a, b)| a != b);
    one.features == other.features && !has_other_platform
}

/// These are the same for all variants.
fn other_setting(stored: &Variant, built: &Variant) -> Option<String> {
    if stored.archs != built.archs {
        Some(format!(
            "it is for {}, and `archs` has {}",
            join(&stored.archs, " "),
            join(&built.archs, " ")
        ))
    } else if stored.versions != built.versions {
        Some(format!(
            "it is from {}, and gpu.lock has {}",
            stored.versions.join(", "),
            built.versions.join(", ")
        ))
    } else {
        (stored.settings != built.settings).then(|| {
            "[package.metadata.gpu], the build script or the list of sources has changed".to_owned()
        })
    }
}

/// What keeps the stored variant from serving the users of the one that was built.
fn lack(stored: &Variant, built: &Variant) -> Option<String> {
    if built.platform.is_some() && stored.platform != built.platform {
        return Some(format!("it has no kernels for {}", built.describe()));
    }
    let of_groups =
        built.groups.iter().find_map(|group| match stored.group(group.recipe.group.as_ref()) {
            Some(own) => group.recipe.difference_from(&own.recipe),
            None => Some(format!("it has no kernels for {}", group.recipe.describe())),
        });
    // Its users would need the other group's files too, and build.rs may not make those for them.
    let has_more = stored.groups.iter().find(|it| built.group(it.recipe.group.as_ref()).is_none());
    let of_groups = of_groups
        .or(has_more.map(|it| format!("it has {}, and this build has not", it.recipe.describe())));
    let changed =
        built.sources.read.iter().filter(|(name, it)| stored.sources.read.get(*name) != Some(it));
    let new = built.sources.unread.iter().filter(|name| !stored.sources.knows(name));
    of_groups.or_else(|| {
        changed.map(|(name, _)| name).chain(new).next().map(|name| format!("{name} has changed"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::tests::variant;

    fn features(variants: &[Variant]) -> String {
        join(variants.iter().map(|variant| variant.features.join("+")), " ")
    }

    #[test]
    fn features_get_a_variant_of_their_own_only_if_they_change_something() {
        let stored = [variant(&["a"])];
        let idle = Variant { features: vec!["serde".to_owned()], ..variant(&["a"]) };
        assert_eq!(plan(&stored, &idle, &|_| None).reasons, [""; 0]);
        let grown = plan(&stored, &variant(&["a", "b"]), &|_| None);
        assert_eq!((features(&grown.variants), grown.dropped.len()), ("a a+b".to_owned(), 0));
        assert_eq!(plan(&grown.variants[1..], &stored[0], &|_| None).variants, grown.variants);
    }

    #[test]
    fn other_platforms_stay_until_their_inputs_change() {
        let on =
            |platform: &str| Variant { platform: Some(platform.to_owned()), ..variant(&["a"]) };
        assert_eq!(plan(&[on("arm")], &on("x86"), &|_| None).variants, [on("arm"), on("x86")]);
        let stale = plan(&[on("arm"), on("x86")], &on("x86"), &|_| Some("a.cu has changed".into()));
        assert_eq!((stale.variants, stale.dropped), (vec![on("x86")], vec![on("arm")]));
    }

    #[test]
    fn other_flags_or_archs_replace_the_variant() {
        let mut flagged = variant(&["a"]);
        flagged.groups[0].recipe.flags.push("-G".to_owned());
        let narrowed = Variant { archs: Vec::new(), ..variant(&["a"]) };
        for (built, word) in [(flagged, "`-G`"), (narrowed, "`archs`")] {
            let update = plan(&[variant(&["a"])], &built, &|_| None);
            assert!(update.reasons[0].contains(word) && update.dropped.is_empty());
            assert_eq!(update.variants, [built]);
        }
    }
}
