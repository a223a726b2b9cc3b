//! What has changed since a baseline: a git revision, or an earlier `cargo gpu kernels --json`.

use std::{collections::BTreeMap, path::Path};

use gpu_core::{Error, Result, count, join};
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

/// In the order of `now`, and then what is gone.
///
/// A symbol changes with the parameters, and may with the folder, so a kernel whose symbol is not
/// found is looked for by its name.
pub(crate) fn compare<'a>(before: &'a [KernelRow], now: &'a [KernelRow]) -> Vec<KernelChange<'a>> {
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
        if before.is_none_or(|it| it.figures() != row.figures() || it.has_other_code_than(row)) {
            changes.push(KernelChange { before, after: Some(row) });
        }
    }
    let gone = unmatched.into_values().flatten();
    changes.extend(gone.map(|row| KernelChange { before: Some(row), after: None }));
    changes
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

fn headline(changes: &[KernelChange<'_>]) -> String {
    match changes.len() {
        0 => "no kernel has changed since the baseline".to_owned(),
        changed => format!("{} since the baseline", count(changed, "change")),
    }
}

pub(crate) fn as_text(changes: &[KernelChange<'_>]) -> String {
    let mut table = Table::new(HEADINGS);
    for cells in changes.iter().filter_map(KernelChange::cells) {
        table.row(cells);
    }
    if changes.is_empty() { headline(changes) } else { format!("{table}\n\n{}", headline(changes)) }
}

pub(crate) fn as_markdown(changes: &[KernelChange<'_>]) -> String {
    let mut text = format!("### cargo gpu kernels: {}\n\n", headline(changes));
    if !changes.is_empty() {
        text += &format!("| {} |\n|---|---|---|---|\n", HEADINGS.join(" | "));
    }
    for cells in changes.iter().take(MOST_SUMMARY_ROWS).filter_map(KernelChange::cells) {
        text += &format!("| {} |\n", join(cells.iter().map(|cell| markdown_cell(cell)), " | "));
    }
    if changes.len() > MOST_SUMMARY_ROWS {
        text += &format!("\nThese are the first {MOST_SUMMARY_ROWS}.\n");
    }
    text + "\n"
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
        insta::assert_snapshot!(as_text(&compare(&before, &now)), @r"
        kernel    module  arch   change
        grows     a       sm_80  registers 32 -> 64, spills 0 -> 8, occupancy 100% -> 50%
        new<a|b>  a       sm_80  new: registers 40, code 128, occupancy 80%
        old       a       sm_80  gone

        3 changes since the baseline
        ");
        assert!(as_markdown(&compare(&before, &now)).contains(r"| new\<a\|b\> | a |"));
        assert_eq!(as_text(&compare(&now, &now)), "no kernel has changed since the baseline");
    }

    #[test]
    fn other_code_is_a_change_unless_the_baseline_has_no_hash() {
        let with_code = |code: Option<&str>| {
            [KernelRow {
                code_hash: code.map(gpu_core::digest::Digest::new),
                ..row("k", 80, 32, 0)
            }]
        };
        let changes = |before| compare(&with_code(before), &with_code(Some("a * b"))).len();
        assert_eq!([Some("a + b"), Some("a * b"), None].map(changes), [1, 0, 0]);
    }

    #[test]
    fn overloads_keep_their_own_figures_and_a_new_symbol_is_the_same_kernel() {
        let overload =
            |symbol, registers| KernelRow { name: "add".into(), ..row(symbol, 80, registers, 0) };
        let before = [overload("_Z3addf", 32), overload("_Z3addd", 64)];
        assert!(compare(&before, &[overload("_Z3adddi", 64), overload("_Z3addf", 32)]).is_empty());
    }
}
