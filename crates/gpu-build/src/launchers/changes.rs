//! How two texts of the launchers' file differ.

use std::collections::{BTreeMap, BTreeSet};

use gpu_core::symbol::SymbolName;

use super::{
    items::{self, ItemKind},
    text,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum LauncherChange {
    Added,
    Removed,
    OtherTypes,
    /// This parameter has the same type by name.
    OtherLayout(String),
    /// It is a type, and has other fields.
    OtherDefinition,
}

/// By the name of the kernel, the function or the type.
pub(super) fn changes(old: &str, new: &str) -> Vec<(String, LauncherChange)> {
    let mut changes = differences(signatures(old), signatures(new));
    let (old_items, new_items) = (items::parse(old), items::parse(new));
    let launchers = text::parse(new);
    for (scope, items) in &new_items {
        let earlier = old_items.get(scope);
        for (key @ (_, name), item) in items.iter().filter(|((kind, _), _)| *kind == ItemKind::Type)
        {
            if earlier.and_then(|items| items.get(key)).is_none_or(|old| old.hash == item.hash) {
                continue;
            }
            changes.push((name.clone(), LauncherChange::OtherDefinition));
            for (symbol, block) in launchers.values().flatten() {
                let typed = text::typed_parameters(&block.code, scope).into_iter();
                changes.extend(typed.filter(|(_, own)| own == name).map(|(parameter, _)| {
                    (
                        SymbolName::parse(symbol).instance(),
                        LauncherChange::OtherLayout(parameter.to_owned()),
                    )
                }));
            }
        }
    }
    changes
}

/// Of the kernels and functions, by section and symbol.
fn signatures(file: &str) -> BTreeMap<(&str, String), String> {
    let mut all = BTreeMap::new();
    for (section, blocks) in text::parse(file) {
        all.extend(blocks.into_iter().map(|(symbol, block)| ((section, symbol), block.signature)));
    }
    for (section, items) in items::parse(file) {
        let functions = items.into_iter().filter(|((kind, _), _)| *kind == ItemKind::Function);
        all.extend(functions.map(|((_, symbol), item)| ((section, symbol), item.hash)));
    }
    all
}

fn differences(
    old: BTreeMap<(&str, String), String>,
    new: BTreeMap<(&str, String), String>,
) -> Vec<(String, LauncherChange)> {
    let mut changes = Vec::new();
    for key @ (_, symbol) in BTreeSet::from_iter(old.keys().chain(new.keys())) {
        let change = match (old.get(key), new.get(key)) {
            (None, _) => LauncherChange::Added,
            (_, None) => LauncherChange::Removed,
            (old, new) if old != new => LauncherChange::OtherTypes,
            _ => continue,
        };
        changes.push((SymbolName::parse(symbol).instance(), change));
    }
    changes
}
