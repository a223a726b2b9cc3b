//! Holds each kernel's figures against the budgets that name it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Error, Result,
    built::BuiltModule,
    config::{Budget, Excess, Kernels, Policy},
    count, did_you_mean,
    resources::KernelResources,
    symbol::{KernelGlob, SymbolName, source_names},
};

const MOST_LISTED: usize = 20;

struct BudgetRule<'a> {
    glob: KernelGlob,
    /// With `None`, it is for the whole crate.
    group: Option<&'a String>,
    budget: &'a Budget,
}

pub struct Budgets<'a>(Vec<BudgetRule<'a>>);

impl BudgetRule<'_> {
    fn covers(&self, module: &BuiltModule) -> bool {
        self.group.is_none() || self.group == module.group.as_ref()
    }

    fn applies_to(&self, module: &BuiltModule, symbol: &str) -> bool {
        self.covers(module) && self.glob.matches(symbol)
    }
}

impl<'a> Budgets<'a> {
    pub fn for_crate(config: &'a Kernels) -> Result<Self> {
        let in_groups = config.groups.iter().map(|(name, group)| (Some(name), &group.budgets));
        Self::new([(None, &config.budgets)].into_iter().chain(in_groups))
    }

    pub fn for_project(policy: &'a Policy) -> Result<Self> {
        Self::new([(None, &policy.budgets)])
    }

    fn new(
        by_group: impl IntoIterator<Item = (Option<&'a String>, &'a BTreeMap<String, Budget>)>,
    ) -> Result<Self> {
        let mut rules = Vec::new();
        for (group, budgets) in by_group {
            for (text, budget) in budgets {
                let glob = text.parse().map_err(|error: Error| error.note("in `budgets`"))?;
                if *budget == Budget::default() {
                    return Err(Error::input(format!("the budget `{text}` has no limit"))
                        .hint("add one, such as `spills = 0`"));
                }
                rules.push(BudgetRule { glob, group, budget });
            }
        }
        Ok(Self(rules))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn check(&self, modules: &[BuiltModule]) -> Result<()> {
        let mut excesses = BTreeSet::new();
        for rule in &self.0 {
            check_can_judge(rule, modules)?;
            for (module, kernel) in kernels(modules) {
                if rule.applies_to(module, &kernel.symbol) {
                    let over = rule.budget.excesses(kernel);
                    excesses.extend(over.iter().map(|excess| describe(kernel, excess, rule)));
                }
            }
        }
        let mut lines = excesses.into_iter();
        let Some(first) = lines.next() else { return Ok(()) };
        let error = Error::check(first).notes(lines.by_ref().take(MOST_LISTED));
        Err(error
            .notes((lines.len() > 0).then(|| format!("and {} more", lines.len())))
            .hint("make the kernel use less, or raise its limit in `budgets`"))
    }

    /// A line about the kernels that spill, unless a budget says how much they may.
    pub fn unbudgeted_spills(&self, modules: &[BuiltModule]) -> Option<String> {
        let has_limit = |module, symbol| {
            self.0.iter().any(|rule| rule.budget.limits_spills() && rule.applies_to(module, symbol))
        };
        let spilling = kernels(modules)
            .filter(|(module, kernel)| kernel.spills > 0 && !has_limit(module, &kernel.symbol));
        let spilling = Vec::from_iter(spilling.map(|(_, kernel)| kernel));
        let worst = spilling.iter().max_by_key(|kernel| kernel.spills)?;
        let others = match BTreeSet::from_iter(spilling.iter().map(|kernel| &kernel.symbol)).len() {
            1 => String::new(),
            all => format!(", the most of {} that spill", count(all, "kernel")),
        };
        Some(format!(
            "`{}` spills {} bytes on {}{others}; see `cargo gpu kernels`, or set `spills` in `budgets`",
            SymbolName::parse(&worst.symbol).instance(),
            worst.spills,
            worst.arch
        ))
    }
}

fn kernels(modules: &[BuiltModule]) -> impl Iterator<Item = (&BuiltModule, &KernelResources)> {
    modules.iter().flat_map(|module| module.resources.iter().map(move |kernel| (module, kernel)))
}

/// A budget that matches nothing, or a kernel without figures, would pass whatever was built.
fn check_can_judge(rule: &BudgetRule<'_>, modules: &[BuiltModule]) -> Result<()> {
    let covered = Vec::from_iter(modules.iter().filter(|module| rule.covers(module)));
    let mut has_match = covered.is_empty();
    for module in &covered {
        let reported = module.resources.iter().map(|kernel| (kernel.arch.sm, &kernel.symbol));
        let reported = BTreeSet::from_iter(reported);
        for held in &module.held {
            for symbol in held.kernels.iter().filter(|symbol| rule.applies_to(module, symbol)) {
                has_match = true;
                if !reported.contains(&(held.image.arch.sm, symbol)) {
                    let message = format!(
                        "ptxas gave no figures for `{symbol}` on {}, so its budget cannot be checked",
                        held.image.arch
                    );
                    return Err(Error::check(message)
                        .hint("look for a flag, or a wrapper around nvcc, that hides its report"));
                }
            }
        }
    }
    if has_match {
        return Ok(());
    }
    let known = covered.iter().flat_map(|module| module.kernels()).flat_map(source_names);
    let known = BTreeSet::from_iter(known);
    let typed = rule.glob.to_string();
    Err(Error::input(format!("the budget `{typed}` matches no kernel"))
        .note("if only some builds have the kernel, put its source and its budget in a group")
        .hint(did_you_mean(&typed, known.iter().map(String::as_str))))
}

fn describe(kernel: &KernelResources, excess: &Excess, rule: &BudgetRule<'_>) -> String {
    let Excess { figure, used, limit } = excess;
    format!(
        "`{}` is over its budget on {}: {figure} is {used}, and `{}` allows {limit}",
        SymbolName::parse(&kernel.symbol).instance(),
        kernel.arch,
        rule.glob
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{arch::Arch, built::tests::module};

    const FILL: &str = "_ZN2ns4fillIfEEvPT_";

    /// `copy` is modest, and `ns::fill<float>` spills on sm_90 alone.
    fn built() -> [BuiltModule; 1] {
        let figures = |symbol, sm, spills| KernelResources {
            registers: 32,
            spills,
            ..KernelResources::new(symbol, Arch::plain(sm))
        };
        let resources = vec![
            figures("copy", 80, 0),
            figures(FILL, 80, 0),
            figures("copy", 90, 0),
            figures(FILL, 90, 1116),
        ];
        let kernels: &[&str] = &["copy", FILL];
        [BuiltModule { resources, ..module(&[("80", kernels), ("90", kernels)]) }]
    }

    fn config(table: &str) -> Kernels {
        Kernels::from_manifest(&format!("[package.metadata.gpu]\n{table}"), "Cargo.toml")
            .unwrap()
            .unwrap()
    }

    fn check(table: &str, modules: &[BuiltModule]) -> Result<(), String> {
        let judged = Budgets::for_crate(&config(table)).and_then(|budgets| budgets.check(modules));
        judged.map_err(|error| error.message)
    }

    #[test]
    fn every_budget_that_matches_applies() {
        assert_eq!(check("budgets.copy.spills = 0\nbudgets.'*'.registers = 32", &built()), Ok(()));
        assert_eq!(
            check("budgets.'*'.spills = 0\nbudgets.'ns::f*'.spills = '2K'", &built()).unwrap_err(),
            "`fill_f32` is over its budget on sm_90: spills is 1116, and `*` allows 0"
        );
    }

    #[test]
    fn a_budget_that_could_never_fail_is_an_error() {
        let mut without_figures = built();
        without_figures[0].resources.pop();
        for (table, modules, message) in [
            ("budgets.'cpy*'.spills = 0", built(), "matches no kernel"),
            ("budgets.copy = {}", built(), "has no limit"),
            ("budgets.'[a'.spills = 0", built(), "is not a glob"),
            ("budgets.fill.spills = 0", without_figures, "gave no figures"),
        ] {
            assert!(check(table, &modules).unwrap_err().contains(message), "{table}");
        }
    }

    #[test]
    fn an_instance_may_be_copied_from_the_table() {
        let error = check("budgets.'ns::fill<float>'.spills = 0", &built()).unwrap_err();
        assert!(error.starts_with("`fill_f32` is over its budget"), "{error}");
    }

    #[test]
    fn a_groups_budgets_are_for_its_own_kernels() {
        let table = "groups.g = { sources = 'g.cu', budgets.'*'.spills = 0 }";
        assert_eq!(check(table, &built()), Ok(()));
        let [in_group] = built();
        assert!(check(table, &[BuiltModule { group: Some("g".into()), ..in_group }]).is_err());
    }

    #[test]
    fn spills_are_named_until_a_budget_limits_them() {
        let advice =
            |table| Budgets::for_crate(&config(table)).unwrap().unbudgeted_spills(&built());
        let line = advice("budgets.'*'.registers = 64").unwrap();
        assert!(line.starts_with("`fill_f32` spills 1116 bytes on sm_90;"), "{line}");
        assert_eq!(advice("budgets.fill.spills = '2K'"), None);
    }
}
