//! `budgets`: the most that kernels may use.

use derive_more::Deref;
use serde::{Deserialize, Deserializer, de};

use super::values::{ByteSize, List, Shorthand};
use crate::{Error, Result, arch::Arch, resources::KernelResources};

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { spills = 0 }")]
pub struct Budget {
    registers: Option<CountLimit>,
    spills: Option<ByteLimit>,
    stack: Option<ByteLimit>,
    shared: Option<ByteLimit>,
    constant: Option<ByteLimit>,
    occupancy: Option<Percent>,
    /// With `None`, it is for every arch.
    archs: Option<List<Arch>>,
}

/// What `budgets` has for one glob: a table, or a list of them.
#[derive(Debug, Clone, PartialEq, Eq, Deref)]
pub struct BudgetList(Vec<Budget>);

impl<'de> Deserialize<'de> for BudgetList {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Shorthand::read(input, "a table such as { spills = 0 }, or a list of them")? {
            Shorthand::List(all) if all.is_empty() => Err(de::Error::custom("the list is empty")),
            Shorthand::List(all) => Ok(Self(all)),
            Shorthand::One(budget) | Shorthand::Table(budget) => Ok(Self(vec![budget])),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Percent(u32);

deserialize_via!(String => Percent);

impl TryFrom<String> for Percent {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        match text.trim().trim_end_matches('%').parse() {
            Ok(percent @ 1..=100) => Ok(Self(percent)),
            _ => Err(Error::input(format!("`{text}` is not a percentage"))
                .hint("write a whole number from 1 to 100, such as 50")),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct CountLimit(u64);

deserialize_via!(String => CountLimit);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct ByteLimit(u64);

deserialize_via!(String => ByteLimit);

impl TryFrom<String> for CountLimit {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.trim().parse().map(Self).map_err(|_| {
            Error::input(format!("`{text}` is not a number of registers"))
                .hint("write a whole number, such as 128")
        })
    }
}

impl TryFrom<String> for ByteLimit {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let bytes = text.trim().parse().or_else(|_| text.parse().map(|ByteSize(bytes)| bytes));
        bytes.map(Self).map_err(|error| error.hint("write bytes, such as 0, 512 or \"48K\""))
    }
}

/// A figure that is above its limit.
#[derive(Debug, PartialEq, Eq)]
pub struct Excess {
    /// Its key in a budget.
    pub figure: &'static str,
    pub used: u64,
    pub limit: u64,
}

impl Budget {
    pub fn could_fail(&self) -> bool {
        let has_limit = Self { archs: None, ..self.clone() } != Self::default();
        has_limit && self.archs.as_ref().is_none_or(|archs| !archs.is_empty())
    }

    /// `90` stands for `90a` too.
    pub fn is_for(&self, arch: Arch) -> bool {
        let is_named = |named: &Arch| *named == arch || named.is_plain() && named.sm == arch.sm;
        self.archs.as_ref().is_none_or(|archs| archs.iter().any(is_named))
    }

    pub fn has_archs(&self) -> bool {
        self.archs.is_some()
    }

    /// In percent.
    pub fn least_occupancy(&self) -> Option<u32> {
        self.occupancy.map(|percent| percent.0)
    }

    pub fn limits_spills(&self) -> bool {
        self.spills.is_some()
    }

    pub(crate) fn limits_stack(&self) -> bool {
        self.stack.is_some()
    }

    pub fn excesses(&self, kernel: &KernelResources) -> Vec<Excess> {
        let bytes = |limit: Option<ByteLimit>| limit.map(|limit| limit.0);
        let figures = [
            ("registers", kernel.registers, self.registers.map(|limit| limit.0)),
            ("spills", kernel.spills, bytes(self.spills)),
            ("stack", kernel.stack, bytes(self.stack)),
            ("shared", kernel.shared, bytes(self.shared)),
            ("constant", kernel.constant, bytes(self.constant)),
        ];
        let mut excesses = Vec::new();
        for (figure, used, limit) in figures {
            if let Some(limit) = limit.filter(|limit| u64::from(used) > *limit) {
                excesses.push(Excess { figure, used: used.into(), limit });
            }
        }
        excesses
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{arch::Arch, config::read_key};

    fn read(table: &str) -> Result<Budget> {
        read_key(table, "Cargo.toml", "").map(Option::unwrap)
    }

    #[test]
    fn a_figure_may_reach_its_limit_and_not_pass_it() {
        let budget = read("registers = 168\nspills = 0\nshared = '48K'\nstack = '512'").unwrap();
        let at_limit = KernelResources {
            registers: 168,
            shared: 49152,
            stack: 512,
            constant: 60000,
            ..KernelResources::new("k", Arch::plain(80))
        };
        assert_eq!(budget.excesses(&at_limit), []);
        assert_eq!(
            budget.excesses(&KernelResources { shared: 49153, ..at_limit }),
            [Excess { figure: "shared", used: 49153, limit: 49152 }]
        );
    }

    #[test]
    fn a_limit_that_is_no_amount_is_refused() {
        for (table, words) in [
            ("registers = '1K'", "is not a number of registers"),
            ("stack = -1", "is not a size"),
            ("shared = 1.5", "is not a size"),
            ("spills = true", "invalid type"),
            ("occupancy = 0.5", "is not a percentage"),
            ("occupancy = 101", "is not a percentage"),
            ("regs = 1", "unknown key"),
        ] {
            assert!(read(table).unwrap_err().message.contains(words), "{table}");
        }
    }
}
