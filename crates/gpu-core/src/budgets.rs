//! Holds each kernel's figures against the budgets that name it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Error, Result,
    arch::Arch,
    built::BuiltModule,
    config::{Budget, BudgetList, Excess, Kernels, Policy},
    count, did_you_mean, occupancy,
    resources::KernelResources,
    symbol::{KernelGlob, SymbolName, source_names},
};

const MOST_LISTED: usize = 20;

/// The most threads in a block, by arch and symbol, for the kernels of a module that have a bound.
pub type LaunchBounds = BTreeMap<(Arch, String), u32>;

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

    fn applies_to(&self, module: &BuiltModule, symbol: &str, arch: Arch) -> bool {
        self.covers(module) && self.budget.is_for(arch) && self.glob.matches(symbol)
    }

    fn unbounded_stack(&self, kernel: &KernelResources) -> Option<String> {
        let name = SymbolName::parse(&kernel.symbol).instance();
        (kernel.has_unbounded_stack && self.budget.limits_stack()).then(|| {
            format!(
                "`{name}` recurses or calls `alloca` on {}, so its stack has no bound, and `{}` sets one",
                kernel.arch, self.glob
            )
        })
    }

    fn low_occupancy(&self, kernel: &KernelResources, bounds: &LaunchBounds) -> Option<String> {
        let (least, arch) = (self.budget.least_occupancy()?, kernel.arch);
        let bound = bounds.get(&(arch, kernel.symbol.clone())).copied();
        let found = match occupancy::best(arch.sm, kernel.registers, kernel.shared, bound) {
            Some(best) if best.percent >= least => return None,
            Some(best) => format!("{}%", best.percent),
            None => "not known for this GPU".to_owned(),
        };
        let name = SymbolName::parse(&kernel.symbol).instance();
        Some(format!(
            "`{name}` misses its budget on {arch}: occupancy is {found}, and `{}` asks for {least}%",
            self.glob
        ))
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
        by_group: impl IntoIterator<Item = (Option<&'a String>, &'a BTreeMap<String, BudgetList>)>,
    ) -> Result<Self> {
        let mut rules = Vec::new();
        for (group, budgets) in by_group {
            let all = budgets.iter().flat_map(|(text, all)| all.iter().map(move |it| (text, it)));
            for (text, budget) in all {
                let glob = text.parse().map_err(|error: Error| error.note("in `budgets`"))?;
                if !budget.could_fail() {
                    return Err(Error::input(format!("the budget `{text}` has no limit"))
                        .hint("add one, such as `spills = 0`, for at least one arch"));
                }
                rules.push(BudgetRule { glob, group, budget });
            }
        }
        Ok(Self(rules))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn limit_stack(&self) -> bool {
        self.0.iter().any(|rule| rule.budget.limits_stack())
    }

    /// `launch_bounds` is called only for a module with a budget for occupancy.
    pub fn check(
        &self,
        modules: &[BuiltModule],
        launch_bounds: &dyn Fn(&BuiltModule) -> Result<LaunchBounds>,
    ) -> Result<()> {
        self.0.iter().try_for_each(|rule| check_can_judge(rule, modules))?;
        let mut excesses = BTreeSet::new();
        for module in modules {
            let pairs = self.0.iter().flat_map(|rule| {
                let own = module.resources.iter();
                own.filter(|it| rule.applies_to(module, &it.symbol, it.arch))
                    .map(move |it| (rule, it))
            });
            let needs_bounds =
                pairs.clone().any(|(rule, _)| rule.budget.least_occupancy().is_some());
            let bounds = if needs_bounds { launch_bounds(module)? } else { LaunchBounds::new() };
            for (rule, kernel) in pairs {
                let over = rule.budget.excesses(kernel);
                excesses.extend(over.iter().map(|excess| describe(kernel, excess, rule)));
                excesses.extend(rule.unbounded_stack(kernel));
                excesses.extend(rule.low_occupancy(kernel, &bounds));
            }
        }
        let mut lines = excesses.into_iter();
        let Some(first) = lines.next() else { return Ok(()) };
        let error = Error::check(first).notes(lines.by_ref().take(MOST_LISTED));
        Err(error
            .notes((lines.len() > 0).then(|| format!("and {} more", lines.len())))
            .hint("make the kernel use less, or relax its limit in `budgets`"))
    }

    /// A line about the kernels that spill, unless a budget says how much they may.
    pub fn unbudgeted_spills(&self, modules: &[BuiltModule]) -> Option<String> {
        let has_limit = |module, kernel: &KernelResources| {
            let mut rules = self.0.iter().filter(|rule| rule.budget.limits_spills());
            rules.any(|rule| rule.applies_to(module, &kernel.symbol, kernel.arch))
        };
        let spilling = kernels(modules)
            .filter(|(module, kernel)| kernel.spills > 0 && !has_limit(module, kernel));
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
    let mut images = covered.iter().flat_map(|module| &module.held).map(|held| held.image);
    let is_for_other_builds =
        rule.budget.has_archs() && !images.any(|image| rule.budget.is_for(image.arch));
    let mut has_match = covered.is_empty() || is_for_other_builds;
    for module in &covered {
        let reported = module.resources.iter().map(|kernel| (kernel.arch.sm, &kernel.symbol));
        let reported = BTreeSet::from_iter(reported);
        for held in &module.held {
            let arch = held.image.arch;
            for symbol in held.kernels.iter().filter(|it| rule.applies_to(module, it, arch)) {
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
    use crate::built::tests::module;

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
        let bounds = |_: &_| Ok([((Arch::plain(90), "copy".to_owned()), 32)].into());
        let judged = Budgets::for_crate(&config(table)).and_then(|it| it.check(modules, &bounds));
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
            ("budgets.copy.archs = 80", built(), "has no limit"),
            ("budgets.copy = { spills = 0, archs = [] }", built(), "has no limit"),
            ("budgets.cpy = { spills = 0, archs = 80 }", built(), "matches no kernel"),
            ("budgets.'[a'.spills = 0", built(), "is not a glob"),
            ("budgets.fill.spills = 0", without_figures, "gave no figures"),
        ] {
            assert!(check(table, &modules).unwrap_err().contains(message), "{table}");
        }
    }

    #[test]
    fn a_budget_with_archs_is_for_those_alone() {
        let list = "budgets.fill = [{ spills = 0, archs = 80 }, { spills = '2K', archs = ['90'] }]";
        assert_eq!(check(list, &built()), Ok(()));
        assert!(check(&list.replace("2K", "1K"), &built()).unwrap_err().contains("on sm_90"));
        assert_eq!(check("budgets.newer = { spills = 0, archs = 100 }", &built()), Ok(()));
    }

    #[test]
    fn occupancy_is_a_floor_and_heeds_the_launch_bound() {
        assert_eq!(check("budgets.fill.occupancy = 100", &built()), Ok(()));
        assert_eq!(check("budgets.copy.occupancy = '50%'", &built()), Ok(()));
        assert_eq!(
            check("budgets.copy.occupancy = 51", &built()).unwrap_err(),
            "`copy` misses its budget on sm_90: occupancy is 50%, and `copy` asks for 51%"
        );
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
