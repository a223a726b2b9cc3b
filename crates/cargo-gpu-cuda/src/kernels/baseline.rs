//! What has changed since a baseline: a git revision, or an earlier `cargo gpu kernels --json`.

use std::{collections::BTreeMap, path::Path};

use gpu_core::{Error, Result, arch::Arch, count, join};
use gpu_host::lockfile;
use gpu_runner::report::{github::markdown_cell, table::Table};
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::{
    rows::{FIGURES, KernelRow},
    table::shortened,
};

/// GitHub refuses a summary over 1 MiB.
const MOST_SUMMARY_ROWS: usize = 1000;

#[derive(Deserialize)]
pub(crate) struct Baseline {
    pub(crate) nvcc: String,
    pub(crate) quick: bool,
    pub(crate) kernels: Vec<KernelRow>,
}

impl Baseline {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Document {
            report: Baseline,
        }
        let hint = "make it with `cargo gpu kernels --json > FILE`, from a build that succeeds";
        let document: Document =
            serde_json::from_str(&lockfile::read_text(path)?).map_err(|error| {
                Error::input(format!("{} is not a report of kernels: {error}", path.display()))
                    .hint(hint)
            })?;
        Ok(document.report)
    }
}

/// One kernel on one arch. At least one side is there.
#[derive(Debug, Serialize)]
pub(crate) struct KernelChange<'a> {
    pub(crate) before: Option<&'a KernelRow>,
    pub(crate) after: Option<&'a KernelRow>,
}

/// A module with other variables, or other functions that are compiled apart from its kernels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct ModuleChange<'a> {
    package: &'a str,
    module: &'a str,
    arch: Arch,
}

#[derive(Debug)]
pub(crate) struct Changes<'a> {
    pub(crate) kernels: Vec<KernelChange<'a>>,
    pub(crate) modules: Vec<ModuleChange<'a>>,
}

pub(crate) fn compare<'a>(before: &'a [KernelRow], now: &'a [KernelRow]) -> Changes<'a> {
    Changes { kernels: changed_kernels(before, now), modules: changed_modules(before, now) }
}

fn changed_modules<'a>(before: &'a [KernelRow], now: &'a [KernelRow]) -> Vec<ModuleChange<'a>> {
    let [before, now] = [before, now].map(|rows| {
        BTreeMap::from_iter(rows.iter().filter_map(|row| {
            let (package, module, arch) = (&row.package, &row.module, row.resources.arch);
            Some((ModuleChange { package, module, arch }, row.common_hash.as_ref()?))
        }))
    });
    let changed =
        now.into_iter().filter(|(it, hash)| before.get(it).is_some_and(|old| old != hash));
    changed.map(|(module, _)| module).collect()
}

/// In the order of `now`, and then what is gone.
///
/// A symbol changes with the parameters, and may with the folder, so a kernel whose symbol is not
/// found is looked for by its name.
fn changed_kernels<'a>(before: &'a [KernelRow], now: &'a [KernelRow]) -> Vec<KernelChange<'a>> {
    let place = |row: &'a KernelRow| (&row.package, &row.module, &row.name, row.resources.arch);
    let mut unmatched = BTreeMap::from_iter(before.iter().into_group_map_by(|row| place(row)));
    let mut take = |row: &'a KernelRow, symbol: Option<&String>| {
        let namesakes = unmatched.get_mut(&place(row))?;
        let at = namesakes
            .iter()
            .position(|old| symbol.is_none_or(|symbol| old.resources.symbol == *symbol))?;
        Some(namesakes.remove(at))
    };
    let by_symbol = Vec::from_iter(now.iter().map(|row| take(row, Some(&row.resources.symbol))));
    let mut changes = Vec::new();
    for (row, before) in now.iter().zip(by_symbol) {
        let before = before.or_else(|| take(row, None));
        if before.is_none_or(|it| has_other_figures(it, row) || it.has_other_code_than(row)) {
            changes.push(KernelChange { before, after: Some(row) });
        }
    }
    let gone = unmatched.into_values().flatten();
    changes.extend(gone.map(|row| KernelChange { before: Some(row), after: None }));
    changes
}

/// `constant` counts the whole module's data, so it changes for every kernel with any one of them.
fn has_other_figures(before: &KernelRow, after: &KernelRow) -> bool {
    let mut all = izip!(FIGURES, before.figures(), after.figures());
    all.any(|(figure, before, after)| figure != "constant" && before != after)
}

const HEADINGS: [&str; 4] = ["kernel", "module", "arch", "change"];

impl KernelChange<'_> {
    fn cells(&self) -> Option<[String; 4]> {
        let row = self.after.or(self.before)?;
        let change = match (self.before, self.after) {
            (Some(before), Some(after)) if before.figures() == after.figures() => {
                "other code, with the same figures".to_owned()
            }
            (Some(before), Some(after)) => izip!(FIGURES, before.figures(), after.figures())
                .filter(|(_, before, after)| before != after)
                .map(|(figure, before, after)| format!("{figure} {before} -> {after}"))
                .join(", "),
            (None, _) => {
                let figures = izip!(FIGURES, row.figures()).filter(|(_, value)| value != "0");
                let figures = figures.map(|(figure, value)| format!("{figure} {value}"));
                format!("new: {}", figures.format(", "))
            }
            (_, None) => "gone".to_owned(),
        };
        Some([shortened(&row.name), row.module.clone(), row.resources.arch.to_string(), change])
    }
}

impl Changes<'_> {
    fn rows(&self) -> Vec<[String; 4]> {
        let modules = self.modules.iter().map(|ModuleChange { module, arch, .. }| {
            let change = "the module's variables or device functions differ";
            ["*", module, &arch.to_string(), change].map(str::to_owned)
        });
        modules.chain(self.kernels.iter().filter_map(KernelChange::cells)).collect()
    }

    pub(crate) fn as_text(&self) -> String {
        let (rows, mut table) = (self.rows(), Table::new(HEADINGS));
        let headline = headline(rows.len());
        if rows.is_empty() {
            return headline;
        }
        for cells in rows {
            table.row(cells);
        }
        format!("{table}\n\n{headline}")
    }

    pub(crate) fn as_markdown(&self) -> String {
        let rows = self.rows();
        let mut text = format!("### cargo gpu kernels: {}\n\n", headline(rows.len()));
        if !rows.is_empty() {
            text += &format!("| {} |\n|---|---|---|---|\n", HEADINGS.join(" | "));
        }
        for cells in rows.iter().take(MOST_SUMMARY_ROWS) {
            text += &format!("| {} |\n", join(cells.iter().map(|cell| markdown_cell(cell)), " | "));
        }
        if rows.len() > MOST_SUMMARY_ROWS {
            text += &format!("\nThese are the first {MOST_SUMMARY_ROWS}.\n");
        }
        text + "\n"
    }
}

fn headline(changes: usize) -> String {
    match changes {
        0 => "no kernel has changed since the baseline".to_owned(),
        _ => format!("{} since the baseline", count(changes, "change")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::rows::tests::row;

    #[test]
    fn only_what_changed_is_shown() {
        let before = [
            row("same", 80, 32, 0),
            row("grows", 80, 32, 0),
            row("grows", 90, 32, 0),
            row("old", 80, 32, 0),
        ];
        let now = [
            row("grows", 80, 64, 8),
            row("grows", 90, 32, 0),
            row("same", 80, 32, 0),
            row("new<a|b>", 80, 40, 0),
        ];
        insta::assert_snapshot!(compare(&before, &now).as_text(), @r"
        kernel    module  arch   change
        grows     a       sm_80  registers 32 -> 64, spills 0 -> 8, occupancy 100% -> 50%
        new<a|b>  a       sm_80  new: registers 40, code 128, occupancy 80%
        old       a       sm_80  gone

        3 changes since the baseline
        ");
        assert!(compare(&before, &now).as_markdown().contains(r"| new\<a\|b\> | a |"));
        assert_eq!(compare(&now, &now).as_text(), "no kernel has changed since the baseline");
    }

    #[test]
    fn another_kernels_constants_are_no_change() {
        let mut now = [row("k", 80, 32, 0)];
        now[0].resources.constant += 8;
        assert!(compare(&[row("k", 80, 32, 0)], &now).kernels.is_empty());
    }

    #[test]
    fn other_code_is_a_change_unless_the_baseline_has_no_hash() {
        let with_code = |code: Option<&str>| {
            [KernelRow {
                code_hash: code.map(gpu_core::digest::Digest::new),
                ..row("k", 80, 32, 0)
            }]
        };
        let changes = |before| compare(&with_code(before), &with_code(Some("a * b"))).kernels.len();
        assert_eq!([Some("a + b"), Some("a * b"), None].map(changes), [1, 0, 0]);
    }

    #[test]
    fn other_variables_are_one_change_for_all_the_modules_kernels() {
        let with_table = |values: &str| {
            let common_hash = Some(gpu_core::digest::Digest::new(values));
            ["k", "l"]
                .map(|name| KernelRow { common_hash: common_hash.clone(), ..row(name, 80, 32, 0) })
        };
        insta::assert_snapshot!(compare(&with_table("1, 2"), &with_table("1, 3")).as_text(), @r"
        kernel  module  arch   change
        *       a       sm_80  the module's variables or device functions differ

        1 change since the baseline
        ");
    }

    #[test]
    fn overloads_keep_their_own_figures_and_a_new_symbol_is_the_same_kernel() {
        let overload =
            |symbol, registers| KernelRow { name: "add".into(), ..row(symbol, 80, registers, 0) };
        let before = [overload("_Z3addf", 32), overload("_Z3addd", 64)];
        let now = [overload("_Z3adddi", 64), overload("_Z3addf", 32)];
        assert!(compare(&before, &now).kernels.is_empty());
    }
}
