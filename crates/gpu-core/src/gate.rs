//! The archs that a group of kernels is for.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    arch::{Arch, Sm, Variant},
    image::Image,
    join,
    target::Target,
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    pub only: Vec<Arch>,
    pub min: Option<Sm>,
    pub max: Option<Sm>,
}

impl Gate {
    /// The build's targets that the group is compiled for.
    pub fn narrow(&self, targets: &[Target]) -> Vec<Target> {
        let in_range = targets.iter().filter(|target| self.spans(target.arch.sm));
        in_range.flat_map(|target| self.variants_for(*target)).collect()
    }

    /// Whether the group's kernels are meant to run on this GPU.
    pub fn admits(&self, gpu: Sm) -> bool {
        let names = |arch: &Arch| match arch.variant {
            Variant::Family => Image::sass(*arch).suits(gpu),
            _ => arch.sm == gpu,
        };
        self.spans(gpu) && (self.only.is_empty() || self.only.iter().any(names))
    }

    fn spans(&self, sm: Sm) -> bool {
        self.min.is_none_or(|min| min <= sm) && self.max.is_none_or(|max| sm <= max)
    }

    /// A plain target takes the suffix that `only` asks for. Without one of its own it takes its
    /// family's. A target's own suffix stays.
    fn variants_for(&self, target: Target) -> Vec<Target> {
        let listed = |arch| self.only.contains(&arch);
        if self.only.is_empty() || listed(target.arch) || listed(target.arch.sm.into()) {
            return vec![target];
        }
        if !target.arch.is_plain() {
            return Vec::new();
        }
        let sm = target.arch.sm;
        let mut wanted: Vec<_> = self.only.iter().filter(|arch| arch.sm == sm).collect();
        if wanted.is_empty() {
            let families = self.only.iter().filter(|arch| arch.variant == Variant::Family);
            wanted.extend(families.filter(|family| Image::sass(**family).suits(sm)).max());
        }
        wanted.into_iter().map(|arch| Target { arch: *arch, ..target }).collect()
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.only.as_slice(), self.min, self.max) {
            ([_, ..], ..) => f.write_str(&join(&self.only, " or ")),
            (_, Some(min), Some(max)) => write!(f, "{min} to {max}"),
            (_, Some(min), None) => write!(f, "{min} or newer"),
            (_, None, Some(max)) => write!(f, "{max} or older"),
            (_, None, None) => f.write_str("any GPU"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::parse_fixed;

    fn narrowed(gate: &Gate, list: &str) -> String {
        join(gate.narrow(&parse_fixed(list).unwrap()), " ")
    }

    #[test]
    fn only_adds_its_suffix_to_a_plain_target_and_to_no_other() {
        let only = ["90a", "100a", "120"].map(|arch| arch.parse().unwrap()).to_vec();
        let gate = Gate { only, ..Gate::default() };
        assert_eq!(narrowed(&gate, "80 90 100f 120a"), "sm_90a sm_120a");
        assert!(gate.admits(Sm(90)) && !gate.admits(Sm(103)));
    }

    #[test]
    fn a_range_includes_both_ends() {
        let gate = Gate { min: Some(Sm(80)), max: Some(Sm(89)), ..Gate::default() };
        assert_eq!(narrowed(&gate, "75 80 89 90"), "sm_80 sm_89");
        assert!(gate.admits(Sm(86)) && !gate.admits(Sm(90)));
    }
}
