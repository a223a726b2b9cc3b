//! The kernels' figures, for people.

use gpu_core::count;
use gpu_runner::report::table::Table;

use super::rows::{FIGURES, KernelRow};

/// The instance of a template library's kernel can have a name of a thousand letters.
const LONGEST_NAME: usize = 56;

/// Shows so many kernels, and says how many are left.
pub(crate) fn render(rows: &[KernelRow], most_kernels: usize) -> String {
    let has_one_package = rows.iter().all(|row| row.package == rows[0].package);
    let kernels = Vec::from_iter(rows.chunk_by(|one, next| one.kernel() == next.kernel()));
    let figures = FIGURES.map(|figure| format!(">{figure}"));
    let mut table = Table::new(
        ["kernel", "module", "arch"].into_iter().chain(figures.iter().map(String::as_str)),
    );
    for archs in kernels.iter().take(most_kernels) {
        let KernelRow { package, module, name, .. } = &archs[0];
        let module = if has_one_package { module.clone() } else { format!("{package}/{module}") };
        let mut names = [shortened(name), module];
        for row in *archs {
            let arch = row.resources.arch.to_string();
            table.row(std::mem::take(&mut names).into_iter().chain([arch]).chain(row.figures()));
        }
    }

    let spilling = kernels.iter().filter(|archs| archs.iter().any(|row| row.resources.spills > 0));
    let mut text = format!(
        "{table}\n\n{}, {} with spills; sizes are in bytes",
        count(kernels.len(), "kernel"),
        spilling.count()
    );
    if kernels.len() > most_kernels {
        text +=
            &format!("\nthese are the worst {most_kernels}; give a glob of names, or pass `--all`");
    }
    text
}

/// Keeps both ends, since instances of a template most often differ in their last arguments.
pub(crate) fn shortened(name: &str) -> String {
    let letters = Vec::from_iter(name.chars());
    if letters.len() <= LONGEST_NAME {
        return name.to_owned();
    }
    let (start, end) =
        (&letters[..LONGEST_NAME / 2], &letters[letters.len() + 3 - LONGEST_NAME / 2..]);
    format!("{}...{}", String::from_iter(start), String::from_iter(end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::rows::tests::row;

    #[test]
    fn many_kernels_and_long_names_stay_readable() {
        let long = format!("attention<{}true>", "traits<half>, ".repeat(9));
        let rows = [
            row(&long, 80, 255, 1116),
            row(&long, 90, 168, 0),
            row("copy", 80, 32, 0),
            row("fill", 80, 32, 0),
        ];
        insta::assert_snapshot!(render(&rows, 2), @r"
        kernel                                                    module  arch   registers  spills  stack  shared  constant  code  occupancy
        attention<traits<half>, trai...alf>, traits<half>, true>  a       sm_80        255    1116      0       0         0   128        12%
                                                                          sm_90        168       0      0       0         0   128        19%
        copy                                                      a       sm_80         32       0      0       0         0   128       100%

        3 kernels, 1 with spills; sizes are in bytes
        these are the worst 2; give a glob of names, or pass `--all`
        ");
    }
}
